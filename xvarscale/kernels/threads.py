"""Threads for data that is already in memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numba

Item = TypeVar("Item")
Result = TypeVar("Result")


def cores() -> int:
    """The cores this process may use; ``NUMBA_NUM_THREADS`` sets another number."""
    return int(numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]


def run_in_threads(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> list[Result]:
    """Map ``function`` over ``items``, in order."""
    items = list(items)
    if threads == 1 or len(items) < 2:
        return [function(item) for item in items]
    # A pool per call survives a fork, and concurrent fits do not queue behind each other.
    pool = ThreadPoolExecutor(threads)
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)  # Ctrl-C waits only for the items under way
