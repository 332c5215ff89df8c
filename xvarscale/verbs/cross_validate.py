"""``cross_validate``: scoring each method on start times that its fit has not seen."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from xvarscale.align.case_labels import label_cells
from xvarscale.align.folds import find_folds
from xvarscale.align.forecasts import as_names
from xvarscale.cases import Cases
from xvarscale.conventions.coordinates import Labels
from xvarscale.distributions import Distribution, ScaledEnsemble
from xvarscale.engine import Block, as_moments
from xvarscale.engine.deferred import later, pick
from xvarscale.engine.spilling import set_aside
from xvarscale.kernels.sums import quotient
from xvarscale.methods import METHODS, Method
from xvarscale.methods.method import Arrays
from xvarscale.model.bounds import bounds_in_force
from xvarscale.scores import Levels, Output, Score
from xvarscale.scores.gains import CRPSGain, margin, with_limits
from xvarscale.scores.proper import CRPS
from xvarscale.settings import bounds_array
from xvarscale.verbs.calibration import Calibration
from xvarscale.verbs.fit import prepare_all
from xvarscale.verbs.refitting import Refits
from xvarscale.verbs.request import chosen_scores, levels_of
from xvarscale.verbs.results import check_dims, gathered, labelled
from xvarscale.verbs.scoring import score

_NO_MEMBERS = "cross-validation keeps only their mean and variance. Use `verify` for these"
_THETAS = with_limits("theta", Output("factor on the standard deviation"))


class Constant(Method):
    """The baseline: the raw mean, with the training cases' RMSE as its stddev."""

    def finish(self, sums: Arrays) -> Arrays:
        return {"theta": np.sqrt(quotient(sums["sum_squared_error"], sums["sum_weight"]))}

    def predict(self, coefficients: Arrays, block: Block) -> Distribution:
        return ScaledEnsemble(block.mean, coefficients["theta"] + 0 * block.variance)


def cross_validate(
    data: xr.Dataset | xr.DataArray,
    target: Any,
    *,
    folds: int | str,
    forward: bool,
    methods: str | Sequence[str],
    by: str | Sequence[str] | None,
    confidence: float,
    scores: str | Sequence[str] | None,
    quantiles: Any,
    intervals: Any,
    bins: int,
    **options: Any,
) -> xr.Dataset:
    """Cross-validate every variable. The accessor's ``cross_validate`` documents the arguments."""
    if "method" in options:
        raise TypeError("cross_validate compares methods: name them in methods=, not method=.")
    names = as_names(methods, "methods")
    if not names or any(name not in METHODS for name in names):
        raise ValueError(f"methods must be some of {list(METHODS)}, not {methods!r}.")
    if not isinstance(confidence, Real) or not 0 < confidence < 1:
        raise ValueError(f"confidence must lie between 0 and 1, as 0.95 does, not {confidence!r}.")
    levels = replace(levels_of(quantiles, intervals, bins), confidence=float(confidence))
    kinds = list(dict.fromkeys([CRPS, *chosen_scores(scores, {"members": _NO_MEMBERS}), CRPSGain]))
    results = {}
    for cases, own in prepare_all(data, target, [METHODS[name] for name in names], options):
        split, kept = find_folds(cases, folds, forward), _kept_dims(cases, by)
        rivals = {"constant": Constant(own[0].settings)} | dict(zip(names, own, strict=True))
        refits = Refits.of(as_moments(cases), split, own)
        results[cases.forecast.name] = _validate(cases, refits, rivals, kept, kinds, levels)
    description = f"{folds} blocks" if not isinstance(folds, str) else folds
    description += ", forward in time" if forward else ""
    result = gathered(results, "cross_validate")
    return result.assign_attrs(folds=description, confidence=float(confidence))


def _validate(
    cases: Cases,
    refits: Refits,
    rivals: dict[str, Method],
    kept: tuple[str, ...],
    kinds: list[type[Score]],
    levels: Levels,
) -> xr.Dataset:
    scores = [kind(replace(levels, folds=refits.folds.labels)) for kind in kinds]
    settings, (_, shape) = rivals["constant"].settings, cases.parameter_cells
    check_dims(cases.forecast.name, (*kept, *cases.feature), scores, _THETAS)
    cell_shape = shape[len(shape) - len(cases.feature) :]
    cell = xr.Variable(cases.feature, np.arange(math.prod(cell_shape)).reshape(cell_shape))
    bounds = later(partial(_bounds, settings), refits.survey())
    operands = {"fold": refits.folds.codes, "bounds": bounds}
    calibrations, thetas = [], []
    for name, method in rivals.items():
        calibrations.append(
            calibration := Calibration(f"method {name}", method, shape, skips_empty=True)
        )
        operands[calibration.key], theta = _by_fold(refits, calibration, levels.confidence)
        operands[f"{calibration.key} cell"] = cell
        operands[f"{calibration.key} group"] = cases.groups and cases.groups.codes
        thetas.append(theta)
    limits = later(_stacked, *thetas[1:])
    fitted = later(_together, *(operands[calibration.key] for calibration in calibrations))
    waiting = replace(set_aside(refits.cases, until=fitted), feature=kept)
    variables = score(waiting, scores, calibrations, [], operands)
    for name in _THETAS:
        values = pick(limits, name, (1 + len(rivals), *shape))
        variables[name] = xr.Variable(("forecast", *settings.dims), values)
    cells = _cells(cases, kept)
    if cases.groups is not None:
        cells = cells.assign({cases.groups.dim: cases.groups.labels})
    return labelled(variables, cases.forecast, scores, cells, ["raw", *rivals], _THETAS)


def _by_fold(refits: Refits, calibration: Calibration, confidence: float) -> tuple[Any, Any]:
    """The coefficients of each fold, and θ with its limits."""
    method, coefficients, thetas = calibration.method, [], []
    for fold in range(len(refits.folds.labels)):
        arrays = refits.for_fold(method, fold)
        coefficients.append(
            later(partial(calibration.coefficients, refits.groups_of(fold)), arrays)
        )
        others = refits.without(method, fold) if refits.folds.turns.any() else arrays
        thetas.append(later(partial(_theta_and_count, calibration.shape), others))
    whole = later(partial(_theta_and_count, calibration.shape), refits.on_all(method))
    return later(_together, *coefficients), later(partial(_limits, confidence), whole, *thetas)


def _together(*values: Any) -> tuple[Any, ...]:
    return values


def _bounds(settings: Any, observations: Arrays) -> tuple[float, ...]:
    return tuple(bounds_array(bounds_in_force(settings, observations)))


def _theta_and_count(shape: tuple[int, ...], arrays: Arrays) -> tuple[np.ndarray, ...]:
    return tuple(np.broadcast_to(arrays[name], shape) for name in ("theta", "count"))


def _limits(confidence: float, whole: Any, *without_each: Any) -> tuple[np.ndarray, ...]:
    (theta, count), (thetas, counts) = whole, map(np.array, zip(*without_each, strict=True))
    doubt = margin(thetas, counts < count, confidence)
    return theta, np.maximum(theta - doubt, 0), theta + doubt


def _stacked(*limits: tuple[np.ndarray, ...]) -> Arrays:
    """Along ``forecast``, where the raw and the constant one have no θ."""
    none = np.full(limits[0][0].shape, np.nan)
    by_end = zip(_THETAS, zip(*limits, strict=True), strict=True)
    return {name: np.stack([none, none, *each]) for name, each in by_end}


def _kept_dims(cases: Cases, by: str | Sequence[str] | None) -> tuple[str, ...]:
    names = cases.feature if by is None else as_names(by, "by")
    dims = cases.forecast.case_dims
    if unknown := [name for name in names if name not in dims]:
        raise ValueError(
            f"by={unknown} is not a dim of {cases.forecast.name!r}: choose from {list(dims)}."
        )
    return tuple(dim for dim in dims if dim in names)


def _cells(cases: Cases, kept: tuple[str, ...]) -> xr.Coordinates:
    """The labels of the dims that θ or the scores keep."""
    if set(kept) <= set(cases.feature):
        return cases.cells
    values, pooled = cases.forecast.values, [dim for dim in cases.sample if dim not in kept]
    labels = Labels.of(values, cases.forecast.name).without([cases.forecast.realization])
    return label_cells(values, labels, pooled, list(dict.fromkeys((*cases.feature, *kept))))
