"""What the training observations say of a variable's range. It all follows from sums, which add."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from xvarscale.settings import Bounds, Settings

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


def is_temperature(units: object) -> bool:
    """Whether these are units of temperature, whose 0 is no limit that data could show."""
    text = "".join(filter(str.isalpha, str(units).lower()))
    for prefix in ("degrees", "degree", "deg"):
        text = text.removeprefix(prefix)
    return text in ("k", "c", "f", "kelvin", "celsius", "fahrenheit")


def in_other_units(survey: Survey, scale: float, offset: float) -> dict[str, Any]:
    """The sums of ``scale * observed + offset``, against bounds that convert likewise."""
    converted = {
        name: survey[name] * scale ** (name in EXCESS) for name in SURVEY if name in survey
    }
    sums = [survey[name] * scale**power for power, name in enumerate(POWERS) if name in survey]
    for n, name in zip(range(len(sums)), POWERS, strict=False):
        converted[name] = sum(math.comb(n, k) * sums[k] * offset ** (n - k) for k in range(n + 1))
    return converted
