"""``cross_validate``: scoring each method on start times that its fit has not seen."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xvarscale.align.folds import Folds, find_folds
from xvarscale.align.forecasts import as_names
from xvarscale.align.thresholds import thresholds_in
from xvarscale.cases import Cases
from xvarscale.distributions import Distribution, ScaledEnsemble
from xvarscale.engine import Block, as_moments, map_cases
from xvarscale.engine.deferred import is_lazy, later, pick
from xvarscale.engine.spilling import set_aside
from xvarscale.kernels.sums import quotient
from xvarscale.methods import METHODS, Method
from xvarscale.methods.method import Arrays
from xvarscale.model.bounds import bounds_in_force
from xvarscale.scores import Output
from xvarscale.scores.comparing import count_above
from xvarscale.scores.gains import CRPSGain, PooledCRPSSkill, margin, with_limits
from xvarscale.scores.proper import CRPS
from xvarscale.settings import bounds_array
from xvarscale.verbs.calibration import Calibration
from xvarscale.verbs.fit import prepare_all
from xvarscale.verbs.refitting import Refits
from xvarscale.verbs.request import NO_CLIMATOLOGY, Plan, Request, levels_of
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
    request: Request,
    *,
    folds: int | str,
    forward: bool,
    methods: str | Sequence[str],
    **options: Any,
) -> xr.Dataset:
    """Cross-validate every variable. The accessor's ``cross_validate`` documents the arguments."""
    if "method" in options:
        raise TypeError("cross_validate compares methods: name them in methods=, not method=.")
    names = as_names(methods, "methods")
    if not names or any(name not in METHODS for name in names):
        raise ValueError(f"methods must be some of {list(METHODS)}, not {methods!r}.")
    trainings, results = prepare_all(data, target, [METHODS[name] for name in names], options), {}
    if any(cases.forecast.is_deterministic for cases, _ in trainings):  # no spread to scale
        names = [name for name in names if METHODS[name].takes_predictors]
        trainings = [(cases, [m for m in own if m.takes_predictors]) for cases, own in trainings]
    plans = request.plans([cases for cases, _ in trainings], _NO_MEMBERS)
    for (cases, own), plan in zip(trainings, plans, strict=True):
        split = cases.once("folds", partial(find_folds, cases, folds, forward))
        rivals = {"constant": Constant(own[0].settings)} | dict(zip(names, own, strict=True))
        levels = replace(plan.scores[0].levels, folds=split.labels)
        kinds = [CRPS, *map(type, plan.scores), CRPSGain, *[PooledCRPSSkill] * bool(plan.record)]
        plan = replace(plan, scores=[kind(levels) for kind in dict.fromkeys(kinds)])
        results[cases.forecast.name] = _validate(cases, split, rivals, plan)
    description = f"{folds} blocks" if not isinstance(folds, str) else folds
    description += ", forward in time" if forward else ""
    result = gathered(results, "cross_validate")
    if request.reference and plans[0].record is None:
        result.attrs["summary"] = f"Nothing is compared with climatology. {NO_CLIMATOLOGY}."
    return result.assign_attrs(folds=description, confidence=float(request.confidence))


def with_summary(result: xr.Dataset) -> xr.Dataset:
    """Say in an attribute whether any method beats the climatology, if the scores are computed."""
    if is_lazy(result) or PooledCRPSSkill.name not in result:
        return result
    names = [name for name in result["forecast"].values if name in METHODS]
    skill = result[list(PooledCRPSSkill(levels_of()).outputs)].sel(forecast=names).to_array("end")
    variables = np.atleast_1d(result.get("variable", result.attrs["forecast_name"]))
    by_variable = skill.transpose(..., "end", "forecast").values.reshape(-1, 3, len(names))
    lines, level = [], 100 * result.attrs["confidence"]
    for variable, (value, lower, upper) in zip(variables, by_variable, strict=True):
        winners = [name for name, limit in zip(names, lower, strict=True) if limit > 0]
        best = np.nan_to_num(value, nan=-np.inf).argmax()
        verdict = f"climatology is beaten by {', '.join(winners)}"
        lines.append(
            f"{variable}: {verdict if winners else 'no method beats climatology'}. The best, "
            f"{names[best]}, has a CRPS skill of {value[best]:+.1%} "
            f"({level:g}% limits: {lower[best]:+.1%} to {upper[best]:+.1%})."
        )
    return result.assign_attrs(summary="\n".join(lines))


def _validate(cases: Cases, folds: Folds, rivals: dict[str, Method], plan: Plan) -> xr.Dataset:
    settings, (cells, shape) = rivals["constant"].settings, cases.parameter_cells
    confidence, has_reference = plan.scores[0].levels.confidence, bool(plan.record)
    check_dims(cases.forecast.name, plan, cases.feature, _THETAS)
    cell_shape = shape[len(shape) - len(cases.feature) :]
    cell = xr.Variable(cases.feature, np.arange(math.prod(cell_shape)).reshape(cell_shape))
    refits = Refits.of(as_moments(cases), folds, list(rivals.values())[1:])
    bounds = later(partial(_bounds, settings), refits.survey())
    operands = {"fold": folds.codes, "bounds": bounds}
    calibrations, thetas = [], []
    for name, method in rivals.items():
        calibrations.append(
            calibration := Calibration(f"method {name}", method, shape, skips_empty=True)
        )
        operands[calibration.key], theta = _by_fold(refits, calibration, confidence)
        operands[f"{calibration.key} cell"] = cell
        operands[f"{calibration.key} group"] = cases.groups and cases.groups.codes
        thetas.append(theta)
    limits = later(partial(_stacked, has_reference), *thetas[1:])
    fitted = later(_together, *(operands[calibration.key] for calibration in calibrations))
    counted = replace(refits.cases, predictors=refits.cases.predictors | _counts(cases, plan))
    waiting = set_aside(counted, until=fitted)
    del refits, thetas  # by day of year, their sums outweigh the result
    variables = score(waiting, plan, calibrations, [], operands, folds.codes)
    for name in _THETAS:
        values = pick(limits, name, (1 + len(rivals) + has_reference, *shape))
        variables[name] = xr.Variable(("forecast", *settings.dims), values)
    if not set(plan.by.kept) <= set(cases.feature):
        cells = cells.merge(plan.by.cells).coords
    return labelled(variables, cases.forecast, plan, cells, ["raw", *rivals], _THETAS)


def _counts(cases: Cases, plan: Plan) -> dict[str, xr.Variable]:
    """The raw members above each threshold, which their moments cannot tell."""
    counts, size = {}, cases.forecast.ensemble_size or 0
    for key, thresholds in plan.events.items() if size else ():
        operands = thresholds.operands(key)
        (counts[f"{key} members"],) = map_cases(
            partial(_fill_counts, key),
            Cases(cases.forecast),
            operands,
            [np.min_scalar_type(size)],
            leading={operands[key].dims[0]: len(thresholds)},
        )
    return counts


def _fill_counts(key: str, slab: Block, out: np.ndarray) -> None:
    out[...] = count_above(slab, thresholds_in(slab, key))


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
    (theta, count), (thetas, counts) = whole, zip(*without_each, strict=True)
    doubt = margin(np.array(thetas), np.array([each < count for each in counts]), confidence)
    return theta, np.maximum(theta - doubt, 0), theta + doubt


def _stacked(has_reference: bool, *limits: tuple[np.ndarray, ...]) -> Arrays:
    """Along ``forecast``, where only the methods have a θ."""
    none = np.full(limits[0][0].shape, np.nan)
    by_end = zip(_THETAS, zip(*limits, strict=True), strict=True)
    return {name: np.stack([none, none, *each, *[none] * has_reference]) for name, each in by_end}
