"""Which cases a model has used, so that late ones can be added and none counts twice.

Each start has a pattern: the places (cells, leads and pooled labels) at which it was used. Starts
mostly share a few patterns, so only the distinct ones are kept, as compressed bits.
"""

import base64
import functools
import math
import pickle
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from xvarscale.align.periods import sample_times
from xvarscale.cases import Cases
from xvarscale.conventions import calendars
from xvarscale.conventions.coordinates import read
from xvarscale.engine import Block, map_block
from xvarscale.kernels.moments import is_present
from xvarscale.kernels.sums import Partial
from xvarscale.storage.schema import require

Axes = dict[str, list[Any]]  # the labels of the places, by dim
MAX_STARTS = 10**8
_is_present = is_present.py_func  # the kernels' rule, on whole arrays


class Sheet(NamedTuple):
    """The cases used among one set of places. A ledger is a tuple of sheets, usually one."""

    axes: Axes
    starts: np.ndarray  # float64, rising
    pattern: np.ndarray  # each start's position in `patterns`
    patterns: list[bytes]

    def mask(self, pattern: int) -> np.ndarray:
        """One pattern, over the places."""
        return _unpacked(self.patterns[pattern], tuple(map(len, self.axes.values())))

    def patterns_at(self, starts: np.ndarray) -> np.ndarray:
        """The pattern of each of ``starts``; -1 for one that the sheet lacks."""
        rows = np.searchsorted(self.starts, starts).clip(max=len(self.starts) - 1)
        return np.where(self.starts[rows] == starts, self.pattern[rows], -1)


Ledger = tuple[Sheet, ...]


def packed(mask: np.ndarray) -> bytes:
    """A pattern as it is kept."""
    return zlib.compress(np.packbits(mask, axis=None).tobytes(), 1)


def _unpacked(pattern: bytes, shape: tuple[int, ...]) -> np.ndarray:
    bits = np.frombuffer(_inflated(pattern, math.prod(shape) // 8 + 1), np.uint8)
    return np.unpackbits(bits, count=math.prod(shape)).view(bool).reshape(shape)


def sheet_of(axes: Axes, starts: np.ndarray, pattern: np.ndarray, patterns: list[bytes]) -> Sheet:
    """A sheet from starts in any order. One that is repeated gets the union of its patterns."""
    order, patterns = np.argsort(starts, kind="stable"), list(patterns)
    sheet = Sheet(axes, starts[order], pattern[order], patterns)
    repeats = np.flatnonzero(sheet.starts[1:] == sheet.starts[:-1])
    for row in repeats:
        if (one := sheet.pattern[row]) != (other := sheet.pattern[row + 1]):
            sheet.pattern[row + 1] = len(patterns)
            patterns.append(packed(sheet.mask(one) | sheet.mask(other)))
    kept, distinct = np.delete(sheet.pattern, repeats), dict[bytes, int]()
    numbers = np.zeros(len(patterns), np.int32)
    for old in np.flatnonzero(np.bincount(kept)):
        numbers[old] = distinct.setdefault(patterns[old], len(distinct))
    return Sheet(axes, np.delete(sheet.starts, repeats), numbers[kept], list(distinct))


def used_among(ledger: Ledger, axes: Axes, starts: np.ndarray) -> np.ndarray | None:
    """Over ``starts`` and ``axes``, the cases already used; None if the labels cannot tell."""
    used = np.zeros((len(starts), *map(len, axes.values())), bool)
    for sheet in ledger:
        patterns = sheet.patterns_at(starts)
        for pattern in np.unique(patterns[patterns >= 0]):
            if not (mask := sheet.mask(pattern)).any():
                continue
            if (moved := _moved(mask, sheet.axes, axes)) is None:
                return None
            used[patterns == pattern] |= moved
    return used


def are_disjoint(ledger: Ledger, other: Ledger) -> bool:
    """Whether it is certain that no case is in both."""
    for sheet in other:
        for row in np.flatnonzero(np.isin(sheet.starts, np.hstack([s.starts for s in ledger]))):
            used = used_among(ledger, sheet.axes, sheet.starts[[row]])
            if used is None or (used & sheet.mask(sheet.pattern[row])).any():
                return False
    return True


def joined(sheets: Iterable[Sheet]) -> Ledger:
    """The sheets as one ledger. Each is entered on an earlier one that has all its places."""
    ledger: list[Sheet] = []
    for sheet in sheets:
        for index, host in enumerate(ledger):
            if (patterns := _patterns_on(sheet, host.axes)) is not None:
                starts = np.r_[host.starts, sheet.starts]
                pattern = np.r_[host.pattern, sheet.pattern + len(host.patterns)]
                ledger[index] = sheet_of(host.axes, starts, pattern, host.patterns + patterns)
                break
        else:
            ledger.append(sheet)
    return tuple(ledger)


def _patterns_on(sheet: Sheet, axes: Axes) -> list[bytes] | None:
    if list(sheet.axes.items()) == list(axes.items()):
        return sheet.patterns
    if sheet.axes.keys() != axes.keys() or any({*sheet.axes[d]} - {*axes[d]} for d in axes):
        return None
    masks = (_gathered(sheet.mask(i), sheet.axes, axes) for i in range(len(sheet.patterns)))
    return list(map(packed, masks))


def _moved(mask: np.ndarray, source: Axes, target: Axes) -> np.ndarray | None:
    """A pattern on other places. An unknown float may be a known place, written another way."""
    if source.keys() != target.keys():
        return None
    for dim, labels in target.items():
        kinds = {type(labels[0]), type(source[dim][0])}
        if (len(kinds) > 1 or float in kinds) and {*labels} - {*source[dim]}:
            return None
    return _gathered(mask, source, target)


def _gathered(mask: np.ndarray, source: Axes, target: Axes) -> np.ndarray:
    if not target:
        return mask
    mask = np.pad(mask.transpose([list(source).index(dim) for dim in target]), (0, 1))
    where = {dim: {label: i for i, label in enumerate(source[dim])} for dim in target}
    return mask[np.ix_(*([where[dim].get(label, -1) for label in target[dim]] for dim in target))]


def to_stored(ledger: Ledger) -> list[dict[str, Any]]:
    """As JSON-able data."""

    def text(data: bytes) -> str:
        return base64.b64encode(data).decode()

    return [
        {
            "axes": sheet.axes,
            "starts": text(zlib.compress(sheet.starts.astype("<f8").tobytes())),
            "pattern": text(zlib.compress(sheet.pattern.astype("<i4").tobytes())),
            "patterns": list(map(text, sheet.patterns)),
        }
        for sheet in ledger
    ]


def from_stored(stored: Any) -> Ledger:
    """The reverse of `to_stored`; a ValueError if it is not what that would write."""

    def sheet(axes: Any, starts: str, pattern: str, patterns: list[str]) -> Sheet:
        times = np.frombuffer(_inflated(base64.b64decode(starts), 8 * MAX_STARTS), "<f8")
        rows = np.frombuffer(_inflated(base64.b64decode(pattern), 4 * MAX_STARTS), "<i4")
        is_in_range = 0 <= rows.min() <= rows.max() < len(patterns)
        require(is_in_range and len(times) == len(rows) and all(axes.values()), "")
        axes = {dim: list(labels) for dim, labels in axes.items()}
        return Sheet(axes, times, rows, list(map(base64.b64decode, patterns)))

    try:
        return tuple(sheet(**entry) for entry in stored)
    except (AttributeError, TypeError, ValueError, zlib.error):
        raise ValueError("its record of the cases used is not valid") from None


def _inflated(data: bytes, limit: int) -> bytes:
    return zlib.decompressobj().decompress(data, limit)


@dataclass(frozen=True, eq=False)
class Layout:
    """Cases as starts by places."""

    times: dict[Any, int]  # the dims of the starts
    starts: np.ndarray  # flat, as numbers
    axes: Axes

    def __dask_tokenize__(self) -> Any:
        """Dask would hash each label by itself."""
        return pickle.dumps(self)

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
    labels = [read(coord) for coord in values.coords.variables.values() if coord.dims == (dim,)]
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
    if calendars.calendar_of(times):
        return calendars.milliseconds(times) / 1000
    return times.astype(float) if times.dtype.kind in "iuf" else None


def _labels(values: xr.DataArray, dim: str) -> list[Any]:
    """What names each place along a dim: its own labels, another coordinate, or its position."""
    along = [coord for coord in values.coords.variables.values() if coord.dims == (dim,)]
    for coord in [values.coords.variables[dim]] if dim in values.coords else along:
        labels = np.atleast_1d(read(coord))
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


class _Patterns(NamedTuple):
    pattern: np.ndarray  # over the dims of the starts
    bits: list[bytes]
    places: tuple[int, ...]


def used_in_block(block: Block, sums: Partial, time_axes: list[int]) -> _Patterns:
    """The distinct patterns of the cases behind a block's ``sums``."""
    times = tuple(block.shape[axis] for axis in time_axes)
    places = tuple(size for axis, size in enumerate(block.shape) if axis not in time_axes)
    if not (missing := np.sum(sums.sums.get("n_missing", 0))):
        return _Patterns(np.zeros(times, int), [_all_used(math.prod(places))], places)
    mask = np.moveaxis(_usable(block, missing), time_axes, range(len(times)))
    rows, found = np.packbits(mask.reshape(math.prod(times), -1), axis=1), dict[bytes, int]()
    pattern = [found.setdefault(row.tobytes(), len(found)) for row in rows]
    return _Patterns(np.reshape(pattern, times), [zlib.compress(row, 1) for row in found], places)


@functools.lru_cache(maxsize=16)
def _all_used(places: int) -> bytes:
    return packed(np.ones(places, bool))


def _usable(block: Block, missing: float) -> np.ndarray:
    """The forecasts are read again only if the observations do not explain all that is missing."""
    usable = np.broadcast_to(_is_present(block["observed"]) & (block.weight > 0), block.shape)
    if usable.size - np.count_nonzero(usable) == missing:
        return usable
    return usable & map_block(_fill_has_forecast, block, [bool])[0]


def _fill_has_forecast(slab: Block, out: np.ndarray) -> None:
    np.isfinite(slab.variance, out=out)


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
                pieces[at] = _unpacked(block.bits[pattern], block.places)
            own.append(found.setdefault(packed(np.block(pieces.tolist())), len(found)))
        numbers[index] = np.array(own)[which].reshape(blocks[0].pattern.shape)
    return (sheet_of(layout.axes, layout.starts, np.block(numbers.tolist()).ravel(), list(found)),)
