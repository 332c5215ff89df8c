"""The regression in which cells share coefficients, and folds set every shrinkage.

A cell's coefficients are the pool's plus its own departures. Each kind of term has one prior
variance for the pool and one for the departures; 0 leaves it out.

Coefficients lie over (fit, cell, term): a fit without each fold, and last the fit on all.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from xvarscale.methods.emos import loops
from xvarscale.methods.emos.held_out import Folds
from xvarscale.methods.emos.ridge import Equations, Prior

TIE = 1e-9  # of the cases' total weight: a gain below this is rounding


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
