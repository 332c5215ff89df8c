"""Adding the sums of several fits, which equals one fit on all their data."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from xvarscale.fitting.fit import Training, learn, prepare
from xvarscale.fitting.periods import join_periods
from xvarscale.forecast import Pair, check_raw
from xvarscale.inputs import pairing
from xvarscale.inputs.coordinates import Labels, spread_over
from xvarscale.inputs.gather import are_in_order
from xvarscale.inputs.labels import locate
from xvarscale.inputs.units import conversion
from xvarscale.kernels.threads import cores, run_in_threads
from xvarscale.methods import auto, nll
from xvarscale.methods.sums import SUMS, WEIGHTED_SUMS
from xvarscale.model import Fitted, Model, Settings
from xvarscale.model.fitted import EXCESS, Arrays, from_sums
from xvarscale.model.model import fits_of
from xvarscale.model.selecting import variables_in
from xvarscale.reduce.blocks import side_by_side
from xvarscale.reduce.deferred import later

CELLS_WORTH_THREADS = 100_000
_MUST_AGREE = ("method", "groupby", "window", "cycle", "weighted", "bounds")
_UNIT_POWERS = {"sum_error": 1, "sum_squared_error": 2, "sum_variance": 2, "sum_size_term": 2}


class Part(NamedTuple):
    """How one fit enters a merged one."""

    where: tuple[np.ndarray, ...]  # its cells among the merged ones
    shape: tuple[int, ...]
    scale: float  # from its units to the merged ones
    decay: float

    def scaled(self, name: str, sums: np.ndarray) -> np.ndarray:
        factor = self.decay * self.scale ** _UNIT_POWERS.get(name, 0)
        return factor * sums if factor != 1 and name in WEIGHTED_SUMS else sums


def merge(models: Iterable[Model]) -> Model:
    """Combine models of θ alone into the one that all their data would have given.

    Parameters
    ----------
    models
        Fitted with the same settings on periods that do not overlap. Each variable keeps the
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
        name: _like(fits[name].settings, pair, weights)
        for name, pair in _pair_modelled(data, model, target, roles).items()
    }
    forecasts = [training.pair.forecast for training in trainings.values()]
    learnt = side_by_side(learn, list(trainings.values()), forecasts)
    for name, new in zip(trainings, learnt, strict=True):
        fits[name] = _merge(name, [fits[name], new], decay)
    return Model(fits)


def _pair_modelled(
    data: xr.Dataset | xr.DataArray, model: Model, target: Any, given: dict[str, Any]
) -> dict[str, Pair]:
    """Pair the model's variables; those with the same roles in one call, to share label work."""
    fits, selections = fits_of(model), variables_in(data, model)
    alike: dict[Hashable, list[str]] = {}
    for name, selection in selections.items():
        settings = fits[name].settings
        _check_has_sums(name, fits[name])
        kind: Hashable = name
        if selection.get("variables") == [name] and name in data:
            kind = data[name].dims, settings.realization, settings.sample, settings.valid_time
        alike.setdefault(kind, []).append(name)
    pairs: dict[str, Pair] = {}
    for names in alike.values():
        first = names[0]
        options = selections[first] | _remembered_roles(data, first, fits[first].settings, given)
        options |= {"variables": names} if len(names) > 1 else {}
        pairs |= zip(names, pairing.pair(data, _target_of(target, names), **options), strict=True)
    return pairs


def _like(settings: Settings, pair: Pair, weights: xr.DataArray | None) -> Training:
    """New cases, to be learnt as a model's were."""
    check_raw(pair.forecast)
    training = prepare(pair, settings.method, weights, settings.groupby, settings.window)
    bounded = replace(
        training.settings, bounds=settings.bounds, bounds_inferred=settings.bounds_inferred
    )
    return replace(training, settings=bounded)


def _target_of(target: Any, names: list[str]) -> Any:
    is_by_name = isinstance(target, dict) and all(name in target for name in names)
    return {name: target[name] for name in names} if is_by_name else target


def _remembered_roles(
    data: xr.Dataset | xr.DataArray, name: str, settings: Settings, given: dict[str, Any]
) -> dict[str, Any]:
    has_same_names = all(dim in data.dims or dim in data.coords for dim in settings.sample)
    roles: dict[str, Any] = {"sample": settings.sample} if has_same_names else {}
    if isinstance(settings.valid_time, str):
        roles["valid_time"] = settings.valid_time
    roles |= {key: value for key, value in given.items() if value is not None}
    settings.check_valid_time(name, roles)
    return roles


def _check_has_sums(name: str, fit: Fitted) -> None:
    if fit.settings.method == "emos" or "sum_weight" not in fit.names:
        raise ValueError(
            f"The model of {name!r} cannot take more data: only auto, nll and ratio models "
            "fitted here follow from their sums. Fit again on all the data."
        )


def _merge(name: str, fits: Sequence[Fitted], decay: float = 1.0) -> Fitted:
    """One variable's fits as one. ``decay`` scales the weight of the first."""
    first = fits[0]
    if len(fits) == 1:
        return first
    settings = _merged_settings(name, fits)
    coords, shape, labels = first.coords, first.shape, None
    if dim := settings.group_dim:
        labels = reduce(lambda a, b: a.union(b), (fit.coords.indexes[dim] for fit in fits))
        coords = first.coords.assign({dim: labels.rename(dim)})
        shape = (len(labels), *shape[1:])
    parts = []
    for fit in fits:
        where = _positions(name, first, fit)
        if labels is not None:
            groups = labels.get_indexer(fit.coords.indexes[fit.settings.group_dim])
            where = (groups.reshape((-1,) + (1,) * len(fit.settings.feature)), *where)
        scale, _ = conversion(fit.settings.units, settings.units, name)
        parts.append(Part(where, fit.shape, scale, decay if fit is first else 1.0))
    arrays = later(partial(_add, settings, shape, parts), *(_sums(fit, settings) for fit in fits))
    return Fitted(settings, coords, shape, arrays)


def _sums(fit: Fitted, merged: Settings) -> Any:
    """A fit's arrays. Beside larger ensembles, nll leaves out those of under four members."""
    is_small = auto.has_too_few_members
    if is_small(fit.settings.ensemble_size) and not is_small(merged.ensemble_size):
        return later(_without_nll, fit.arrays)
    return fit.arrays


def _without_nll(arrays: Arrays) -> Arrays:
    emptied = {name: 0 * arrays[name] for name in SUMS if name.startswith("nll_")}
    return {**arrays, **emptied, "n_few_members": nll.count(arrays)}


def _merged_settings(name: str, fits: Sequence[Fitted]) -> Settings:
    first = fits[0].settings
    for fit in fits:
        _check_has_sums(name, fit)
        for key in (*_MUST_AGREE, "bounds_inferred"):
            if getattr(fit.settings, key) != getattr(first, key):
                raise ValueError(
                    f"The fits of {name!r} differ in {key}: {getattr(first, key)!r} and "
                    f"{getattr(fit.settings, key)!r}. Give them the same options."
                )
    sizes = {fit.settings.ensemble_size or 0 for fit in fits}
    if len(sizes) > 1 and 0 in sizes:
        raise ValueError(f"{name!r} was fitted on members once and on moments once. Use one kind.")
    if len(sizes) > 1 and first.method == "nll" and min(sizes) <= nll.LOST_DEGREES:
        raise ValueError(
            f"The fits of {name!r} have {sorted(sizes)} members, and an nll θ from three or fewer "
            "does not carry to another size. Use method='ratio'."
        )
    periods = join_periods(name, (period for fit in fits for period in fit.settings.periods))
    return replace(first, ensemble_size=max(sizes) or None, periods=periods)


def _positions(name: str, first: Fitted, other: Fitted) -> tuple[np.ndarray, ...]:
    """Index arrays that put each cell of ``other`` in its place among the cells of ``first``."""
    if other is first:
        return tuple(np.indices(tuple(first.feature_sizes.values()), sparse=True))
    cells = Labels.along(other.feature_sizes, other.coords.variables, f"forecast {name!r}")
    found = locate(first.coords, first.feature_sizes, cells, allow_unknown=True)
    dims = other.settings.feature
    located = {dim for position in found.values() for dim in position.dims}
    if any((position.values < 0).any() for position in found.values()) or located != set(dims):
        raise ValueError(
            f"The new cells of {name!r}, {dict(cells.sizes)}, are not all among the model's, "
            f"{first.feature_sizes}. Select the model's cells, or fit again on all the data."
        )
    positions = (found[dim] for dim in first.settings.feature)
    return tuple(spread_over(position.values, position.dims, dims) for position in positions)


def _add(settings: Settings, shape: tuple[int, ...], parts: list[Part], *fits: Arrays) -> Arrays:
    placings = [_placing(part.where, part.shape, shape) for part in parts]

    def total(name: str) -> np.ndarray:
        terms = zip(parts, placings, fits, strict=True)
        return reduce(np.add, (place(part.scaled(name, fit[name])) for part, place, fit in terms))

    threads = cores() if math.prod(shape) >= CELLS_WORTH_THREADS else 1
    sums = dict(zip(SUMS, run_in_threads(total, SUMS, threads), strict=True))
    excess = {
        name: np.asarray(sum(part.scale * fit[name] for part, fit in zip(parts, fits, strict=True)))
        for name in (EXCESS if settings.bounds_inferred else ())
    }
    return from_sums(settings, sums) | excess


def _placing(
    where: tuple[np.ndarray, ...], own_shape: tuple[int, ...], shape: tuple[int, ...]
) -> Callable[[np.ndarray], np.ndarray]:
    """What puts a fit's sums on the merged cells, of which it may have some twice."""
    if own_shape == shape and are_in_order(where, shape):
        return np.asarray
    cells = np.broadcast_to(np.ravel_multi_index(where, shape), own_shape).ravel()

    def place(sums: np.ndarray) -> np.ndarray:
        weights = np.broadcast_to(sums, own_shape).ravel()
        return np.bincount(cells, weights, math.prod(shape)).reshape(shape)

    return place
