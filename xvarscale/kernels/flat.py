"""Calling small compiled formulas, which loop over flat arrays, on arrays of any shape."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


def per_case(formula: Callable[..., None], arrays: Sequence[Any], *numbers: float) -> np.ndarray:
    """What ``formula(out, *arrays, *numbers)`` writes, in the shape of the arrays together."""
    out = np.empty(np.broadcast(*arrays).shape)
    formula(out.reshape(-1), *(flat(array, out.shape) for array in arrays), *map(float, numbers))
    return out


def flat(values: Any, shape: tuple[int, ...], dtype: type = np.float64) -> np.ndarray:
    """``values`` for every case, in C order and read-only, so that a formula compiles once."""
    whole = values if np.shape(values) == shape else np.broadcast_to(values, shape)
    result: np.ndarray = np.ascontiguousarray(whole, dtype).reshape(-1)
    result.setflags(write=False)
    return result
