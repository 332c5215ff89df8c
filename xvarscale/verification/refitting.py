"""Each method's parameters without each fold, from one pass over the moments.

Cases that train the same models form a *pool*, and those that take the same parameters share a
*slot*. The sums of a training set are those of its pools, so all but ``emos`` refit for free.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.sparse import csr_array

from xvarscale.fitting.bounds import survey_of
from xvarscale.fitting.fit import Training, enough_cases, fit_emos, from_totals, sum_block
from xvarscale.forecast import EnsembleMoments
from xvarscale.inputs.coordinates import flattened, joint_sizes
from xvarscale.kernels.calibration import BY_CELL, TABLE_DEFAULTS, TABLE_ROWS
from xvarscale.kernels.sums import Partial
from xvarscale.methods import FORMULAS, parameters
from xvarscale.methods.sums import quotient
from xvarscale.model.fitted import Arrays
from xvarscale.model.settings import Settings, bounds_array
from xvarscale.model.survey import bounds_in_force
from xvarscale.products.tables import TablePlan, build_table
from xvarscale.reduce.cells import sum_by_cell
from xvarscale.reduce.deferred import later, pick
from xvarscale.reduce.spilling import is_worth_spilling, set_aside
from xvarscale.verification.folds import Folds
from xvarscale.verification.jackknife import margin
from xvarscale.verification.scoring import Entrant, Lineup

CONSTANT = "constant"
THETAS = ("theta", "theta_lower", "theta_upper")


class Pools(NamedTuple):
    """What the cases of each pool have in common."""

    fold: np.ndarray
    known_from: np.ndarray
    group: np.ndarray


@dataclass(frozen=True, eq=False)
class Plan:
    """What is known of the fits before anything is read."""

    settings: Settings
    methods: tuple[str, ...]
    confidence: float
    cell_shape: tuple[int, ...]
    group_count: int
    pools: Pools
    slots: list[np.ndarray]  # the groups that each fold has; slots are numbered in this order
    subsets: np.ndarray  # the pools of each fit: all, without each fold, then any others
    fit_of_fold: np.ndarray  # the subset that trains each fold's model

    @property
    def model_shape(self) -> tuple[int, ...]:
        """The shape of θ."""
        return (self.group_count,) * (self.settings.groupby is not None) + self.cell_shape


def refit(
    training: Training,
    moments: EnsembleMoments,
    folds: Folds,
    methods: tuple[str, ...],
    confidence: float,
) -> tuple[Lineup, dict[str, xr.Variable]]:
    """The lineup in which every case meets parameters that it did not train, and θ with limits."""
    pair, settings, groups = training.pair, training.settings, training.groups
    group = xr.Variable((), 0) if groups is None else groups.codes
    pools, pool = _combinations(folds.codes, folds.known_from, group)
    (slot_folds, slot_groups), slot = _combinations(folds.codes, group)
    plan = Plan(
        settings,
        methods,
        confidence,
        tuple(moments.values.sizes[dim] for dim in pair.feature),
        1 if groups is None else len(groups.labels),
        Pools(*pools),
        [slot_groups[slot_folds == fold] for fold in range(len(folds.labels))],
        *_subsets(folds, Pools(*pools)),
    )
    operands = {"observed": pair.observed, "weight": training.weight, "group": pool}
    block = partial(sum_block, settings.bounds, settings.bounds_inferred, None)
    totals, notes = sum_by_cell(block, moments, operands, pair.feature, len(plan.pools.fold))
    emos = [_emos(training, moments, pool, subset) for subset in plan.subsets if "emos" in methods]
    fitted = later(partial(_fit_all, plan), totals, *emos)

    gaussians = {}
    for name in (CONSTANT, *methods):
        rows = len(TABLE_ROWS) if name in (CONSTANT, "emos") else 2
        table = pick(fitted, name, (rows, len(slot_folds), *plan.cell_shape))
        dims = ("varscale_parameter", "varscale_group", *pair.feature)
        gaussians[name] = Entrant(xr.Variable(dims, table), _lost_degrees(name, settings))
    bounds = xr.Variable("varscale_bound", _bounds(settings, notes))
    moments, observed = _waiting(moments, pair.observed, until=fitted)
    lineup = Lineup(moments, observed, training.weight, pair.feature, bounds, gaussians)
    dims, shape = ("forecast", *settings.dims), (2 + len(methods), *plan.model_shape)
    thetas = {name: xr.Variable(dims, pick(fitted, name, shape)) for name in THETAS}
    return replace(lineup, group=slot, fold=folds.codes), thetas


def _waiting(
    moments: EnsembleMoments, observed: xr.Variable, until: Any
) -> tuple[EnsembleMoments, xr.Variable]:
    """The cases, which are scored only after every fold is fitted. Many wait on disk."""
    fields = [moments.values.variable, moments.spread.variable, moments.size, observed]
    if not is_worth_spilling(fields):
        return moments, observed
    mean, variance, size, observed = (set_aside(field, until) for field in fields)
    moments = replace(moments, values=xr.DataArray(mean), spread=xr.DataArray(variance), size=size)
    return moments, observed


def _combinations(*codes: xr.Variable) -> tuple[np.ndarray, xr.Variable]:
    """The combinations that occur, as a row for each of ``codes``, and which one each case has."""
    sizes, columns = joint_sizes(*codes), flattened(*codes)
    ranges = [column.max() + 1 for column in columns]
    which, found = pd.factorize(np.ravel_multi_index(columns, ranges), sort=True)
    combinations = np.array(np.unravel_index(found, ranges))
    return combinations, xr.Variable(tuple(sizes), which.reshape(tuple(sizes.values())))


def _subsets(folds: Folds, pools: Pools) -> tuple[np.ndarray, np.ndarray]:
    numbers = range(len(folds.labels))
    subsets = [np.ones(len(pools.fold), bool), *(pools.fold != fold for fold in numbers)]
    if folds.turns.any():
        subsets += [folds.trains(fold, pools.fold, pools.known_from) for fold in numbers]
    return np.array(subsets), len(subsets) - len(numbers) + np.array(numbers)


def _emos(training: Training, moments: EnsembleMoments, pool: xr.Variable, subset: Any) -> Any:
    """The parameters of ``emos`` from some pools, as one value that may be deferred."""
    weight = xr.Variable(pool.dims, subset[pool.values].astype(float))
    weight = weight if training.weight is None else weight * training.weight
    fitted = fit_emos(replace(training, weight=weight), moments)
    return later(partial(_as_dict, list(fitted)), *fitted.values())


def _as_dict(names: list[str], *values: Any) -> Arrays:
    return dict(zip(names, map(np.asarray, values), strict=True))


def _lost_degrees(method: str, settings: Settings) -> int:
    """As in `apply_to`: θ is converted for cases that lack members, where that is possible."""
    if method == "auto":
        return BY_CELL if settings.ensemble_size else 0
    lost = 0 if method == CONSTANT else int(FORMULAS[method].LOST_DEGREES)
    return lost if (settings.ensemble_size or 0) > lost else 0


def _bounds(settings: Settings, notes: Any) -> Any:
    if not settings.bounds_inferred:
        return bounds_array(settings.bounds)
    sums = later(survey_of, notes)
    return pick(later(partial(_in_force, settings), sums), "bounds", (2,))


def _in_force(settings: Settings, sums: Arrays) -> Arrays:
    return {"bounds": bounds_array(bounds_in_force(settings, sums))}


def _check_folds_can_train(plan: Plan, totals: Partial) -> None:
    """Refuse folds in which no case would meet a trained model."""
    usable = totals.sums["n_cases"] > totals.sums.get("n_missing", 0)
    has_cases = usable.reshape(len(usable), -1).any(1)
    folds, groups = plan.pools.fold[has_cases], plan.pools.group[has_cases]
    if plan.settings.window:  # groups train their neighbours
        groups = np.zeros_like(groups)
    if len(np.unique([folds, groups], axis=1).T) <= len(np.unique(groups)):
        raise ValueError(
            "No fold can be predicted from the others, as all observed cases"
            f"{' of each group' * bool(plan.settings.groupby)} lie in one fold. Drop the starts "
            "without observations, or choose other folds."
        )


def _fit_all(plan: Plan, totals: Partial, *emos: Arrays) -> Arrays:
    """Each forecast's table over the slots, and θ with its limits."""
    _check_folds_can_train(plan, totals)
    folds = len(plan.slots)
    tables: dict[str, list[np.ndarray]] = {name: [] for name in (CONSTANT, *plan.methods)}
    thetas = np.empty((1 + folds, len(plan.methods), *plan.model_shape))
    counts = np.empty(thetas.shape, np.int64)
    for index, subset in enumerate(plan.subsets):
        sums = from_totals(plan.settings, _sums_of(plan, totals, subset))
        for column, method in enumerate(plan.methods):
            arrays = {
                **sums,
                **parameters(method, sums, plan.settings.ensemble_size),
                **(emos[index] if method == "emos" else {}),
            }
            arrays = enough_cases(plan.settings, arrays)
            if index <= folds:
                thetas[index, column], counts[index, column] = arrays["theta"], arrays["count"]
            for fold in np.flatnonzero(plan.fit_of_fold == index):
                tables[method].append(_table(plan, method, plan.slots[fold], arrays))
        for fold in np.flatnonzero(plan.fit_of_fold == index):
            tables[CONSTANT].append(_constant_table(plan, plan.slots[fold], sums))
    doubt = margin(thetas[1:], counts[1:] < counts[0], plan.confidence)
    limits = thetas[0], np.maximum(thetas[0] - doubt, 0), thetas[0] + doubt
    baselines = np.full((2, *plan.model_shape), np.nan)
    results = {name: np.concatenate([baselines, x]) for name, x in zip(THETAS, limits, strict=True)}
    return results | {name: np.concatenate(parts, axis=1) for name, parts in tables.items()}


def _sums_of(plan: Plan, totals: Partial, subset: np.ndarray) -> Partial:
    """The sums of some pools, by group. Subtracting the others would lose digits to an outlier."""
    chosen = np.flatnonzero(subset)
    entries = np.ones(len(chosen)), (plan.pools.group[chosen], chosen)
    adder = csr_array(entries, shape=(plan.group_count, len(subset)))
    sums = {
        name: (adder @ values.reshape(len(subset), -1)).reshape(-1, *values.shape[1:])
        for name, values in totals.sums.items()
    }
    return Partial(np.arange(plan.group_count), sums)


def _table(plan: Plan, method: str, groups: np.ndarray, arrays: Arrays) -> np.ndarray:
    settings = replace(plan.settings, method=method, bounds=None)
    cells = tuple(np.indices(plan.cell_shape, sparse=True))
    shapes = {"model_shape": plan.model_shape, "cell_shape": plan.cell_shape}
    wanted = TablePlan(
        settings, formula=method, groups=groups, cells=cells, units=(1, 0), fallback=None, **shapes
    )
    return build_table(wanted, arrays)["table"]


def _constant_table(plan: Plan, groups: np.ndarray, sums: Arrays) -> np.ndarray:
    """The raw mean, with the training cases' mean squared error as its variance."""
    variance = quotient(sums["sum_squared_error"], sums["sum_weight"])
    table = np.empty((len(TABLE_ROWS), len(groups), *plan.cell_shape))
    table.T[...] = TABLE_DEFAULTS
    table[TABLE_ROWS.index("theta")] = 0
    table[TABLE_ROWS.index("floor")] = variance[groups] if plan.settings.groupby else variance
    return table
