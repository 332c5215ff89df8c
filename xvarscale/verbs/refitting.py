"""Each method's fit without each fold, from one read of the ensemble.

Cases that train the same models form a *pool*. The sums of a training set are those of its pools,
so a method that follows from sums is fitted again for free.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from xvarscale.align.folds import Folds
from xvarscale.cases import Cases
from xvarscale.conventions.coordinates import flattened, joint_sizes
from xvarscale.engine.deferred import later
from xvarscale.kernels.sums import Partial
from xvarscale.methods import Method
from xvarscale.model.bounds import survey_of
from xvarscale.verbs.fit import parameters_from, sum_by_cell


class Pools(NamedTuple):
    """What the cases of each pool have in common."""

    fold: np.ndarray
    known_from: np.ndarray
    set: np.ndarray
    part: np.ndarray  # the same for pools that differ only in their group
    group: np.ndarray


@dataclass(frozen=True, eq=False)
class Refits:
    """One variable's cases, as moments, summed by pool for some methods."""

    cases: Cases
    folds: Folds
    pools: Pools
    pool: xr.Variable  # each case's
    totals: Any  # by pool; may be deferred

    @classmethod
    def of(cls, cases: Cases, folds: Folds, methods: list[Method]) -> Refits:
        group = xr.Variable((), 0) if cases.groups is None else cases.groups.codes
        of_parts, part = _combinations(folds.codes, folds.known_from, folds.sets)
        (parts, groups), pool = _combinations(part, group)
        pools = Pools(*of_parts[:, parts], parts, groups)  # type: ignore[call-arg]
        totals = sum_by_cell(cases, methods, len(pools.fold), {"group": pool, "part": part})
        totals = later(partial(_check_folds_can_train, methods[0].settings, pools), totals)
        return cls(cases, folds, pools, pool, totals)

    def on_all(self, method: Method) -> Any:
        """A model's arrays, which may be deferred."""
        return self._fit(method, np.ones(len(self.pools.fold), bool))

    def without(self, method: Method, fold: int) -> Any:
        """The arrays from all other folds."""
        return self._fit(method, self.pools.fold != fold)

    def for_fold(self, method: Method, fold: int) -> Any:
        """The arrays from the cases that may train the model of a fold."""
        return self._fit(method, self.folds.trains(fold, self.pools.set, self.pools.known_from))

    def survey(self, chosen: Any = slice(None)) -> Any:
        """That of the observations in some pools."""
        return later(partial(_survey, set(self.pools.part[chosen].tolist())), self.totals)

    def groups_of(self, fold: int) -> np.ndarray:
        """The groups that a fold has."""
        return np.unique(self.pools.group[self.pools.fold == fold])

    def _fit(self, method: Method, chosen: np.ndarray) -> Any:
        cases = self.cases
        if not method.follows_from_sums:
            weight = xr.Variable(self.pool.dims, chosen[self.pool.values].astype(float))
            cases = replace(cases, weight=weight if cases.weight is None else weight * cases.weight)
        groups = 1 if cases.groups is None else len(cases.groups.labels)
        totals = later(partial(_sums_of, self.pools.group, groups, chosen), self.totals)
        return parameters_from(method, cases, totals, self.survey(chosen))


def _survey(parts: set[int], totals: Partial) -> Any:
    return survey_of(totals.notes, parts)


def _combinations(*codes: xr.Variable) -> tuple[np.ndarray, xr.Variable]:
    """The combinations that occur, as a row for each of ``codes``, and which one each case has."""
    sizes, columns = joint_sizes(*codes), flattened(*codes)
    ranges = [column.max() + 1 for column in columns]
    which, found = pd.factorize(np.ravel_multi_index(columns, ranges), sort=True)
    combinations = np.array(np.unravel_index(found, ranges))
    return combinations, xr.Variable(tuple(sizes), which.reshape(tuple(sizes.values())))


def _check_folds_can_train(settings: Any, pools: Pools, totals: Partial) -> Partial:
    """Refuse folds in which no case would meet a trained model."""
    usable = totals.sums["n_cases"] > totals.sums.get("n_missing", 0)
    has_cases = usable.reshape(len(usable), -1).any(1)
    folds, groups = pools.fold[has_cases], pools.group[has_cases]
    if settings.window:  # groups train their neighbours
        groups = np.zeros_like(groups)
    if len(np.unique([folds, groups], axis=1).T) <= len(np.unique(groups)):
        raise ValueError(
            "No fold can be predicted from the others, as all observed cases"
            f"{' of each group' * bool(settings.groupby)} lie in one fold. Drop the starts "
            "without observations, or choose other folds."
        )
    return totals


def _sums_of(group: np.ndarray, groups: int, chosen: np.ndarray, totals: Partial) -> Partial:
    """The sums of some pools, by group. Subtracting the others would lose digits to an outlier."""
    from scipy.sparse import csc_array

    pools = np.flatnonzero(chosen)
    firsts = np.append(0, chosen.cumsum())
    adder = csc_array((np.ones(len(pools)), group[pools], firsts), shape=(groups, len(chosen)))
    sums = {
        name: (adder @ values.reshape(len(chosen), -1)).reshape(-1, *values.shape[1:])
        for name, values in totals.sums.items()
    }
    return Partial(np.arange(groups), sums)
