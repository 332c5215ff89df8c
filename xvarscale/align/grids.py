"""Where on Earth the values of a Dataset are, and how high the ground is there."""

from __future__ import annotations

import functools
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from xvarscale.align.stencils import Stencil, distance_km, on_axes, on_mesh, on_sphere
from xvarscale.conventions.coordinates import Labels, collapsed, joint_sizes, read
from xvarscale.conventions.units import conversion, units_of

GRAVITY = 9.80665
_GROUND_STANDARD_NAMES = ("surface_altitude", "surface_geopotential", "altitude")
_GROUND_NAMES = ("elevation", "orography", "orog", "altitude", "hsurf", "station_altitude", "z_sfc")


@dataclass(frozen=True)
class Places:
    """A grid or a set of stations: latitudes and longitudes, or else the y and x of a map."""

    y: xr.Variable
    x: xr.Variable
    are_angles: bool
    mapping: dict[Hashable, Any] | None  # CF's description of the map

    @classmethod
    def of(cls, data: xr.Dataset, owner: str, on_map: bool = False) -> Places:
        """Find the positions among the coordinates; with `on_map`, y and x first."""
        labels = Labels.of(data, owner)
        mappings = [c.attrs for c in labels.coords.values() if "grid_mapping_name" in c.attrs]
        for pair in (("latitude", "longitude"), ("y", "x"))[:: -1 if on_map else 1]:
            y, x = (_position(labels, meant) for meant in pair)
            if y is not None and x is not None:
                return cls(y, x, pair[0] == "latitude", next(iter(mappings), None))
        raise ValueError(
            f"no latitude and longitude among the coordinates {list(labels.coords)} of {owner}; "
            "add them with assign_coords, or give open_table a list of stations="
        )

    @property
    def sizes(self) -> dict[Hashable, int]:
        """The dims along which the places run."""
        return joint_sizes(self.y, self.x)

    @property
    def is_on_earth(self) -> bool:
        """Whether latitudes and longitudes are known, or follow from the map."""
        return self.are_angles or self.mapping is not None

    def flat(self, variable: xr.Variable, picks: np.ndarray | None = None) -> np.ndarray:
        """A variable's values at all places, or at some flat positions."""
        values = variable.set_dims(self.sizes).values
        return values.ravel() if picks is None else values.flat[picks]

    def degrees(self, picks: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The latitudes and longitudes of all places, or of some."""
        y, x = (self.flat(axis, picks).astype(float) for axis in (self.y, self.x))
        if self.are_angles:
            return y, x
        scale = self._metres_per_unit
        return self._map.transform(x * scale, y * scale, direction="INVERSE")[::-1]

    def stencil(self, points: Places, linear: bool) -> tuple[Stencil, np.ndarray]:
        """How these places give the values at `points`, and how many km away the nearest are."""
        if not (self.is_on_earth and points.is_on_earth):
            return self._stencil_in_plane(points, linear)
        latitude, longitude = points.degrees()
        if (np.abs(latitude) > 90.001).any():
            raise ValueError(
                f"the points have a latitude of {latitude[np.abs(latitude) > 90][0]:g}. Check that "
                "latitude and longitude are not swapped, and mark unknown positions as NaN"
            )
        unknown = ~np.isfinite(latitude + longitude)
        latitude, longitude = np.where(unknown, 0, latitude), np.where(unknown, 0, longitude)
        vectors = on_sphere(latitude, longitude)
        if not self._has_axes:
            stencil = on_mesh(on_sphere(*self.degrees()), vectors, linear)
        elif self.are_angles:
            stencil = on_axes(*self._axes, latitude, longitude, True, linear)
        else:
            x, y = np.nan_to_num(
                self._map.transform(longitude, latitude), posinf=1e12, neginf=-1e12
            )
            scale, angles = self._metres_per_unit, self._map.target_crs.is_geographic
            stencil = on_axes(*self._axes, y / scale, x / scale, angles, linear)
        distance = distance_km(vectors, on_sphere(*self.degrees(stencil.nearest)))
        stencil.weights[unknown] = distance[unknown] = np.nan
        return stencil, distance

    def _stencil_in_plane(self, points: Places, linear: bool) -> tuple[Stencil, np.ndarray]:
        if self.are_angles or points.are_angles or not self._has_axes:
            raise ValueError(
                "one side has y and x but no grid mapping, so nothing relates its places to the "
                "other's. Give it latitudes and longitudes, or a grid mapping, as coordinates"
            )
        scale = conversion(units_of(points.x), units_of(self.x), "x of the points")[0]
        y, x = points.flat(points.y) * scale, points.flat(points.x) * scale
        stencil = on_axes(*self._axes, y, x, False, linear)
        gaps = (self.flat(self.y, stencil.nearest) - y, self.flat(self.x, stencil.nearest) - x)
        return stencil, np.hypot(*gaps) * conversion(units_of(self.x) or "m", "km", "x")[0]

    @property
    def _has_axes(self) -> bool:
        return max(self.y.ndim, self.x.ndim) <= 1 and not set(self.y.dims) & set(self.x.dims)

    @property
    def _axes(self) -> tuple[np.ndarray, np.ndarray]:
        return self.y.values.ravel(), self.x.values.ravel()

    @functools.cached_property
    def _map(self) -> Any:
        import pyproj

        return pyproj.Transformer.from_crs(
            4326, pyproj.CRS.from_cf(self.mapping or {}), always_xy=True
        )

    @property
    def _metres_per_unit(self) -> float:
        is_rotated = self._map.target_crs.is_geographic
        return 1.0 if is_rotated else conversion(units_of(self.x), "m", "the grid's x")[0]


def _position(labels: Labels, meant: str) -> xr.Variable | None:
    names = [name for name in labels.coords if labels.meanings[name] == meant]
    if not names:
        return None
    # Rotated axes may be in degrees north and east too, beside the true positions.
    coord = max((labels.coords[name] for name in names), key=lambda coord: coord.ndim)
    coord = xr.Variable(coord.dims, read(coord), coord.attrs)
    if str(units_of(coord)).lower() in ("rad", "radian", "radians"):
        coord = xr.Variable(coord.dims, np.degrees(coord.values))
    coord = collapsed(coord, filter(labels.tells_time, coord.dims))
    return collapsed(coord, coord.dims) if coord.ndim == 2 and min(coord.shape) > 1 else coord


def ground_height(data: xr.Dataset, dims: tuple[Hashable, ...]) -> xr.Variable | None:
    """The height of the ground in metres, on `dims`, if the data give it."""
    for name, variable in data.variables.items():
        is_geopotential = "m2s-2" in str(units_of(variable)).replace("*", "").replace(" ", "")
        if (
            variable.attrs.get("standard_name") in _GROUND_STANDARD_NAMES
            or str(name).lower() in _GROUND_NAMES
            or (is_geopotential and variable.attrs.get("GRIB_typeOfLevel") == "surface")
        ) and set(dims) <= set(variable.dims):
            ground = variable.isel({dim: 0 for dim in variable.dims if dim not in dims})
            units = None if is_geopotential else units_of(variable)
            scale = 1 / GRAVITY if is_geopotential else conversion(units, "m", repr(name))[0]
            return xr.Variable(ground.dims, ground.data * scale)
    return None
