"""A forecast at stations, or on another grid."""

from __future__ import annotations

import os
from collections.abc import Hashable, Mapping
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from xvarscale.align.grids import Places, ground_height
from xvarscale.align.sampling import POINT, sample
from xvarscale.align.stencils import Stencil
from xvarscale.conventions.coordinates import Labels, read
from xvarscale.conventions.roles import with_labels
from xvarscale.conventions.units import is_direction
from xvarscale.io.table.opening import open_table
from xvarscale.verbs.preparing import on_dataset, values_of

Points: TypeAlias = xr.Dataset | xr.DataArray | pd.DataFrame | Mapping | str | os.PathLike[str]
_DISTANCE = {"long_name": "distance to the nearest point of the forecast's grid", "units": "km"}
_RISE = {"long_name": "height above the ground of the forecast's grid", "units": "m"}


@on_dataset
def at(
    data: xr.Dataset, points: Points, method: Literal["nearest", "linear"] = "nearest"
) -> xr.Dataset:
    """See `VarScaleAccessor.at`."""
    if method not in ("nearest", "linear"):
        raise ValueError(f'method={method!r} is not "nearest" or "linear"')
    points = _as_dataset(points)
    grid = Places.of(data, "the forecast")
    wanted = Places.of(points, "the points", on_map=not grid.is_on_earth)
    if not wanted.is_on_earth:
        grid = Places.of(data, "the forecast", on_map=True)
    stencil, distance = grid.stencil(wanted, linear=method == "linear")
    inside = ~np.isnan(stencil.weights).any(axis=1)
    if not inside.any():
        raise ValueError(
            f"none of the {inside.size} points is inside the forecast's domain; the closest is "
            f"{np.fmin.reduce(distance, initial=np.inf):.0f} km from a grid point. Check that "
            "latitude and longitude are in degrees, and not swapped"
        )

    def on_points(values: np.ndarray, attrs: Mapping) -> xr.Variable:
        return xr.Variable(wanted.sizes, values.reshape(tuple(wanted.sizes.values())), attrs)

    def sampled(array: xr.DataArray) -> xr.Variable:
        used = stencil if _can_average(array) else Stencil.of_nearest(stencil.nearest, inside)
        array = values_of(array)
        found = sample(array.variable, list(grid.sizes), used.needed_corners(), used.weights)
        kept = {dim: size for dim, size in found.sizes.items() if dim != POINT} | wanted.sizes
        found = xr.Variable(kept, found.data.reshape(tuple(kept.values())), array.attrs)
        return _without(found, "grid_mapping", "coordinates")

    fields = {name: sampled(array) for name, array in data.items() if _is_field(array, grid)}
    coords = _point_labels(points, wanted) | {"distance": on_points(distance, _DISTANCE)}
    ours, theirs = ground_height(data, (*grid.sizes,)), ground_height(points, (*wanted.sizes,))
    if ours is not None and theirs is not None:
        rise = theirs - sampled(xr.DataArray(ours))
        coords["height_difference"] = xr.Variable(rise.dims, read(rise), _RISE)
    result = data.drop_vars(_grid_labels(data, grid)).assign(fields)
    return result.drop_vars(coords, errors="ignore").assign_coords(coords)


def _as_dataset(points: Points) -> xr.Dataset:
    if isinstance(points, xr.DataArray):
        return points.coords.to_dataset()
    if isinstance(points, xr.Dataset):
        return with_labels(points)
    return open_table(pd.DataFrame(points) if isinstance(points, Mapping) else points)


def _is_field(array: xr.DataArray, grid: Places) -> bool:
    coords = array.coords.values()
    is_bounds = any(array.name == (c.attrs | c.encoding).get("bounds") for c in coords)
    return array.dtype.kind in "fiub" and grid.sizes.keys() <= set(array.dims) and not is_bounds


def _can_average(array: xr.DataArray) -> bool:
    """Flags and compass directions cannot, and take the nearest value."""
    is_flag = "flag_meanings" in array.attrs or array.dtype.kind == "b"
    return not (is_flag or is_direction(str(array.name), array.attrs))


def _grid_labels(data: xr.Dataset, grid: Places) -> list[Hashable]:
    """All that lies along the grid or describes it."""
    meanings = Labels.of(data, "the forecast").meanings
    return [
        name
        for name, variable in data.variables.items()
        if grid.sizes.keys() & set(variable.dims)
        or meanings.get(name) in ("latitude", "longitude", "y", "x")
        or "grid_mapping_name" in variable.attrs
    ]


def _point_labels(points: xr.Dataset, wanted: Places) -> dict[Hashable, xr.Variable]:
    """The coordinates that say which point is which, and not when or at what level."""
    labels = Labels.of(points, "the points")
    return {
        name: _without(xr.Variable(coord.dims, read(coord), coord.attrs), "bounds")
        for name, coord in Labels.along(wanted.sizes, labels.coords, "the points").coords.items()
        if coord.ndim or labels.tells_place(name) or "grid_mapping_name" in coord.attrs
    }


def _without(variable: xr.Variable, *keys: str) -> xr.Variable:
    variable.attrs = {key: value for key, value in variable.attrs.items() if key not in keys}
    return variable
