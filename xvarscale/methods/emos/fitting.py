"""Minimum CRPS. Location and scale take turns, each with a step of reweighted least squares.

Every case is forecast by the fit that did not see its fold, so the scale is that of new errors.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from xvarscale.distributions import Distribution
from xvarscale.kernels.compiled import driver
from xvarscale.kernels.flat import per_case
from xvarscale.methods.emos.climate import FEW_CASES, Cells, Training
from xvarscale.methods.emos.crps import Errors, derivatives
from xvarscale.methods.emos.shrinkage import Design, Regression, Step, divide
from xvarscale.methods.emos.terms import AT_BOUNDS, Ranges, Rows

STEPS, CENSORED_STEPS = 2, 6  # fixed, so that the result is a smooth function of the data
SHARE_UNIT = 4.0  # of the logit of the ensemble's share, which gives its term a size near 1
LONGEST_SHARE_STEP = 0.4  # the scale is linear in it only nearby
SCALE_RANGE = (-20, 20)  # of its logarithm


class Pool(NamedTuple):
    """All that a cell needs to know of the others."""

    family: Distribution  # the shape, the power and the bounds
    usual: dict[str, Any]
    ranges: Ranges
    location: Regression
    scale: Regression

    def fit(self, cases: Training) -> Fit:
        """Fit any cells, each without regard to the others."""
        fit = Fit(Cells(cases, self.family, self.usual), self)
        location, scale = self.location, self.scale
        b, c = location.shared(fit.location_design), scale.shared(fit.scale_design)

        def step_location() -> None:
            if location.is_local:
                fit.move_location(location.fit(fit.location_design, fit.location_step(), b))

        fit.move_location(b)
        fit.move_scale(c.copy(), start=True, restart=location.is_local or scale.is_local)
        if location.is_local:  # its first step may be long, and leave much smaller errors
            step_location()
            fit.move_scale(c.copy(), restart=scale.is_local)
        for _ in range(CENSORED_STEPS if self.family.is_bounded else STEPS):
            if scale.is_local:
                fit.move_scale(scale.fit(fit.scale_design, fit.scale_step(), c))
            step_location()
        return fit


class Fit:
    """A fit under way, in each cell's own unit and from its own centre.

    The location is the anomaly plus terms: a constant, the anomaly again, and further ones. The
    squared scale is exp(2 × terms) × (share × v + (1 − share) × usual v), where the ensemble's
    share takes the second place among the coefficients.
    """

    def __init__(self, cells: Cells, pool: Pool) -> None:
        self.cells, self.pool = cells, pool
        self.is_sample = pool.location.coefficients is None  # from which the pool is being learnt
        self.use(pool.family)
        self.anomaly = cells.terms["anomaly"]
        self.variance = cells.inputs.variance / cells.climate["unit"] ** 2
        self.usual_variance = (cells.climate["usual_stddev"] / cells.climate["unit"])[:, 0] ** 2
        self.typical_scale = cells.average(
            np.sqrt((self.variance + self.usual_variance[:, None]) / 2)
        )
        gaps = enumerate(map(cells.terms.gaps, pool.location.names), 2)
        self.gaps = {index: where for index, where in gaps if np.any(where)}
        self.resting = [cells.terms[x] if x in pool.location.names else None for x in AT_BOUNDS]
        self.edges = pool.location.folds.edges(cells.start)
        self.lengths = np.diff(self.edges).astype(int)

        traits = np.zeros((len(cells.traits), 2, 1 + cells.traits.shape[1]))
        traits[:, 0, 0], traits[:, 0, 1:] = 1, cells.traits
        self.scale_design = self._design(pool.scale.names, None, traits)
        # A pooled bias is the same in every cell, whatever its unit, and the first trait stands
        # for one slope through all cells: between their centres, and within each.
        traits = traits * (cells.typical_unit / cells.unit)[:, None, None]
        traits[:, 0, 1] *= cells.apart
        traits[:, 1, 1] = 1
        traits[:, :, 1] /= np.hypot(1, cells.apart)
        self.location_design = self._design(pool.location.names, self.anomaly, traits)

    def _design(self, names: list[str], second: Any, traits: np.ndarray) -> Design:
        cells = self.cells
        terms = np.empty((len(traits), 2 + len(names), cells.start.size))
        drift = np.zeros(terms.shape[:2])
        terms[:, 0], terms[:, 1] = 1, 0 if second is None else second
        if second is not None:
            drift[:, 1] = cells.drift(second)
        for index, name in enumerate(names, 2):
            terms[:, index] = np.clip(cells.terms[name], *self.pool.ranges[name])
            if name.startswith(("mean", "dryness", "spread", "stddev")):
                drift[:, index] = cells.drift(terms[:, index])
        return Design(terms, traits, drift, self.edges, cells.count)

    def use(self, family: Distribution) -> None:
        """Go on with this shape."""
        self.family, self.median = family, float(family.standard_quantile(np.array(0.5)))
        self.by_location, self.by_scale = derivatives(family)

    def _by_case(self, values: np.ndarray) -> np.ndarray:
        """From (fit, cell) to (cell, case), by the fit that did not see each case."""
        return np.repeat(values[:-1].T, self.lengths, axis=1)

    def move_location(self, coefficients: np.ndarray, shift: Any = None) -> None:
        """Take new coefficients."""
        self.of_location, self.correction = (
            coefficients,
            self.location_design.held_out(coefficients),
        )
        if shift is not None:
            self.correction += shift
        location, cells = self.anomaly + self.correction, self.cells
        self.misses: Any = [
            None if x is None else x - location for x in (cells.observed, *cells.bounds)
        ]

    def move_scale(self, new: np.ndarray, *, start: bool = False, restart: bool = False) -> None:
        """Take new coefficients; with ``restart``, a constant from the size of the errors."""
        cells, terms = self.cells, self.scale_design.terms
        if not start:
            step = new[..., 1] - self.of_scale[..., 1]
            new[..., 1] += step.clip(-LONGEST_SHARE_STEP, LONGEST_SHARE_STEP) - step
        if restart:
            error, lower, upper = self.misses
            error = error - np.clip(0, lower, upper) if self.family.is_bounded else error
            factor = divide(cells.average(abs(error)), self.typical_scale)
            new[:, cells.errs, 0] = np.log(np.sqrt(np.pi / 2) * factor + 1e-6)[cells.errs]
        self.of_scale: np.ndarray = new
        linear = new.copy()
        linear[..., 1] = 0
        self.log_scale = self.scale_design.held_out(linear)
        variance = np.exp(2 * self.log_scale.clip(*SCALE_RANGE))
        share = expit(SHARE_UNIT * new[..., 1]) * cells.has_spread
        moments = self.variance, self.usual_variance
        _mix(*moments, share, new, self.edges, terms, self.log_scale, variance)
        for index, gaps in self.gaps.items():
            variance += gaps * self._by_case(self.of_location[..., index] ** 2)
        self.scale = np.sqrt(variance, out=variance)
        self.scored = cells.weight * self._cell_weights(cells.average(self.scale))[:, None]

    def _cell_weights(self, size: np.ndarray) -> np.ndarray:
        """Each cell is scored in units of its own errors, so a brook counts as much as a river."""
        cells, weight = self.cells, divide(1, size)
        if not self.is_sample or not cells.errs.any():
            return weight
        # But only as far as its cases tell their size. And one that is all but exact, such as a
        # desert, must not outweigh all others.
        doubt = 10 / (10 + cells.count) / cells.variety
        weight *= (size * cells.unit / cells.typical_unit) ** doubt
        weight *= cells.errs | (cells.count < FEW_CASES)
        return weight * np.minimum(10 * size / np.median(size[cells.errs]), 1) ** 2

    def errors(self) -> Errors:
        """The held-out errors, in scales."""
        return Errors._make(None if x is None else x / self.scale for x in self.misses)

    def location_step(self) -> Step:
        """The least squares whose solution is a step toward the best location."""
        errors, full = self.errors(), self.by_location.bend[-1]
        descent, curvature = self.by_location.at(errors, self.resting)
        weight = self.scored / self.scale
        information = full * weight.sum(1)
        # Outliers bend the CRPS less than is expected, and small errors more.
        weight *= per_case(_reweighted, [errors.z], self.median, full)
        weight *= curvature
        descent *= self.scored
        descent += weight * self.correction
        return Step(weight, descent, information)

    def scale_step(self) -> Step:
        """The same for the logarithm of the scale."""
        descent, curvature = self.by_scale.at(self.errors())
        scored = self.scored * self.scale
        descent += curvature * self.log_scale
        descent *= scored
        return Step(scored * curvature, descent, self.by_scale.bend[-1] * scored.sum(1))

    def held_out(self) -> tuple[np.ndarray, np.ndarray]:
        """Each case's location and scale on the fitted power, by the fit that did not see it."""
        centre, unit = self.cells.climate["centre"], self.cells.climate["unit"]
        return centre + unit * (self.anomaly + self.correction), unit * self.scale

    def parameters(self) -> Rows:
        """Each cell's, as `location_and_scale` takes them. A cell without cases has no θ."""
        cells, b, c = self.cells, self.of_location[-1].T, self.of_scale[-1].T
        rows, unit = {name: values[:, 0] for name, values in cells.climate.items()}, cells.unit
        share = expit(SHARE_UNIT * c[1]) * cells.has_spread
        b, factor = b * cells.has_errors, np.exp(c[0].clip(*SCALE_RANGE)) * cells.has_errors
        main = {
            "intercept": unit * b[0] - rows["centre"] * b[1],
            "slope": 1 + b[1],
            "floor": (1 - share) * (factor * rows["usual_stddev"]) ** 2,
            "theta": factor * np.sqrt(share),
        }
        for index, name in enumerate(self.pool.location.names, 2):
            rows[f"location_effect {name}"] = unit * b[index]
        for index, name in enumerate(self.pool.scale.names, 2):
            rows[f"scale_effect {name}"] = 2 * c[index]
        return {
            name: np.where(cells.count > 0, values, np.nan if name in main else 0.0)
            for name, values in (main | rows).items()
        }


@driver(fastmath={"contract", "arcp"})
def _mix(
    variance: np.ndarray,
    usual: np.ndarray,
    shares: np.ndarray,
    coefficients: np.ndarray,
    edges: np.ndarray,
    terms: np.ndarray,
    log_scale: np.ndarray,
    squared_scale: np.ndarray,
) -> None:
    """Bring the ensemble's variance into the scale, and make its derivative the second term."""
    for cell in range(len(variance)):
        for fold in range(edges.size - 1):
            share, coefficient = shares[fold, cell], coefficients[fold, cell, 1]
            floor = (1 - share) * usual[cell]
            for i in range(edges[fold], edges[fold + 1]):
                ensemble = share * variance[cell, i]
                derivative = SHARE_UNIT / 2 * (ensemble / (floor + ensemble) - share)
                squared_scale[cell, i] *= floor + ensemble
                terms[cell, 1, i] = derivative
                log_scale[cell, i] += coefficient * derivative  # as far as a step can tell


@driver(fastmath={"contract", "arcp"})
def _reweighted(out: np.ndarray, z: np.ndarray, median: float, sharpness: float) -> None:
    for i in range(len(out)):
        out[i] = 1 / math.sqrt(0.5 + (sharpness * (z[i] - median)) ** 2)
