"""Physical limits, as given or as a variable's metadata suggest."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from xvarscale.kernels.excess import sum_excess
from xvarscale.kernels.source import VALUES_PER_PIECE
from xvarscale.kernels.threads import cores, run_in_threads
from xvarscale.kernels.tiles import readable
from xvarscale.model.fitted import Arrays
from xvarscale.model.settings import Bounds, bounds_array
from xvarscale.model.survey import SURVEY, is_temperature
from xvarscale.reduce.deferred import is_lazy, later

# These only propose: bounds that the observations break are dropped.
_NEVER_NEGATIVE = re.compile(
    r"precipitation|rainfall|snowfall|wind speed|gust|discharge|streamflow|runoff|river channel"
    r"|humidity|area fraction|cloud cover|visibility|snow (thickness|depth|amount)"
    r"|significant (wave )?height|wave height|available potential energy"
)
_SHORT_NAMES = re.compile(
    r"(tp|cp|lsp|sf|tprate|prate|pr|prcp|precip|rain(n?c)?|apcp|ws|wspd|windspeed|si10|100?si"
    r"|sfcwind|gust|i?10fg|i?fg10|dis|s?ro|swh|cape|[thml]cc|vis|rh|hurs?)\d*[hm]?(_.*)?"
)
_DIFFERENCE = re.compile(r"anomal|tendency|change|difference|bias|index|\blog")
_FRACTION = re.compile(r"area fraction|cloud cover|relative humidity|\b(rh\d*m?|hurs?|[thml]cc)\b")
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


def suggested_bounds(
    name: str, attrs: Mapping[Any, Any], observed_attrs: Mapping[Any, Any]
) -> Bounds | None:
    """Bounds from a CF name on either side, a GRIB parameter or a usual short name."""
    keys = ("standard_name", "long_name", "GRIB_name")
    words = " ".join(str(side.get(key, "")) for side in (attrs, observed_attrs) for key in keys)
    words = f"{name} {words}".lower().replace("_", " ")
    short_names = (name.lower(), str(attrs.get("GRIB_shortName", "")))
    is_known = _NEVER_NEGATIVE.search(words) or any(map(_SHORT_NAMES.fullmatch, short_names))
    if not is_known or _DIFFERENCE.search(words):
        return None
    return 0.0, _WHOLE.get(str(attrs.get("units"))) if _FRACTION.search(words) else None


def possible_bounds(attrs: Mapping[Any, Any]) -> Bounds | None:
    """The bounds that observations may reveal, where no name suggests any."""
    units = attrs.get("units", "%")
    return None if is_temperature(units) else (0.0, _WHOLE.get(str(units)))


def excess(observed: xr.Variable, weight: xr.Variable | None, bounds: Bounds | None) -> Any:
    """The `SURVEY` sums of the observations that have a weight; deferred if they are lazy."""
    data = (observed if weight is None else observed.where(weight > 0)).data
    sum_block = partial(_excess_of, bounds_array(bounds))
    if not is_lazy(data):
        flat = np.ravel(data, "K")
        pieces = np.array_split(flat, min(cores(), 1 + 4 * flat.size // VALUES_PER_PIECE))
        return _named(np.array(run_in_threads(sum_block, pieces, len(pieces))))
    chunks = (*((1,) * blocks for blocks in data.numblocks), (len(SURVEY),))
    meta = np.empty((0,) * len(chunks))
    return later(_named, data.map_blocks(sum_block, chunks=chunks, new_axis=data.ndim, meta=meta))


def _excess_of(bounds: np.ndarray, values: np.ndarray) -> np.ndarray:
    sums = sum_excess(readable(np.asarray(values)).ravel("K"), *bounds)
    return np.array(sums, ndmin=values.ndim + 1)


def _named(blocks: np.ndarray) -> Arrays:
    return dict(zip(SURVEY, blocks.reshape(-1, len(SURVEY)).sum(0), strict=True))
