"""Counting each case once: repeated starts within a fit, and the ledger between fits."""

from __future__ import annotations

import math
import zlib
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from xvarscale.align.periods import sample_times
from xvarscale.cases import Cases
from xvarscale.kernels.moments import NEVER_WRITTEN
from xvarscale.kernels.source import Source
from xvarscale.kernels.sums import Partial
from xvarscale.model.ledger import Axes, Ledger, packed, sheet_of, used_among


class Layout(NamedTuple):
    """Cases as starts by places."""

    times: dict[Any, int]  # the dims of the starts
    starts: np.ndarray  # flat, as numbers
    axes: Axes

    @property
    def sizes(self) -> dict[Any, int]:
        """Of the starts, then the places."""
        return self.times | {dim: len(labels) for dim, labels in self.axes.items()}


def without_repeats(cases: Cases) -> Cases:
    """Leave out the cases that repeat an earlier one's labels and observation."""
    times, values = sample_times(cases), cases.forecast.values
    if times is None or times.ndim != 1 or (dim := times.dims[0]) not in values.xindexes:
        return cases
    if dim not in cases.sample or values.indexes[dim].is_unique:
        return cases
    labels = [coord.values for coord in values.coords.values() if coord.dims == (dim,)]
    rows = pd.Series(range(times.size)).groupby(labels, sort=False, dropna=False)
    observed, is_later = cases.observed, xr.Variable(dim, rows.cumcount().to_numpy() > 0)
    first, previous = (
        observed.isel({dim: earlier.to_numpy(int)})
        for earlier in (rows.transform("first"), rows.shift(fill_value=0))
    )
    is_repeat = is_later & ((observed == first) | (observed == previous))
    return replace(cases, observed=observed.where(~is_repeat))


def layout_of(cases: Cases, known: Ledger = ()) -> Layout | None:
    """None if the labels do not tell the cases apart. A ``known`` dim may now be a scalar."""
    times, values = sample_times(cases, or_lone=True), cases.forecast.values
    if times is None or (starts := _as_numbers(times.values.ravel())) is None:
        return None
    is_index = times.ndim == 1 and times.dims[0] in values.xindexes
    if not is_index and not pd.Index(starts).is_unique:
        return None
    dims = [dim for dim in cases.forecast.case_dims if dim not in times.dims]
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


def without_used(cases: Cases, layout: Layout, ledger: Ledger) -> Cases:
    """Leave out the cases that a ledger holds, if the labels tell which they are."""
    if (used := used_among(ledger, layout.axes, layout.starts)) is None:
        return cases
    is_used = xr.Variable(tuple(layout.sizes), used.reshape(tuple(layout.sizes.values())))
    is_used = is_used.squeeze([dim for dim in layout.axes if dim not in cases.observed.dims])
    return replace(cases, observed=cases.observed.where(~is_used))


class _Block(NamedTuple):
    pattern: np.ndarray  # over the dims of the starts
    bits: list[bytes]
    places: tuple[int, ...]

    def mask(self, pattern: int) -> np.ndarray:
        bits = np.unpackbits(np.frombuffer(zlib.decompress(self.bits[pattern]), np.uint8))
        return bits[: math.prod(self.places)].reshape(self.places)


def used_in_block(
    source: Source, observed: np.ndarray, weight: Any, sums: Partial, time_axes: list[int]
) -> _Block:
    """The distinct patterns of the cases behind a block's ``sums``."""
    times = tuple(source.shape[axis] for axis in time_axes)
    places = tuple(size for axis, size in enumerate(source.shape) if axis not in time_axes)
    if not np.any(sums.sums.get("n_missing", 0)):
        return _Block(np.zeros(times, int), [packed(np.ones(places, bool))], places)
    mask = np.moveaxis(_usable(source, observed, weight), time_axes, range(len(times)))
    rows, found = np.packbits(mask.reshape(math.prod(times), -1), axis=1), dict[bytes, int]()
    pattern = [found.setdefault(row.tobytes(), len(found)) for row in rows]
    return _Block(np.reshape(pattern, times), [zlib.compress(row, 1) for row in found], places)


def _usable(source: Source, observed: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
    """Members are counted only where one of the first two is missing."""
    values, usable = source.values, _is_present(observed) & (weight is None or weight > 0)
    if source.spread is not None:
        return usable & _is_present(values) & _is_present(source.spread)
    usable = np.broadcast_to(usable, source.shape).copy()
    doubtful = usable & ~(_is_present(values[..., 0]) & _is_present(values[..., 1]))
    usable[doubtful] = _is_present(values[doubtful]).sum(-1) > 1
    return usable


def _is_present(values: np.ndarray) -> np.ndarray:
    return np.isfinite(values) & (values != NEVER_WRITTEN)


def ledger_of(layout: Layout, time_axes: list[int], notes: np.ndarray) -> Ledger:
    """Join the blocks' patterns along the places, once for each combination that occurs."""
    notes, found = np.moveaxis(notes, time_axes, range(len(time_axes))), dict[bytes, int]()
    numbers = np.empty(notes.shape[: len(time_axes)], object)
    for index in np.ndindex(numbers.shape):
        row = notes[(*index, ...)]
        blocks = [note["used"] for note in row.flat]
        choices = np.stack([block.pattern.ravel() for block in blocks], axis=1)
        combinations, which = choices[:1], np.zeros(len(choices), int)
        if choices.any():
            combinations, which = np.unique(choices, axis=0, return_inverse=True)
        own, pieces = [], np.empty(row.shape, object)
        for combination in combinations:
            for at, block, pattern in zip(np.ndindex(row.shape), blocks, combination, strict=True):
                pieces[at] = block.mask(pattern)
            own.append(found.setdefault(packed(np.block(pieces.tolist())), len(found)))
        numbers[index] = np.array(own)[which].reshape(blocks[0].pattern.shape)
    return (sheet_of(layout.axes, layout.starts, np.block(numbers.tolist()).ravel(), list(found)),)
