"""Counting each case once: repeated starts within a fit, and the ledger between fits."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from xvarscale.fitting.periods import sample_times
from xvarscale.forecast import Pair
from xvarscale.kernels.moments import NEVER_WRITTEN
from xvarscale.model.ledger import Axes, Ledger, packed, sheet_of, used_among
from xvarscale.reduce.deferred import OBJECT, is_lazy, later


class Layout(NamedTuple):
    """Cases as starts by places."""

    times: dict[Any, int]  # the dims of the starts
    starts: np.ndarray  # flat, as numbers
    axes: Axes

    @property
    def sizes(self) -> dict[Any, int]:
        """Of the starts, then the places."""
        return self.times | {dim: len(labels) for dim, labels in self.axes.items()}


def without_repeats(pair: Pair) -> Pair:
    """Leave out the cases that repeat an earlier one's labels and observation."""
    times, values = sample_times(pair), pair.forecast.values
    if times is None or times.ndim != 1 or (dim := times.dims[0]) not in values.xindexes:
        return pair
    if dim not in pair.sample or values.indexes[dim].is_unique:
        return pair
    labels = [coord.values for coord in values.coords.values() if coord.dims == (dim,)]
    rows = pd.Series(range(times.size)).groupby(labels, sort=False, dropna=False)
    observed, is_later = pair.observed, xr.Variable(dim, rows.cumcount().to_numpy() > 0)
    first, previous = (
        observed.isel({dim: earlier.to_numpy(int)})
        for earlier in (rows.transform("first"), rows.shift(fill_value=0))
    )
    is_repeat = is_later & ((observed == first) | (observed == previous))
    return replace(pair, observed=observed.where(~is_repeat))


def layout_of(pair: Pair, known: Ledger = ()) -> Layout | None:
    """None if the labels do not tell the cases apart. A ``known`` dim may now be a scalar."""
    times, values = sample_times(pair, or_lone=True), pair.forecast.values
    if times is None or (starts := _as_numbers(times.values.ravel())) is None:
        return None
    is_index = times.ndim == 1 and times.dims[0] in values.xindexes
    if not is_index and not pd.Index(starts).is_unique:
        return None
    dims = [dim for dim in pair.forecast.case_dims if dim not in times.dims]
    scalars = [name for name, coord in values.coords.variables.items() if not coord.ndim]
    dims += [dim for sheet in known[:1] for dim in sheet.axes if dim in scalars]
    return Layout(dict(times.sizes), starts, {dim: _labels(values, dim) for dim in dims})


def _as_numbers(times: np.ndarray) -> np.ndarray | None:
    if times.dtype.kind == "M":
        return times.astype("M8[us]").view(np.int64) / 1e6
    if times.dtype.kind in "iuf":
        return times.astype(float)
    if all(hasattr(time, "calendar") for time in times):
        import cftime

        return cftime.date2num(times, "seconds since 1970-01-01").astype(float)
    return None


def _labels(values: xr.DataArray, dim: str) -> list[Any]:
    """What names each place along a dim: its own labels, another coordinate, or its position."""
    along = [coord for coord in values.coords.variables.values() if coord.dims == (dim,)]
    for coord in [values.coords.variables[dim]] if dim in values.coords else along:
        labels = np.atleast_1d(coord.values)
        if labels.dtype.kind in "mM":
            labels = labels.astype(f"{labels.dtype.kind}8[s]")
        kind = {"f": np.float32, "i": int, "u": int}.get(labels.dtype.kind)
        listed = labels.astype(kind).tolist() if kind else list(map(str, labels))
        if dim in values.coords or len(set(listed)) == len(listed):
            return listed
    return ((np.arange(values.sizes[dim]) + 0.5) / values.sizes[dim]).tolist()


def without_used(pair: Pair, layout: Layout, ledger: Ledger) -> Pair:
    """Leave out the cases that a ledger holds, if the labels tell which they are."""
    if (used := used_among(ledger, layout.axes, layout.starts)) is None:
        return pair
    is_used = xr.Variable(tuple(layout.sizes), used.reshape(tuple(layout.sizes.values())))
    is_used = is_used.squeeze([dim for dim in layout.axes if dim not in pair.observed.dims])
    return replace(pair, observed=pair.observed.where(~is_used))


def ledger_of(pair: Pair, weight: xr.Variable | None, layout: Layout, sums: Any) -> Any:
    """The cases that a fit with these ``sums`` has used; deferred if they are."""
    if not is_lazy(sums) and not sums["n_missing"].any():
        everywhere = packed(np.ones([len(labels) for labels in layout.axes.values()], bool))
        pattern = np.zeros(len(layout.starts), np.int32)
        return (sheet_of(layout.axes, layout.starts, pattern, [everywhere]),)
    usable = _is_present(pair.observed)
    usable = usable if weight is None else usable & (weight > 0)
    if not is_lazy(sums):
        usable = _with_forecast(usable, pair)
    mask = usable.set_dims(layout.sizes).data
    if not is_lazy(mask):
        blocks = _distinct(len(layout.times), mask)
    else:
        chunks = tuple((1,) * count for count in mask.numblocks)
        meta = np.empty((0,) * mask.ndim, OBJECT.dtype)
        blocks = mask.map_blocks(partial(_distinct, len(layout.times)), chunks=chunks, meta=meta)
    return later(partial(_assembled, layout), blocks)


def _is_present(values: Any) -> Any:
    return np.isfinite(values) & (values != NEVER_WRITTEN)


def _with_forecast(usable: xr.Variable, pair: Pair) -> xr.Variable:
    """Less the cases that lack a forecast. Members are counted only where the first two fail."""
    forecast, dims = pair.forecast, pair.forecast.case_dims
    if forecast.spread is not None:
        return usable & _is_present(forecast.values.variable + forecast.spread.variable)
    members = forecast.values.variable.transpose(*dims, ...).values
    mask = np.array(usable.set_dims(dict(zip(dims, members.shape, strict=False))))
    doubtful = mask & ~(_is_present(members[..., 0]) & _is_present(members[..., 1]))
    mask[doubtful] = _is_present(members[doubtful]).sum(-1) > 1
    return xr.Variable(dims, mask)


class _Block(NamedTuple):
    pattern: np.ndarray  # over the dims of the starts
    bits: list[bytes]
    places: tuple[int, ...]

    def mask(self, pattern: int) -> np.ndarray:
        bits = np.unpackbits(np.frombuffer(self.bits[pattern], np.uint8))
        return bits[: np.prod(self.places, dtype=int)].reshape(self.places)


def _distinct(time_axes: int, mask: np.ndarray) -> np.ndarray:
    """A block's distinct patterns, in an array of one object."""
    times, places = mask.shape[:time_axes], mask.shape[time_axes:]
    rows = np.packbits(mask.reshape(np.prod(times, dtype=int), -1), axis=1)
    found: dict[bytes, int] = {}
    pattern = [found.setdefault(row.tobytes(), len(found)) for row in rows]
    holder = np.empty((1,) * mask.ndim, object)
    holder[(0,) * mask.ndim] = _Block(np.reshape(pattern, times), list(found), places)
    return holder


def _assembled(layout: Layout, blocks: np.ndarray) -> Ledger:
    """Join the blocks' patterns along the places, once for each combination that occurs."""
    time_axes, found = len(layout.times), dict[bytes, int]()
    numbers = np.empty(blocks.shape[:time_axes], object)
    for index in np.ndindex(numbers.shape):
        row = blocks[(*index, ...)]
        choices = np.stack([block.pattern.ravel() for block in row.flat], axis=1)
        combinations, which = np.unique(choices, axis=0, return_inverse=True)
        own = []
        for combination in combinations:
            pieces = np.empty(row.shape, object)
            for at, pattern in zip(np.ndindex(row.shape), combination, strict=True):
                pieces[at] = row[at].mask(pattern)
            own.append(found.setdefault(packed(np.block(pieces.tolist())), len(found)))
        numbers[index] = np.array(own)[which].reshape(row.flat[0].pattern.shape)
    return (sheet_of(layout.axes, layout.starts, np.block(numbers.tolist()).ravel(), list(found)),)
