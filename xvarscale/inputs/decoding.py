"""Missing values that xarray's decoding leaves as numbers."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xvarscale.inputs.chunking import streamed

FLOAT_FILL = 9.969209968386869e36  # what netCDF leaves in cells that were never written
# Bytes have no such value: netCDF treats all 256 as data.
_INTEGER_FILLS = {
    "i2": -32767,
    "u2": 65535,
    "i4": -2147483647,
    "u4": 4294967295,
    "i8": -9223372036854775806,
    "u8": 18446744073709551614,
}
_FILL_KEYS = ("_FillValue", "missing_value")
_PACKING_KEYS = ("scale_factor", "add_offset", "_Unsigned")
RANGE_KEYS = ("valid_range", "valid_min", "valid_max")


def readable(array: xr.DataArray, realization: str | None, what: str) -> xr.DataArray:
    """Numbers backed by NumPy or Dask, unpacked, with NaN for what the file marks as missing.

    Clean input comes back as it is, unread.
    """
    if array.dtype.kind not in "fiu":
        raise TypeError(
            f"{what} holds {array.dtype} values, not numbers; convert it, as with astype(float)"
        )
    if not array.variable._in_memory:
        array = streamed(array, realization)
    if hasattr(array.data, "magnitude"):
        raise TypeError(f"{what} holds pint quantities; call .pint.dequantify() first")
    attrs = array.attrs
    has_fill = any(np.any(attrs[key] == attrs[key]) for key in _FILL_KEYS if key in attrs)
    if has_fill or any(key in attrs for key in _PACKING_KEYS):
        array = _unpacked(array)
    hole, limits = _hole(array), valid_limits(array)
    if hole is None and limits is None:
        return array
    # Arithmetic keeps the attributes and drops the encoding, so the range may be stale.
    doubt = None if array.encoding else what
    mask = functools.partial(_masked, hole=hole, limits=limits, doubt=doubt)
    if array.chunks is None:
        data = mask(array.data)
    else:
        data = array.data.map_blocks(mask, dtype=_float_type(array.dtype))
    array = array.copy(deep=False, data=data)
    array.attrs = {key: value for key, value in array.attrs.items() if key not in RANGE_KEYS}
    return array


def _unpacked(array: xr.DataArray) -> xr.DataArray:
    """Decode a variable that was opened with ``mask_and_scale=False``."""
    raw = xr.Variable(array.dims, array.data, array.attrs)
    decoded = xr.decode_cf(
        xr.Dataset({"raw": raw}), decode_times=False, decode_timedelta=False, decode_coords=False
    ).variables["raw"]
    unpacked = array.copy(deep=False, data=decoded.data)
    unpacked.attrs, unpacked.encoding = decoded.attrs, array.encoding | decoded.encoding
    return unpacked


def _packing(array: xr.DataArray | xr.Variable) -> tuple[float, float]:
    encoding = array.encoding
    scale, offset = encoding.get("scale_factor", 1), encoding.get("add_offset", 0)
    return float(np.ravel(scale)[0]), float(np.ravel(offset)[0])


def default_fill(encoding: Mapping[Any, Any]) -> float | None:
    """The stored number that netCDF leaves in cells that were never written. zarr has none.

    In plain floats the kernels know it, which saves a pass; unpacking would disguise it.
    """
    stored, is_zarr = np.dtype(encoding["dtype"]), "compressors" in encoding
    if is_zarr or (stored.kind == "f" and not encoding.keys() & {"scale_factor", "add_offset"}):
        return None
    return FLOAT_FILL if stored.kind == "f" else _INTEGER_FILLS.get(stored.str[1:])


def has_integer_gaps(array: xr.DataArray | xr.Variable) -> bool:
    """Whether xarray took a count of days for a duration, whose gaps are the smallest int64."""
    return array.dtype == np.int64 and any(array.encoding.get(k) is not None for k in _FILL_KEYS)


def _hole(array: xr.DataArray) -> tuple[float, float] | None:
    """The decoded value of a missing cell that xarray kept, and how far rounding may move it."""
    encoding = array.encoding
    if has_integer_gaps(array):
        return np.iinfo(np.int64).min, 0
    if "dtype" not in encoding or "_Unsigned" in encoding:
        return None
    stored, (scale, offset) = np.dtype(encoding["dtype"]), _packing(array)
    fill = _overlooked_marker(encoding.get("missing_value"), stored)
    if fill is None and encoding.get("_FillValue") is None:
        fill = default_fill(encoding)
    if fill is None:
        return None
    if stored.kind == "f":
        return fill * scale + offset, abs(fill * scale) * 1e-6
    return fill * scale + offset, abs(scale) * max(0.5, abs(fill) * 2e-7 * (array.dtype == "f4"))


def _overlooked_marker(marker: object, stored: np.dtype) -> float | None:
    """A ``missing_value`` that equals no stored number: text, or a double among float32."""
    if isinstance(marker, str):
        number = float(pd.to_numeric(marker, errors="coerce"))
        return number if np.isfinite(number) else None
    if isinstance(marker, float) and stored == np.float32 and abs(marker) < 1e38:
        return float(marker) if float(np.float32(marker)) != marker else None
    return None


def valid_limits(array: xr.DataArray | xr.Variable) -> tuple[float, float] | None:
    """The lowest and highest value that a variable's attributes allow, unpacked."""
    attrs = array.attrs
    given = [np.ravel(attrs[key]) for key in RANGE_KEYS if key in attrs]
    if not given or any(limit.dtype.kind not in "fiu" for limit in given):
        return None
    whole = np.ravel(attrs.get("valid_range", (-np.inf, np.inf)))
    low = float(np.ravel(attrs.get("valid_min", whole[0]))[0])
    high = float(np.ravel(attrs.get("valid_max", whole[-1]))[0])
    limit_type = given[0].dtype
    if "dtype" not in array.encoding and array.dtype.kind == "f" and limit_type.itemsize <= 2:
        return None  # packed limits, left behind by arithmetic that dropped the packing
    scale, offset = _packing(array)
    if (scale, offset) == (1, 0):
        if array.dtype == np.float32:  # the data were rounded like this when they were written
            with np.errstate(over="ignore"):
                low, high = float(np.float32(low)), float(np.float32(high))
        return low, high
    if limit_type.kind != "f" or limit_type == array.encoding.get("dtype"):  # in packed units
        low, high = sorted((low * scale + offset, high * scale + offset))
    return low - abs(scale) / 2, high + abs(scale) / 2


def _float_type(dtype: np.dtype) -> np.dtype:
    return dtype if dtype.kind == "f" else np.dtype(np.float64)


def _masked(
    block: np.ndarray,
    hole: tuple[float, float] | None,
    limits: tuple[float, float] | None,
    doubt: str | None,
) -> np.ndarray:
    if not block.size:
        return block
    # The extremes clear most blocks, without a temporary of their size.
    least, most = float(np.fmin.reduce(block, None)), float(np.fmax.reduce(block, None))
    missing = np.zeros((), bool)
    if hole is not None and least <= hole[0] + hole[1] and most >= hole[0] - hole[1]:
        value, reach = np.float64(hole[0]), hole[1]
        missing = (block >= value - reach) & (block <= value + reach)
    if limits is not None and (least < limits[0] or most > limits[1]):
        if doubt is not None:
            raise ValueError(
                f"{doubt} runs from {least:g} to {most:g}, outside its valid range {limits}, and "
                "is not as read from a file. If the range is stale, delete the attributes "
                "valid_range, valid_min and valid_max; if those values are missing, use .where()"
            )
        missing = missing | (block < np.float64(limits[0])) | (block > np.float64(limits[1]))
    if not missing.any():
        return block
    return np.where(missing, np.nan, block.astype(_float_type(block.dtype), copy=False))


def converted(variable: xr.Variable, scale: float, offset: float) -> xr.Variable:
    """``variable * scale + offset`` in float64, where never-written cells stay missing."""
    convert = functools.partial(_convert, scale=scale, offset=offset)
    data = variable.data
    data = convert(data) if variable.chunks is None else data.map_blocks(convert, dtype=np.float64)
    return xr.Variable(variable.dims, data)


def _convert(block: np.ndarray, scale: float, offset: float) -> np.ndarray:
    values = np.array(block, np.float64)
    values[np.abs(values) >= FLOAT_FILL * (1 - 1e-6)] = np.nan
    values *= scale
    values += offset
    return values
