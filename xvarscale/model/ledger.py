"""Which cases a model has used, so that late ones can be added and none counts twice.

Each start has a pattern: the places (cells, leads and pooled labels) at which it was used. Starts
mostly share a few patterns, so only the distinct ones are kept, as compressed bits.
"""

from __future__ import annotations

import base64
import math
import zlib
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

Axes = dict[str, list[Any]]  # the labels of the places, by dim
MAX_STARTS = 10**8


class Sheet(NamedTuple):
    """The cases used among one set of places. A ledger is a tuple of sheets, usually one."""

    axes: Axes
    starts: np.ndarray  # float64, rising
    pattern: np.ndarray  # each start's position in `patterns`
    patterns: list[bytes]

    def mask(self, pattern: int) -> np.ndarray:
        """One pattern, over the places."""
        shape = tuple(map(len, self.axes.values()))
        size = math.prod(shape)
        bits = np.frombuffer(_inflated(self.patterns[pattern], size // 8 + 1), np.uint8)
        return np.unpackbits(bits, count=size).view(bool).reshape(shape)

    def patterns_at(self, starts: np.ndarray) -> np.ndarray:
        """The pattern of each of ``starts``; -1 for one that the sheet lacks."""
        rows = np.searchsorted(self.starts, starts).clip(max=len(self.starts) - 1)
        return np.where(self.starts[rows] == starts, self.pattern[rows], -1)


Ledger = tuple[Sheet, ...]


def packed(mask: np.ndarray) -> bytes:
    """A pattern as it is kept."""
    return zlib.compress(np.packbits(mask, axis=None).tobytes(), 1)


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
    try:
        return tuple(_stored_sheet(**entry) for entry in stored)
    except (AttributeError, TypeError, ValueError, zlib.error):
        raise ValueError("its record of the cases used is not valid") from None


def _stored_sheet(axes: Any, starts: str, pattern: str, patterns: list[str]) -> Sheet:
    sheet = Sheet(
        {dim: list(labels) for dim, labels in axes.items()},
        np.frombuffer(_inflated(base64.b64decode(starts), 8 * MAX_STARTS), "<f8"),
        np.frombuffer(_inflated(base64.b64decode(pattern), 4 * MAX_STARTS), "<i4"),
        [base64.b64decode(text) for text in patterns],
    )
    is_in_range = 0 <= sheet.pattern.min() <= sheet.pattern.max() < len(patterns)
    if not is_in_range or len(sheet.starts) != len(sheet.pattern) or not all(axes.values()):
        raise ValueError
    return sheet


def _inflated(data: bytes, limit: int) -> bytes:
    return zlib.decompressobj().decompress(data, limit)
