"""Scoring each method on start times that its fit has not seen."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from xvarscale.fitting.fit import Training, prepare
from xvarscale.forecast import Pair
from xvarscale.groups import usual_window
from xvarscale.inputs import pairing
from xvarscale.inputs.coordinates import Labels
from xvarscale.inputs.dims import label_cells
from xvarscale.inputs.forecasts import as_names
from xvarscale.kernels.scores import Tally
from xvarscale.kernels.sums import combine
from xvarscale.methods import METHODS
from xvarscale.reduce.cases import as_moments
from xvarscale.verification.folds import Folds, find_folds
from xvarscale.verification.formulas import Scores
from xvarscale.verification.jackknife import crps_gains
from xvarscale.verification.netcal_scores import netcal_variables
from xvarscale.verification.refitting import refit
from xvarscale.verification.request import Request
from xvarscale.verification.results import check_dims, gathered, labelled
from xvarscale.verification.scoring import score_variables, tally_scores
from xvarscale.verification.verifying import check_bounds

_NO_MEMBERS = "cross-validation keeps only their mean and variance. Use `verify` for these"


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
    weights: xr.DataArray | None = None,
    groupby: str | None = None,
    window: int | None = None,
    bounds: Any = None,
    **roles: Any,
) -> xr.Dataset:
    """Cross-validate every variable. The accessor's ``cross_validate`` documents the arguments."""
    if "method" in roles:
        raise TypeError("cross_validate compares methods: name them in methods=, not method=.")
    chosen = tuple(as_names(methods, "methods"))
    if not chosen or any(method not in METHODS for method in chosen):
        raise ValueError(f"methods must be some of {list(METHODS)}, not {methods!r}.")
    if not isinstance(confidence, Real) or not 0 < confidence < 1:
        raise ValueError(f"confidence must lie between 0 and 1, as 0.95 does, not {confidence!r}.")
    request = Request.of(scores, quantiles, intervals, bins, _NO_MEMBERS)
    request = replace(request, names=tuple(dict.fromkeys(("crps", *request.names))))
    pairs = pairing.pair(data, target, **roles)
    check_bounds(bounds, [pair.forecast.name for pair in pairs])
    strictest = "emos" if "emos" in chosen else "ratio"  # about the dims of groups
    results = {}
    for pair in pairs:
        training = prepare(pair, strictest, weights, groupby, usual_window(groupby, window), bounds)
        split, kept = find_folds(pair, folds, forward), _kept_dims(pair, by)
        results[pair.forecast.name] = _validate(training, split, chosen, kept, confidence, request)
    description = f"{folds} blocks" if not isinstance(folds, str) else folds
    description += ", forward in time" if forward else ""
    result = gathered(results, "cross_validate")
    return result.assign_attrs(folds=description, confidence=float(confidence))


def _kept_dims(pair: Pair, by: str | Sequence[str] | None) -> tuple[str, ...]:
    names = pair.feature if by is None else as_names(by, "by")
    dims = pair.forecast.case_dims
    if unknown := [name for name in names if name not in dims]:
        raise ValueError(
            f"by={unknown} is not a dim of {pair.forecast.name!r}: choose from {list(dims)}."
        )
    check_dims(pair.forecast.name, (*names, *pair.feature))
    return tuple(dim for dim in dims if dim in names)


def _validate(
    training: Training,
    folds: Folds,
    methods: tuple[str, ...],
    kept: tuple[str, ...],
    confidence: float,
    request: Request,
) -> xr.Dataset:
    pair, groups = training.pair, training.groups
    lineup, thetas = refit(training, as_moments(pair.forecast), folds, methods, confidence)
    lineup = replace(lineup, feature=kept)
    tallies = tally_scores(lineup, request)
    variables = score_variables(lineup, request, tallies) | netcal_variables(lineup, request)
    gains = tallies.map(partial(_gains, confidence, len(folds.labels)))
    forecasts = {"forecast": len(lineup.labels)}
    for name in ("crps_gain", "crps_gain_lower", "crps_gain_upper"):
        variables[name] = gains.variable(name, forecasts)
    each_fold = {"fold": len(folds.labels)}
    variables["fold_crps"] = gains.variable("fold_crps", forecasts | each_fold)
    variables["fold_weight"] = gains.variable("fold_weight", each_fold)

    cells = _cells(pair, kept)
    if groups is not None:
        cells = cells.assign({groups.dim: groups.labels})
    axes = {"forecast": lineup.labels, "fold": folds.labels}
    return labelled(variables | thetas, pair.forecast, request, cells, axes)


def _gains(confidence: float, folds: int, sums: Tally) -> Scores:
    return crps_gains(confidence, combine([sums.by_fold], np.arange(folds)))


def _cells(pair: Pair, kept: tuple[str, ...]) -> xr.Coordinates:
    """The labels of the dims that θ or the scores keep."""
    if set(kept) <= set(pair.feature):
        return pair.cells
    values, pooled = pair.forecast.values, [dim for dim in pair.sample if dim not in kept]
    cases = Labels.of(values, pair.forecast.name).without([pair.forecast.realization])
    return label_cells(values, cases, pooled, list(dict.fromkeys((*pair.feature, *kept))))
