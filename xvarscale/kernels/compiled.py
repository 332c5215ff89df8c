"""The one compilation policy."""

from __future__ import annotations

import gc
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
from numba.core import event

from xvarscale._compat import cache_on_disk

# numba's cache misses an edit to a function that is called from another file. It keeps code by the
# function's name, so each name carries a checksum of all the kernels.
_SOURCES = zlib.crc32(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py")))))


@cache
def _say_why_it_waits() -> None:
    """Only where someone is watching: a scheduled job that succeeds stays silent."""
    is_notebook = "ipykernel" in sys.modules
    if is_notebook or (sys.stderr and sys.stderr.isatty()):
        message = "xvarscale: compiling for first use (some seconds); later runs reuse the result."
        print(message, file=sys.stdout if is_notebook else sys.stderr)


class _WhileCompiling(event.Listener):
    """Nearly all that the compiler makes lives on, so collecting garbage meanwhile is waste."""

    def __init__(self) -> None:
        self.was_collecting: list[bool] = []  # at each depth; numba compiles under one lock

    def on_start(self, started: Any) -> None:
        self.was_collecting.append(gc.isenabled())
        if started.data["dispatcher"].__module__.startswith("xvarscale."):
            _say_why_it_waits()
            gc.disable()

    def on_end(self, ended: Any) -> None:
        if self.was_collecting and self.was_collecting.pop():
            gc.enable()


event.register("numba:compile", _WhileCompiling())


def driver(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """A kernel that Python calls: compiled on first use, kept on disk, and run without the GIL.

    Kernels cannot allocate, which makes them much faster to compile and to load. Never pass
    ``fastmath=True``, which makes every test for NaN false: name the flags, as in ``{"reassoc"}``.
    """
    if function is None:
        return partial(driver, **options)
    function.__qualname__ += f"_{_SOURCES:08x}"
    options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
    compiled: Any = numba.njit(**options)(function)
    with suppress(RuntimeError):  # nowhere to write: compile in every process instead
        cache_on_disk(compiled)
    return compiled


step = partial(driver, no_cpython_wrapper=True)  # a kernel that only other kernels call
