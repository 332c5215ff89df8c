"""Ridge regression on cross products, with prior variances that held-out folds choose.

Cross products add up over folds, so trying a variance needs no pass over the cases.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from xvarscale.methods.emos import loops
from xvarscale.methods.emos.held_out import surest

# Prior variances, over the variance of a lone coefficient's estimate: at 1, half of it is kept.
LEVELS = np.array([0, 0.03, 0.1, 0.3, 1, 3, 10, 30, 300, 3000])
REVISITED = ("constant", "between", "second", "season")  # as later kinds may show their worth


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

        def losses_at(levels: np.ndarray, terms: np.ndarray) -> np.ndarray:
            return test.loss(terms, train.solve(terms, self.variances(terms, levels, lone)))

        self.chosen, reached = 0.0, dict.fromkeys(self.patterns, 0)
        for kind in [*self.patterns, *(kind for kind in REVISITED if kind in reached)]:
            if kind == skip:
                continue
            pattern, rises = self.patterns[kind], LEVELS[reached[kind] :] - LEVELS[reached[kind]]
            levels = self.levels + rises[:, None, None] * pattern
            terms = _in_use(self.fixed + levels[0] + pattern)
            losses = losses_at(levels[:4], terms)
            if len(levels) > 4 and losses.sum(axis=1).argmin() > 1:  # the loss still falls
                losses = np.concatenate([losses, losses_at(levels[4:], terms)])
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
    return np.flatnonzero(variances.any(axis=0))
