"""Which points of a grid give the value at another point, and with what weights."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

EARTH_RADIUS_KM = 6371.0
# In spacings of the grid. A longer step or side spans a hole, or a bay in the domain's edge.
LONGEST_STEP = 1.5
LONGEST_SIDE = 2.0
_ROUNDING = 1e-3  # in spacings: more than float32 moves a coordinate


@dataclass(frozen=True)
class Stencil:
    """Flat positions in a grid for each point. All weights of a point outside it are NaN."""

    nearest: np.ndarray  # (point,)
    corners: np.ndarray  # (point, corner)
    weights: np.ndarray  # (point, corner)

    @classmethod
    def of_nearest(cls, nearest: np.ndarray, inside: np.ndarray) -> Stencil:
        """Each point takes one value."""
        return cls(nearest, nearest[:, None], np.where(inside, 1.0, np.nan)[:, None])

    def needed_corners(self) -> np.ndarray:
        """The corners, with a stand-in for those without weight, which then need not be read."""
        weights = np.nan_to_num(self.weights)
        heaviest = np.take_along_axis(self.corners, weights.argmax(axis=1)[:, None], axis=1)
        inside = weights.any(axis=1)
        heaviest[~inside] = heaviest[inside.argmax()]
        return np.where(weights > 0, self.corners, heaviest)


def on_sphere(latitude: np.ndarray, longitude: np.ndarray) -> np.ndarray:
    """Unit vectors, along a last axis."""
    phi, lam = np.radians(latitude, dtype=float), np.radians(longitude, dtype=float)
    return np.stack([np.cos(phi) * np.cos(lam), np.cos(phi) * np.sin(lam), np.sin(phi)], axis=-1)


def distance_km(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Along the great circle between unit vectors."""
    chord = np.linalg.norm(one - other, axis=-1)
    return 2 * EARTH_RADIUS_KM * np.arcsin(np.minimum(chord / 2, 1))


def on_axes(
    y_axis: np.ndarray, x_axis: np.ndarray, y: np.ndarray, x: np.ndarray, angles: bool, linear: bool
) -> Stencil:
    """The stencil in a grid of rows and columns. With `angles`, y is a latitude and x a longitude.

    The nearest point serves its whole cell; linear weights end at the outermost points.
    """
    row_labels, rows = np.unique(y_axis.astype(float), return_index=True)
    column_labels, columns = np.unique(x_axis.astype(float), return_index=True)
    turns = np.zeros(rows.size)  # the longitude to add in each row
    if angles:
        column_labels, columns, is_closed = _around(x_axis.astype(float))
        if is_closed and linear and rows.size > 1:
            row_labels, rows, turns = _over_poles(row_labels, rows)

    def across(turn: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        west = (column_labels[0] + column_labels[-1]) / 2 - 180
        return _between(column_labels, (x + turn - west) % 360 + west if angles else x, linear)

    def flat(row: np.ndarray, column: np.ndarray) -> np.ndarray:
        return rows[row] * x_axis.size + columns[column]

    row_pair, row_weights = _between(row_labels, y, linear)
    corners, weights = [], []
    for row, row_weight in zip(row_pair.T, row_weights.T, strict=True):
        column_pair, column_weights = across(turns[row])
        corners.append(flat(row[:, None], column_pair))
        weights.append(row_weight[:, None] * column_weights)
    return Stencil(corners[0][:, 0], np.hstack(corners), np.hstack(weights))


def _between(labels: np.ndarray, at: np.ndarray, linear: bool) -> tuple[np.ndarray, np.ndarray]:
    """The nearest label, then if `linear` the one on the other side, and their weights."""
    if labels.size == 1:  # the width of its cell is unknown
        is_on = np.isclose(at, labels[0], rtol=1e-6, atol=1e-4)
        return np.zeros((at.size, 1), int), np.where(is_on, 1.0, np.nan)[:, None]
    low = np.clip(labels.searchsorted(at) - 1, 0, labels.size - 2)
    share = (at - labels[low]) / (labels[low + 1] - labels[low])
    is_upper = share >= 0.5
    inside = np.abs(share - 0.5) <= (0.5 if linear else 1) + _ROUNDING
    pair = np.stack([low + is_upper, low + ~is_upper], axis=1)
    if not linear:
        return pair[:, :1], np.where(inside, 1.0, np.nan)[:, None]
    far = np.where(inside, np.where(is_upper, 1 - share, share), np.nan)
    far[far < _ROUNDING / 10] = 0
    return pair, np.stack([1 - far, far], axis=1)


def _around(longitudes: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
    """Longitudes rising from the grid's western edge, their columns, and whether they close."""
    labels, columns = np.unique(longitudes % 360, return_index=True)
    steps = np.diff(labels, prepend=labels[-1] - 360)
    first = steps.argmax()
    labels, columns = np.append(labels[first:], labels[:first] + 360), np.roll(columns, -first)
    if labels.size < 3 or steps[first] > LONGEST_STEP * np.sort(steps)[-2]:
        return labels, columns, False
    return np.append(labels, labels[0] + 360), np.append(columns, columns[0]), True


def _over_poles(labels: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Continue the latitudes past each pole that they nearly reach, down the opposite meridian."""
    south, north = (
        int(0 < 90 - sign * labels[end] <= abs(labels[end] - labels[beside]) * (1 + _ROUNDING))
        for sign, end, beside in ((-1, 0, 1), (1, -1, -2))
    )
    beyond = (-180 - labels[0], 180 - labels[-1])
    return (
        np.pad(labels, (south, north), constant_values=beyond),
        np.pad(rows, (south, north), mode="edge"),
        np.pad(np.zeros(rows.size), (south, north), constant_values=180),
    )


def on_mesh(mesh: np.ndarray, points: np.ndarray, linear: bool) -> Stencil:
    """The stencil among scattered unit vectors, whose Delaunay triangles make up the domain."""
    from scipy.spatial import KDTree

    (placed,) = np.nonzero(np.isfinite(mesh).all(axis=1))
    mesh = mesh[placed]
    tree = KDTree(mesh, balanced_tree=False)
    gap, nearest = tree.query(points)

    def spacing_at(some: np.ndarray, neighbour: int) -> np.ndarray:
        gaps = tree.query(some, k=neighbour + 1)[0]
        return np.where(np.isfinite(gaps), gaps, 0).max(axis=1)

    # Rows crowd together towards a pole, so the spacing is never taken below the usual one.
    sample = mesh[np.lexsort(mesh.T)[:: max(len(mesh) // 1000, 1)]]
    spacing = np.maximum(spacing_at(mesh[nearest], 4), np.median(spacing_at(sample, 8)))
    cell = np.maximum(spacing_at(mesh[nearest], 2), np.median(spacing_at(sample, 2)))
    inside = gap <= (cell * _ROUNDING if linear else cell / 2) + 1e-6
    corners = np.repeat(nearest[:, None], 3, axis=1)
    weights = np.where(inside[:, None], [1.0, 0, 0], np.nan)
    for pole in (1, -1):
        (open_,) = np.nonzero(~inside & (gap < spacing) & ((points[:, 2] >= 0) == (pole == 1)))
        if open_.size:
            corners[open_], weights[open_] = _triangles(
                mesh, points[open_], LONGEST_SIDE * spacing[open_], pole
            )
    if linear:
        return Stencil(placed[nearest], placed[corners], weights)
    return Stencil.of_nearest(placed[nearest], ~np.isnan(weights[:, 0]))


def _triangles(
    mesh: np.ndarray, points: np.ndarray, longest: np.ndarray, pole: int
) -> tuple[np.ndarray, np.ndarray]:
    """The triangle around each point of one hemisphere, and its barycentric weights."""
    from scipy.spatial import Delaunay, KDTree, QhullError

    def flattened(vectors: np.ndarray) -> np.ndarray:
        # A stereographic map keeps Delaunay triangles. The slight shear picks a rectangle's
        # diagonal, so that a point's value does not depend on which others were asked for.
        return vectors[:, :2] / (1 + pole * vectors[:, 2:]) @ [[1, 0.0123], [0, 1.0057]]

    gaps = KDTree(points).query(mesh, distance_upper_bound=longest.max())[0]
    (near,) = np.nonzero(np.isfinite(gaps) & (pole * mesh[:, 2] > -0.99))
    flat = flattened(mesh[near])
    try:
        triangles = Delaunay(flat - (centre := flat.mean(axis=0)))
    except QhullError:  # too few points, or all in a line
        return np.zeros((len(points), 3), int), np.full((len(points), 3), np.nan)
    found = triangles.find_simplex(flattened(points) - centre, tol=1e-9)
    corners = near[triangles.simplices[found]]
    vertices = mesh[corners]
    sides = np.linalg.norm(vertices - np.roll(vertices, 1, axis=1), axis=2).max(axis=1)
    # Each corner weighs as much as the triangle that the point makes with the other two.
    offsets = flattened(vertices.reshape(-1, 3)).reshape(-1, 3, 2) - flattened(points)[:, None]
    one, other = np.roll(offsets, 1, axis=1), np.roll(offsets, 2, axis=1)
    areas = np.abs(one[..., 0] * other[..., 1] - one[..., 1] * other[..., 0])
    areas[(found < 0) | (sides > longest)] = np.nan
    return corners, areas / areas.sum(axis=1, keepdims=True)
