"""Scoring forecasts, raw and under a model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import xarray as xr

from xvarscale.fitting.bounds import given_bounds
from xvarscale.fitting.counting import layout_of, without_repeats
from xvarscale.fitting.fit import case_weights
from xvarscale.fitting.periods import share_times, training_periods
from xvarscale.forecast import Pair
from xvarscale.inputs import pairing
from xvarscale.inputs.forecasts import as_names
from xvarscale.model import Fitted, Model
from xvarscale.model.attaching import attached_model, has_model
from xvarscale.model.fitted import LEDGER
from xvarscale.model.model import fits_of
from xvarscale.model.selecting import variables_in
from xvarscale.model.settings import bounds_array
from xvarscale.products.applying import apply_to
from xvarscale.reduce.deferred import after, is_lazy
from xvarscale.verification.netcal_scores import netcal_variables
from xvarscale.verification.request import OF_MEMBERS, Request
from xvarscale.verification.results import check_dims, gathered, labelled
from xvarscale.verification.scoring import (
    Entrant,
    Lineup,
    score_variables,
    tally_scores,
)


def verify(
    data: xr.Dataset | xr.DataArray,
    target: Any,
    model: Model | None,
    *,
    scores: str | Sequence[str] | None,
    quantiles: Any,
    intervals: Any,
    bins: int,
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
    matches: list[tuple[Pair, Fitted | None]]
    if model is None:
        matches = [(pair, None) for pair in pairing.pair(data, target, **roles)]
    else:
        matches = list(_pair_modelled(data, target, model, roles))
    names = [pair.forecast.name for pair, _ in matches]
    check_bounds(bounds, names)
    moments = [pair.forecast.name for pair, _ in matches if pair.forecast.realization is None]
    why_no_members = f"{moments} is a mean and a spread. Use 'crps' and 'pit_histogram'"
    request = Request.of(scores, quantiles, intervals, bins, why_no_members if moments else None)
    results = {}
    for name, (pair, fit) in zip(names, matches, strict=True):
        check_dims(name, pair.feature)
        weight, limits = case_weights(pair, weights), given_bounds(bounds, name)
        ends = xr.Variable("varscale_bound", bounds_array(limits))
        lineup = Lineup(pair.forecast, without_repeats(pair).observed, weight, pair.feature, ends)
        if fit is not None:
            calibrated = _with_model(lineup, fit, request, fallback=fallback, convert=convert)
            lineup = calibrated if limits is None else replace(calibrated, bounds=ends)
        variables = score_variables(lineup, request, tally_scores(lineup, request))
        variables |= netcal_variables(lineup, request)
        axes = {"forecast": lineup.labels}
        results[name] = labelled(variables, pair.forecast, request, pair.cells, axes)
    result = gathered(results, "verify")
    if seen := [pair.forecast.name for pair, fit in matches if fit and _was_trained_on(pair, fit)]:
        result.attrs["in_sample"] = f"{', '.join(seen)}: scored on starts that trained the model"
    return result


def _was_trained_on(pair: Pair, fit: Fitted) -> bool:
    if not share_times(fit.settings.periods, training_periods(pair)):
        return False
    ledger = () if is_lazy(fit.arrays) else fit.arrays.get(LEDGER, ())
    if not ledger or not (layout := layout_of(pair)):
        return True
    return any((sheet.patterns_at(layout.starts) >= 0).any() for sheet in ledger)


def check_bounds(bounds: Any, names: list[str]) -> None:
    """Refuse bounds for a variable that is not scored."""
    if isinstance(bounds, Mapping) and (unknown := [key for key in bounds if key not in names]):
        raise KeyError(f"bounds names {unknown}, but the variables to score are {names}.")


def _pair_modelled(
    data: xr.Dataset | xr.DataArray, target: Any, model: Model, roles: dict[str, Any]
) -> list[tuple[Pair, Fitted]]:
    """Pair the model's variables, with the roles that it remembers unless others are given."""
    fits, given = fits_of(model), {key: value for key, value in roles.items() if value is not None}
    is_mapping = isinstance(target, Mapping) and not isinstance(target, xr.Dataset)
    if "variables" in given and set(as_names(given["variables"], "variables")) <= set(fits):
        model = Model({name: fits[name] for name in as_names(given.pop("variables"), "variables")})
    elif is_mapping and set(target) <= set(fits):
        model = Model({name: fits[name] for name in target})
    if given.keys() & {"variables", "mean", "stddev", "variance"}:  # known by other names here
        if len(model) > 1:
            raise KeyError(f"The model is for {list(model)}. Name some of them in variables=.")
        selections: dict[str, dict[str, Any]] = {name: {} for name in model}
    else:
        selections = variables_in(data, model)
    matches = []
    for name, selection in selections.items():
        options = selection | _remembered_roles(data, name, fits[name], given) | given
        own_target = {name: target[name]} if is_mapping and name in target else target
        pair, *others = pairing.pair(data, own_target, **options)
        if others:
            raise KeyError(f"The model is for {list(model)}. Name some of them in variables=.")
        matches.append((pair, fits[name]))
    return matches


def _remembered_roles(
    data: xr.Dataset | xr.DataArray, name: str, fit: Fitted, given: dict[str, Any]
) -> dict[str, Any]:
    settings, roles = fit.settings, dict[str, Any]()
    settings.check_valid_time(name, given)
    if settings.valid_time:
        roles["valid_time"] = settings.valid_time
    has_same_names = all(dim in data.dims or dim in data.coords for dim in settings.feature)
    if has_same_names and "sample" not in given:
        roles["feature"] = [dim for dim in settings.feature if dim in data.dims]
    return roles


def _with_model(lineup: Lineup, fit: Fitted, request: Request, **options: Any) -> Lineup:
    """The lineup with the Gaussian of `transform` and the members of `rescale`."""
    gaussian, members, observed = apply_to(lineup.forecast, fit, **options), [], lineup.observed
    if set(request.names) & set(OF_MEMBERS):
        stretch = apply_to(
            lineup.forecast, fit, for_members=True, known=gaussian.placement, **options
        )
        members.append(Entrant(stretch.table, stretch.rule.lost_degrees))
    if is_lazy(fit.arrays) and is_lazy(observed):
        observed = observed.copy(deep=False, data=after(observed.data, fit.arrays))
    return replace(
        lineup,
        forecast=gaussian.forecast,
        observed=observed,
        bounds=gaussian.bounds,
        gaussians={"calibrated": Entrant(gaussian.table, gaussian.rule.lost_degrees)},
        members=tuple(members),
        group=gaussian.group,
    )
