"""Ridge regression in which cells share coefficients, and folds set every shrinkage.

A cell's coefficients are the pool's plus its own departures. Each kind of term has one prior
variance for the pool and one for the departures; 0 leaves it out. All work is done on cross
products, which add up over folds, so trying a variance needs no pass over the cases.

Coefficients lie over (fit, cell, term): a fit without each fold, and last the fit on all.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from xvarscale.methods.emos import loops

FOLDS = 10
GAP = 25  # starts on either side of a fold that do not train it, but no more than two folds
CONFIDENCE = 0.8
# Prior variances, over the variance of a lone coefficient's estimate: at 1, half of it is kept.
LEVELS = np.array([0, 0.03, 0.1, 0.3, 1, 3, 10, 30, 300, 3000])
TIE = 1e-9  # of the cases' total weight: a gain below this is rounding
REVISITED = ("constant", "between", "second", "season")  # as later kinds may show their worth


class Folds(NamedTuple):
    """Runs of consecutive starts."""

    firsts: np.ndarray  # the first start of each fold but the first
    trains: np.ndarray  # over (fit, fold)

    @classmethod
    def of(cls, starts: np.ndarray) -> Folds:
        """Cut distinct starts into even runs. A lone start is its own training."""
        count = min(FOLDS, starts.size)
        # Errors persist, so the starts next to a fold would give its errors away.
        gap = min(round(GAP * FOLDS / starts.size), 2) if count == FOLDS else 0
        apart = abs(np.arange(count)[:, None] - np.arange(count)) > gap
        trains = np.vstack([apart | (count == 1), np.ones(count)])
        return cls(starts[np.arange(1, count) * starts.size // count], trains)

    def edges(self, start: np.ndarray) -> np.ndarray:
        """Where each fold begins among cases in order of start, and where the last one ends."""
        return np.array([0, *np.searchsorted(start, self.firsts), start.size], np.uint64)


def surest(losses: np.ndarray, tie: float = 0.0) -> int:
    """Given losses by (candidate, fold), the one with the best lower limit of gain on the first."""
    gains, folds = losses[0] - losses, losses.shape[1]
    if folds < 2:
        return 0
    total = gains.sum(axis=1)
    scatter = gains - total[:, None] / folds
    doubt = stdtrit(folds - 1, CONFIDENCE) * np.sqrt(np.vecdot(scatter, scatter) / (1 - 1 / folds))
    return int(np.argmax(total - doubt - tie * np.arange(len(gains))))


class Equations(NamedTuple):
    """Normal equations over (fit, cell, ...)."""

    matrix: np.ndarray
    vector: np.ndarray

    @classmethod
    def about(cls, coefficients: np.ndarray, products: np.ndarray, rows: np.ndarray) -> Equations:
        """Those for departures from some coefficients, given `Design.cross_products`."""
        explained = np.einsum("fcij,fcj->fci", products[..., :-1], coefficients)
        return cls(products.take(rows, -1), products[..., -1] - explained)

    @classmethod
    def summed(cls, left: np.ndarray, products: np.ndarray, right: np.ndarray) -> Equations:
        """Those of the pool: all cells' cross products, taken to its terms and added up."""
        fits, size = len(products), right.shape[-1]
        left = left[..., :-1, :].reshape(*left.shape[:-3], -1, size).mT
        total = left @ (products @ right).reshape(fits, -1, size)
        return cls(total[:, None, :-1, :-1], total[:, None, :-1, -1])

    def of(self, terms: np.ndarray) -> Equations:
        """Those of some terms alone."""
        return Equations(self.matrix[..., terms[:, None], terms], self.vector[..., terms])

    def solve(self, variances: np.ndarray, leading: tuple[int, ...] = ()) -> np.ndarray:
        """The coefficients under these prior variances, which may have ``leading`` axes."""
        size = self.vector.shape[-1]
        out, prior = np.empty((2, *leading, *self.vector.shape))
        prior[...] = variances
        loops.solve_ridge(
            np.ascontiguousarray(self.matrix).reshape(-1, size, size),
            *(np.ascontiguousarray(x).reshape(-1, size) for x in (self.vector, prior)),
            np.empty((size, size)),
            out.reshape(-1, size),
        )
        return out

    def loss(self, coefficients: np.ndarray) -> np.ndarray:
        """Over (candidate, fold): the sum of squares, but for a constant."""
        held_out = coefficients[:, :-1].transpose(1, 2, 0, 3)
        residual = held_out @ self.matrix - 2 * self.vector[:, :, None]
        return np.einsum("fcli,fcli->lf", held_out, residual)


@dataclass
class Prior:
    """Prior variances: a fixed part, plus a chosen level of each kind's pattern over the terms."""

    fixed: np.ndarray
    patterns: dict[str, np.ndarray] = field(default_factory=dict)
    least: Any = 0.0  # levels that need no evidence
    chosen: Any = 0.0  # the patterns times their levels

    def variances(self, lone: Any = 1.0) -> np.ndarray:
        """Over (fit, cell, term), given the variance of a lone estimate in each cell."""
        return self.fixed + lone * (self.least + self.chosen)

    def tune(
        self, train: Equations, test: Equations, lone: np.ndarray, tie: float, skip: str = ""
    ) -> None:
        """Raise each kind's level in turn, by the loss on folds that a fit did not see."""
        self.chosen, reached = 0.0, dict.fromkeys(self.patterns, 0)
        for kind in [*self.patterns, *(kind for kind in REVISITED if kind in reached)]:
            if kind == skip:
                continue
            pattern, rises = self.patterns[kind], LEVELS[reached[kind] :] - LEVELS[reached[kind]]
            terms = in_use(self.variances() + pattern)
            fitted, scored = train.of(terms), test.of(terms)
            now, step = self.variances(lone)[..., terms], lone * pattern[..., terms]
            losses = np.empty((0, len(test.vector)))
            for some in rises[:4], rises[4:]:  # the rest only while the loss still falls
                if some.size and (not losses.size or losses.sum(axis=1).argmin() > 1):
                    tried = fitted.solve(now + some[:, None, None, None] * step, some.shape)
                    losses = np.vstack([losses, scored.loss(tried)])
            if best := surest(losses, tie):
                self.chosen = self.chosen + rises[best] * pattern
                reached[kind] += best

    def solve(self, train: Equations, lone: np.ndarray) -> np.ndarray:
        """The coefficients."""
        coefficients = np.zeros(train.vector.shape)
        if (terms := in_use(self.variances())).size:
            coefficients[..., terms] = train.of(terms).solve(self.variances(lone)[..., terms])
        return coefficients


def in_use(variances: np.ndarray) -> np.ndarray:
    """The terms whose prior variance is not 0."""
    return np.flatnonzero(variances.reshape(-1, variances.shape[-1]).any(axis=0))


class Step(NamedTuple):
    """The weighted least squares whose solution is one step toward the least CRPS."""

    weight: np.ndarray
    response: np.ndarray  # times the weight
    information: np.ndarray  # each cell's total weight, were nothing censored


class Design(NamedTuple):
    """The terms of some cells. The first is the constant."""

    terms: np.ndarray  # over (cell, term, case)
    traits: np.ndarray  # over (cell, the first two terms, trait): what those take from the pool
    drift: np.ndarray  # over (cell, term): further shrinkage, as a multiple of the information
    edges: np.ndarray  # of the folds
    cases: np.ndarray  # each cell's count of them

    def held_out(self, coefficients: np.ndarray) -> np.ndarray:
        """Each case's sum of terms, by the fit that did not see its fold."""
        out = np.zeros(self.terms.shape[::2])
        loops.add_terms(self.terms, np.ascontiguousarray(coefficients), self.edges, out)
        return out

    def cross_products(self, step: Step, rows: np.ndarray, folds: Folds) -> Any:
        """Those that train each fit, and those of each fold. The response is the last column."""
        cells, terms, _ = self.terms.shape
        test = np.empty((self.edges.size - 1, cells, rows.size, terms + 1))
        loops.cross_products(self.terms, step.weight, step.response, rows, self.edges, test)
        train = (folds.trains @ test.reshape(len(test), -1)).reshape(-1, *test.shape[1:])
        train[:, :, np.arange(rows.size), rows] *= 1 + self.drift[:, rows]
        return train, test


@dataclass
class Regression:
    """What all cells share of the location's regression, or of the scale's."""

    names: list[str]  # of the terms after the first two
    folds: Folds
    pooled: Prior  # over the terms, then the traits but the first
    local: Prior  # over the terms
    usual_count: float
    coefficients: Any = None  # the pool's, over (fit, 1, term or trait)

    def learn(self, design: Design, step: Step, *, tune: bool) -> np.ndarray:
        """Fit the pool on a sample of cells, and return their coefficients."""
        cells, count, _ = design.terms.shape
        terms, lone, total = np.arange(count), self._lone(design, step), step.information.sum()
        train, test = design.cross_products(step, terms, self.folds)

        # From the pool's coefficients to a cell's, with the response as a last term of each.
        loading = np.zeros((cells, count + 1, self.pooled.fixed.size + 1))
        loading[:, terms, terms] = loading[:, -1, -1] = 1
        loading[:, :2, 0], loading[:, :2, count:-1] = design.traits[..., 0], design.traits[..., 1:]
        # A cell's own constant takes up part of whatever the pool leaves.
        own = self.local.variances(lone)[..., :1]
        net = np.repeat(loading[None], len(train), axis=0)
        net[:, :, 0] -= (train[:, :, :1] @ loading)[:, :, 0] * own / (1 + own * train[:, :, 0, :1])

        pooled = Equations.summed(loading, train, net)
        # Cells share their weather, so the fit on all is shrunk as much as the folds' fits were.
        pooled_lone = divide(1, total * self.folds.trains.mean(axis=1))[:, None, None]
        if tune:
            self._rank_predictors(pooled, pooled_lone)
            scored = Equations.summed(net[:-1], test, net[:-1])
            # Until cells have their own constants, a slope between them would stand in for those.
            skip = "between" if self.coefficients is None else ""
            self.pooled.tune(pooled, scored, pooled_lone, TIE * total, skip)
        self.coefficients = self.pooled.solve(pooled, pooled_lone)

        shared = self.shared(design)
        departures = Equations.about(shared, train, terms)
        if tune:
            self.local.tune(
                departures, Equations.about(shared[:-1], test, terms), lone, TIE * total
            )
        return shared + self.local.solve(departures, lone)

    def fit(self, design: Design, step: Step, shared: np.ndarray) -> np.ndarray:
        """The coefficients of any cells, given those that they take from the pool."""
        coefficients, rows = shared.copy(), in_use(self.local.variances())
        train, _ = design.cross_products(step, rows, self.folds)
        variances = self.local.variances(self._lone(design, step))[..., rows]
        coefficients[..., rows] += Equations.about(coefficients, train, rows).solve(variances)
        return coefficients

    @property
    def is_local(self) -> bool:
        """Whether cells depart from the pool."""
        return bool(np.any(self.local.variances()))

    def shared(self, design: Design) -> np.ndarray:
        """The coefficients that these cells take from the pool."""
        count, traits = self.local.fixed.size, design.traits
        coefficients = np.repeat(self.coefficients[..., :count], len(traits), axis=1)
        coefficients[..., 0] *= traits[:, 0, 0]
        coefficients[..., :2] += np.tensordot(
            self.coefficients[:, 0, count:], traits[..., 1:], (1, 2)
        )
        return coefficients

    def pruned(self) -> Regression:
        """Without the terms that have no effect, and with nothing left to tune."""
        count, local = self.local.fixed.size, self.local.variances()
        terms = np.union1d([0, 1], in_use(local + self.pooled.variances()[..., :count]))
        columns = [*terms, *range(count, self.pooled.fixed.size)]
        priors = Prior(np.zeros(len(columns))), Prior(np.zeros(terms.size), {}, local[..., terms])
        names = [self.names[term - 2] for term in terms[2:]]
        coefficients = self.coefficients[..., columns]
        return Regression(names, self.folds, *priors, self.usual_count, coefficients)

    def _lone(self, design: Design, step: Step) -> np.ndarray:
        """The variance of a lone estimate in each cell, had it the usual number of cases."""
        return divide(design.cases, step.information * self.usual_count)[:, None]

    def _rank_predictors(self, train: Equations, lone: np.ndarray) -> None:
        """Let a few strong predictors stand out of many weak ones, by a first fit on each fold."""
        if (predictors := self.pooled.patterns.get("predictors")) is None:
            return
        first = self.pooled.fixed + lone * (3 * predictors + 300 * (np.arange(predictors.size) < 2))
        size = (train.solve(first) * predictors) ** 4
        for prior in self.pooled, self.local:
            if "strong predictors" in prior.patterns:
                pattern = divide(size, size.max(-1, keepdims=True))[..., : prior.fixed.size]
                prior.patterns["strong predictors"] = pattern


def divide(above: Any, below: Any) -> np.ndarray:
    """A quotient that is 0 where there is nothing to divide by, as in a cell without cases."""
    return above / np.where(below > 0, below, np.inf)
