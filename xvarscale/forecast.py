"""What every layer calls a forecast, and a forecast paired with its observations."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import xarray as xr

Data = TypeVar("Data", xr.Dataset, xr.DataArray)
Result = TypeVar("Result")
Either = TypeVar("Either", bound=xr.Dataset | xr.DataArray)  # which also takes their union

UNNAMED = "forecast"  # the name given to a DataArray that has none
CALIBRATED = "varscale_calibrated"  # the attribute that marks an output, and names the method


@dataclass(frozen=True, eq=False)
class Forecast:
    """One forecast variable, as members or as a mean with a spread.

    Its arrays are backed by NumPy or Dask, never by an unread file.
    """

    name: str
    values: xr.DataArray  # the members, or the mean
    realization: str | None = None  # the member dim; None for moments
    spread: xr.DataArray | None = None  # in the mean's units, on its dims or some of them
    spread_is_variance: bool = False

    @property
    def case_dims(self) -> tuple[str, ...]:
        """Every dim but the member dim, in the order of ``values``."""
        return tuple(str(dim) for dim in self.values.dims if dim != self.realization)

    @property
    def ensemble_size(self) -> int | None:
        """The length of the member dim."""
        return None if self.realization is None else self.values.sizes[self.realization]


@dataclass(frozen=True, eq=False, kw_only=True)
class EnsembleMoments(Forecast):
    """A forecast reduced to its mean and variance, which remembers its members. Unlabelled."""

    spread: xr.DataArray
    size: xr.Variable  # members per case
    members: int | None

    @property
    def ensemble_size(self) -> int | None:
        """The length that the member dim had."""
        return self.members


@dataclass(frozen=True, eq=False)
class Pair:
    """A forecast and its observations, which from here on match by position."""

    forecast: Forecast
    observed: xr.Variable  # over the case dims, in the forecast's units; NaN where there is none
    sample: tuple[str, ...]
    feature: tuple[str, ...]  # with `sample`, every case dim; both in the forecast's order
    cells: xr.Coordinates  # labels of the feature cells, with scalars such as a level
    start: xr.Variable | None = None  # when each forecast was issued
    valid_time: xr.Variable | None = None  # when it verifies
    has_observation: xr.Variable | None = None  # by time label alone; None if all have one
    observed_attrs: dict[Any, Any] = field(default_factory=dict)
    shared: dict[Hashable, Any] = field(default_factory=dict)  # with the pairs that have its labels

    def once(self, key: Hashable, work_out: Callable[[], Result]) -> Result:
        """What follows from the labels and ``key``, worked out for the first pair that asks."""
        if key not in self.shared:
            self.shared[key] = work_out()
        return self.shared[key]


def check_raw(forecast: Forecast) -> None:
    """Refuse a forecast that is one of this package's products."""
    if CALIBRATED in forecast.values.attrs:
        raise ValueError(
            f"{forecast.name!r} is already calibrated. Use the raw forecast, or delete its "
            f"attribute {CALIBRATED!r} if you do mean to calibrate it twice."
        )
