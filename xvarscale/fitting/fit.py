"""Fitting each forecast variable against its observations."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xvarscale.fitting.bounds import (
    given_bounds,
    possible_bounds,
    suggested_bounds,
    survey_block,
    survey_of,
)
from xvarscale.fitting.counting import layout_of, ledger_of, used_in_block, without_repeats
from xvarscale.fitting.periods import start_numbers, training_periods
from xvarscale.fitting.review import review
from xvarscale.forecast import Pair
from xvarscale.groups import Groups, add_neighbours, find_groups, is_daily, usual_window
from xvarscale.inputs import pairing
from xvarscale.inputs.labels import align_to
from xvarscale.kernels.source import Source
from xvarscale.kernels.sums import Partial, accumulate, complete
from xvarscale.methods import METHODS, nll
from xvarscale.model import Fitted, Model, Settings
from xvarscale.model.fitted import LEDGER, Arrays, check_labels, from_sums, survey_names
from xvarscale.model.ledger import Ledger
from xvarscale.reduce.blocks import side_by_side
from xvarscale.reduce.cases import as_moments
from xvarscale.reduce.cells import sum_by_cell
from xvarscale.reduce.deferred import later, warn

FEWEST_CASES_A_DAY = 4
ROUNDING_OF_ZERO = -1e-6  # the float32 cosine of 90 degrees is -4e-8


@dataclass(frozen=True, eq=False)
class Training:
    """Everything that one variable's fit needs, checked and matched by position."""

    pair: Pair
    settings: Settings
    weight: xr.Variable | None
    groups: Groups | None
    known: Ledger = ()  # of the model that these cases will join


def fit(
    data: xr.Dataset | xr.DataArray,
    target: Any,
    *,
    method: str = "auto",
    weights: xr.DataArray | None = None,
    groupby: str | None = None,
    window: int | None = None,
    bounds: Any = None,
    **roles: Any,
) -> Model:
    """Fit every forecast variable. The accessor's ``fit`` documents the arguments."""
    pairs = pairing.pair(data, target, **roles)
    names = [pair.forecast.name for pair in pairs]
    if isinstance(bounds, Mapping) and (unknown := [key for key in bounds if key not in names]):
        raise KeyError(f"bounds names {unknown}, but the forecast variables are {names}.")
    options = (
        method,
        weights,
        groupby,
        usual_window(groupby, window),
        bounds,
        roles.get("valid_time"),
    )
    trainings = [prepare(pair, *options) for pair in pairs]
    for name, training in zip(names, trainings, strict=True):
        _warn_of_few_members(name, training.settings)
    learnt = side_by_side(learn, trainings, [pair.forecast for pair in pairs])
    fits = dict(zip(names, learnt, strict=True))
    for name, fitted in fits.items():
        fitted.arrays = later(partial(review, name, method), fitted.arrays)
    return Model(fits)


def prepare(
    pair: Pair,
    method: str,
    weights: xr.DataArray | None = None,
    groupby: str | None = None,
    window: int | None = None,
    bounds: Any = None,
    valid_time: Any = None,
) -> Training:
    """Check the options against one variable, and settle what its model will remember."""
    forecast, values = pair.forecast, pair.forecast.values
    if method not in METHODS:
        raise ValueError(f"method must be one of {list(METHODS)}, not {method!r}.")
    if empty := [dim for dim, size in values.sizes.items() if not size]:
        raise ValueError(f"{forecast.name!r} has no usable case: {empty} has length 0.")
    if window is not None and groupby is None:
        raise ValueError("A window needs groups: add groupby='time.dayofyear'.")
    groups = None
    if groupby is not None:
        groups = pair.once(
            f"groups of {groupby}, {window}", partial(find_groups, values, groupby, window)
        )
        _check_group_dims(pair, groups, method)
    given = given_bounds(bounds, forecast.name)
    suggested = (
        None if given else suggested_bounds(forecast.name, values.attrs, pair.observed_attrs)
    )
    inferred = None if given else suggested or possible_bounds(values.attrs)
    settings = Settings(
        method=method,
        feature=pair.feature,
        sample=pair.sample,
        realization=forecast.realization,
        ensemble_size=forecast.ensemble_size,
        mean=None if forecast.spread is None else str(values.name),
        spread=None if forecast.spread is None else str(forecast.spread.name),
        spread_is_variance=forecast.spread_is_variance,
        units=str(values.attrs["units"]) if "units" in values.attrs else None,
        bounds=None if given == (None, None) else given or inferred,
        bounds_inferred=inferred is not None,
        bounds_named=inferred is suggested,
        surveyed=inferred is not None or method == "emos",
        groupby=groupby,
        group_dim=None if groups is None else groups.dim,
        window=None if window is None else int(window),
        cycle=None if groups is None else groups.cycle,
        weighted=weights is not None,
        valid_time=valid_time if isinstance(valid_time, str) else valid_time is not None,
        periods=pair.once("periods", partial(training_periods, pair)),
    )
    return Training(without_repeats(pair), settings, case_weights(pair, weights), groups)


def case_weights(pair: Pair, weights: xr.DataArray | None) -> xr.Variable | None:
    """Weights on the forecast's labels. Their values are checked as they are read."""
    if weights is None:
        return None
    if not isinstance(weights, xr.DataArray) or weights.dtype.kind not in "biuf":
        raise TypeError("weights must be a numeric DataArray, so that its dims match by name.")
    weight = align_to(weights, pair.forecast.values, "weights")
    if pair.forecast.realization in weight.dims:
        raise ValueError(f"weights cannot vary along the member dim {pair.forecast.realization!r}.")
    if weight.dtype.kind == "f":
        weight = weight.where(~((weight < 0) & (weight > ROUNDING_OF_ZERO)), 0)
    return weight


def check_weight(weight: np.ndarray | None) -> None:
    """Refuse a block of weights that would give a meaningless mean."""
    if weight is not None and ((weight < 0) | np.isinf(weight)).any():
        raise ValueError("weights must not be negative or infinite. Use 0 to leave a case out.")


def learn(training: Training) -> Fitted:
    """Reduce the training data to parameters, lazily if any of it is lazy."""
    pair, settings, groups = training.pair, training.settings, training.groups
    forecast, coords = pair.forecast, pair.cells
    shape = tuple(forecast.values.sizes[dim] for dim in pair.feature)
    operands = {"observed": pair.observed, "weight": training.weight, "group": None}
    if groups is not None:
        coords = pair.once(groups, partial(coords.assign, {groups.dim: groups.labels}))
        shape = (len(groups.labels), *shape)
        operands["group"] = groups.codes
    check_labels(forecast.name, settings, coords)
    if settings.method == "emos":
        forecast = as_moments(forecast)  # the one read of the ensemble, for the sums too
    group_count = 1 if groups is None else len(groups.labels)
    layout, time_axes = None, None
    if settings.method != "emos":
        layout = pair.once("layout", partial(layout_of, pair, training.known))
    if layout:
        time_axes = [forecast.case_dims.index(dim) for dim in layout.times]
    block = partial(sum_block, settings.bounds, bool(survey_names(settings)), time_axes)
    totals, notes = sum_by_cell(block, forecast, operands, pair.feature, group_count)
    arrays = later(partial(from_totals, settings), totals)
    if settings.method == "emos":
        fitted = fit_emos(training, forecast)
        arrays = later(partial(_with_entries, list(fitted)), arrays, *fitted.values())
        arrays = later(partial(enough_cases, settings), arrays)
    arrays = later(partial(_with_notes, settings, layout, time_axes), arrays, notes)
    return Fitted(settings, coords, shape, arrays)


def sum_block(
    bounds: Any,
    is_surveyed: bool,
    time_axes: list[int] | None,
    source: Source,
    *,
    observed: np.ndarray,
    weight: np.ndarray | None = None,
    **operands: Any,
) -> tuple[Partial, dict[str, Any]]:
    """The task that each chunk gets: its sums, and notes on its observations and cases."""
    check_weight(weight)
    sums, note = accumulate(source, observed, weight=weight, **operands), dict[str, Any]()
    if is_surveyed:
        note["survey"] = survey_block(source, observed, weight, bounds)
    if time_axes is not None:
        note["used"] = used_in_block(source, observed, weight, sums, time_axes)
    return sums, note


def _with_notes(settings: Settings, layout: Any, time_axes: Any, arrays: Any, notes: Any) -> Arrays:
    if names := survey_names(settings):
        survey = survey_of(notes)
        arrays = arrays | {name: survey[name] for name in names}
    return arrays | ({LEDGER: ledger_of(layout, time_axes, notes)} if layout else {})


def from_totals(settings: Settings, totals: Partial) -> Arrays:
    """A model's arrays, from the sums over all its cases."""
    if settings.groupby is None:
        sums = {name: values[0] for name, values in totals.sums.items()}
    else:
        reach = (settings.window or 1) // 2
        sums = {name: add_neighbours(values, reach) for name, values in totals.sums.items()}
    return enough_cases(settings, from_sums(settings, complete(sums, settings.ensemble_size or 0)))


def enough_cases(settings: Settings, arrays: Arrays) -> Any:
    """Leave a day of the year untrained if its θ would rest on a few cases."""
    if not is_daily(settings.groupby):
        return arrays
    is_enough = arrays["count"] >= FEWEST_CASES_A_DAY
    return {**arrays, "theta": np.where(is_enough, arrays["theta"], np.nan)}


def fit_emos(training: Training, moments: Any) -> dict[str, Any]:
    """The ``emos`` parameters, from the `EnsembleMoments` of the training forecasts."""
    from xvarscale.methods import emos

    pair, groups = training.pair, training.groups
    return emos.fit(
        moments.values.variable,
        moments.spread.variable,
        pair.observed,
        training.weight,
        sample=pair.sample,
        feature=pair.feature,
        start=start_numbers(pair),
        membership=None if groups is None else groups.membership(),
        bounds=training.settings.bounds if training.settings.bounds_named else None,
    )


def _with_entries(names: list[str], arrays: Arrays, *values: np.ndarray) -> Arrays:
    entries = dict(zip(names, map(np.asarray, values), strict=True))
    usable = arrays["n_cases"] - arrays["n_missing"]  # with a floor, zero spread is no obstacle
    return {**arrays, **entries, "count": usable * ~np.isnan(entries["theta"])}


def _check_group_dims(pair: Pair, groups: Groups, method: str) -> None:
    dims, name = set(groups.codes.dims), pair.forecast.name
    allowed = pair.sample if method == "emos" else pair.forecast.case_dims
    if not dims <= set(allowed) or (dims and not dims & set(pair.sample)):
        raise ValueError(
            f"The groups of {name!r} vary along {sorted(map(str, dims))}. Group by a label along "
            f"the sample dims {list(pair.sample)}, such as the month of the start time."
        )


def _warn_of_few_members(name: str, settings: Settings) -> None:
    size = settings.ensemble_size
    if settings.method == "nll" and size is not None and size <= nll.LOST_DEGREES:
        warn(
            f"{name!r} has {size} members. With three or fewer, a few tiny spreads decide the nll "
            "θ, and more data does not help. Use method='ratio'."
        )
