"""Telling apart grids that have the same x and y in different map projections."""

from __future__ import annotations

import numpy as np

from xvarscale.conventions.coordinates import Labels


def check_same_projection(source: Labels, wanted: Labels) -> None:
    """Refuse CF grid mappings that disagree on a parameter which both give."""
    ours, theirs = _projection(source), _projection(wanted)
    for name in sorted(ours.keys() & theirs.keys()):
        if _differ(name, np.ravel(ours[name]), np.ravel(theirs[name])):
            raise ValueError(
                f"{wanted.owner} is on another map projection than {source.owner}: "
                f"{name} is {theirs[name]} against {ours[name]}. Regrid one to the other"
            )


def _projection(labels: Labels) -> dict:
    for coord in labels.coords.values():
        if coord.attrs.get("grid_mapping_name", "latitude_longitude") != "latitude_longitude":
            return coord.attrs
    return {}


def _differ(name: str, one: np.ndarray, other: np.ndarray) -> bool:
    if one.size != other.size or not {one.dtype.kind, other.dtype.kind} <= set("fiu"):
        return name == "grid_mapping_name" and not np.array_equal(one, other)
    turn = 360 if "longitude" in name else np.inf
    gap = np.abs(one - other) % turn
    return bool((np.minimum(gap, turn - gap) > 1e-4 + 1e-6 * np.abs(one)).any())
