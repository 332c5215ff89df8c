"""Adding up a Dask array of sums, in memory that does not grow with its length.

In a plain tree, every level holds sums that wait for their neighbours. Here only small batches of
blocks are added in a tree. The batches then join a running total, one by one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product
from typing import Any

import numpy as np

BATCH = 16  # blocks: enough that a running total, which is serial, keeps up with many workers
RUN = 64  # sums in one running total, which bounds how many can queue for it


def add_up(add: Callable[[list[Any]], Any], blocks: Any, axes: tuple[int, ...], fan_in: int) -> Any:
    """Reduce a Dask array of objects along ``axes``, at most ``fan_in`` in a task."""
    import dask.array as da
    from dask.base import tokenize
    from dask.highlevelgraph import HighLevelGraph

    name = f"add-sums-{tokenize(add, blocks.name, axes, fan_in)}"
    tasks: dict[Any, Any] = {}

    def added(keys: Sequence[Any]) -> Any:
        if len(keys) == 1:
            return keys[0]
        key = (f"partial-{name}", len(tasks))
        tasks[key] = (add, list(keys))
        return key

    kept = [axis for axis in range(blocks.ndim) if axis not in axes]
    for cell in np.ndindex(*(blocks.numblocks[axis] for axis in kept)):
        fixed = dict(zip(kept, cell, strict=True))
        along = ([fixed[a]] if a in fixed else range(n) for a, n in enumerate(blocks.numblocks))
        tasks[name, *cell] = _total(added, list(product([blocks.name], *along)), fan_in)
    graph = HighLevelGraph.from_collections(name, tasks, dependencies=[blocks])
    chunks = tuple(blocks.chunks[axis] for axis in kept)
    return da.Array(graph, name, chunks, meta=np.empty((0,) * len(kept), object))


def _total(added: Callable[[Sequence[Any]], Any], keys: list[Any], fan_in: int) -> Any:
    blocks_in_each = 1
    while blocks_in_each < BATCH:
        keys = [added(group) for group in _groups(keys, fan_in)]
        blocks_in_each *= fan_in
    while len(keys) > 1:
        keys = [reduce(lambda total, key: added([total, key]), run) for run in _groups(keys, RUN)]
    return keys[0]


def _groups(keys: list[Any], size: int) -> list[list[Any]]:
    return [keys[first : first + size] for first in range(0, len(keys), size)]
