"""Labels and metadata for calibrated forecasts."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr

from xvarscale.cases import CALIBRATED, Data
from xvarscale.model.attaching import without_model
from xvarscale.verbs.applying import Applied
from xvarscale.version import __version__

# Widened values would wrap around the input's packing, or be masked by its range.
_STALE = {
    *("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned"),
    *("valid_range", "valid_min", "valid_max", "actual_range", "least_significant_digit"),
    *("coordinates", "ancillary_variables"),
}
_REFERENCES = ("grid_mapping", "cell_measures", "bounds", "climatology", "formula_terms")
_COMPRESSION = ("zlib", "complevel", "shuffle")


def float_dtype(array: xr.DataArray) -> np.dtype:
    """The dtype of the outputs: the input's float type, and float64 for integers."""
    return np.dtype(np.float32 if array.dtype.kind == "f" and array.dtype.itemsize < 8 else float)


def label(values: xr.Variable, like: xr.DataArray, applied: Applied, **attrs: Any) -> xr.Variable:
    """``values`` with the metadata of ``like`` that still holds, and ``attrs``; None drops one."""
    kept = {key: value for key, value in without_model(like.attrs).items() if key not in _STALE}
    kept |= attrs | {CALIBRATED: applied.calibration.method.name}
    encoding = {k: like.encoding[k] for k in (*_REFERENCES, *_COMPRESSION) if k in like.encoding}
    described = {key: value for key, value in kept.items() if value is not None}
    return xr.Variable(values.dims, values.data, described, encoding)


def long_name(applied: Applied) -> str:
    """What the forecast variable is called in words."""
    attrs = applied.forecast.values.attrs
    return str(attrs.get("long_name") or attrs.get("standard_name") or applied.forecast.name)


def flags(applied: Applied, outputs: Iterable[xr.Variable]) -> dict[str, xr.Variable]:
    """The flag that shows where the fallback was used, linked from ``outputs``."""
    if (flag := applied.fallback_flag()) is None:
        return {}
    name = f"{applied.forecast.name}_fallback"
    flag.attrs = {
        "long_name": f"whether {long_name(applied)} had no calibration of its own",
        "flag_values": np.array([0, 1], np.int8),
        "flag_meanings": "trained fallback",
    }
    for output in outputs:
        output.attrs["ancillary_variables"] = name
    return {name: flag}


def gather(
    data: xr.Dataset | xr.DataArray,
    outputs: Mapping[Any, xr.Variable],
    matched: Iterable[Applied],
    new_coords: Mapping[str, Any] | None = None,
) -> xr.Dataset:
    """Outputs without members as a Dataset, with the coordinates and grid variables they need."""
    dims = {dim for output in outputs.values() for dim in output.dims}
    member_dims = {applied.forecast.realization for applied in matched}
    unused = [
        name
        for name, variable in data.coords.variables.items()
        if member_dims & set(variable.dims) or not dims >= set(variable.dims)
    ]
    coords = data.coords.to_dataset().drop_vars(unused).coords if unused else data.coords
    result = xr.Dataset(outputs, coords)
    result = result.assign_coords(new_coords) if new_coords else result
    for name in new_coords or ():
        if result.variables[name].dims == (name,):
            result.variables[name].encoding["_FillValue"] = None  # which CF forbids on an axis
    if isinstance(data, xr.Dataset):
        result.attrs = dict(data.attrs)
        for name in _referenced(result.variables.values()):
            if name in data.variables and name not in result.variables:
                holder = result.coords if name in data.coords else result
                holder[name] = data.variables[name]
    return result


def _referenced(variables: Iterable[xr.Variable]) -> Iterator[str]:
    for variable in list(variables):
        for key in _REFERENCES:
            words = variable.attrs.get(key, variable.encoding.get(key, ""))
            yield from str(words).replace(":", " ").split()


def with_history(result: Data, verb: str, matched: Iterable[Applied]) -> Data:
    """Add a line to the ``history`` of a new result."""
    done = ", ".join(f"{item.forecast.name} ({item.calibration.method.name})" for item in matched)
    lines = [str(result.attrs.get("history", "")), f"xvarscale {__version__} {verb}: {done}"]
    result.attrs = result.attrs | {"history": "\n".join(filter(None, lines))}
    return result


def as_array(result: xr.Dataset, name: Any) -> xr.DataArray:
    """One output of a Dataset, with the other variables (its flag) as coordinates."""
    return result.set_coords([key for key in result.data_vars if key != name])[name]
