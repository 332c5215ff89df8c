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

    matrix: np.ndarray  # may have a further column, which is ignored
    vector: np.ndarray

    @classmethod
    def about(cls, coefficients: np.ndarray, products: np.ndarray) -> Equations:
        """Those for departures from some coefficients, given `Design.cross_products`."""
        explained = np.einsum("fcij,fcj->fci", products[..., :-1], coefficients)
        return cls(products, products[..., -1] - explained)

    @classmethod
    def summed(cls, left: np.ndarray, products: np.ndarray, right: np.ndarray) -> Equations:
        """Those of the pool: all cells' cross products, taken to its terms and added up."""
        fits, size = len(products), right.shape[-1]
        left = left[..., :-1, :-1].reshape(*left.shape[:-3], -1, size - 1).mT
        total = (left @ (products @ right).reshape(fits, -1, size))[:, None]
        return cls(total, total[..., -1].copy())

    def solve(self, terms: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """Some terms' coefficients, like their variances over (candidate, term, fit, cell)."""
        out, prior = np.empty((2, *variances.shape[:2], *self.vector.shape[:2]))
        prior[...] = variances
        room = np.empty((terms.size + 1, terms.size, loops.LANES))
        loops.solve_ridge(*self._systems(), terms, _by_system(prior), room, _by_system(out))
        return out

    def loss(self, terms: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """Over (candidate, fold): the sum of squares, but for a constant."""
        out = np.zeros((len(coefficients), *self.vector.shape[:2]))
        loops.add_losses(*self._systems(), terms, _by_system(coefficients), _by_system(out))
        return out.sum(axis=-1)

    def _systems(self) -> list[np.ndarray]:
        return [x.reshape(-1, *x.shape[2:]) for x in self]


def _by_system(values: np.ndarray) -> np.ndarray:
    return values.reshape(*values.shape[:-2], -1)


@dataclass
class Prior:
    """Prior variances: a fixed part, plus a chosen level of each kind's pattern over the terms."""

    fixed: np.ndarray
    patterns: dict[str, np.ndarray] = field(default_factory=dict)
    least: Any = 0.0  # levels that need no evidence
    chosen: Any = 0.0  # the patterns times their levels

    @property
    def levels(self) -> np.ndarray:
        """Over (fit, term), perhaps with one row for all fits."""
        return np.zeros((1, self.fixed.size)) + self.least + self.chosen

    @property
    def in_use(self) -> np.ndarray:
        """The terms whose variance is not 0."""
        return _in_use(self.fixed + self.levels)

    def of(self, terms: np.ndarray) -> Prior:
        """That of some terms, with nothing left to tune."""
        return Prior(self.fixed[terms], {}, self.levels[:, terms])

    def variances(self, terms: np.ndarray, levels: np.ndarray, lone: np.ndarray) -> np.ndarray:
        """As `Equations.solve` takes them, given the variance of a lone estimate by (fit, cell)."""
        return self.fixed[terms, None, None] + levels.mT[:, terms, :, None] * lone

    def tune(
        self, train: Equations, test: Equations, lone: np.ndarray, tie: float, skip: str = ""
    ) -> None:
        """Raise each kind's level in turn, by the loss on folds that a fit did not see."""
        self.chosen, reached = 0.0, dict.fromkeys(self.patterns, 0)
        for kind in [*self.patterns, *(kind for kind in REVISITED if kind in reached)]:
            if kind == skip:
                continue
            pattern, rises = self.patterns[kind], LEVELS[reached[kind] :] - LEVELS[reached[kind]]
            levels = self.levels + rises[:, None, None] * pattern
            terms = _in_use(self.fixed + levels[0] + pattern)
            losses = np.empty((0, len(test.vector)))
            for some in levels[:4], levels[4:]:  # the rest only while the loss still falls
                if some.size and (not losses.size or losses.sum(axis=1).argmin() > 1):
                    tried = train.solve(terms, self.variances(terms, some, lone))
                    losses = np.concatenate([losses, test.loss(terms, tried)])
            if best := surest(losses, tie):
                self.chosen = self.chosen + rises[best] * pattern
                reached[kind] += best

    def solve(self, train: Equations, lone: np.ndarray) -> np.ndarray:
        """The coefficients."""
        coefficients = np.zeros(train.vector.shape)
        if (terms := self.in_use).size:
            (solved,) = train.solve(terms, self.variances(terms, self.levels[None], lone))
            coefficients[..., terms] = solved.transpose(1, 2, 0)
        return coefficients


def _in_use(variances: np.ndarray) -> np.ndarray:
    return variances.any(axis=0).nonzero()[0]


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

    def of(self, terms: np.ndarray) -> Design:
        """That of some terms."""
        return self._replace(terms=self.terms.take(terms, 1), drift=self.drift[:, terms])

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
        if tune:
            return self._learn(design, step, tune=True)
        (terms, columns), pruned = self._in_use(), self.pruned()  # most terms have no effect
        coefficients = np.zeros((len(self.coefficients), *design.drift.shape))
        coefficients[..., terms] = pruned._learn(design.of(terms), step, tune=False)
        self.coefficients[..., columns] = pruned.coefficients
        return coefficients

    def _learn(self, design: Design, step: Step, *, tune: bool) -> np.ndarray:
        cells, count, _ = design.terms.shape
        terms, lone, total = np.arange(count), self._lone(design, step), step.information.sum()
        train, test = design.cross_products(step, terms, self.folds)

        # From the pool's coefficients to a cell's, with the response as a last term of each.
        loading = np.zeros((cells, count + 1, self.pooled.fixed.size + 1))
        loading[:, terms, terms] = loading[:, -1, -1] = 1
        loading[:, :2, 0], loading[:, :2, count:-1] = design.traits[..., 0], design.traits[..., 1:]
        # A cell's own constant takes up part of whatever the pool leaves.
        own = (self.local.levels[:, :1] * lone)[..., None]
        net = np.repeat(loading[None], len(train), axis=0)
        net[:, :, 0] -= (train[:, :, :1] @ loading)[:, :, 0] * own / (1 + own * train[:, :, 0, :1])

        pooled = Equations.summed(loading, train, net)
        # Cells share their weather, so the fit on all is shrunk as much as the folds' fits were.
        pooled_lone = divide(1, total * self.folds.trains.mean(axis=1))[:, None]
        if tune:
            self._rank_predictors(pooled, pooled_lone)
            scored = Equations.summed(net[:-1], test, net[:-1])
            # Until cells have their own constants, a slope between them would stand in for those.
            skip = "between" if self.coefficients is None else ""
            self.pooled.tune(pooled, scored, pooled_lone, TIE * total, skip)
        self.coefficients = self.pooled.solve(pooled, pooled_lone)

        shared = self.shared(design)
        departures = Equations.about(shared, train)
        if tune:
            self.local.tune(departures, Equations.about(shared[:-1], test), lone, TIE * total)
        return shared + self.local.solve(departures, lone)

    def fit(self, design: Design, step: Step, shared: np.ndarray) -> np.ndarray:
        """The coefficients of any cells, given those that they take from the pool."""
        coefficients, rows = shared.copy(), self.local.in_use
        train, _ = design.cross_products(step, rows, self.folds)
        departures = Equations.about(shared, train)._replace(matrix=train.take(rows, -1))
        coefficients[..., rows] += self.local.of(rows).solve(departures, self._lone(design, step))
        return coefficients

    @property
    def is_local(self) -> bool:
        """Whether cells depart from the pool."""
        return bool(self.local.in_use.size)

    def shared(self, design: Design) -> np.ndarray:
        """The coefficients that these cells take from the pool."""
        count, traits = self.local.fixed.size, design.traits
        coefficients = np.repeat(self.coefficients[..., :count], len(traits), axis=1)
        coefficients[..., 0] *= traits[:, 0, 0]
        by_traits = traits[..., 1:] @ self.coefficients[:, 0, count:].T
        coefficients[..., :2] += by_traits.transpose(2, 0, 1)
        return coefficients

    def pruned(self) -> Regression:
        """Without the terms that have no effect, and with nothing left to tune."""
        terms, columns = self._in_use()
        names = [self.names[term - 2] for term in terms[2:]]
        priors = self.pooled.of(columns), self.local.of(terms)
        coefficients = self.coefficients[..., columns]
        return Regression(names, self.folds, *priors, self.usual_count, coefficients)

    def _in_use(self) -> tuple[np.ndarray, np.ndarray]:
        """The first two terms and all that have an effect; and the same with the traits."""
        count = self.local.fixed.size
        is_used = np.zeros(self.pooled.fixed.size, bool)
        is_used[:2] = is_used[count:] = is_used[self.pooled.in_use] = True
        is_used[self.local.in_use] = True
        return is_used[:count].nonzero()[0], is_used.nonzero()[0]

    def _lone(self, design: Design, step: Step) -> np.ndarray:
        """The variance of a lone estimate in each cell, had it the usual number of cases."""
        return divide(design.cases, step.information * self.usual_count)

    def _rank_predictors(self, train: Equations, lone: np.ndarray) -> None:
        """Let a few strong predictors stand out of many weak ones, by a first fit on each fold."""
        if (predictors := self.pooled.patterns.get("predictors")) is None:
            return
        first = Prior(
            self.pooled.fixed, {}, 3 * predictors + 300 * (np.arange(predictors.size) < 2)
        )
        size = (first.solve(train, lone)[:, 0] * predictors) ** 4
        for prior in self.pooled, self.local:
            if "strong predictors" in prior.patterns:
                pattern = divide(size, size.max(-1, keepdims=True))[..., : prior.fixed.size]
                prior.patterns["strong predictors"] = pattern


def divide(above: Any, below: Any) -> np.ndarray:
    """A quotient that is 0 where there is nothing to divide by, as in a cell without cases."""
    return above / np.where(below > 0, below, np.inf)
