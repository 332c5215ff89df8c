"""`Predictor`: a number for each case, which a method reads beside the mean and the variance."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from xvarscale.align.case_labels import times_of
from xvarscale.cases import Cases, Forecast
from xvarscale.conventions import calendars
from xvarscale.conventions.roles import holds_dates
from xvarscale.conventions.units import conversion_between
from xvarscale.engine import as_moments
from xvarscale.io.decoding import converted, readable


@dataclass(frozen=True)
class Predictor:
    """A block holds it under its ``name``. NaN stands for a case that lacks it."""

    @property
    def name(self) -> str:
        return repr(self)

    def of(self, cases: Cases, data: xr.Dataset | xr.DataArray) -> xr.Variable:
        """Over some of the case dims. ``data`` is what held the forecast."""
        raise NotImplementedError


@dataclass(frozen=True)
class Field(Predictor):
    """Another variable or coordinate, or the ``"mean"`` or ``"stddev"`` of another ensemble."""

    source: str
    statistic: str | None = None
    units: str | None = None

    def of(self, cases: Cases, data: xr.Dataset | xr.DataArray) -> xr.Variable:
        array, what = _source(data, self.source), f"predictor {self.source!r}"
        scale, offset = conversion_between(array.attrs, {"units": self.units}, what)
        member = _member_dim(array, cases)
        if (member is None) != (self.statistic is None) and array.notnull().any():
            kind = "a single field" if self.statistic is None else "an ensemble"
            raise ValueError(f"{what} has the dims {array.dims}, but it was {kind} in training.")
        ensemble = Forecast(self.source, readable(array, member, what), member)
        values = ensemble.values.variable
        if member is not None:
            moments = cases.once(what, lambda: as_moments(Cases(ensemble)).forecast)
            values = moments.values.variable
            if self.statistic == "stddev":
                values, offset = moments.spread.variable**0.5, 0.0  # type: ignore[union-attr]
        return values if (scale, offset) == (1, 0) else converted(values, scale, offset)


@dataclass(frozen=True)
class TimeOfYear(Predictor):
    """The share of the year that has passed at the valid time or, if that is unknown, the start."""

    def of(self, cases: Cases, data: xr.Dataset | xr.DataArray) -> xr.Variable:
        return _of_dates(calendars.share_of_year, _times(cases)[::-1])


@dataclass(frozen=True)
class StartTimeOfYear(Predictor):
    """The share of the year that has passed at the start."""

    def of(self, cases: Cases, data: xr.Dataset | xr.DataArray) -> xr.Variable:
        return _of_dates(calendars.share_of_year, _times(cases))


@dataclass(frozen=True)
class StartHour(Predictor):
    """The hour of the start, which tells the cycles of a day apart."""

    def of(self, cases: Cases, data: xr.Dataset | xr.DataArray) -> xr.Variable:
        return _of_dates(calendars.hour_of_day, _times(cases))


def _times(cases: Cases) -> tuple[xr.Variable | None, ...]:
    return cases.once("own times", lambda: times_of(cases.forecast))


def _of_dates(
    function: Callable[[np.ndarray], np.ndarray], choices: Iterable[xr.Variable | None]
) -> xr.Variable:
    """``function`` of the first that holds dates."""
    for times in choices:
        if times is not None and holds_dates(times):
            return xr.Variable(times.dims, function(times.values))
    return xr.Variable((), np.nan)


def find_fields(names: Iterable[str], cases: Cases, data: xr.Dataset | xr.DataArray) -> list[Field]:
    """The predictors that these variables give."""
    fields = []
    for name in names:
        array = _source(data, name)
        units = str(array.attrs["units"]) if "units" in array.attrs else None
        statistics = [None] if _member_dim(array, cases) is None else ["mean", "stddev"]
        fields += [Field(name, statistic, units) for statistic in statistics]
    return fields


def with_predictors(
    cases: Cases, predictors: Iterable[Predictor], data: xr.Dataset | xr.DataArray
) -> Cases:
    """The cases with these predictors too."""
    new = {one.name: one.of(cases, data) for one in predictors if one.name not in cases.predictors}
    return replace(cases, predictors={**cases.predictors, **new}) if new else cases


def _source(data: xr.Dataset | xr.DataArray, name: str) -> xr.DataArray:
    held = data.variables if isinstance(data, xr.Dataset) else data.coords
    if name not in held:
        raise KeyError(
            f"There is no predictor {name!r} among {list(held)}. Add it to the Dataset; to go "
            f"without it, add it as NaN: `.assign({{{name!r}: float('nan')}})`."
        )
    if data[name].dtype.kind not in "biuf":
        raise TypeError(f"The predictor {name!r} holds {data[name].dtype}. Convert it to numbers.")
    return data[name]


def _member_dim(array: xr.DataArray, cases: Cases) -> str | None:
    own = [str(dim) for dim in array.dims if dim not in cases.forecast.case_dims]
    if len(own) > 1:
        raise ValueError(
            f"The predictor {array.name!r} has the dims {own}, which the cases of "
            f"{cases.forecast.name!r} lack. Only its members may differ: select along the others."
        )
    return own[0] if own else None
