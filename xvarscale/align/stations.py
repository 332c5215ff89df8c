"""Stations, which lie between grid points, and come and go."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from xvarscale.conventions.lookup import MISSING, Key, find

MOST_DEGREES = 3.0  # from a station to its grid point: over half the step of the coarsest grids
_LONE_DEGREES = 1.5  # the same where the points do not show the step
_PRECISION = 1e-4  # degrees


def nearest_stations(keys: Sequence[Key], guess: np.ndarray | None) -> np.ndarray | None:
    """For each of a forecast's grid points, the position of the station it was picked for.

    Parameters
    ----------
    keys
        The two coordinates of the stations and of the points.
    guess
        The positions that the order of the rows suggests. Only they can tell apart stations that
        share a point.
    """
    shape, is_geographic = keys[0].wanted.shape, any(key.is_longitude for key in keys)
    keys = [replace(key, source=key.source.ravel(), wanted=key.wanted.ravel()) for key in keys]
    rows, columns = (np.unique(key.source).size for key in keys)
    if min(rows, columns) > 1 and rows * columns == keys[0].source.size:
        return None  # a flattened grid
    cells = [replace(key, tolerance=_half_step(key.wanted)) for key in keys]
    if guess is not None and (known := guess.ravel() >= 0).any():
        paired = [(key.source[guess.ravel()[known]], key.wanted[known]) for key in keys]

        def are_within(spans: Sequence[Key], slack: float = 0) -> bool:
            both = zip(spans, paired, strict=True)
            return all(span.agree(*pair, slack).all() for span, pair in both)

        is_close = not is_geographic or are_within(keys, MOST_DEGREES)
        # Where some places are equal the forecast is at the stations, and the others differ.
        may_be_curved = known.sum() > 1 and is_close and (find(keys) == MISSING).all()
        if (is_geographic and are_within(cells)) or (may_be_curved and _are_nearest(keys, paired)):
            return guess.reshape(shape)
    return find(cells).reshape(shape) if is_geographic else None


def _half_step(degrees: np.ndarray) -> float:
    """Half the step of the coarsest regular axis that has all these labels."""
    ticks = np.round(degrees[np.isfinite(degrees)] / _PRECISION).astype(np.int64)
    step = np.gcd.reduce(ticks - ticks[:1]) * _PRECISION
    return min(step / 2, MOST_DEGREES) + _PRECISION if step else _LONE_DEGREES


def _are_nearest(keys: Sequence[Key], paired: list[tuple[np.ndarray, np.ndarray]]) -> bool:
    """Whether no station is clearly nearer to another's point than to its own."""
    from scipy.spatial import KDTree

    sides = np.nan_to_num(np.array(paired, np.float64))  # coordinate, side, place
    if keys[0].is_longitude or keys[1].is_longitude:
        lat, lon = np.radians(sides[::-1] if keys[0].is_longitude else sides)
        sides = np.array([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
    stations, points = sides[:, 0].T, sides[:, 1].T
    least, _ = KDTree(points).query(stations)
    is_lost = (points == points[0]).all()  # far stations all get one corner of a map
    return not is_lost and bool((np.linalg.norm(stations - points, axis=1) <= 1.1 * least).all())
