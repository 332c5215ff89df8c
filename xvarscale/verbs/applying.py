"""Matching a model with new forecasts, by label."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xvarscale._compat import cached_property
from xvarscale.align.folds import folds_of
from xvarscale.align.forecasts import find_forecasts
from xvarscale.align.intervals import summing_of
from xvarscale.align.predictors import with_predictors
from xvarscale.cases import Cases, Forecast, check_raw
from xvarscale.conventions.roles import with_labels
from xvarscale.conventions.units import conversion_between
from xvarscale.engine import map_cases, side_by_side
from xvarscale.engine.deferred import after, is_lazy, later, pick
from xvarscale.kernels.threads import Result
from xvarscale.model import Fitted, Model
from xvarscale.model.fitted import FOLDS
from xvarscale.model.model import fits_of
from xvarscale.model.selecting import variables_in
from xvarscale.settings import Bounds
from xvarscale.verbs.calibration import Calibration, Coefficients, slots_of
from xvarscale.verbs.placing import Placement, place

FALLBACKS = (None, "raw", "pooled")


@dataclass(frozen=True, eq=False)
class Applied:
    """One variable's fit, on the cases of a forecast."""

    cases: Cases
    calibration: Calibration
    placement: Placement
    coefficients: Any  # of each fold, or the only ones, in a tuple that may be deferred
    fold: xr.Variable | None  # each case's position in that

    @property
    def forecast(self) -> Forecast:
        return self.cases.forecast

    @property
    def operands(self) -> dict[str, Any]:
        """What the calibration reads from a block."""
        key, placement = self.calibration.key, self.placement
        return {
            key: self.coefficients,
            self.calibration.fold: self.fold,
            f"{key} cell": placement.cell,
            f"{key} group": placement.group,
        }

    @cached_property
    def bounds(self) -> Any:
        """The lower and the upper one, deferred if the model is lazy."""
        return later(_bounds, self.coefficients)

    def run(
        self, fill: Callable[..., None], dtypes: list[Any], more: Any = None, **options: Any
    ) -> list[xr.Variable]:
        """`map_cases` with ``fill(calibration, slab, *outputs)``."""
        operands, cell_dims = self.operands | (more or {}), self.placement.cell.dims
        fill = partial(fill, self.calibration)
        return map_cases(fill, self.cases, operands, dtypes, cell_dims=cell_dims, **options)

    def fallback_flag(self) -> xr.Variable | None:
        """Where the fallback was used; None if it was not asked for, and is known to be unused."""
        cell, groups, group = self.placement.cell, self.placement.groups, self.placement.group
        untrained = later(partial(_untrained, cell.values, groups), self.coefficients)
        if not (self.calibration.fallback or is_lazy(untrained) or untrained["flag"].any()):
            return None
        shape = (1 + (self.calibration.method.settings.folds or 0), len(groups), *cell.shape)
        flag = xr.Variable(
            (FOLDS, "varscale_group", *cell.dims), pick(untrained, "flag", shape, np.int8).copy()
        )
        at: dict[str, Any] = {FOLDS: 0 if self.fold is None else self.fold, "varscale_group": 0}
        if group is not None:
            at["varscale_group"] = group.copy(data=np.searchsorted(groups, group.values))
        is_per_case = group is not None or self.fold is not None
        return (flag.chunk() if is_per_case and self.forecast.values.chunks else flag).isel(at)


def _bounds(coefficients: tuple[Coefficients, ...]) -> tuple[float, float]:
    return coefficients[-1].bounds


def _untrained(cell: np.ndarray, groups: np.ndarray, by_fold: tuple[Coefficients, ...]) -> Any:
    untrained = [slots_of(fit, cell, groups.reshape(-1, *[1] * cell.ndim))[1] for fit in by_fold]
    return {"flag": np.array(untrained, np.int8)}


def apply_model(data: xr.Dataset | xr.DataArray, model: Model, **options: Any) -> list[Applied]:
    """Match each of the model's variables that ``data`` holds. ``options`` go to `apply_fit`."""
    data, matched, placement = with_labels(data), [], None
    for name, roles in variables_in(data, model).items():
        (forecast,) = find_forecasts(data, **roles)
        fit = fits_of(model)[name]
        cases = read_again(with_predictors(Cases(forecast), fit.method.predictors, data), fit)
        matched.append(apply_fit(cases, fit, known=placement, **options))
        placement = matched[-1].placement
    return matched


def each(function: Callable[[Applied], Result], matched: list[Applied]) -> list[Result]:
    """``function`` of each variable."""
    return side_by_side(function, matched, [applied.forecast for applied in matched])


def apply_fit(
    cases: Cases,
    fit: Fitted,
    *,
    fallback: str | None = None,
    convert: bool = True,
    for_members: bool = False,
    bounds: Bounds | None = None,
    known: Placement | None = None,
) -> Applied:
    """Match one fit with one forecast. A ``known`` placement is used if it suits."""
    forecast, settings = cases.forecast, fit.settings
    _check(forecast, fit, fallback, converts=convert and not for_members)
    _check_summing(forecast, settings.summing)
    placement = known
    if placement is None or not placement.suits(forecast, fit):
        placement = place(forecast, fit, allow_unknown=fallback is not None)
    calibration = Calibration(
        "members" if for_members else "model",
        fit.method,
        fit.shape,
        conversion_between(forecast.values.attrs, {"units": settings.units}, forecast.name),
        for_members=for_members,
        convert=convert and forecast.ensemble_size is not None,
        fallback=fallback,
        bounds=bounds,
        fold="held out",
    )
    coefficients = later(partial(_coefficients, calibration, placement.groups), fit.arrays)
    fold = folds_of(forecast, settings) if settings.folds else None
    return Applied(cases, calibration, placement, coefficients, fold)


def _coefficients(
    calibration: Calibration, groups: np.ndarray, arrays: Any
) -> tuple[Coefficients, ...]:
    return tuple(
        calibration.coefficients(groups, each) for each in (*arrays.get(FOLDS, ()), arrays)
    )


def _check_summing(forecast: Forecast, trained: str | None) -> None:
    """A corrected mean of amounts per step is none of totals since the start, nor the reverse."""
    if trained and (found := summing_of(forecast.values)) and found != trained:
        held = "totals since the start" if found == "totals" else "amounts per step"
        raise ValueError(
            f"{forecast.name!r} holds {held}, but its model was not fitted on such. "
            "Give both the same `deaccumulate` or `aggregate`."
        )


def _check(forecast: Forecast, fit: Fitted, fallback: str | None, *, converts: bool) -> None:
    if fallback not in FALLBACKS:
        raise ValueError(f"fallback must be 'raw' or 'pooled', not {fallback!r}.")
    if fallback == "pooled" and "sum_weight" not in fit.names:
        raise ValueError("This model holds only θ, so nothing can be pooled. Use fallback='raw'.")
    check_raw(forecast)
    trained, size = fit.settings.ensemble_size, forecast.ensemble_size
    if converts and trained and size and trained != size and (why := fit.method.refusal(size)):
        raise ValueError(
            f"{forecast.name!r} has {size} members and its model was trained on {trained}. {why}, "
            "or pass convert=False."
        )


def read_again(cases: Cases, fit: Fitted) -> Cases:
    """The cases, read only once a lazy fit is known."""
    if not is_lazy(fit.arrays):
        return cases

    def waiting(array: Any) -> Any:
        if array is None or array.chunks is None:
            return array
        return array.copy(deep=False, data=after(array.data, fit.arrays))

    forecast = cases.forecast
    return replace(
        cases,
        forecast=replace(
            forecast, values=waiting(forecast.values), spread=waiting(forecast.spread)
        ),
        observed=waiting(cases.observed),
        predictors={name: waiting(values) for name, values in cases.predictors.items()},
    )
