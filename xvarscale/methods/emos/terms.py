"""The further terms x of the location and the scale, and the formula that uses them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np

from xvarscale.distributions import Distribution

SHAPES = ("normal", "logistic", "skewed")  # from the simplest
AT_BOUNDS = ("at_lower", "at_upper")
NEAR_BOUND = 0.002  # of a cell's unit
MOST_HARMONICS = 6  # which tell twelve start months apart
MOST_WITH_SLOPES, MOST_WITH_PRODUCTS = 20, 8  # predictors

# A term is clipped to this range, which is that of the training cases.
Ranges = Mapping[str, Any]
# Arrays over the cells. The key "location_effect cos1" is one row of a parameter with an axis.
Rows = dict[str, np.ndarray]


class Inputs(NamedTuple):
    """What is known of each case when it is forecast. All broadcast against the mean."""

    mean: np.ndarray
    variance: np.ndarray  # 0 for a deterministic forecast
    phase: np.ndarray  # of the year, from 0 to 1; NaN without dates
    hour: np.ndarray  # of the start; likewise
    predictors: Sequence[np.ndarray] = ()

    def on_power(self, family: Distribution) -> Inputs:
        """With the mean, and the step of one stddev above it, on the fitted scale."""
        if family.power == 1:
            return self
        mean = family.powered(self.mean)
        stddev = family.powered(self.mean + np.sqrt(self.variance)) - mean
        return self._replace(mean=mean, variance=stddev**2)


def catalogue(harmonics: int, predictors: int, *, is_plain: bool) -> dict[str, list[str]]:
    """The terms on offer, by kind, in the order in which they are tried. ``a*b`` is a product."""

    def waves(orders: Any, prefix: str = "") -> list[str]:
        return [f"{prefix}{wave}{order}" for order in orders for wave in ("cos", "sin")]

    orders, xs = range(1, harmonics + 1), [f"x{index}" for index in range(predictors)]
    year, day = waves(orders[:1]), waves([1], "daily_")
    kinds = {"season": year, "half-year": waves(orders[1:2]), "months": waves(orders[2:])}
    if is_plain:
        return kinds | {"predictors": xs}
    products = combinations_with_replacement(["mean", *xs] * (predictors <= MOST_WITH_PRODUCTS), 2)
    return kinds | {
        "cycle": waves([1, 2], "daily_"),
        "cycle's changes": [f"{a}*{b}" for a in day for b in ("mean", *year)],
        "predictors": xs,
        "bounds": list(AT_BOUNDS),
        "mean": ["mean"],
        "dryness": ["dryness"],
        "spread": ["spread", "stddev"],
        "curve": ["mean*mean"],
        "seasonal slope": [f"{wave}*mean" for wave in year],
        "predictors' slopes": [f"{x}*mean" for x in xs] * (predictors <= MOST_WITH_SLOPES),
        "predictors' products": [f"{a}*{b}" for a, b in products if a != "mean"],
    }


def is_seasonal(name: str) -> bool:
    """Whether a term has a harmonic of the year."""
    return any(factor.startswith(("cos", "sin")) for factor in name.split("*"))


def is_dated(name: str) -> bool:
    """Whether a term has a harmonic of the year or of the day."""
    return is_seasonal(name) or name.startswith("daily_")


class Terms(dict[str, Any]):
    """Each term of some cases, worked out when it is first asked for. All have a size near 1.

    ``cell`` holds the climate of each case's cell, with which its forecast is compared.
    """

    def __init__(self, inputs: Inputs, cell: Mapping[str, Any], family: Distribution):
        self.inputs, self.cell, self.bounds = inputs, cell, family.powered_bounds

    def __missing__(self, name: str) -> Any:
        first, _, second = name.partition("*")
        if second:
            return self[first] * self[second] - (first == second)
        return self.setdefault(name, self._factor(name))

    def _factor(self, name: str) -> Any:
        inputs, cell, kind = self.inputs, self.cell, name.rstrip("0123456789")
        number = int(name[len(kind) :] or 0)
        wave: Callable[..., Any] = np.cos if kind.endswith("cos") else np.sin
        match kind:
            case "anomaly":
                return (inputs.mean - cell["centre"]) / cell["unit"]
            case "mean":  # levels off, so that only the slope acts on a record forecast
                return 2 * np.tanh(self["anomaly"] / 2)
            case "at_lower" | "at_upper":  # such as an ensemble that is all but wholly dry
                distance = abs(inputs.mean - self.bounds[kind == "at_upper"])
                return np.exp(np.maximum(distance / cell["unit"] / -NEAR_BOUND, -50))
            case "dryness":
                return 3 / (1 + abs(inputs.mean) / cell["unit"]) - 1
            case "stddev":
                return np.sqrt(inputs.variance) / cell["usual_stddev"] - 1
            case "spread":
                return 3 - 6 / (2 + self["stddev"])
            case "cos" | "sin" if number > 1:  # Chebyshev's recurrence, as cosines are slow
                before = self[f"{kind}{number - 2}"] if number > 2 else wave(0)
                return 2 * self["cos1"] * self[f"{kind}{number - 1}"] - before
            case "cos" | "sin":
                return wave(2 * np.pi * inputs.phase)
            case "daily_cos" | "daily_sin":
                return wave(2 * np.pi * number / 24 * inputs.hour)
        # A predictor counts by what the mean does not foretell of it, so a missing one is 0.
        centre, slope, factor = (cell[f"predictor_{x} {name}"] for x in PREDICTOR_CLIMATE)
        surprise = (inputs.predictors[number] - centre - slope * self["anomaly"]) * factor
        return np.where(np.isfinite(surprise), surprise, 0.0)

    def gaps(self, name: str) -> Any:
        """Where a term is a predictor that the case lacks: its effect then adds to the variance."""
        return name.removeprefix("x").isdigit() and ~np.isfinite(
            self.inputs.predictors[int(name[1:])]
        )


PREDICTOR_CLIMATE = ("centre", "slope", "factor")


def location_and_scale(
    inputs: Inputs, parameters: Mapping[str, Any], ranges: Ranges, family: Distribution
) -> tuple[np.ndarray, np.ndarray]:
    """location = intercept + slope · m + b · x, and scale² = (floor + θ² v) · exp(c · x)."""
    terms = Terms(inputs, parameters, family)
    location = parameters["intercept"] + parameters["slope"] * inputs.mean
    variance = parameters["floor"] + parameters["theta"] ** 2 * inputs.variance
    exponent: Any = 0.0
    unknown: Any = 0.0
    for name, (least, most) in ranges.items():
        x = np.clip(terms[name], least, most)
        if (b := parameters.get(f"location_effect {name}")) is not None:
            location += b * x
            if np.any(gaps := terms.gaps(name)):
                unknown = unknown + b**2 * gaps
        if (c := parameters.get(f"scale_effect {name}")) is not None:
            exponent = exponent + c * x
    return location, np.sqrt(variance * np.exp(exponent) + unknown if ranges else variance)
