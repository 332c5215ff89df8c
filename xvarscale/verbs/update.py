"""``update`` and ``merge``: adding sums, which equals one fit on all the data."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from xvarscale.align.labels import locate, with_new_stations
from xvarscale.align.periods import join_periods, share_times
from xvarscale.align.predictors import with_predictors
from xvarscale.cases import Cases, check_raw
from xvarscale.conventions.coordinates import Labels, spread_over
from xvarscale.conventions.units import conversion_between
from xvarscale.engine import side_by_side
from xvarscale.engine.deferred import is_lazy, later
from xvarscale.kernels.threads import cores, run_in_threads
from xvarscale.methods import Method, Parameter, nll
from xvarscale.methods.method import Arrays
from xvarscale.methods.sums import SUMS
from xvarscale.model import Fitted, Model
from xvarscale.model.bounds import in_other_units
from xvarscale.model.display import describe_periods
from xvarscale.model.fitted import LEDGER, from_sums, survey_names
from xvarscale.model.ledger import Ledger, are_disjoint, joined, layout_of, without_used
from xvarscale.model.model import fits_of
from xvarscale.model.selecting import pair_modelled
from xvarscale.settings import Settings
from xvarscale.verbs.fit import enough_cases, learn, prepare

CELLS_WORTH_THREADS = 100_000
_OF_METHOD = ("method", "options", "predictors")
_MUST_AGREE = (*_OF_METHOD, "groupby", "window", "cycle", "weighted")
_INHERITED = (*_OF_METHOD, "bounds", "bounds_inferred", "bounds_named", "surveyed")


class Part(NamedTuple):
    """How one fit enters a merged one."""

    where: tuple[np.ndarray, ...]  # its cells among the merged ones
    shape: tuple[int, ...]
    scale: float  # from its units to the merged ones
    offset: float
    decay: float

    def scaled(self, kind: Parameter, sums: np.ndarray) -> np.ndarray:
        factor = self.decay * self.scale**kind.power
        return factor * sums if factor != 1 and kind.dtype is np.float64 else sums


def merge(models: Iterable[Model]) -> Model:
    """Combine models of θ alone into the one that all their data would have given.

    The ``models`` were fitted with the same settings on different cases. Each variable keeps the
    cells of the first model that has it; later ones may cover any subset, in any order.
    """
    by_name: dict[str, list[Fitted]] = {}
    for model in models:
        for name, fit in fits_of(model).items():
            by_name.setdefault(name, []).append(fit)
    if not by_name:
        raise ValueError("There are no models to merge.")
    return Model({name: _merge(name, fits) for name, fits in by_name.items()})


def update(
    data: xr.Dataset | xr.DataArray,
    model: Model,
    target: Any,
    *,
    decay: float = 1.0,
    weights: xr.DataArray | None = None,
    **roles: Any,
) -> Model:
    """Add new cases to a model. The accessor's ``update`` documents the arguments."""
    if not 0 < decay <= 1:
        raise ValueError(f"decay must be above 0 and at most 1, not {decay!r}.")
    fits = dict(fits_of(model))
    trainings = {
        name: _like(fits[name], cases, weights, data)
        for name, cases in pair_modelled(data, target, model, roles, keep="sample").items()
    }
    forecasts = [cases.forecast for cases, *_ in trainings.values()]
    learnt = side_by_side(lambda one: learn(*one), list(trainings.values()), forecasts)
    for name, new in zip(trainings, learnt, strict=True):
        new.arrays = later(
            partial(_check_adds, name, fits[name].settings, new.settings), new.arrays
        )
        fits[name] = _merge(name, [fits[name], new], decay)
    return Model(fits)


def _like(
    fit: Fitted, cases: Cases, weights: xr.DataArray | None, data: xr.Dataset | xr.DataArray
) -> tuple[Cases, Method, Ledger]:
    """The cases that a model has not used yet, to be learnt as its own were."""
    _check_has_sums(cases.forecast.name, fit)
    check_raw(cases.forecast)
    settings = fit.settings
    cases, new = prepare(cases, weights, settings.groupby, settings.window)
    new = replace(new, **{key: getattr(settings, key) for key in _INHERITED})
    cases = with_predictors(cases, fit.method.predictors, data)
    may_repeat = share_times(settings.periods, new.periods)
    if may_repeat:
        (fit,) = fits_of(Model({"": fit}).compute()).values()
    known = () if is_lazy(fit.arrays) else fit.arrays.get(LEDGER, ())
    if may_repeat and (layout := layout_of(cases, known)):
        cases = without_used(cases, layout, known)
    return cases, type(fit.method)(new), known


def _check_has_sums(name: str, fit: Fitted) -> None:
    if fit.settings.folds or not fit.method.follows_from_sums or "sum_weight" not in fit.names:
        raise ValueError(
            f"The model of {name!r} cannot take more data: it does not follow from sums that it "
            "keeps. Fit again on all the data."
        )


def _merge(name: str, fits: Sequence[Fitted], decay: float = 1.0) -> Fitted:
    """One variable's fits as one. ``decay`` scales the weight of the first."""
    first = fits[0]
    if len(fits) == 1:
        return first
    settings = _merged_settings(name, fits)
    coords, sizes, labels = first.coords, first.feature_sizes, None
    for fit in fits[1:]:
        coords, sizes = with_new_stations(coords, sizes, _cells(name, fit))
    shape = tuple(sizes.values())
    if dim := settings.group_dim:
        labels = reduce(lambda a, b: a.union(b), (fit.coords.indexes[dim] for fit in fits))
        coords = coords.assign({dim: labels.rename(dim)})
        shape = (len(labels), *shape)
    parts = []
    for fit in fits:
        where = tuple(np.indices(tuple(first.feature_sizes.values()), sparse=True))
        if fit is not first:
            where = _positions(name, coords, sizes, fit)
        if labels is not None:
            groups = labels.get_indexer(fit.coords.indexes[fit.settings.group_dim])
            where = (groups.reshape((-1,) + (1,) * len(fit.settings.feature)), *where)
        units = conversion_between({"units": fit.settings.units}, {"units": settings.units}, name)
        parts.append(Part(where, fit.shape, *units, decay if fit is first else 1.0))
    method = type(first.method)(settings)
    arrays = later(partial(_add, method, shape, parts), *(_sums(fit, settings) for fit in fits))
    periods = [fit.settings.periods for fit in fits]
    arrays = later(partial(_with_ledger, name, periods), arrays, *(fit.arrays for fit in fits))
    return Fitted(method, coords, shape, arrays)


def _with_ledger(name: str, periods: list[Any], merged: Any, *fits: Any) -> Arrays:
    """Join the records of the cases used; an error if a case may be in two."""
    for one, other in combinations(range(len(fits)), 2):
        can_tell = LEDGER in fits[one] and LEDGER in fits[other]
        if share_times(periods[one], periods[other]) and not (
            can_tell and are_disjoint(fits[one][LEDGER], fits[other][LEDGER])
        ):
            raise _overlap(name, periods[one], periods[other])
    if any(LEDGER not in fit for fit in fits):
        return merged
    return merged | {LEDGER: joined(sheet for fit in fits for sheet in fit[LEDGER])}


def _check_adds(name: str, old: Settings, new: Settings, arrays: Arrays) -> Arrays:
    """Refuse an update that was run before."""
    if np.all(arrays["n_cases"] == arrays["n_missing"]) and share_times(old.periods, new.periods):
        raise _overlap(name, old.periods, new.periods)
    return arrays


def _overlap(name: str, old: Any, new: Any) -> ValueError:
    return ValueError(
        f"The training cases of {name!r} overlap: {describe_periods(old)}, and "
        f"{describe_periods(new)}. Leave out those that the model has already used, or fit them "
        "all together."
    )


def _sums(fit: Fitted, merged: Settings) -> Any:
    """A fit's arrays. Beside larger ensembles, nll leaves out those of under four members."""
    is_small = nll.has_too_few_members
    if is_small(fit.settings.ensemble_size) and not is_small(merged.ensemble_size):
        return later(nll.beside_larger_ensembles, fit.arrays)
    return fit.arrays


def _merged_settings(name: str, fits: Sequence[Fitted]) -> Settings:
    first = fits[0].settings
    for fit in fits:
        _check_has_sums(name, fit)
        is_named = first.bounds_named and fit.settings.bounds_named
        is_given = any(one.bounds and not one.bounds_inferred for one in (first, fit.settings))
        for key in (*_MUST_AGREE, *("bounds", "bounds_inferred") * (is_named or is_given)):
            if getattr(fit.settings, key) != getattr(first, key):
                raise ValueError(
                    f"The fits of {name!r} differ in {key}: {getattr(first, key)!r} and "
                    f"{getattr(fit.settings, key)!r}. Give them the same options."
                )
    sizes = {fit.settings.ensemble_size or 0 for fit in fits}
    if len(sizes) > 1 and 0 in sizes:
        raise ValueError(f"{name!r} was fitted on members once and on moments once. Use one kind.")
    if len(sizes) > 1 and (why := fits[0].method.refusal(min(sizes))):
        raise ValueError(f"The fits of {name!r} have {sorted(sizes)} members. {why}.")
    periods = join_periods(name, (period for fit in fits for period in fit.settings.periods))
    if not all(fit.settings.surveyed for fit in fits):
        first = replace(first, surveyed=False)
        if not (first.bounds_named and all(fit.settings.bounds_inferred for fit in fits)):
            given = None if first.bounds_inferred else first.bounds
            first = replace(first, bounds=given, bounds_inferred=False)
    return replace(first, ensemble_size=max(sizes) or None, periods=periods)


def _cells(name: str, fit: Fitted) -> Labels:
    return Labels.along(fit.feature_sizes, fit.coords.variables, f"forecast {name!r}")


def _positions(
    name: str, coords: xr.Coordinates, sizes: dict[str, int], other: Fitted
) -> tuple[np.ndarray, ...]:
    """Index arrays that put each cell of ``other`` in its place among the merged cells."""
    cells = _cells(name, other)
    found = locate(coords, sizes, cells, allow_unknown=True)
    dims = other.settings.feature
    located = {dim for position in found.values() for dim in position.dims}
    if any((position.values < 0).any() for position in found.values()) or located != set(dims):
        raise ValueError(
            f"The new cells of {name!r}, {dict(cells.sizes)}, are not all among the model's, "
            f"{sizes}. Select the model's cells, or fit again on all the data."
        )
    positions = (found[dim] for dim in sizes)
    return tuple(spread_over(position.values, position.dims, dims) for position in positions)


def _add(method: Method, shape: tuple[int, ...], parts: list[Part], *fits: Arrays) -> Arrays:
    settings, kinds = method.settings, {**SUMS, **method.sums}
    placings = [_placing(part.where, part.shape, shape) for part in parts]

    def total(name: str) -> np.ndarray:
        terms = zip(parts, placings, fits, strict=True)
        return reduce(
            np.add, (place(part.scaled(kinds[name], fit[name])) for part, place, fit in terms)
        )

    threads = cores() if math.prod(shape) >= CELLS_WORTH_THREADS else 1
    sums = dict(zip(kinds, run_in_threads(total, kinds, threads), strict=True))
    surveys = [in_other_units(fit, p.scale, p.offset) for p, fit in zip(parts, fits, strict=True)]
    survey = {key: np.asarray(sum(one[key] for one in surveys)) for key in survey_names(settings)}
    return enough_cases(settings, from_sums(method, sums)) | survey


def _placing(
    where: tuple[np.ndarray, ...], own_shape: tuple[int, ...], shape: tuple[int, ...]
) -> Callable[[np.ndarray], np.ndarray]:
    """What puts a fit's sums on the merged cells, of which it may have some twice."""
    picks = (np.array(pick, ndmin=len(shape), copy=None) for pick in where)
    if own_shape == shape and all(map(np.array_equal, picks, np.indices(shape, sparse=True))):
        return np.asarray
    cells = np.broadcast_to(np.ravel_multi_index(where, shape), own_shape).ravel()

    def place(sums: np.ndarray) -> np.ndarray:
        weights = np.broadcast_to(sums, own_shape).ravel()
        return np.bincount(cells, weights, math.prod(shape)).reshape(shape)

    return place
