"""The one compilation policy."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numba


def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile on first call, without the GIL, and keep the result on disk.

    Use as ``@kernel`` or ``@kernel(forceinline=True)``. Never pass ``fastmath=True``, which makes
    every test for NaN false: name the flags, as in ``fastmath={"reassoc"}``.
    """
    if function is None:
        return lambda function: kernel(function, **options)
    options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    compiled = numba.njit(**options)(function)
    with suppress(RuntimeError):  # nowhere to write: compile in every process instead
        compiled.enable_caching()
    return compiled


# Kernels that allocate nothing need no reference counts, and a step, which only other kernels call,
# needs no wrapper for Python. Both compile much faster without.
driver = partial(kernel, _nrt=False)
step = partial(driver, no_cpython_wrapper=True)
