"""Weighted sums, per cell and group, of values that array code gives for each case."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from xvarscale.engine.block import Block, Slab
from xvarscale.kernels import slots
from xvarscale.kernels.flat import flat
from xvarscale.kernels.sums import Partial, combine
from xvarscale.kernels.threads import run_in_threads


class Bins(NamedTuple):
    """A term that is summed in a histogram. A case whose ``low`` is below its ``high`` is shared.

    Without ``edges``, ``low`` is the number of each case's bin, and ``high`` what it adds there.
    """

    size: int
    low: np.ndarray
    high: Any = 1.0
    edges: np.ndarray | None = None  # from 0 to 1


# A list has a term for each of some levels. A function in it is called only when its turn comes,
# so that the levels share their memory, which stays in the cache.
Term = np.ndarray | Bins | list[Any]


class Sums(NamedTuple):
    """What some sums keep apart: the ``kept`` case axes, and the values of an operand."""

    kept: tuple[bool, ...]
    by: str | None = None


# Given a slab: each case's weight, then for each `Sums` its terms by name, each of which is given
# for one or more forecasts. A list of weights has those of each forecast.
Terms = Callable[[Block], tuple[Any, Iterable[Iterable[tuple[str, Sequence[Term]]]]]]


def tally(
    terms: Terms, kinds: Sequence[Sums], block: Block, across: tuple[bool, ...] | None = None
) -> tuple[Partial, ...]:
    """For each of ``kinds``, the sums of weight × term over (group, forecast, level, *cells).

    The first kind must keep the most axes. A case without a positive weight adds nothing. Slabs
    are cut ``across`` some axes first: by default the kept ones.
    """
    layouts = [_Layout(block, kind) for kind in kinds]
    across = across or kinds[0].kept
    regions, threads = block.slabs(across), block.source.threads
    # If so, threads can share the sums of the cells.
    are_apart = len(regions) >= 2 * threads and across == kinds[0].kept
    if not are_apart:
        slabs = [slab for region in regions for slab in region]
        regions = [slabs[first::threads] for first in range(min(threads, len(slabs)))]
    shared: list[Any] = [{} if are_apart and kind.kept == kinds[0].kept else None for kind in kinds]

    def add_region(slabs: list[Slab]) -> list[dict[str, np.ndarray]]:
        sums: list[Any] = [{} if common is None else common for common in shared]
        for slab in slabs:
            with np.errstate(all="ignore"):
                _add_slab(terms, block, slab, layouts, sums)
        return sums

    totals: list[list[Partial]] = [[] for _ in kinds]
    for first in range(0, len(regions), 4 * threads):  # in waves, so that few sums wait
        wave = run_in_threads(add_region, regions[first : first + 4 * threads], threads)
        for index, layout in enumerate(layouts):
            parts = [layout.partial(sums[index]) for sums in wave]
            totals[index] = [combine(totals[index] + parts) if shared[index] is None else parts[0]]
    return tuple(total for (total,) in totals)


class _Layout:
    """Where a block's sums lie: in a slot for each group and cell."""

    def __init__(self, block: Block, kind: Sums):
        self.cell_shape = tuple(compress(block.shape, kind.kept))
        along = [length if keep else 1 for length, keep in zip(block.shape, kind.kept, strict=True)]
        self.cell = np.arange(math.prod(along)).reshape(along)
        labels = block.get(kind.by or "")
        labels = np.zeros((1,) * len(along), int) if labels is None else labels
        self.groups, self.group = np.unique(labels, return_inverse=True)
        self.slots = len(self.groups) * self.cell.size
        self._last: Any = (None,)

    def slots_of(self, block: Block, slab: Slab, shape: tuple[int, ...]) -> tuple[np.ndarray, Any]:
        """Each case's slot, and their runs. A slab often has those of the one before."""
        slot = block.view(self.group, slab) * self.cell.size + block.view(self.cell, slab)
        if (last := self._last)[0] != shape or not np.array_equal(last[1], slot):
            every = flat(slot, shape, np.int64)
            last = self._last = shape, slot, every, slots.find_runs(every)
        return last[2:]

    def partial(self, sums: Mapping[str, np.ndarray]) -> Partial:
        shape = len(self.groups), *self.cell_shape
        by_group = {
            name: np.moveaxis(values.reshape(*values.shape[:2], *shape), 2, 0)
            for name, values in sums.items()
        }
        return Partial(self.groups, by_group)


def _add_slab(
    terms: Terms, block: Block, slab: Slab, layouts: list[_Layout], sums: list[dict[str, Any]]
) -> None:
    part = block.cut(slab)
    weight, named = terms(part)
    weights = [flat(each, part.shape) for each in _levels(weight)]
    for layout, totals, own in zip(layouts, sums, named, strict=True):
        slot, runs = layout.slots_of(block, slab, part.shape)
        for name, forecasts in own:
            for index, term in enumerate(forecasts):
                size = first.size if isinstance(first := _levels(term)[0], Bins) else 1
                if name not in totals:
                    shape = len(forecasts), size * len(_levels(term)), layout.slots
                    totals.setdefault(name, np.zeros(shape))
                rows = totals[name][index].reshape(-1, size, layout.slots)
                for row, level in zip(rows, _levels(term), strict=True):
                    _add(row, level, weights[index % len(weights)], slot, runs, part.shape)


def _levels(term: Any) -> list[Any]:
    return term if isinstance(term, list) else [term]


def _add(
    totals: np.ndarray, term: Any, weight: np.ndarray, slot: np.ndarray, runs: Any, shape: Any
) -> None:
    if not isinstance(term, Bins):
        slots.add(totals[0], runs, weight, flat(term() if callable(term) else term, shape))
    elif term.edges is None:
        slots.add_to_bins(totals, slot, weight, flat(term.low, shape), flat(term.high, shape))
    else:
        slots.share(totals, slot, weight, flat(term.low, shape), flat(term.high, shape), term.edges)
