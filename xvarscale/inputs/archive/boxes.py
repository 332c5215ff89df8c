"""Index arithmetic for rectangular reads."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

Box = tuple[slice, ...]  # a start and a stop along every axis


def surrounding_box(
    key: Sequence[int | slice], shape: Sequence[int]
) -> tuple[Box, tuple[Any, ...]]:
    """The smallest box around a selection, and the index that picks the selection from it."""
    box: list[slice] = []
    within: list[int | slice] = []
    for index, size in zip(key, shape, strict=True):
        if isinstance(index, slice):
            chosen = range(size)[index]
            first, last = sorted((chosen[0], chosen[-1])) if chosen else (0, -1)
            within.append(slice(None, None, chosen.step))
        else:
            first = last = range(size)[index]
            within.append(0)
        box.append(slice(first, last + 1))
    return tuple(box), (*within, ...)


def crossed_chunks(box: Box, chunk: Sequence[int]) -> Iterator[tuple[Any, ...]]:
    """For each stored chunk that ``box`` meets: its position, and their overlap in each of them."""
    for crossing in itertools.product(*map(_crossed_along, box, chunk)):
        yield tuple(zip(*crossing, strict=True))


def _crossed_along(span: slice, length: int) -> Iterator[tuple[int, slice, slice]]:
    for corner in range(span.start - span.start % length, span.stop, length):
        first, stop = max(span.start, corner), min(span.stop, corner + length)
        in_chunk = slice(first - corner, stop - corner)
        yield corner // length, in_chunk, slice(first - span.start, stop - span.start)


def as_slice(indices: np.ndarray) -> Any:
    """``indices`` as a slice if they are consecutive, which is far quicker to index with."""
    if indices.size == 1 or (np.diff(indices) == 1).all():
        return slice(int(indices[0]), int(indices[-1]) + 1)
    return indices


def outer_index(indices: Sequence[Any], shape: Sequence[int]) -> tuple[Any, ...]:
    """An index in which each array acts on its own axis, as slices do."""
    if sum(not isinstance(index, slice) for index in indices) < 2:
        return tuple(indices)
    return np.ix_(
        *(
            (index.start or 0) + np.arange(size) if isinstance(index, slice) else index
            for index, size in zip(indices, shape, strict=True)
        )
    )
