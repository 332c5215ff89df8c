"""The one compilation policy."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache

# numba's cache misses an edit to a function that is called from another file. It keeps code by the
# function's name, so each name carries a checksum of all the kernels.
_SOURCES = zlib.crc32(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py")))))


class _OptionalCache(FunctionCache):
    """A cache on a full disk, or one that is damaged, costs only the time to compile."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with suppress(Exception):
            return super().load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except Exception:
            with suppress(OSError):
                self.flush()  # the index may be damaged, or name code that was never written


def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile on first call, without the GIL, and keep the result on disk.

    Use as ``@kernel`` or ``@kernel(forceinline=True)``. Never pass ``fastmath=True``, which makes
    every test for NaN false: name the flags, as in ``fastmath={"reassoc"}``.
    """
    if function is None:
        return lambda function: kernel(function, **options)
    function.__qualname__ += f"_{_SOURCES:08x}"
    options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    compiled: Any = numba.njit(**options)(function)
    with suppress(RuntimeError):  # nowhere to write: compile in every process instead
        compiled._cache = _OptionalCache(function)
    return compiled


# Kernels that allocate nothing need no reference counts, and a step, which only other kernels call,
# needs no wrapper for Python. Both compile much faster without.
driver = partial(kernel, _nrt=False)
step = partial(driver, no_cpython_wrapper=True)
