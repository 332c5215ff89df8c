"""Threads for data that is already in memory."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import cache
from threading import Lock, get_ident
from typing import Any, TypeVar

import numba

Item = TypeVar("Item")
Result = TypeVar("Result")

_BLAS_LOCK = Lock()
_blas_limits: list[Any] = []  # an entry for each caller of `without_blas_threads`


def cores() -> int:
    """The cores this process may use; ``NUMBA_NUM_THREADS`` sets another number."""
    return int(numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]


def run_in_threads(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> list[Result]:
    """Map ``function`` over ``items``, in order. The calling thread is one of the ``threads``."""
    items = list(items)
    helpers = min(threads, len(items)) - 1
    if helpers < 1:
        return [function(item) for item in items]
    waiting, results = enumerate(items), {}

    def work() -> None:
        try:
            for index, item in waiting:
                results[index] = function(item)
        finally:
            list(waiting)  # so that an error or Ctrl-C waits only for the items under way

    started = []
    with suppress(RuntimeError):  # once the main thread has ended, this one must work alone
        for _ in range(helpers):
            started.append(_pool().submit(work))
    try:
        work()
    finally:
        started = [helper for helper in started if not helper.cancel()]  # busy with other calls
        wait(started)
    for helper in started:
        helper.result()
    return [results[index] for index in range(len(items))]


def once_per_thread(make: Callable[[], Result]) -> Callable[[], Result]:
    """``make``, whose result each thread keeps for all the items that it takes."""
    made = cache(lambda _thread: make())
    return lambda: made(get_ident())


@contextmanager
def without_blas_threads() -> Iterator[None]:
    """BLAS gains nothing on small matrices, and its idle threads spin on the cores that ours need.

    The limit holds for the process, so the first caller sets it and the last one lifts it.
    """
    with _BLAS_LOCK:
        _blas_limits.append(None if _blas_limits else _blas().limit(limits=1))
    try:
        yield
    finally:
        with _BLAS_LOCK:
            if first := _blas_limits.pop():
                first.restore_original_limits()


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@cache
def _pool() -> ThreadPoolExecutor:
    """Threads that are kept, as starting one takes as long as reading 20 MB."""
    return ThreadPoolExecutor(max(cores() - 1, 1), "xvarscale")


if hasattr(os, "register_at_fork"):  # a child has none of its parent's threads
    os.register_at_fork(after_in_child=_pool.cache_clear)
