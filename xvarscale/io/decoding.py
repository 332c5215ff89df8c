"""Values for the kernels: unpacked, with NaN for the gaps that xarray leaves as numbers."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

from xvarscale.io import gaps
from xvarscale.io.chunking import streamed

_PACKING_KEYS = ("scale_factor", "add_offset", "_Unsigned")
_MOST_CODES = 4  # distinct floats just outside a valid range that may all mark gaps


def readable(
    array: xr.DataArray, realization: str | None, what: str, *, is_forecast: bool = False
) -> xr.DataArray:
    """Numbers backed by NumPy or Dask, unpacked, with NaN for what is missing.

    A clean forecast comes back as it is, unread. Observations also lose undeclared markers.
    """
    if array.dtype.kind not in "fiu":
        raise TypeError(
            f"{what} holds {array.dtype} values, not numbers; convert it, as with astype(float)"
        )
    array = streamed(array, realization)
    if hasattr(array.data, "magnitude"):
        raise TypeError(f"{what} holds pint quantities; call .pint.dequantify() first")
    attrs = array.attrs
    has_fill = any(np.any(attrs[key] == attrs[key]) for key in gaps.FILL_KEYS if key in attrs)
    if has_fill or any(key in attrs for key in _PACKING_KEYS):
        array = _unpacked(array)
    if mask := masker(array, what):
        data, dtype = array.data, gaps.float_type(array.dtype)
        data = mask(data) if array.chunks is None else data.map_blocks(mask, dtype=dtype)
        array = array.copy(deep=False, data=data)
        array.attrs = {k: value for k, value in array.attrs.items() if k not in gaps.RANGE_KEYS}
    if is_forecast or (data := gaps.without_undeclared(array)) is array.data:
        return array
    return array.copy(deep=False, data=data)


def masker(
    array: xr.DataArray | xr.Variable, doubted: str | None = None
) -> Callable[[np.ndarray], np.ndarray] | None:
    """What puts NaN in a block for the declared gaps that xarray kept; None if there are none.

    Converting units leaves a valid range behind. An array named by `doubted` is then refused.
    """
    holes, limits = _holes(array), gaps.valid_limits(array)
    doubt = None if doubted is None else (doubted, array.encoding)
    return (
        functools.partial(_masked, holes=holes, limits=limits, doubt=doubt)
        if holes or limits
        else None
    )


def _unpacked(array: xr.DataArray) -> xr.DataArray:
    """Decode a variable that was opened with ``mask_and_scale=False``."""
    raw = xr.Variable(array.dims, array.data, array.attrs)
    decoded = xr.decode_cf(
        xr.Dataset({"raw": raw}), decode_times=False, decode_timedelta=False, decode_coords=False
    ).variables["raw"]
    unpacked = array.copy(deep=False, data=decoded.data)
    unpacked.attrs, unpacked.encoding = decoded.attrs, array.encoding | decoded.encoding
    return unpacked


def _holes(array: xr.DataArray | xr.Variable) -> list[tuple[float, float]]:
    """The decoded values of gaps that xarray kept, and how far rounding may move each."""
    encoding = array.encoding
    if gaps.has_integer_gaps(array):
        return [(np.iinfo(np.int64).min, 0)]
    if "dtype" not in encoding or "_Unsigned" in encoding:
        return []
    scale, offset = gaps.packing(encoding)
    half_step = 0.5 * (np.dtype(encoding["dtype"]).kind != "f")
    rounding = gaps.ROUNDING * (array.dtype == np.float32 or not half_step)
    return [
        (float(marker) * scale + offset, abs(scale) * max(half_step, abs(float(marker)) * rounding))
        for marker in gaps.stored_markers(encoding)
        if not any((np.ravel(encoding.get(key, [])) == marker).any() for key in gaps.FILL_KEYS)
    ]


def _masked(
    block: np.ndarray,
    holes: list[tuple[float, float]],
    limits: tuple[float, float] | None,
    doubt: tuple[str, dict[Any, Any]] | None,
) -> np.ndarray:
    block = gaps.with_nan(block, gaps.near_any(block, holes)) if holes else block
    if limits is None:
        return block
    least, most = gaps.extremes(block)
    if limits[0] <= least and most <= limits[1]:
        return block
    invalid = gaps.outside(block, limits)
    if doubt is not None and _may_be_data(block, invalid, limits, doubt[1]):
        raise ValueError(
            f"{doubt[0]} runs from {least:g} to {most:g}, outside its valid range {limits}, as "
            "converted values would. If the range is stale, delete the attributes "
            "valid_range, valid_min and valid_max; if those values are missing, use .where()"
        )
    return gaps.with_nan(block, invalid)


def _may_be_data(
    block: np.ndarray, invalid: np.ndarray, limits: tuple[float, float], encoding: dict[Any, Any]
) -> bool:
    """Whether values outside a range look converted. Codes for gaps are few, or far from it."""
    if not encoding:
        return True
    values, (low, high) = np.unique(block[invalid]), limits
    if (~invalid & ~np.isnan(block)).any():
        values = values[~gaps.outside(values, (2 * low - high, 2 * high - low))]
    if np.dtype(encoding.get("dtype")).kind in "iu":  # then a code is a whole stored number
        scale, offset = gaps.packing(encoding)
        stored = (values.astype(np.float64) - offset) / scale
        return bool((np.abs(stored - stored.round()) > 0.1).any())
    return values.size > _MOST_CODES


def converted(variable: xr.Variable, scale: float, offset: float) -> xr.Variable:
    """``variable * scale + offset`` in float64, where never-written cells stay missing."""
    convert = functools.partial(_convert, scale=scale, offset=offset)
    data = variable.data
    data = convert(data) if variable.chunks is None else data.map_blocks(convert, dtype=np.float64)
    return xr.Variable(variable.dims, data)


def _convert(block: np.ndarray, scale: float, offset: float) -> np.ndarray:
    values = np.array(block, np.float64)
    values[np.abs(values) >= gaps.FLOAT_FILL * (1 - gaps.ROUNDING)] = np.nan
    values *= scale
    values += offset
    return values
