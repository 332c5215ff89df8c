"""The one compilation policy."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba


def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile on first call, without the GIL, and keep the result on disk.

    Use as ``@kernel`` or ``@kernel(inline="always")``. Never pass ``fastmath=True``, which makes
    every test for NaN false: name the flags, as in ``fastmath={"reassoc"}``.
    """
    if function is None:
        return lambda function: kernel(function, **options)
    compiled = numba.njit(nogil=True, error_model="numpy", **options)(function)
    with suppress(RuntimeError):  # nowhere to write: compile in every process instead
        compiled.enable_caching()
    return compiled
