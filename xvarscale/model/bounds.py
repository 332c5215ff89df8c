"""A variable's physical range: as given, as its metadata suggest, and as its observations show.

What observations show follows from the sums of a survey, which add.
"""

from __future__ import annotations

import math
import re
from collections.abc import Container, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from xvarscale.cases import Cases
from xvarscale.conventions.units import is_temperature
from xvarscale.engine import Block
from xvarscale.kernels.excess import sum_excess
from xvarscale.kernels.threads import run_in_threads
from xvarscale.kernels.tiles import readable
from xvarscale.methods.method import Arrays
from xvarscale.settings import Bounds, Settings, bounds_array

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
Survey = Mapping[str, Any]

EXCESS = {
    "observed_magnitude": "sum of the observations' absolute values",
    "observed_below": "sum of the observations' distances below the lower bound",
    "observed_above": "sum of the observations' distances above the upper bound",
}
POWERS = {
    "observed_count": "number of observations",
    "observed_sum": "sum of the observations",
    "observed_squares": "sum of the observations' squares",
    "observed_cubes": "sum of the observations' cubes",
}
SURVEY = {
    **EXCESS,  # older models have only these
    **POWERS,
    "observed_at_lower": "number of observations on the lower bound",
    "observed_at_upper": "number of observations on the upper bound",
}

# Packing and odd gauges leave rain a little below 0. So much may lie beyond a bound:
SHARE_OF_MAGNITUDE = 0.02
SHARE_OF_GAUSSIAN = 0.1  # of what a Gaussian with the same mean and stddev would put there
# Without a name that vouches for it, a bound must hold back at least this many observations.
HELD_BACK = 5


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
    named = suggested_bounds(name, attrs, cases.observed_attrs)
    units = attrs.get("units", "%")  # without a name, observations may still reveal bounds
    inferred = named or (None if is_temperature(units) else (0.0, _WHOLE.get(str(units))))
    is_named = inferred is named
    return {"bounds": inferred, "bounds_inferred": bool(inferred), "bounds_named": is_named}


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


def survey_block(block: Block, bounds: Bounds | None) -> dict[int, np.ndarray]:
    """The `SURVEY` sums of the observations that have a weight, for each value of any ``part``."""
    observed, part, (lower, upper) = block["observed"], block.get("part"), bounds_array(bounds)
    if block.get("weight") is not None:
        observed = np.where(block.weight > 0, observed, np.nan)
    observed = readable(np.broadcast_to(observed, block.shape))

    def sums(values: np.ndarray) -> np.ndarray:
        values = values.ravel("K")
        values.setflags(write=False)  # or the kernel would be compiled for both kinds
        pieces = np.array_split(values, block.source.threads)
        return np.sum(run_in_threads(lambda x: sum_excess(x, lower, upper), pieces, len(pieces)), 0)

    if part is None:
        return {0: sums(observed)}
    return {k: sums(observed[np.broadcast_to(part == k, block.shape)]) for k in np.unique(part)}


def survey_of(notes: np.ndarray, parts: Container[int] = (0,)) -> Arrays:
    """The sums of some parts over all blocks, by name."""
    sums = (x for note in notes.flat for k, x in note.get("survey", {}).items() if k in parts)
    return dict(zip(SURVEY, sum(sums, np.zeros(len(SURVEY))), strict=True))


class Shape(NamedTuple):
    """The pooled observations."""

    size: float
    mean: float
    stddev: float
    skew: float

    @classmethod
    def of(cls, survey: Survey) -> Shape:
        """From the sums of powers."""
        size, *sums = (float(survey[name]) for name in POWERS)
        mean, square, cube = (total / max(size, 1) for total in sums)
        stddev = math.sqrt(max(square - mean * mean, 0)) or math.nan
        return cls(size, mean, stddev, (cube - 3 * mean * square + 2 * mean**3) / stddev**3)


def bounds_in_force(settings: Settings, survey: Survey) -> Bounds | None:
    """The bounds on the products. Inferred ones hold only as far as the observations agree."""
    if settings.bounds is None or not settings.bounds_inferred:
        return settings.bounds
    (lower, upper), named = settings.bounds, settings.bounds_named
    is_above, is_pressed_down = _against(survey, lower, "below", "lower", 1)
    is_below, is_pressed_up = _against(survey, upper, "above", "upper", -1)
    has_upper = is_below and (named or is_pressed_up)
    if not is_above or not (named or is_pressed_down or has_upper):
        return None
    return lower, upper if has_upper else None


def _against(
    survey: Survey, bound: float | None, side: str, end: str, inward: int
) -> tuple[bool, bool]:
    """Whether the observations respect a bound, and whether they show it by crowding against it."""
    beyond = survey[f"observed_{side}"]
    if bound is None or beyond > SHARE_OF_MAGNITUDE * survey["observed_magnitude"]:
        return False, False
    if "observed_count" not in survey:
        return True, False
    size, mean, stddev, skew = Shape.of(survey)
    z = inward * (mean - bound) / stddev
    tail, density = math.erfc(z / math.sqrt(2)) / 2, math.exp(-z * z / 2) / math.sqrt(2 * math.pi)
    if beyond > SHARE_OF_GAUSSIAN * size * stddev * (density - z * tail) and beyond > 0:
        return False, False  # they cross it freely, as logarithms cross 0
    is_piled = survey[f"observed_at_{end}"] >= max(HELD_BACK, 0.02 * size)
    return True, bool(is_piled or (size * tail >= HELD_BACK and inward * skew > 0.4))


def plausible_range(settings: Settings, survey: Survey) -> tuple[float, float]:
    """The values that weather could bring. Those beyond them are in other units, or anomalies."""
    size, mean, stddev, _ = Shape.of(survey)
    if is_temperature(settings.units):
        reach = max(150, 6 * stddev)  # kelvin and Celsius lie 273 apart
        return mean - reach, mean + reach
    if size < 20 or math.isnan(stddev):
        return -math.inf, math.inf
    if bounds_in_force(settings, survey) is None:
        if survey["observed_magnitude"] > 1.02 * abs(mean) * size:  # of either sign
            return mean - 30 * stddev, mean + 30 * stddev
        if mean > 10 * stddev:  # steady, as pressure is
            return mean / 5, mean * 50
    reach = 1000 * math.hypot(mean, stddev)  # which leaves room for a flood
    return -reach, reach


def in_other_units(survey: Survey, scale: float, offset: float) -> dict[str, Any]:
    """The sums of ``scale * observed + offset``, against bounds that convert likewise."""
    converted = {
        name: survey[name] * scale ** (name in EXCESS) for name in SURVEY if name in survey
    }
    sums = [survey[name] * scale**power for power, name in enumerate(POWERS) if name in survey]
    for n, name in zip(range(len(sums)), POWERS, strict=False):
        converted[name] = sum(math.comb(n, k) * sums[k] * offset ** (n - k) for k in range(n + 1))
    return converted
