"""Pairing each forecast with its observations."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import pandas as pd
import xarray as xr

from xvarscale.align import targets
from xvarscale.align.case_labels import CaseLabels, label_kind, study
from xvarscale.align.doubts import check_not_at_start, check_same_days
from xvarscale.align.forecasts import as_names, find_forecasts
from xvarscale.align.interval_matching import match_intervals
from xvarscale.align.intervals import Timed
from xvarscale.align.observations import (
    Match,
    as_single,
    is_overruled,
    match_cases,
    observe,
    observe_windows,
    owner_of,
)
from xvarscale.align.targets import Target
from xvarscale.align.times import with_valid_times_at_hand
from xvarscale.cases import Cases
from xvarscale.conventions.coordinates import Labels, chunk_count, label_identity
from xvarscale.conventions.roles import with_labels
from xvarscale.conventions.units import conversion_between
from xvarscale.io.decoding import converted
from xvarscale.io.table.opening import open_table


def pair(
    data: xr.Dataset | xr.DataArray,
    target: Target,
    *,
    variables: str | Iterable[str] | None = None,
    mean: str | None = None,
    stddev: str | None = None,
    variance: str | None = None,
    realization: str | None = None,
    sample: str | Iterable[str] | None = None,
    feature: str | Iterable[str] | None = None,
    valid_time: str | xr.DataArray | None = None,
    predictors: Iterable[str] = (),
    deterministic: bool = False,
) -> list[Cases]:
    """Find the forecasts in `data` and put their observations on the same cases.

    The arguments are those of ``fit``. Dask-backed data stay lazy: beside the labels, only a small
    sample is read, where labels cannot tell totals from amounts, or one lead from its start.
    """
    target = open_table(target) if isinstance(target, pd.DataFrame) else target
    target = targets.by_name_if_held(data, target)
    exclude = targets.observation_names(data, target)
    data = with_labels(data)
    if isinstance(data, xr.Dataset) and isinstance(valid_time, str) and valid_time in data:
        data = data.set_coords(valid_time)
    data = with_valid_times_at_hand(data)
    if isinstance(target, xr.Dataset | xr.DataArray):
        target = with_valid_times_at_hand(with_labels(target))
    elif isinstance(target, Mapping) and variables is None:
        variables = [str(name) for name in target]
    forecasts = find_forecasts(
        data,
        variables=variables,
        mean=mean,
        stddev=stddev,
        variance=variance,
        realization=realization,
        exclude={*exclude, *predictors},
        deterministic=deterministic,
    )
    samples = None if sample is None else as_names(sample, "sample")
    features = None if feature is None else as_names(feature, "feature")
    # Among variables on different dims, a dim may belong to only some.
    known = {name for one in forecasts for name in (*one.values.dims, *one.values.coords)}
    observations = targets.find_observations(data, target, forecasts)
    pairs, studied = [], dict[Hashable, CaseLabels]()
    matched: dict[Hashable, tuple[Match, dict[Hashable, Any]]] = {}
    holder = target if isinstance(target, xr.Dataset) else data
    for forecast, given in zip(forecasts, observations, strict=True):
        if variables is None and mean is None:
            targets.check_same_quantity(forecast, given)
        targets.check_same_level_type(forecast, given)
        targets.check_table_units(forecast, given)
        if (kind := label_kind(forecast)) not in studied:
            absent = known - {*forecast.values.dims, *forecast.values.coords}
            own_sample, own_feature = (
                names and [name for name in names if name not in absent]
                for names in (samples, features)
            )
            studied[kind] = study(forecast, own_sample, own_feature, valid_time)
        cases, variable = studied[kind], forecast.values.variable
        labels = cases.labels.owned_by(f"forecast {forecast.name!r}")
        what = f"the observations of {labels.owner}"
        units = conversion_between(given.attrs, forecast.values.attrs, what)
        chunks = dict(variable.chunksizes) if chunk_count(variable) else {}
        observed = as_single(given, labels)
        ours = Timed(forecast.values, labels, cases.valid, data)
        own_holder = holder if targets.is_held(holder, given) else None
        windows = match_intervals(ours, observed, own_holder, is_overruled(labels, valid_time))
        if windows is not None:
            values = observe_windows(observed, windows, labels, valid_time, chunks)
            present, shared = windows.present, dict[Hashable, Any]()
        else:
            if (both := (kind, label_identity(given))) not in matched:
                theirs = Labels.of(observed, owner_of(observed))
                matched[both] = match_cases(labels, cases.valid, theirs, valid_time), {}
            match, shared = matched[both]
            values = observe(observed, match, labels.sizes, cases.valid, chunks)
            present = match.present
            if not match.records and valid_time is None:
                check_not_at_start(forecast, cases, values)
        values = values if units == (1, 0) else converted(values, *units)
        own = {"has_observation": present, "observed_attrs": observed.attrs, "shared": shared}
        is_a_series = windows is not None or bool(match.records)
        pairs.append(cases.of(forecast, values, shares_observations=is_a_series, **own))
        check_same_days(pairs[-1], ours)
    return pairs
