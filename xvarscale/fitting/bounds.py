"""Physical limits, as given or as a variable's metadata suggest."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from xvarscale.kernels.moments import NEVER_WRITTEN
from xvarscale.model.settings import Bounds
from xvarscale.reduce.deferred import is_lazy

# These only propose: bounds that the observations break are dropped.
_NEVER_NEGATIVE = re.compile(
    r"precipitation|rainfall|snowfall|wind speed|gust|discharge|streamflow|runoff|river channel"
    r"|humidity|area fraction|cloud cover|visibility|snow (thickness|depth|amount)"
    r"|significant (wave )?height|wave height|available potential energy"
)
_SHORT_NAMES = re.compile(
    r"tp|cp|lsp|sf|tprate|prate|pr|prcp|precip|rain|apcp|ws|si10|10si|si100|100si|sfcwind|gust"
    r"|i?10fg\d?|i?fg10|dis(06|24)?|s?ro|swh|cape|[thml]cc|vis"
)
_DIFFERENCE = re.compile(r"anomal|tendency|change|difference|bias|index|\blog")
_FRACTION = re.compile(r"area fraction|cloud cover")
_WHOLE = {"1": 1.0, "(0 - 1)": 1.0, "%": 100.0, "percent": 100.0}


def given_bounds(bounds: Any, name: str) -> Bounds | None:
    """The bounds that the caller gave for one variable, checked."""
    if isinstance(bounds, Mapping):
        bounds = bounds.get(name)
    if bounds is None:
        return None
    ends = tuple(bounds) if np.iterable(bounds) else ()
    if len(ends) != 2 or not all(end is None or isinstance(end, Real) for end in ends):
        raise TypeError(f"bounds of {name!r} must be a pair such as (0, None), not {bounds!r}.")
    lower = -math.inf if ends[0] is None else float(ends[0])
    upper = math.inf if ends[1] is None else float(ends[1])
    if not lower < upper:
        raise ValueError(f"bounds of {name!r} must be (lower, upper), but are {bounds!r}.")
    return None if lower == -math.inf else lower, None if upper == math.inf else upper


def suggested_bounds(name: str, attrs: Mapping[Any, Any]) -> Bounds | None:
    """Bounds from a CF name, a GRIB parameter or a usual short name."""
    words = " ".join(str(attrs.get(key, "")) for key in ("standard_name", "long_name", "GRIB_name"))
    words = f"{name} {words}".lower().replace("_", " ")
    short_names = (name.lower(), str(attrs.get("GRIB_shortName", "")))
    is_known = _NEVER_NEGATIVE.search(words) or any(map(_SHORT_NAMES.fullmatch, short_names))
    if not is_known or _DIFFERENCE.search(words):
        return None
    return 0.0, _WHOLE.get(str(attrs.get("units"))) if _FRACTION.search(words) else None


def observed_extremes(observed: xr.Variable) -> Any:
    """Values among which are the lowest and highest observation: two per chunk, or NaN."""
    data = observed.data
    if not is_lazy(data):
        return _extremes(data)
    chunks = (*((1,) * blocks for blocks in data.numblocks), (2,))
    meta = np.empty((0,) * len(chunks))
    return data.map_blocks(_extremes, chunks=chunks, new_axis=data.ndim, meta=meta)


def _extremes(values: np.ndarray) -> np.ndarray:
    ends = _ends(values)
    if (np.abs(ends) >= NEVER_WRITTEN).any():
        ends = _ends(values[np.abs(values) < np.float64(NEVER_WRITTEN)])
    return ends.reshape((1,) * values.ndim + (2,))


def _ends(values: np.ndarray) -> np.ndarray:
    if not values.size:
        return np.full(2, np.nan)
    return np.array([np.fmin.reduce(values, None), np.fmax.reduce(values, None)], np.float64)
