"""netcal's side of a torch dump: its attributes, and the weight as NumPy pickles it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from xvarscale.storage.errors import require
from xvarscale.storage.inert_pickle import Call
from xvarscale.storage.migration import netcal_settings
from xvarscale.storage.schema import Record

WEIGHT = "_weight"
MAX_WEIGHTS = 100_000  # as a list of floats, more would slow `torch.load` for everyone
DEFAULTS = {
    "detection": False,
    "num_classes": None,
    "independent_probabilities": False,
    "_default_independent_probabilities": False,
}
GLOBALS = {
    *(f"numpy.{core}.numeric._frombuffer" for core in ("core", "_core")),
    *(f"numpy.{core}.multiarray._reconstruct" for core in ("core", "_core")),
    *("numpy.dtype", "numpy.ndarray", "_codecs.encode"),
    *("numpy.ma.core._mareconstruct", "numpy.ma.MaskedArray", "numpy.ma.core.MaskedArray"),
}


def feature_dims(count: int) -> list[str]:
    """Names for the axes of a θ that came without any."""
    return ["feature"] if count == 1 else [f"feature_{axis}" for axis in range(count)]


def unlabelled_record(theta: np.ndarray) -> Record:
    """The record of a model that is nothing but θ."""
    theta = theta.squeeze()  # as netcal does with its input; one θ then applies on any grid
    dims = feature_dims(theta.ndim)
    parameters = xr.Dataset({"theta": (dims, np.array(theta, np.float64))})
    return Record(netcal_settings(dims), parameters, is_plain=True)


def weight_of(records: Mapping[str, Record]) -> np.ndarray | None:
    """θ as netcal keeps it, with a leading axis of one, or None if netcal cannot apply it."""
    record, *others = records.values()
    theta = record.parameters["theta"]
    if others or not record.is_plain or theta.size > MAX_WEIGHTS:
        return None
    from_arrays = theta.ndim > 1 and list(theta.dims) == feature_dims(theta.ndim)
    return theta.values[np.newaxis] if from_arrays else theta.values.reshape(1, -1)


def read_weight(pickled: Any) -> np.ndarray:
    """The weight in a dump, whether NumPy pickled it or it is a nested list."""
    weight = _read_array(pickled) if isinstance(pickled, Call) else _read_lists(pickled)
    require(weight.ndim >= 2 and len(weight) == 1 and weight.size, "its weight has a wrong shape")
    require(not (weight < 0).any(), "its weight is negative")
    return weight


def _read_lists(nested: Any) -> np.ndarray:
    """Level by level, because a tiny pickle can describe a cyclic or astronomically large list."""
    shape: list[int] = []
    level = [nested]
    while level and all(type(item) is list for item in level):
        shape.append(len(level[0]))
        require(all(len(item) == shape[-1] for item in level), "its weight is ragged")
        require(len(shape) <= 32 and len(level) * shape[-1] <= MAX_WEIGHTS, "its weight is too big")
        level = [value for item in level for value in item]
    require(all(type(value) is float for value in level), "its weight is not numeric")
    return np.array(level).reshape(shape)


def _read_array(call: Call) -> np.ndarray:
    match call.name.rpartition(".")[2], call.args, call.state:
        case "_frombuffer", (data, dtype, shape, "C" | "F" as order, *_), None:
            return _floats(data, dtype, shape, order == "F")
        case "_frombuffer", (data, dtype, shape, "K", axes), None:
            return _floats(data, dtype, shape, False).transpose(_integers(axes))
        case "_reconstruct", _, (1, shape, dtype, bool(fortran), data):
            return _floats(data, dtype, shape, fortran)
        case "_mareconstruct", _, (1, shape, dtype, bool(fortran), data, mask, _):
            values = _floats(data, dtype, shape, fortran)
            masked = np.frombuffer(_bytes(mask), np.uint8)
            return np.where(masked.reshape(shape, order="F" if fortran else "C"), np.nan, values)
    raise ValueError("its weight is not an array")


def _floats(data: Any, dtype: Any, shape: Any, fortran: bool) -> np.ndarray:
    match dtype:
        case Call("numpy.dtype", ("f2" | "f4" | "f8" as code, *_), (_, "<" | ">" as order, *_)):
            flat = np.frombuffer(_bytes(data), f"{order}{code}")
            return flat.reshape(_integers(shape), order="F" if fortran else "C")
    raise ValueError("its weight is not floating-point")


def _bytes(data: Any) -> bytes | bytearray:
    match data:
        case bytes() | bytearray():
            return data
        case Call("_codecs.encode", (str(text), "latin1")):  # how protocol 2 spells bytes
            return text.encode("latin1")
    raise ValueError("its weight has no data")


def _integers(values: Any) -> tuple[int, ...]:
    require(all(type(value) is int and value >= 0 for value in values), "bad shape")
    return tuple(values)
