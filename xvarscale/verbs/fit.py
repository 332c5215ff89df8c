"""``fit``: pair the cases, settle the settings, sum by cell, and let the method finish."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import astuple, replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xvarscale.align import pairing
from xvarscale.align.forecasts import as_names
from xvarscale.align.groups import add_neighbours, is_daily, usual_window, with_groups
from xvarscale.align.intervals import summing_of
from xvarscale.align.labels import align_to
from xvarscale.align.periods import training_periods
from xvarscale.align.predictors import find_fields, with_predictors
from xvarscale.cases import Cases, empty_dims
from xvarscale.engine import Block, Sums, Totals, as_moments, side_by_side, sum_cases, tally
from xvarscale.engine.deferred import later, warn
from xvarscale.kernels.sums import Partial, accumulate, complete
from xvarscale.methods import DEFAULT_METHOD, METHODS, Method
from xvarscale.methods.method import Arrays, method_named
from xvarscale.model import Fitted, Model
from xvarscale.model.bounds import (
    bounds_in_force,
    bounds_settings,
    check_bounds,
    survey_block,
    survey_of,
)
from xvarscale.model.fitted import LEDGER, check_labels, from_sums, survey_names
from xvarscale.model.ledger import (
    Layout,
    Ledger,
    layout_of,
    ledger_of,
    used_in_block,
    without_repeats,
)
from xvarscale.settings import Settings
from xvarscale.verbs.review import review

FEWEST_CASES_A_DAY = 4
ROUNDING_OF_ZERO = -1e-6  # the float32 cosine of 90 degrees is -4e-8
ROLES = (
    "variables",
    "mean",
    "stddev",
    "variance",
    "realization",
    "sample",
    "feature",
    "valid_time",
)


def fit(
    data: xr.Dataset | xr.DataArray, target: Any, *, method: str = DEFAULT_METHOD, **options: Any
) -> Model:
    """Fit every forecast variable. The accessor's ``fit`` documents the arguments."""
    trainings = prepare_all(data, target, [method_named(method)], options)
    for cases, (own,) in trainings:
        if doubt := own.doubt():
            warn(f"{cases.forecast.name!r} {doubt}")
    forecasts = [cases.forecast for cases, _ in trainings]
    fits = side_by_side(lambda one: learn(one[0], one[1][0]), trainings, forecasts)
    for forecast, fitted in zip(forecasts, fits, strict=True):
        fitted.arrays = later(partial(review, forecast.name, fitted.method), fitted.arrays)
    return Model({forecast.name: fitted for forecast, fitted in zip(forecasts, fits, strict=True)})


def prepare_all(
    data: xr.Dataset | xr.DataArray,
    target: Any,
    kinds: Sequence[type[Method]],
    options: Mapping[str, Any],
) -> list[tuple[Cases, list[Method]]]:
    """Each variable's cases, and each kind of method with its settings for them."""
    options = {key: value for key, value in options.items() if value is not None}
    roles = {key: options.pop(key) for key in ROLES if key in options}
    own = _method_options(kinds, options)
    names = as_names(options.pop("predictors", []), "predictors")
    for observed in target.values() if isinstance(target, dict) else [target]:
        if isinstance(observed, str) and observed in names:
            raise ValueError(f"{observed!r} is the observations, so take it out of predictors=.")
    deterministic = any(kind.takes_predictors for kind in kinds)
    paired = pairing.pair(data, target, predictors=names, deterministic=deterministic, **roles)
    check_bounds(options.get("bounds"), [cases.forecast.name for cases in paired])
    options["window"] = usual_window(options.get("groupby"), options.get("window"))
    trainings = []
    for given in paired:
        cases, settings = prepare(given, valid_time=roles.get("valid_time"), **options)
        fields = tuple(map(astuple, find_fields(names, cases, data)))
        methods = [_method(kind, settings, own, fields, cases) for kind in kinds]
        predictors = [predictor for method in methods for predictor in method.predictors]
        trainings.append((with_predictors(cases, predictors, data), methods))
    return trainings


def _method_options(kinds: Sequence[type[Method]], options: dict[str, Any]) -> dict[str, Any]:
    """Take the methods' own options out of ``options``, and refuse any that none of them has."""

    def takes(kind: type[Method], key: str) -> bool:
        return key in kind.options or (key == "predictors" and kind.takes_predictors)

    own = [key for key in options if key not in ("weights", "groupby", "window", "bounds")]
    for key in own:
        if not (takers := [name for name, kind in METHODS.items() if takes(kind, key)]):
            raise TypeError(f"fit got an unexpected keyword argument {key!r}.")
        if not any(takes(kind, key) for kind in kinds):
            raise ValueError(f"{key}= is for the methods {takers}. Choose one with method=.")
    return {key: options.pop(key) for key in own if key != "predictors"}


def _method(
    kind: type[Method], settings: Settings, options: dict[str, Any], fields: Any, cases: Cases
) -> Method:
    allowed = cases.forecast.case_dims if kind.follows_from_sums else cases.sample
    dims = set() if cases.groups is None else set(cases.groups.codes.dims)
    if not dims <= set(allowed) or (dims and not dims & set(cases.sample)):
        raise ValueError(
            f"The groups of {cases.forecast.name!r} vary along {sorted(map(str, dims))}. Group by "
            f"a label along the sample dims {list(cases.sample)}, such as the month of the start."
        )
    own = {key: options.get(key, default) for key, default in kind.options.items()}
    return kind(
        replace(
            settings,
            method=kind.name,
            options={key: x.item() if isinstance(x, np.generic) else x for key, x in own.items()},
            predictors=fields if kind.takes_predictors else (),
            surveyed=settings.bounds_inferred or kind.corrects_mean,
            summing=summing_of(cases.forecast.values) if kind.corrects_mean else None,
        )
    )


def prepare(
    cases: Cases,
    weights: xr.DataArray | None = None,
    groupby: str | None = None,
    window: int | None = None,
    bounds: Any = None,
    valid_time: Any = None,
) -> tuple[Cases, Settings]:
    """One variable's cases with their weights and groups, and the settings of any method."""
    forecast, values = cases.forecast, cases.forecast.values
    if empty := empty_dims(values.sizes):
        raise ValueError(f"{forecast.name!r} has no usable case: {empty} has length 0.")
    cases = with_groups(with_weights(without_repeats(cases), weights), groupby, window)
    return cases, Settings(
        method=DEFAULT_METHOD,
        feature=cases.feature,
        sample=cases.sample,
        realization=forecast.realization,
        ensemble_size=forecast.ensemble_size,
        mean=None if forecast.spread is None else str(values.name),
        spread=None if forecast.spread is None else str(forecast.spread.name),
        spread_is_variance=forecast.spread_is_variance,
        deterministic=forecast.is_deterministic,
        units=str(values.attrs["units"]) if "units" in values.attrs else None,
        groupby=groupby,
        group_dim=None if cases.groups is None else cases.groups.dim,
        window=None if window is None else int(window),
        cycle=None if cases.groups is None else cases.groups.cycle,
        weighted=weights is not None,
        valid_time=valid_time if isinstance(valid_time, str) else valid_time is not None,
        periods=cases.once("periods", partial(training_periods, cases)),
        **bounds_settings(cases, bounds),
    )


def with_weights(cases: Cases, weights: xr.DataArray | None) -> Cases:
    """With weights on the forecast's labels. Their values are checked as they are read."""
    if weights is None:
        return cases
    if not isinstance(weights, xr.DataArray) or weights.dtype.kind not in "biuf":
        raise TypeError("weights must be a numeric DataArray, so that its dims match by name.")
    weight, member = align_to(weights, cases.forecast.values, "weights"), cases.forecast.realization
    if member in weight.dims:
        raise ValueError(f"weights cannot vary along the member dim {member!r}.")
    if weight.dtype.kind == "f":
        weight = weight.where(~((weight < 0) & (weight > ROUNDING_OF_ZERO)), 0)
    return replace(cases, weight=weight)


def learn(cases: Cases, method: Method, known: Ledger = ()) -> Fitted:
    """Reduce the cases to parameters, lazily if any of them are lazy.

    ``known`` is the ledger of a model that these cases will join.
    """
    groups, (coords, shape) = cases.groups, cases.parameter_cells
    check_labels(cases.forecast.name, method, coords)
    if not method.follows_from_sums:
        cases = as_moments(cases)  # the one read of the ensemble, for the sums too
    codes, count = (None, 1) if groups is None else (groups.codes, len(groups.labels))
    layout = None
    if method.follows_from_sums:
        layout = cases.once("layout", partial(layout_of, cases, known))
    time_axes = None if layout is None else list(map(cases.forecast.case_dims.index, layout.times))
    totals = sum_by_cell(cases, [method], count, {"group": codes}, time_axes)
    arrays = parameters_from(method, cases, totals, later(_survey, totals))
    if layout is not None:
        arrays = later(partial(_with_ledger, layout, time_axes), arrays, totals)
    return Fitted(method, coords, shape, arrays)


def sum_by_cell(
    cases: Cases, methods: list[Method], groups: int, operands: Any, time_axes: Any = None
) -> Any:
    """A `Partial` of every cell and group, which may be deferred.

    Its notes survey the observations and, given the ``time_axes``, record the cases used. They are
    taken with the sums, as a second task on the same chunks would make Dask hold them all.
    """
    if not any(method.sums for method in methods):
        cases = replace(cases, predictors={})  # which spares reading them
    totals = sum_cases(partial(_sum_block, methods, cases.kept, time_axes), cases, operands)
    return later(
        partial(_with_arranged_notes, replace(totals, content=None)), totals.part(0).joined(groups)
    )


def _with_arranged_notes(totals: Totals, sums: Partial) -> Partial:
    return sums._replace(notes=totals.arranged(sums.notes))


def _sum_block(
    methods: list[Method], kept: tuple[bool, ...], time_axes: Any, block: Block
) -> tuple[Partial]:
    observed, weight = block["observed"], None if block.get("weight") is None else block.weight
    sums = accumulate(block.source, observed, kept, weight, block.get("group"))
    note: dict[str, Any] = {}
    if any(survey_names(method.settings) for method in methods):
        note["survey"] = survey_block(block, methods[0].settings.bounds)
    if time_axes is not None:
        note["used"] = used_in_block(block, sums, time_axes)
    if any(method.sums for method in methods):
        (own,) = tally(partial(_own_terms, methods), [Sums(kept, "group")], block)
        sums.sums.update({name: values[:, 0, 0] for name, values in own.sums.items()})
    return (sums._replace(notes=[note]),)


def _own_terms(methods: list[Method], slab: Block) -> tuple[np.ndarray, list[Any]]:
    terms = [(name, [term]) for method in methods for name, term in method.summarise(slab).items()]
    return np.isfinite(slab.observed + slab.variance) * slab.weight, [terms]


def parameters_from(method: Method, cases: Cases, totals: Any, observations: Any) -> Any:
    """A model's arrays, from the sums by group and the survey of the observations."""
    learnt = None
    if not method.follows_from_sums:
        bounds = later(partial(bounds_in_force, method.settings), observations)
        learnt = method.learn(cases, bounds)
    return later(partial(_finish, method), totals, observations, learnt)


def _finish(method: Method, totals: Partial, observations: Arrays, learnt: Arrays | None) -> Arrays:
    settings = method.settings
    if settings.groupby is None:
        sums = {name: values[0] for name, values in totals.sums.items()}
    else:
        reach = (settings.window or 1) // 2
        sums = {name: add_neighbours(values, reach) for name, values in totals.sums.items()}
    arrays = from_sums(method, complete(sums, settings.ensemble_size or 0), learnt)
    kept = {name: observations[name] for name in survey_names(settings)}
    return enough_cases(settings, arrays) | kept


def enough_cases(settings: Settings, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Leave a day of the year untrained if its θ would rest on a few cases."""
    if not is_daily(settings.groupby):
        return arrays
    is_enough = arrays["count"] >= FEWEST_CASES_A_DAY
    return arrays | {"theta": np.where(is_enough, arrays["theta"], np.nan)}


def _survey(totals: Partial) -> Arrays:
    return survey_of(totals.notes)


def _with_ledger(layout: Layout, time_axes: Any, arrays: Arrays, totals: Partial) -> Any:
    return {**arrays, LEDGER: ledger_of(layout, time_axes, totals.notes)}
