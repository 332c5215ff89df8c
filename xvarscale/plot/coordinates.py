"""Coordinates as the axes of a plot."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xarray as xr

from xvarscale.conventions.roles import find_time_roles, meaning
from xvarscale.conventions.units import units_of
from xvarscale.plot.style import literal, with_units

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NAMES = 12
_MOST_MARKERS = 24
_LONGEST_NAME = 24
_NAMES: dict[str | None, str] = {"lead": "lead time", "x": "x", "y": "y"}
_SEASONS = ("DJF", "MAM", "JJA", "SON")
_DEGREES = {"latitude": "°N", "longitude": "°E"}


class Abscissa(NamedTuple):
    """A dim along the x axis."""

    order: np.ndarray  # sorts the dim
    positions: np.ndarray  # sorted
    label: str
    names: list[str] | None  # for labels that are not numbers, which are set 1 apart
    is_continuous: bool  # a line between stations would suggest a trend

    @classmethod
    def of(cls, data: xr.DataArray, dim: Hashable) -> Abscissa:
        """The axis of one of the data's dims."""
        lead = _lead(data)
        is_lead = lead is not None and data[lead].dims == (dim,)
        coord = data[lead if is_lead else dim]
        values, label = numbers(coord)
        if values.dtype.kind in "iufM":
            order = np.argsort(values, kind="stable")
            is_continuous = is_lead or values.dtype.kind in "fM" or values.size <= _MOST_MARKERS
            return cls(order, values[order], label, None, is_continuous)
        order = positions = np.arange(values.size)
        names = [literal(value, _LONGEST_NAME).removesuffix(" 00:00:00") for value in values]
        if {*names} <= {*_SEASONS}:
            order = np.argsort([_SEASONS.index(name) for name in names])
        names = [names[index] for index in order]
        return cls(order, positions, label, names, is_lead)

    def draw(self, ax: Axes, values: xr.DataArray, **look: Any) -> None:
        """Draw values over the dim: a line, with markers unless they would crowd it."""
        if not self.is_continuous:
            look["linestyle"] = "none"
        elif self.order.size > _MOST_MARKERS:
            look["marker"] = "none"
        ax.plot(self.positions, values.values[self.order], **look)

    def shade(self, ax: Axes, lower: xr.DataArray, upper: xr.DataArray, **look: Any) -> None:
        """Fill a range over the dim."""
        ends = lower.values[self.order], upper.values[self.order]
        if self.is_continuous:
            ax.fill_between(self.positions, *ends, linewidth=0, **look)
        else:
            ax.vlines(self.positions, *ends, linewidth=5, **look)

    def beside(self, place: int, among: int) -> Abscissa:
        """Shifted so that the ranges of several forecasts stand side by side."""
        if self.is_continuous or self.positions.dtype.kind == "M":
            return self
        return self._replace(positions=self.positions + 0.6 * ((place + 0.5) / among - 0.5))

    def set_ticks(self, ax: Axes, most: int = _MOST_NAMES) -> None:
        """Show as many labels as fit, and no fractions of a whole number."""
        if self.names is not None:
            step = -(-len(self.names) // most)
            names = self.names[::step]
            is_long = len("".join(names)) > 30 and max(map(len, names)) > 4
            slant: Any = {"rotation": 40, "ha": "right"} if is_long else {}
            ax.set_xticks(self.positions[::step], names, **slant)
        elif self.positions.dtype.kind == "M":
            from matplotlib.dates import ConciseDateFormatter

            ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
        elif (self.positions == self.positions.round()).all():
            ax.locator_params("x", integer=True)


def numbers(coord: xr.DataArray) -> tuple[np.ndarray, str]:
    """A coordinate's values, with durations in days or hours, and its axis label."""
    values, units = coord.values, units_of(coord)
    if values.dtype.kind == "m":
        days = values / np.timedelta64(1, "D")
        values, units = (days, "days") if np.nanmax(days) > 2 else (24 * days, "hours")
    meant = meaning(coord.name, coord.variable)
    if meant in _DEGREES:
        return values, with_units(meant, _DEGREES[meant])
    if units == "m" and meant in ("x", "y") and np.ptp(values) > 10_000:
        values, units = values / 1000, "km"
    name = _NAMES.get(meant) or coord.attrs.get("long_name") or coord.name
    return values, with_units(literal(name), units)


def map_coords(data: xr.DataArray) -> tuple[Hashable, Hashable] | None:
    """The names of the eastward and the northward coordinate, if the cells have a place."""
    meant: dict[str | None, Hashable] = {}
    for name, coord in data.coords.variables.items():
        if coord.ndim in (1, 2) and coord.size > 1 and coord.dtype.kind in "iuf":
            meant.setdefault(meaning(name, coord), name)
    # A projection's own axes show any part of the globe; plain x and y often only count cells.
    is_projected = "x" in meant and bool(data[meant["x"]].attrs.keys() & {"units", "standard_name"})
    pairs = [("x", "y")] * is_projected + [("longitude", "latitude"), ("x", "y")]
    return next(((meant[x], meant[y]) for x, y in pairs if {x, y} <= meant.keys()), None)


def line_dim(data: xr.DataArray) -> Hashable | None:
    """The dim to plot against: the lead, or else the first that is not part of a map."""
    if (lead := _lead(data)) is not None and data[lead].size > 1:
        return data[lead].dims[0]
    mapped = {dim for name in map_coords(data) or () for dim in data[name].dims}
    return next((dim for dim, size in data.sizes.items() if size > 1 and dim not in mapped), None)


def chosen_dim(data: xr.DataArray, dim: Hashable | None, what: str) -> Hashable:
    """The dim that the caller named, or else `line_dim`."""
    chosen = line_dim(data) if dim is None else dim
    if not data.dims:
        raise ValueError(
            f"{what} is pooled over all cells. Keep a dim to plot, with by= or feature=."
        )
    if chosen not in data.dims:
        problem = "no lead time" if dim is None else f"no dim {dim!r}"
        raise ValueError(f"{what} has {problem}. Give dim= one of {list(data.dims)}.")
    return chosen


def _lead(data: xr.DataArray) -> str | None:
    lead = find_time_roles(data).lead
    return lead if lead is not None and data[lead].ndim == 1 else None
