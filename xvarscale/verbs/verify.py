"""``verify``: scoring forecasts, raw and under a model."""

from __future__ import annotations

from typing import Any

import xarray as xr

from xvarscale.align import pairing
from xvarscale.align.periods import share_times, training_periods
from xvarscale.align.predictors import with_predictors
from xvarscale.cases import Cases
from xvarscale.engine.deferred import is_lazy
from xvarscale.model import Fitted, Model
from xvarscale.model.attaching import attached_model, has_model
from xvarscale.model.bounds import check_bounds, given_bounds
from xvarscale.model.fitted import LEDGER
from xvarscale.model.ledger import layout_of, without_repeats
from xvarscale.model.model import fits_of
from xvarscale.model.selecting import pair_modelled
from xvarscale.settings import Bounds, bounds_array
from xvarscale.verbs.applying import apply_fit, read_again
from xvarscale.verbs.fit import with_weights
from xvarscale.verbs.request import NO_CLIMATOLOGY, Plan, Request
from xvarscale.verbs.results import check_dims, gathered, labelled
from xvarscale.verbs.scoring import score


def verify(
    data: xr.Dataset | xr.DataArray,
    target: Any,
    model: Model | None,
    request: Request,
    *,
    weights: xr.DataArray | None,
    bounds: Any,
    fallback: str | None,
    convert: bool,
    **roles: Any,
) -> xr.Dataset:
    """Score every forecast variable. The accessor's ``verify`` documents the arguments."""
    if options := [key for key in roles if key in ("method", "groupby", "window")]:
        raise TypeError(f"{options} are options of `fit`. Pass `verify` the model that it gives.")
    if model is None and has_model(data):
        model = attached_model(data)
    matches: list[tuple[Cases, Fitted | None]]
    if model is None:
        matches = [
            (cases, None) for cases in pairing.pair(data, target, deterministic=True, **roles)
        ]
    else:
        modelled = pair_modelled(data, target, model, roles, keep="feature")
        matches = [(cases, fits_of(model)[name]) for name, cases in modelled.items()]
    names = [cases.forecast.name for cases, _ in matches]
    check_bounds(bounds, names)
    moments = [cases.forecast.name for cases, _ in matches if cases.forecast.realization is None]
    why_no_members = f"{moments} is a mean and a spread. Use 'crps' and 'pit_histogram'"
    weighted = [with_weights(without_repeats(cases), weights) for cases, _ in matches]
    plans, results = request.plans(weighted, why_no_members if moments else None), {}
    if request.reference and plans[0].record is None:
        raise ValueError(f"{NO_CLIMATOLOGY}. Score more years of {names}, or drop reference=.")
    for name, cases, plan, (_, fit) in zip(names, weighted, plans, matches, strict=True):
        check_dims(name, plan)
        limits, labels = given_bounds(bounds, name), ["raw"]
        if fit is None:
            operands = {"bounds": tuple(bounds_array(limits))}
            variables = score(cases, plan, [], [], operands)
        else:
            cases = read_again(with_predictors(cases, fit.method.predictors, data), fit)
            variables = _with_model(cases, fit, plan, limits, fallback=fallback, convert=convert)
            labels.append("calibrated")
        results[name] = labelled(variables, cases.forecast, plan, plan.by.cells, labels)
    result = gathered(results, "verify")
    if request.reference:
        result.attrs["confidence"] = float(request.confidence)
    if seen := [
        cases.forecast.name for cases, fit in matches if fit and _was_trained_on(cases, fit)
    ]:
        result.attrs["in_sample"] = f"{', '.join(seen)}: scored on starts that trained the model"
    return result


def _was_trained_on(cases: Cases, fit: Fitted) -> bool:
    if fit.settings.folds or not share_times(fit.settings.periods, training_periods(cases)):
        return False
    ledger = () if is_lazy(fit.arrays) else fit.arrays.get(LEDGER, ())
    if not ledger or not (layout := layout_of(cases)):
        return True
    return any((sheet.patterns_at(layout.starts) >= 0).any() for sheet in ledger)


def _with_model(
    cases: Cases, fit: Fitted, plan: Plan, bounds: Bounds | None, **options: Any
) -> dict[str, xr.Variable]:
    """Score the distribution of `transform` and the members of `rescale`."""
    applied = apply_fit(cases, fit, bounds=bounds, **options)
    operands, of_members = applied.operands | {"bounds": applied.bounds}, []
    if any(measure.needs == "members" for measure in plan.scores):
        options |= {"bounds": bounds, "known": applied.placement}
        members = apply_fit(cases, fit, for_members=True, **options)
        operands, of_members = operands | members.operands, [members.calibration]
    return score(cases, plan, [applied.calibration], of_members, operands)
