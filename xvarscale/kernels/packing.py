"""Unpacking stored integers in one pass, where NumPy takes five."""

from __future__ import annotations

import numpy as np

from xvarscale.kernels.compiled import driver


@driver
def scale_and_shift(
    stored: np.ndarray, scale: float, offset: float, missing: float, out: np.ndarray
) -> None:
    """``stored * scale + offset``, on flat arrays. Each step is rounded as xarray rounds it."""
    kind = out.dtype.type
    for i in range(len(out)):
        value = kind(kind(stored[i]) * scale) + offset
        out[i] = np.nan if stored[i] == missing else value
