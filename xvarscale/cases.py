"""What every layer calls a forecast, and its cases."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import xarray as xr

Data = TypeVar("Data", xr.Dataset, xr.DataArray)
Result = TypeVar("Result")
Either = TypeVar("Either", bound=xr.Dataset | xr.DataArray)  # which also takes their union

UNNAMED = "forecast"  # the name given to a DataArray that has none
CALIBRATED = "varscale_calibrated"  # the attribute that marks an output, and names the method
NEVER_WRITTEN = 9.969209968386869e36  # netCDF's default fill, exact in float32 and float64
DATA_LIMIT = NEVER_WRITTEN / 2  # one comparison with this rules out NaN, infinity and that fill


@dataclass(frozen=True, eq=False)
class Forecast:
    """One forecast variable, as members, as a mean with a spread, or deterministic.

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
    def is_deterministic(self) -> bool:
        """Whether it has neither members nor a spread."""
        return self.realization is None and self.spread is None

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
class Groups:
    """The groups of the training cases."""

    dim: str
    labels: np.ndarray
    codes: xr.Variable  # each case's position in `labels`
    cycle: int | None  # the groups in a year, for a label that runs round it
    reach: int = 0  # a case also trains this many groups on either side, round the cycle

    def membership(self) -> xr.Variable:
        """Over the group dim and the dims of ``codes``: whether a case trains a group."""
        count = len(self.labels)
        distance = np.abs(np.subtract.outer(np.arange(count), self.codes.values))
        near = np.minimum(distance, count - distance) <= self.reach
        return xr.Variable((self.dim, *self.codes.dims), near)


@dataclass(frozen=True, eq=False)
class Cases:
    """A forecast and all that belongs to it, which from here on match by position."""

    forecast: Forecast
    observed: Any = None  # a Variable over the case dims, in the forecast's units; NaN for none
    sample: tuple[str, ...] = ()
    feature: tuple[str, ...] = ()  # with `sample`, every case dim; both in the forecast's order
    cells: Any = None  # the Coordinates of the feature cells, with scalars such as a level
    start: xr.Variable | None = None  # when each forecast was issued
    valid_time: xr.Variable | None = None  # when it verifies
    has_observation: xr.Variable | None = None  # by time label alone; None if all have one
    observed_attrs: dict[Any, Any] = field(default_factory=dict)
    shares_observations: bool = False  # whether cases with one valid time were given the same one
    weight: xr.Variable | None = None
    groups: Groups | None = None
    predictors: dict[str, xr.Variable] = field(default_factory=dict)
    shared: dict[Hashable, Any] = field(default_factory=dict)  # with the cases that have its labels

    @property
    def operands(self) -> dict[str, xr.Variable | None]:
        """What each block of these cases holds, beside the forecast."""
        return {"observed": self.observed, "weight": self.weight, **self.predictors}

    @property
    def kept(self) -> tuple[bool, ...]:
        """For each axis of a block, whether it is a feature's."""
        return tuple(dim in self.feature for dim in self.forecast.case_dims) or (False,)

    @property
    def parameter_cells(self) -> tuple[xr.Coordinates, tuple[int, ...]]:
        """The labels and the shape of a model: any groups, and then the cells."""
        shape = tuple(self.forecast.values.sizes[dim] for dim in self.feature)
        if (groups := self.groups) is None:
            return self.cells, shape
        coords = self.once(groups, lambda: self.cells.assign({groups.dim: groups.labels}))
        return coords, (len(groups.labels), *shape)

    def once(self, key: Hashable, work_out: Callable[[], Result]) -> Result:
        """What follows from the labels and ``key``, worked out for the first variable that asks."""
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


def empty_dims(sizes: Mapping[Hashable, int]) -> list[Hashable]:
    """The dims of length 0, as a selection that matches nothing leaves them."""
    return [dim for dim, size in sizes.items() if not size]
