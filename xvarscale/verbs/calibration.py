"""`Calibration`: from a model's arrays and a slab of cases to their distribution."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from xvarscale.distributions import Distribution, ScaledEnsemble, piecewise
from xvarscale.engine import Block
from xvarscale.kernels.stretch import stretch
from xvarscale.methods import Method
from xvarscale.methods.ensemble_size import share_of_members
from xvarscale.methods.method import Arrays
from xvarscale.methods.sums import SUMS
from xvarscale.model.bounds import Shape, bounds_in_force, plausible_range
from xvarscale.settings import Bounds, bounds_array


class Coefficients(NamedTuple):
    """What predicting needs of one computed fit."""

    by_slot: Arrays  # with a last axis over the groups that are needed and the cells
    shared: Arrays
    first_slots: np.ndarray  # of each of the model's groups; the last is for an unknown one
    untrained: np.ndarray  # by slot
    pooled: Arrays | None  # for untrained cells, unless they keep the raw forecast
    bounds: tuple[float, float]  # in the forecast's units
    plausible: tuple[float, float, float] | None  # the lowest, highest and usual value


@dataclass(frozen=True, eq=False)
class Calibration:
    """How one variable's fit is applied. It holds no arrays, which reach a block as operands.

    Under ``key`` a block has the `Coefficients` of each fold, or the only ones. Its ``key cell``
    and ``key group`` are each case's place in the model, or −1.
    """

    key: str
    method: Method
    shape: tuple[int, ...]  # of the model
    units: tuple[float, float] = (1, 0)  # scale and offset from the forecast's to the model's
    for_members: bool = False  # whether the observation is to look like one more member
    convert: bool = True  # whether θ is converted to each case's ensemble size
    fallback: str | None = None
    skips_empty: bool = False  # whether a fit without any case gives NaN, which is not scored
    bounds: Bounds | None = None  # in place of the model's, in the forecast's units
    fold: str = "fold"  # the operand that has each case's

    def coefficients(self, groups: np.ndarray, arrays: Arrays) -> Any:
        """The `Coefficients` of some ``groups``, where −1 stands for none."""
        if self.skips_empty and not arrays["count"].any():
            return None
        settings, groups = self.method.settings, groups[groups >= 0]
        group_count, *cells = self.shape if settings.groupby else (1, *self.shape)
        shared = {name for name, kind in self.method.parameters.items() if not kind.per_cell}
        shape, chosen = self.shape, arrays
        if settings.groupby:
            groups = groups if groups.size else np.zeros(1, int)
            shape, chosen = (len(groups), *cells), _OfGroups(arrays, groups, len(shape), shared)
        own = self._own(chosen)
        is_shared = {name: name in shared or not x.ndim for name, x in own.items()}
        by_slot = {name: _by_slot(x, shape) for name, x in own.items() if not is_shared[name]}
        first_slots = np.full(group_count + 1, -1)
        first_slots[groups] = np.arange(len(groups)) * math.prod(cells)
        scale, offset = self.units
        bounds = (bounds_array(bounds_in_force(settings, arrays)) - offset) / scale
        lower, upper = bounds if self.bounds is None else bounds_array(self.bounds)
        return Coefficients(
            by_slot,
            {name: values for name, values in own.items() if is_shared[name]},
            first_slots,
            np.isnan(_by_slot(own["theta"], shape)),
            self._pooled(arrays) if self.fallback == "pooled" else None,
            (float(lower), float(upper)),
            _plausible(self.method, arrays),
        )

    def distribution(self, slab: Block) -> Distribution:
        """The calibrated forecasts, in the units of the raw ones."""
        by_fold = slab[self.key]
        folds = np.unique(slab[self.fold]) if len(by_fold) > 1 else [0]
        if len(folds) == 1:
            return self._of_one_fit(by_fold[folds[0]], slab)
        masks = {fold: np.broadcast_to(slab[self.fold] == fold, slab.shape) for fold in folds}
        return piecewise(
            [(mask, self._of_one_fit(by_fold[k], slab.where(mask))) for k, mask in masks.items()]
        )

    def write_members(self, slab: Block, out: np.ndarray) -> None:
        """The calibrated members, along the last axis of ``out``."""
        if self.method.only_scales:  # then one read serves, unless members are missing
            unit, none = self.distribution(slab.with_unit_spread()), np.zeros(())
            bounds = unit.lower, unit.upper
            if unit.stretches_members and stretch(
                slab.source, none, unit.scale, bounds, out, needs_all=True
            ):
                return
        self.distribution(slab).members(slab, out, exchangeable=self.for_members)

    def _of_one_fit(self, fit: Coefficients | None, slab: Block) -> Distribution:
        if fit is None:
            return ScaledEnsemble(slab.mean, np.full(slab.shape, np.nan))
        slot, untrained = slots_of(fit, slab[f"{self.key} cell"], slab.get(f"{self.key} group"))
        if untrained.any():
            untrained = np.broadcast_to(untrained, slab.shape) & ~np.isnan(slab.mean)
        if not untrained.any():
            gathered = {name: values.take(slot, -1) for name, values in fit.by_slot.items()}
            return self._predict({**fit.shared, **gathered}, fit, slab)
        rest = slab.where(untrained)
        fallback = raw_distribution(rest, fit.bounds)
        pieces = [(untrained, self._predict(fit.pooled, fit, rest) if fit.pooled else fallback)]
        if not untrained.all():
            pieces.append((~untrained, self._of_one_fit(fit, slab.where(~untrained))))
        return piecewise(pieces)

    def _predict(self, coefficients: Arrays, fit: Coefficients, slab: Block) -> Distribution:
        slab = slab.converted(*self.units)
        if fit.plausible is not None:
            _check_scale(slab, fit.plausible, self.units)
        forecast = self.method.predict(coefficients, slab).converted(*self.units)
        forecast = replace(forecast, lower=fit.bounds[0], upper=fit.bounds[1])
        if self.for_members and forecast.stretches_members and self.method.settings.ensemble_size:
            return replace(forecast, scale=forecast.scale * np.sqrt(share_of_members(slab.size)))
        return forecast

    def _own(self, arrays: Arrays) -> dict[str, np.ndarray]:
        own = self.method.coefficients(arrays, for_members=self.for_members)
        return {
            key: np.asarray(x) for key, x in own.items() if self.convert or key != "trained_size"
        }

    def _pooled(self, arrays: Arrays) -> Arrays:
        names = (*SUMS, *self.method.sums)
        sums = {name: np.broadcast_to(arrays[name], self.shape).sum() for name in names}
        shared = {n: arrays[n] for n, kind in self.method.parameters.items() if not kind.per_cell}
        own = self._own({**sums, **shared, **self.method.pooled(arrays, sums)})
        return {name: x if name in shared else x[..., None] for name, x in own.items()}


def slots_of(fit: Coefficients, cell: np.ndarray, group: Any) -> tuple[np.ndarray, np.ndarray]:
    """Where each case finds its coefficients, and whether it has none."""
    first = fit.first_slots[0 if group is None else group]
    if first.min() >= 0 and cell.min() >= 0:
        return (slot := first + cell), fit.untrained.take(slot)
    is_known = (first >= 0) & (cell >= 0)
    slot = (first + cell) * is_known
    return slot, fit.untrained.take(slot) | ~is_known


def raw_distribution(slab: Block, bounds: Any) -> Distribution:
    """The Gaussian of the raw mean and stddev."""
    return ScaledEnsemble(slab.mean, np.sqrt(slab.variance), *map(float, bounds))


def _by_slot(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    own = values.shape[: max(values.ndim - len(shape), 0)]
    return np.ascontiguousarray(np.broadcast_to(values, own + shape)).reshape(*own, -1)


class _OfGroups(Mapping[str, np.ndarray]):
    """A model's arrays for some groups. Only those that a formula asks for are copied."""

    def __init__(self, arrays: Arrays, groups: np.ndarray, ndim: int, shared: set[str]):
        self.arrays, self.groups, self.axis, self.shared = arrays, groups, -ndim, shared

    def __getitem__(self, name: str) -> np.ndarray:
        values = self.arrays[name]
        if name in self.shared or values.ndim < -self.axis or values.shape[self.axis] == 1:
            return values
        index: Any = (..., self.groups, *[slice(None)] * (-self.axis - 1))
        return values[index]

    def __iter__(self) -> Iterator[str]:
        return iter(self.arrays)

    def __len__(self) -> int:
        return len(self.arrays)


def _plausible(method: Method, arrays: Arrays) -> tuple[float, float, float] | None:
    """θ alone is right on any scale."""
    if not method.corrects_mean or "observed_count" not in arrays:
        return None
    # The survey is of the observations, from which the forecasts may lie far, as anomalies do.
    weight, error, squares = (
        np.mean(arrays[name]) for name in ("sum_weight", "sum_error", "sum_squared_error")
    )
    if not weight > 0:
        return None
    bias, (lowest, highest) = -error / weight, plausible_range(method.settings, arrays)
    usual, reach = Shape.of(arrays).mean + bias, 10 * math.sqrt(abs(squares / weight - bias**2))
    return min(lowest + bias, usual - reach), max(highest + bias, usual + reach), usual


def _check_scale(slab: Block, plausible: tuple[float, ...], units: tuple[float, float]) -> None:
    lowest, highest, usual = plausible
    if (is_far := (slab.mean < lowest) | (slab.mean > highest)).any():
        far, usual = ((value - units[1]) / units[0] for value in (slab.mean[is_far][0], usual))
        raise ValueError(
            f"{slab.name!r} has the value {far:.4g}, but its model was trained on values near "
            f"{usual:.4g}. If it was converted, correct its `units` attribute; if it is an anomaly "
            "or another quantity, fit a model on that."
        )
