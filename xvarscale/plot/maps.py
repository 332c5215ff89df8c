"""Cells in their places: on a regular grid, on 2-D coordinates or at stations."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from xvarscale.conventions.roles import meaning
from xvarscale.plot.coordinates import map_coords, numbers

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def places(field: xr.DataArray, x: str | None, y: str | None) -> list[xr.DataArray]:
    """The eastward and the northward coordinate: those named, or else those found."""
    names = map_coords(field) if x is None and y is None else (x, y)
    known = list({**field.sizes, **field.coords})
    if names is None or any(name not in known for name in names):
        problem = "no longitude and latitude" if names is None else f"not both of {names}"
        raise ValueError(f"The cells have {problem}. Give x= and y= two of {known}.")
    found = [field[name] for name in names]
    dims = {dim for place in found for dim in place.dims}
    if len(dims) > 2 or any(not p.ndim or p.dtype.kind not in "iufm" for p in found):
        raise ValueError(f"x and y must be numbers along one or two dims, but {names} are not.")
    return found


def draw_cells(
    ax: Axes, field: xr.DataArray, east: xr.DataArray, north: xr.DataArray, scale: dict[str, Any]
) -> tuple[Any, tuple[str, str]]:
    """A mesh if the cells form one, or else dots; and the labels of the axes."""
    meant = [meaning(coord.name, coord.variable) for coord in (east, north)]
    (x, x_label), (y, y_label) = numbers(east), numbers(north)
    is_geographic = meant == ["longitude", "latitude"]
    axes = {"x": (east.dims, _without_seam(x) if is_geographic else x), "y": (north.dims, y)}
    cells = xr.Dataset({"field": field.variable, **axes}).astype(float)
    if field.ndim == 2:
        cells = cells.sortby([name for name in axes if cells[name].ndim == 1])
    values, x, y = (array.values for array in xr.broadcast(*cells.values()))
    if is_geographic:
        ax.set_aspect(1 / np.cos(np.deg2rad(min(abs(np.nanmin(y) + np.nanmax(y)) / 2, 75))))
    elif meant == ["x", "y"]:
        ax.set_aspect(1)
    is_mesh = values.ndim == 2 and min(values.shape) > 1 and np.isfinite(x + y).all()
    # A grid over a pole, or with the seam inside it, has cells that would smear across the map.
    if is_mesh and is_geographic:
        is_mesh = all(abs(np.diff(x, axis=axis)).max() <= 180 for axis in (0, 1))
    if is_mesh:
        drawn: Any = ax.pcolormesh(_corners(x), _corners(y), values, rasterized=True, **scale)
    else:
        size = float(np.clip(12_000 / values.size, 1, 36))
        scale = scale | {"edgecolors": "#444444", "linewidths": 0.4 * (size > 10)}
        ax.set_adjustable("datalim")
        drawn = ax.scatter(x.ravel(), y.ravel(), size, values.ravel(), plotnonfinite=True, **scale)
    return drawn, (x_label, y_label)


def _without_seam(longitude: np.ndarray) -> np.ndarray:
    """Longitudes of a region in one piece: 350 and 10 become −10 and 10."""
    options = [longitude, (longitude + 180) % 360 - 180, longitude % 360]
    spans = [np.nanmax(option) - np.nanmin(option) for option in options]
    best = int(np.argmin(spans))
    return options[best if spans[best] < spans[0] - 10 else 0]


def _corners(centres: np.ndarray) -> np.ndarray:
    padded = np.pad(centres, 1, mode="reflect", reflect_type="odd")
    return (padded[1:, 1:] + padded[1:, :-1] + padded[:-1, 1:] + padded[:-1, :-1]) / 4
