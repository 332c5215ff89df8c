"""``cross_fit``: a model that calibrates each training start with a fit that did not see it."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import xarray as xr

from xvarscale.align.folds import find_folds, held_out
from xvarscale.engine import as_moments
from xvarscale.engine.deferred import later
from xvarscale.methods import DEFAULT_METHOD
from xvarscale.methods.method import Arrays, method_named
from xvarscale.model import Fitted, Model
from xvarscale.model.fitted import FOLDS, check_labels
from xvarscale.verbs.fit import prepare_all
from xvarscale.verbs.refitting import Refits
from xvarscale.verbs.review import review


def cross_fit(
    data: xr.Dataset | xr.DataArray,
    target: Any,
    *,
    folds: int | str,
    forward: bool,
    method: str = DEFAULT_METHOD,
    **options: Any,
) -> Model:
    """Fit without each fold, and on all. The accessor's ``cross_fit`` documents the arguments."""
    fits = {}
    for cases, (own,) in prepare_all(data, target, [method_named(method)], options):
        name, (coords, shape) = cases.forecast.name, cases.parameter_cells
        check_labels(name, own, coords)
        split = find_folds(cases, folds, forward, keeps_apart=cases.shares_observations)
        refits = Refits.of(as_moments(cases), split, [own])
        on_all = later(partial(review, name, own), refits.on_all(own))
        each = [refits.for_fold(own, fold) for fold in range(len(split.labels))]
        settings = replace(own.settings, folds=len(each), held_out=held_out(cases, split))
        fits[name] = Fitted(type(own)(settings), coords, shape, later(_with_folds, on_all, *each))
    return Model(fits)


def _with_folds(on_all: Arrays, *each: Arrays) -> Any:
    return {**on_all, FOLDS: each}
