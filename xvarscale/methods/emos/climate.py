"""Training cases, and the climate of each cell: the units in which cells can be compared."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xvarscale.cases import NEVER_WRITTEN
from xvarscale.distributions import Distribution
from xvarscale.methods.emos.shrinkage import divide
from xvarscale.methods.emos.terms import PREDICTOR_CLIMATE, Inputs, Rows, Terms

FEW_CASES = 20  # below which a cell's record says little about the cell
CHANCE, INDEPENDENT = 2**2, 30  # a trend counts beyond two standard errors, of at most these cases
REACH = 12 * 0.75**2  # a trend's squared anomaly a quarter of the record ahead, over its variance


def usable(mean: Any, variance: Any, observed: Any, weight: Any = None) -> np.ndarray:
    """Which cases have a forecast, an observation and some weight."""
    keep = np.isfinite(mean) & np.isfinite(variance) & np.isfinite(observed)
    keep &= observed != np.float64(NEVER_WRITTEN)  # a Python float would overflow float16
    return keep if weight is None else keep & (weight > 0)


class Training(NamedTuple):
    """Cases over (cell, case), in order of start. One that cannot be used has weight 0."""

    inputs: Inputs
    observed: np.ndarray
    weight: np.ndarray
    start: np.ndarray  # numbers the starts; over the cases alone

    @classmethod
    def of(cls, inputs: Inputs, observed: np.ndarray, weight: Any, start: np.ndarray) -> Training:
        """From arrays with gaps, in any order. Phases and hours may have one row for all cells."""
        keep = usable(inputs.mean, inputs.variance, observed, weight)
        fields = [inputs.mean, inputs.variance, observed, keep if weight is None else weight]
        if not keep.all():
            fields = [np.where(keep, field, 0.0) for field in fields]
        mean, variance, observed, weight = (np.ascontiguousarray(x, float) for x in fields)
        phase, hour = np.nan_to_num(inputs.phase), np.nan_to_num(inputs.hour)
        cases = cls(Inputs(mean, variance, phase, hour, inputs.predictors), observed, weight, start)
        order = np.argsort(start, kind="stable")
        order = order[np.asarray(keep.any(axis=0))[order]]
        return cases if np.array_equal(order, np.arange(start.size)) else cases.take(order)

    def take(self, cases: np.ndarray) -> Training:
        """The cases at these positions."""
        return self._mapped(lambda field: field.take(cases, 1), cases)

    def as_one_cell(self, chosen: Callable[[int], np.ndarray]) -> Training:
        """Some of all cells' cases, as if they were one cell's."""
        case, cell = np.nonzero(self.weight.T)
        case, cell = case[some := chosen(case.size)], cell[some]
        return self._mapped(lambda field: field[cell % len(field), case][None], case)

    def _mapped(self, pick: Callable[[np.ndarray], np.ndarray], cases: np.ndarray) -> Training:
        *fields, predictors = self.inputs
        inputs = Inputs._make([*map(pick, fields), list(map(pick, predictors))])
        return Training(inputs, pick(self.observed), pick(self.weight), self.start[cases])


class Cells:
    """Cases on the fitted scale, with their cells' climate and the traits that tell cells apart.

    ``usual`` holds what is usual among cells. Whatever it lacks is measured on these, and added.
    """

    def __init__(self, cases: Training, family: Distribution, usual: dict[str, Any]):
        self.inputs, self.start, self.usual = cases.inputs.on_power(family), cases.start, usual
        self.weight = cases.weight / self._recall(
            "weight", lambda: cases.weight[cases.weight > 0].mean()
        )
        self.total = self.weight.sum(1)
        self.share = self.weight * divide(1, self.total)[:, None]
        self.count = divide(1, np.vecdot(self.share, self.share))  # as if equally weighted
        self.has_spread = self._recall("has spread", self.inputs.variance.any)

        mean, observed = self.inputs.mean, family.powered(family.clipped(cases.observed))
        self.errs = (observed != mean).any(axis=1)
        self.has_errors = self._recall("has errors", self.errs.any)
        centre, stddev = self.average(mean), self.average(np.sqrt(self.inputs.variance))
        unit = np.sqrt(self.average((mean - centre[:, None]) ** 2) + stddev**2)
        if (is_constant := unit <= 1e-12 * abs(centre)).any():
            unit = np.where(is_constant, self.average(abs(observed - mean)), unit)
        self.unit, stddev = self._steadied("unit", unit), self._steadied("stddev", stddev)
        stddev = stddev if self.has_spread else self.unit
        climate = {"centre": centre, "unit": self.unit, "usual_stddev": stddev}
        self.climate: Rows = {name: values[:, None] for name, values in climate.items()}
        self.terms = Terms(self.inputs, self.climate, family)
        self.observed, *self.bounds = (
            None if np.isinf(x).all() else (x - centre[:, None]) / self.unit[:, None]
            for x in (observed, *family.powered_bounds)
        )

        traits = [centre, np.log(self.unit), np.log(stddev / self.unit)]
        for index, values in enumerate(self.inputs.predictors):
            traits += self._describe_predictor(f"x{index}", values)
        table = np.where(self.count > 0, traits, np.nan)
        middle, spread = self._recall("traits", lambda: np.transpose([*map(_middle, table)]))
        self.traits = np.nan_to_num(divide(table.T - middle, spread))
        self.typical_unit, self.variety = usual["unit"][1], 1 + usual["unit"][2]
        self.apart = spread[0] / self.typical_unit  # the cells' centres, for their variation

    def average(self, values: np.ndarray) -> np.ndarray:
        """Each cell's weighted mean."""
        return np.vecdot(self.share, values)

    def drift(self, term: np.ndarray) -> np.ndarray:
        """How much further to shrink a term, by the share of its variance that is a trend.

        Along a trend, its effect cannot be told from an error that drifts, and would be carried on.
        """
        time = self.start - self.average(self.start)[:, None]
        weighted = self.share * (term := term - self.average(term)[:, None])
        variances = np.vecdot(weighted, term) * self.average(time * time)
        trend = divide(np.vecdot(weighted, time) ** 2, variances - 1e-12)
        trend = np.clip(trend - divide(CHANCE, np.minimum(self.count, INDEPENDENT)), 0, 0.99)
        return REACH * trend / (1 - trend)

    def _describe_predictor(self, name: str, values: np.ndarray) -> list[np.ndarray]:
        """Add its regression on the mean to the climate. One that never varies is a trait."""
        known = np.isfinite(values) & (self.share > 0)
        share, seen = self.share * known, known.sum(1)
        share *= divide(1, share.sum(1))[:, None]
        values, anomaly = np.where(known, values, 0.0), self.terms["anomaly"]
        level, shift = np.vecdot(share, values), np.vecdot(share, anomaly)
        values, anomaly = values - level[:, None], anomaly - shift[:, None]
        own = np.vecdot(share * values, anomaly) / (np.vecdot(share * anomaly, anomaly) + 1e-12)
        usual = self._recall(f"slope {name}", lambda: np.median(own[seen > 0]) if seen.any() else 0)
        slope = np.where(seen < FEW_CASES, usual, own)
        surprise = np.sqrt(np.vecdot(share, (values - slope[:, None] * anomaly) ** 2))
        surprise[surprise <= 1e-6 * abs(slope) + 1e-9 * abs(level)] = 0  # rounding
        varies = self._recall(f"varies {name}", surprise.any)
        factor = (varies & (seen > 0)) / self._steadied(f"surprise {name}", surprise, seen)
        for key, row in zip(PREDICTOR_CLIMATE, (level - slope * shift, slope, factor), strict=True):
            self.climate[f"predictor_{key} {name}"] = row[:, None]
        return [] if varies else [np.where(seen > 0, level, np.nan)]

    def _recall(self, name: str, measure: Callable[[], Any]) -> Any:
        if name not in self.usual:
            self.usual[name] = measure()
        return self.usual[name]

    def _steadied(self, name: str, size: np.ndarray, count: Any = None) -> np.ndarray:
        """A size from few cases is mostly luck, so it is drawn toward the usual one."""
        sizes = np.sort(size[size > 0]) if size.any() else np.ones(1)
        least, typical, scatter = self._recall(
            name, lambda: (sizes[sizes.size // 10] / 10, np.median(sizes), np.log(sizes).var())
        )
        evidence = (self.count if count is None else count) * (scatter + 0.1)
        return typical * (np.maximum(size, least) / typical) ** (evidence**2 / (evidence**2 + 0.25))


def _middle(trait: np.ndarray) -> tuple[float, float]:
    """The mean and stddev over cells; a stddev that is only rounding is 0."""
    known = trait[np.isfinite(trait)] if np.isfinite(trait).any() else np.zeros(1)
    return known.mean(), known.std() * (known.std() > 1e-9 * (abs(known.mean()) + 1e-9))
