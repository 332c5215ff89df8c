"""Telling running totals from amounts per step.

Attributes cannot do it alone: many files have none, and ``diff`` and ``cumsum`` keep the old ones.
"""

import functools
import math
import re
from collections.abc import Hashable, Iterator
from typing import Literal

import numpy as np
import xarray as xr

from xvarscale.cases import DATA_LIMIT
from xvarscale.conventions.coordinates import chunk_count, read
from xvarscale.conventions.roles import TABLE
from xvarscale.io.chunking import streamed

Course = Literal["totals", "restarting totals", "amounts"]

_MARKS, _UNLESS = (re.compile("|".join(TABLE["amounts"][key]), re.I) for key in ("marks", "unless"))
_BLOCKS = 3  # of a lazy array, spread over it
_SERIES = 4096  # of each block
_STEPS = 250  # of each series
_ENOUGH_RISES = 20  # amounts per step rise so often without a fall once in a million times
_PACKING_NOISE = 0.02  # falls, as a share of the rises


def is_amount(array: xr.DataArray) -> bool:
    """Whether a variable's names or units say that it adds up over time, as rain does."""
    keys = ("standard_name", "long_name", "units")
    return _are_of_an_amount(str(array.name), *(str(array.attrs.get(key, "")) for key in keys))


@functools.lru_cache(maxsize=1024)
def _are_of_an_amount(*words: str) -> bool:
    return any(map(_MARKS.search, words)) and not any(map(_UNLESS.search, words))


def is_often_total(array: xr.DataArray) -> bool:
    """Whether its producers sum a variable since the start."""
    is_declared = array.attrs.get("GRIB_stepType") == "accum"
    return is_declared or (array.name in TABLE["amounts"]["often_totals"] and is_amount(array))


def course(array: xr.DataArray, dim: Hashable, order: xr.Variable | None = None) -> Course | None:
    """How a sample of the values runs along a dim, sorted by `order`; None if it cannot tell."""
    if array.sizes[dim] < 2 or not array.size or array.dtype.kind not in "fiu":
        return None
    series = np.concatenate(list(_some_series(array, dim)), axis=1, dtype=np.float64)
    if order is not None and order.dims == (dim,):
        series = series[np.argsort(read(order)[:_STEPS])]
    steps = np.diff(np.where(np.abs(series) < DATA_LIMIT, series, np.nan), axis=0)
    rises, falls = steps[steps > 0], -steps[steps < 0]
    if falls.sum() <= _PACKING_NOISE * rises.sum():
        return "totals" if rises.size >= _ENOUGH_RISES else None
    if -series[series < 0].sum() > _PACKING_NOISE * series[series > 0].sum():
        return None  # totals of a flux that has either sign, such as evaporation, do fall
    # Amounts fall as often as they rise.
    is_sawtooth = 4 * (falls > _PACKING_NOISE * falls.mean()).sum() + _ENOUGH_RISES < rises.size
    return "restarting totals" if is_sawtooth else "amounts"


def _some_series(array: xr.DataArray, dim: Hashable) -> Iterator[np.ndarray]:
    """Values by lead and case, from a few blocks."""
    variable = streamed(array.isel({dim: slice(_STEPS)}), str(dim)).variable.transpose(dim, ...)
    blocks = [variable.data]
    if chunk_count(variable):
        counts = variable.data.numblocks[1:]
        spots = np.unique(np.linspace(0, math.prod(counts) - 1, _BLOCKS).astype(int))
        blocks = [variable.data.blocks[:, *np.unravel_index(spot, counts)] for spot in spots]
    for block in blocks:
        side = _SERIES ** (1 / max(sum(size > 1 for size in block.shape[1:]), 1))
        thin = block[:, *(slice(None, None, math.ceil(size / side)) for size in block.shape[1:])]
        yield read(xr.Variable(variable.dims, thin)).reshape(len(thin), -1)
