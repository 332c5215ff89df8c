"""From stored numbers to values, with NaN for every gap. All readers take their rules from here."""

import bisect
import functools
import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xvarscale.cases import NEVER_WRITTEN
from xvarscale.conventions.units import is_temperature
from xvarscale.io.chunking import streamed

_PACKING_KEYS = ("scale_factor", "add_offset", "_Unsigned")
_MOST_CODES = 4  # distinct floats just outside a valid range that may all mark gaps
FILL_KEYS = ("_FillValue", "missing_value")
RANGE_KEYS = ("valid_range", "valid_min", "valid_max")
ROUNDING = 2e-7  # of a number that has been a float32

# What producers write for a gap without saying so.
_HUGE = (1e20, 9.999e20, 1e30, 9.99e33, 1e34, 1e35, 1e36, NEVER_WRITTEN, 1e37, 1e38, 3.4028235e38)
_NINES = (999, 999.9, 999.99, 9999, 9999.9, 9999.99, 99999, 99999.9, 999999, 9999999, 32767)
_NEGATED = (99, 99.9, 99.99, 8888, 32768, 9.99e8, 2147483647, 9e33, *_NINES, *_HUGE)
_SELDOM_DATA = (*_HUGE, *(-marker for marker in _NEGATED))
_MARKERS = (*_SELDOM_DATA, *_NINES)
_NEVER_FORECAST = tuple(marker for marker in _SELDOM_DATA if abs(marker) >= 999)
_CAPPED_AT_NINES = re.compile(r"\bvis|ceil|cloud.base", re.I)  # 9999 is "10 km or more"
MOST_SURVEYED = 2**20  # values; a survey keeps Dask from fusing their read with their use
_CORNER = 512  # values that a survey looks at
_SLAB = 2**18  # values that stay in the cache from one pass to the next


def readable(
    array: xr.DataArray, realization: str | None, what: str, *, is_forecast: bool = False
) -> xr.DataArray:
    """Numbers backed by NumPy or Dask, unpacked, with NaN for what is missing.

    A large, clean forecast comes back as it is, unread.
    """
    if array.dtype.kind == "m" and (unit := array.encoding.get("units")):  # as frost days may be
        counts = streamed(array, realization) / pd.Timedelta(1, unit).to_timedelta64()
        array = counts.assign_attrs(array.attrs, units=unit)
    if array.dtype.kind not in "fiu":
        raise TypeError(
            f"{what} holds {array.dtype} values, not numbers; convert it, as with astype(float)"
        )
    array = streamed(array, realization)
    if hasattr(array.data, "magnitude"):
        raise TypeError(f"{what} holds pint quantities; call .pint.dequantify() first")
    attrs = array.attrs
    has_fill = any(np.any(attrs[key] == attrs[key]) for key in FILL_KEYS if key in attrs)
    if has_fill or any(key in attrs for key in _PACKING_KEYS):
        array = _unpacked(array)
    if mask := masker(array, what):
        array = array.copy(deep=False, data=_each_block(mask, array.data))
        array.attrs = {k: value for k, value in array.attrs.items() if k not in RANGE_KEYS}
    if (data := _without_undeclared(array, is_forecast)) is array.data:
        return array
    return array.copy(deep=False, data=data)


def masker(
    array: xr.DataArray | xr.Variable, doubted: str | None = None
) -> Callable[[np.ndarray], np.ndarray] | None:
    """What puts NaN in a block for the declared gaps that xarray kept; None if there are none.

    Converting units leaves a valid range behind. An array named by `doubted` is then refused.
    """
    holes, limits = _holes(array), valid_limits(array)
    if not holes and not limits:
        return None
    doubt = None if doubted is None else (doubted, array.encoding)
    return functools.partial(_masked, holes=holes, limits=limits, doubt=doubt)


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
    if has_integer_gaps(array):
        return [(np.iinfo(np.int64).min, 0)]
    if "dtype" not in encoding or "_Unsigned" in encoding:
        return []
    scale, offset = packing(encoding)
    half_step = 0.5 * (np.dtype(encoding["dtype"]).kind != "f")
    rounding = ROUNDING * (array.dtype == np.float32 or not half_step)
    return [
        (float(marker) * scale + offset, abs(scale) * max(half_step, abs(float(marker)) * rounding))
        for marker in stored_markers(encoding)
        if not any((np.ravel(encoding.get(key, [])) == marker).any() for key in FILL_KEYS)
    ]


def _masked(
    block: np.ndarray,
    holes: list[tuple[float, float]],
    limits: tuple[float, float] | None,
    doubt: tuple[str, dict[Any, Any]] | None,
) -> np.ndarray:
    block = with_nan(block, near_any(block, holes)) if holes else block
    if limits is None:
        return block
    least, most = extremes(block)
    if limits[0] <= least and most <= limits[1]:
        return block
    invalid = outside(block, limits)
    if doubt is not None and _may_be_data(block, invalid, limits, doubt[1]):
        raise ValueError(
            f"{doubt[0]} runs from {least:g} to {most:g}, outside its valid range {limits}, as "
            "converted values would. If the range is stale, delete the attributes "
            "valid_range, valid_min and valid_max; if those values are missing, use .where()"
        )
    return with_nan(block, invalid)


def _may_be_data(
    block: np.ndarray, invalid: np.ndarray, limits: tuple[float, float], encoding: dict[Any, Any]
) -> bool:
    """Whether values outside a range look converted. Codes for gaps are few, or far from it."""
    if not encoding:
        return True
    values, (low, high) = np.unique(block[invalid]), limits
    if (~invalid & ~np.isnan(block)).any():
        values = values[~outside(values, (2 * low - high, 2 * high - low))]
    if np.dtype(encoding.get("dtype")).kind in "iu":  # then a code is a whole stored number
        scale, offset = packing(encoding)
        stored = (values.astype(np.float64) - offset) / scale
        return bool((np.abs(stored - stored.round()) > 0.1).any())
    return values.size > _MOST_CODES


def converted(variable: xr.Variable, scale: float, offset: float) -> xr.Variable:
    """``variable * scale + offset`` in float64, where never-written cells stay missing."""
    convert = functools.partial(_convert, scale=scale, offset=offset)
    return xr.Variable(variable.dims, _each_block(convert, variable.data, dtype=np.float64))


def _each_block(function: Callable, data: Any, *scalars: Any, dtype: Any = None) -> Any:
    """Apply a function now, or to each Dask chunk, which all become floats as any may hold NaN."""
    if isinstance(data, np.ndarray):
        return function(data, *scalars)
    import dask.array as da

    meta, axes = np.empty((0,) * data.ndim, dtype or float_type(data.dtype)), (*range(data.ndim),)
    operands = [part for scalar in scalars for part in (scalar, ())]
    task = functools.partial(_as_type, meta.dtype, function)
    result = da.blockwise(task, axes, data, axes, *operands, meta=meta, align_arrays=False)
    if not scalars:  # for `Blocks`, which takes this step in its own task
        result.last_step = task, data
    return result


def _as_type(dtype: np.dtype, function: Callable, *blocks: np.ndarray) -> np.ndarray:
    return function(*map(np.asarray, blocks)).astype(dtype, copy=False)


def _convert(block: np.ndarray, scale: float, offset: float) -> np.ndarray:
    values = np.array(block, np.float64)
    values[np.abs(values) >= NEVER_WRITTEN * (1 - ROUNDING)] = np.nan
    values *= scale
    values += offset
    return values


def stored_markers(encoding: Mapping[Any, Any]) -> tuple[np.generic, ...]:
    """The stored numbers that a file declares as gaps, or that netCDF leaves in unwritten cells."""
    stored, fill = np.dtype(encoding["dtype"]), encoding.get("_FillValue")
    markers = [
        _default_fill(encoding) if fill is None else fill,
        *pd.to_numeric(np.ravel(encoding.get("missing_value", [])), errors="coerce"),
    ]
    return tuple({stored.type(marker) for marker in markers if _can_hold(stored, marker)})


def _default_fill(encoding: Mapping[Any, Any]) -> Any:
    """The stored number that netCDF leaves in cells that were never written. zarr has none.

    In plain floats the kernels know it, which saves a pass; unpacking would disguise it.
    """
    stored, is_zarr = np.dtype(encoding["dtype"]), "compressors" in encoding
    if is_zarr or (stored.kind == "f" and not encoding.keys() & {"scale_factor", "add_offset"}):
        return None
    from netCDF4 import default_fillvals

    return default_fillvals.get(stored.str[1:]) if stored.itemsize > 1 else None  # bytes have none


def _can_hold(dtype: np.dtype, marker: Any) -> bool:
    if dtype.kind not in "fiu" or not isinstance(marker, int | float | np.number):
        return False
    if dtype.kind == "f":
        return bool(np.isinf(marker)) or abs(float(marker)) <= float(np.finfo(dtype).max)
    return bool(np.iinfo(dtype).min <= marker <= np.iinfo(dtype).max and marker == int(marker))


def has_integer_gaps(array: xr.DataArray | xr.Variable) -> bool:
    """Whether xarray took a count of days for a duration, whose gaps are the smallest int64."""
    return array.dtype == np.int64 and any(array.encoding.get(k) is not None for k in FILL_KEYS)


def packing(encoding: Mapping[Any, Any]) -> tuple[float, float]:
    """The scale and offset from stored numbers to values."""
    scale, offset = encoding.get("scale_factor", 1), encoding.get("add_offset", 0)
    return float(np.ravel(scale)[0]), float(np.ravel(offset)[0])


def valid_limits(array: xr.DataArray | xr.Variable) -> tuple[float, float] | None:
    """The lowest and highest value that a variable's attributes allow, unpacked."""
    encoding = array.encoding
    given = {key: np.ravel(array.attrs[key]) for key in RANGE_KEYS if key in array.attrs}
    if not given or any(limit.dtype.kind not in "fiu" for limit in given.values()):
        return None
    limit_type = next(iter(given.values())).dtype
    if "dtype" not in encoding and array.dtype.kind == "f" and limit_type.itemsize <= 2:
        return None  # packed limits, left behind by arithmetic that dropped the packing
    if "_Unsigned" in encoding and "dtype" in encoding and limit_type.kind != "f":
        kind = "u" if str(encoding["_Unsigned"]).lower() == "true" else "i"
        meant = f"{kind}{np.dtype(encoding['dtype']).itemsize}"
        given = {key: limit.astype(meant) for key, limit in given.items()}
    whole = given.get("valid_range", (-np.inf, np.inf))
    low, high = float(given.get("valid_min", whole)[0]), float(given.get("valid_max", whole)[-1])
    scale, offset = packing(encoding)
    if (scale, offset) == (1, 0):
        if array.dtype == np.float32:  # the data were rounded like this when they were written
            with np.errstate(over="ignore"):
                low, high = float(np.float32(low)), float(np.float32(high))
        return low, high
    if limit_type.kind != "f" or limit_type == encoding.get("dtype"):  # in packed units
        low, high = sorted((low * scale + offset, high * scale + offset))
    return low - abs(scale) / 2, high + abs(scale) / 2


def outside(values: np.ndarray, limits: tuple[float, float]) -> np.ndarray:
    """Where values are below the first limit or above the second."""
    return (values < np.float64(limits[0])) | (values > np.float64(limits[1]))


def with_nan(values: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """A copy with NaN where values are `missing`, or the values themselves if none is."""
    if not missing.any():
        return values
    return np.where(missing, np.nan, values.astype(float_type(values.dtype), copy=False))


def float_type(dtype: np.dtype) -> np.dtype:
    """The dtype that holds these values and NaN."""
    return dtype if dtype.kind == "f" else np.dtype(np.float64)


def extremes(values: np.ndarray) -> tuple[float, float]:
    """The least and the greatest value but NaN. They clear most blocks, with no temporary."""
    if 0 < values.size <= _SLAB:
        return float(np.fmin.reduce(values, None)), float(np.fmax.reduce(values, None))
    least, most = np.inf, -np.inf
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    for slab in np.nditer(values, flags, buffersize=_SLAB):
        least, most = min(least, np.fmin.reduce(slab)), max(most, np.fmax.reduce(slab))
    return float(least), float(most)


def near_any(values: np.ndarray, spans: Iterable[tuple[float, float]]) -> np.ndarray:
    """Where values are within reach of a number, for `spans` of such a number and its reach."""
    (least, most), found = extremes(values), np.zeros((), bool)
    for centre, reach in spans:
        if least - reach <= centre <= most + reach:
            low, high = np.float64(centre - reach), np.float64(centre + reach)
            found = found | ((values >= low) & (values <= high))
    return found


def _without_undeclared(array: xr.DataArray, is_forecast: bool) -> Any:
    """The data, with NaN for -999 and its kin, whatever the chunks.

    An observation is data if the first values reach at least half way to it from 0. A large
    forecast is not searched, as that would be a second read of the ensemble.
    """
    data, attrs, is_small = array.data, array.attrs, array.size <= MOST_SURVEYED
    if is_forecast:
        return _each_block(functools.partial(_without, _NEVER_FORECAST), data) if is_small else data
    is_degrees = is_temperature(attrs.get("units"))
    markers = _MARKERS if is_degrees or is_small else _SELDOM_DATA
    if _CAPPED_AT_NINES.search(f"{array.name} {attrs.get('standard_name')}"):
        markers = tuple(marker for marker in markers if marker < 0 or marker in _HUGE)
    if isinstance(data, np.ndarray) and not _is_any(data, markers).any():
        return data  # which spares the survey
    reach = [_survey(data)] if is_small and not is_degrees else []
    return _each_block(functools.partial(_without, markers), data, *reach)


def _without(markers: tuple[float, ...], values: np.ndarray, reach: Any = 0j) -> np.ndarray:
    """Mask the `markers` that lie far beyond the variable's `reach`."""
    missing = _is_any(values, markers)
    if missing.any():
        missing = missing & outside(values / 2, (reach.real, reach.imag))
    return with_nan(values, missing)


def _survey(data: Any) -> Any:
    """The `_reach` of a corner, so that few chunks wait for it and their sizes do not matter."""

    def count(side: int) -> int:
        return math.prod(min(side, length) for length in data.shape)

    side = bisect.bisect(range(1, _CORNER + 1), _CORNER, key=count)
    corner = data[(*[slice(side)] * data.ndim, ...)]
    if isinstance(corner, np.ndarray):
        return _reach(corner)
    return corner.map_blocks(_reach, drop_axis=list(range(data.ndim)), meta=np.array(0j))


def _reach(values: np.ndarray) -> np.ndarray:
    """How far sure data reach below and above 0, as one complex number, which broadcasts."""
    least, most = extremes(with_nan(values, _is_any(values, _MARKERS) | np.isinf(values)))
    return np.array(complex(min(least, 0), max(most, 0)))


def _is_any(values: np.ndarray, markers: tuple[float, ...]) -> np.ndarray:
    return near_any(values, _with_rounding(markers))


@functools.cache
def _with_rounding(markers: tuple[float, ...]) -> list[tuple[float, float]]:
    return [(marker, ROUNDING * abs(marker)) for marker in markers]
