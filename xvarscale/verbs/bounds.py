"""Physical limits, as given or as a variable's metadata suggest."""

from __future__ import annotations

import math
import re
from collections.abc import Container, Mapping
from numbers import Real
from typing import Any

import numpy as np

from xvarscale.cases import Cases
from xvarscale.engine import Block
from xvarscale.kernels.excess import sum_excess
from xvarscale.kernels.threads import run_in_threads
from xvarscale.kernels.tiles import readable
from xvarscale.methods.method import Arrays
from xvarscale.model.survey import SURVEY, is_temperature
from xvarscale.settings import Bounds, bounds_array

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


def check_bounds(bounds: Any, names: list[str]) -> None:
    """Refuse bounds for a variable that is not there."""
    if isinstance(bounds, Mapping) and (unknown := [key for key in bounds if key not in names]):
        raise KeyError(f"bounds names {unknown}, but the forecast variables are {names}.")


def bounds_settings(cases: Cases, bounds: Any) -> dict[str, Any]:
    """The bounds that were given, else those that a name suggests or that data may show."""
    name, attrs = cases.forecast.name, cases.forecast.values.attrs
    if given := given_bounds(bounds, name):
        return {"bounds": None if given == (None, None) else given}
    named = _suggested_bounds(name, attrs, cases.observed_attrs)
    inferred = named or _possible_bounds(attrs)
    return {
        "bounds": inferred,
        "bounds_inferred": bool(inferred),
        "bounds_named": inferred is named,
    }


def _suggested_bounds(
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


def _possible_bounds(attrs: Mapping[Any, Any]) -> Bounds | None:
    """The bounds that observations may reveal, where no name suggests any."""
    units = attrs.get("units", "%")
    return None if is_temperature(units) else (0.0, _WHOLE.get(str(units)))


def survey_block(block: Block, bounds: Bounds | None) -> dict[int, np.ndarray]:
    """The `SURVEY` sums of the observations that have a weight, for each value of any ``part``."""
    observed, part, (lower, upper) = block["observed"], block.get("part"), bounds_array(bounds)
    if block.get("weight") is not None:
        observed = np.where(block.weight > 0, observed, np.nan)
    observed = readable(np.broadcast_to(observed, block.shape))

    def sums(values: np.ndarray) -> np.ndarray:
        pieces = np.array_split(values.ravel("K"), block.source.threads)
        return np.sum(run_in_threads(lambda x: sum_excess(x, lower, upper), pieces, len(pieces)), 0)

    if part is None:
        return {0: sums(observed)}
    return {k: sums(observed[np.broadcast_to(part == k, block.shape)]) for k in np.unique(part)}


def survey_of(notes: np.ndarray, parts: Container[int] = (0,)) -> Arrays:
    """The sums of some parts over all blocks, by name."""
    sums = (x for note in notes.flat for k, x in note.get("survey", {}).items() if k in parts)
    return dict(zip(SURVEY, sum(sums, np.zeros(len(SURVEY))), strict=True))
