"""The torch dump, ours or netcal's: written by `torch.save`, and read without torch or pickle."""

import io
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from xvarscale.cases import UNNAMED
from xvarscale.storage import inert_pickle, schema
from xvarscale.storage.inert_pickle import Call
from xvarscale.storage.migration import netcal_settings
from xvarscale.storage.schema import Record, Refusal, require, require_within

OUR_KEY = "xvarscale"  # netcal makes an attribute of every top-level key, so we add just one
MAX_PICKLE_BYTES = 2**29
MAX_MODELS = 1000  # keeps a dump within the reader's limit on opcodes

_STORAGES = {"torch.DoubleStorage": "<f8", "torch.IntStorage": "<i4"}
_TENSOR = "torch._utils._rebuild_tensor_v2"
WEIGHT = "_weight"
MAX_WEIGHTS = 100_000  # as a list of floats, more would slow `torch.load` for everyone
DEFAULTS = {
    "detection": False,
    "num_classes": None,
    "independent_probabilities": False,
    "_default_independent_probabilities": False,
}
_GLOBALS = {
    *(*_STORAGES, _TENSOR, "collections.OrderedDict"),
    *(f"numpy.{core}.numeric._frombuffer" for core in ("core", "_core")),
    *(f"numpy.{core}.multiarray._reconstruct" for core in ("core", "_core")),
    *("numpy.dtype", "numpy.ndarray", "_codecs.encode"),
    *("numpy.ma.core._mareconstruct", "numpy.ma.MaskedArray", "numpy.ma.core.MaskedArray"),
}


def encode(records: Mapping[str, Record]) -> memoryview:
    """The content of a dump, which `torch.load(weights_only=True)` and stock netcal can load."""
    import torch

    packed = {name: schema.pack(name, record) for name, record in records.items()}
    text = sum(len(model.description) for model in packed.values())
    if len(packed) > MAX_MODELS or text > schema.MAX_DESCRIPTION:
        raise ValueError(
            f"A torch dump holds at most {MAX_MODELS} variables and "
            f"{schema.MAX_DESCRIPTION >> 20} MiB of labels. Save this model as netCDF."
        )
    models = {}
    for name, model in packed.items():
        tensors = {k: torch.from_numpy(np.array(v, order="C")) for k, v in model.arrays.items()}
        models[str(name)] = model._asdict() | {"arrays": tensors}
    weight = weight_of(records)
    content = {
        **DEFAULTS,
        # A list: `weights_only` refuses an ndarray, and netcal cannot multiply by a tensor.
        WEIGHT: None if weight is None else weight.tolist(),
        OUR_KEY: {"version": schema.FORMAT_VERSION, "models": models},
    }
    buffer = io.BytesIO()
    had_crc = torch.serialization.get_crc32_options()
    torch.serialization.set_crc32_options(True)  # nothing else protects netcal's weight
    try:
        torch.save(content, buffer)
    finally:
        torch.serialization.set_crc32_options(had_crc)
    return buffer.getbuffer()


def is_dump(path: Path) -> bool:
    """Whether a zip file holds a variance scaling, ours or netcal's, fitted or not."""
    with zipfile.ZipFile(path) as archive:
        return _Members(archive, path.stat().st_size).content().keys() >= DEFAULTS.keys()


def read(path: Path) -> dict[str, Record]:
    """The records in a dump of ours or of netcal's."""
    with zipfile.ZipFile(path) as archive:
        members = _Members(archive, path.stat().st_size)
        content = members.content()
        ours = _read_ours(content[OUR_KEY], members) if OUR_KEY in content else None
    expected = None if ours is None else weight_of(ours)
    if content[WEIGHT] is None:
        if ours is None or expected is not None:
            raise Refusal("it holds an estimator that is not fitted. Fit it, and save it again.")
        return ours
    weight = read_weight(content[WEIGHT])
    if ours is not None:
        if expected is not None and np.array_equal(weight, expected, equal_nan=True):
            return ours
        warnings.warn(
            f"{str(path)!r} was refitted by netcal, so its labels and settings are out of date. "
            "Loading the new θ alone.",
            stacklevel=2,
        )
    return {UNNAMED: unlabelled_record(weight[0])}


class _Members:
    """The files in a dump. Each is read at most once, so memory is bounded by the dump's size."""

    def __init__(self, archive: zipfile.ZipFile, size: int) -> None:
        members = archive.infolist()
        require(all(m.compress_type == zipfile.ZIP_STORED for m in members), "it is compressed")
        require(all(m.file_size == m.compress_size for m in members), "its sizes disagree")
        require(sum(m.file_size for m in members) <= size, "it claims more than it holds")
        for member in members:
            limit = MAX_PICKLE_BYTES if member.filename.endswith(".pkl") else 8 * schema.MAX_CELLS
            require_within(member.file_size, limit, "bytes in one part")
        self._archive = archive
        # The root folder is named after the file that torch first wrote.
        self._unread = {member.filename.partition("/")[2]: member for member in members}

    def content(self) -> dict[str, Any]:
        content = inert_pickle.loads(self.take("data.pkl"), _GLOBALS)
        require(type(content) is dict and WEIGHT in content, "no variance scaling in it")
        return content

    def take(self, name: str) -> bytes:
        require(name in self._unread, "a part is missing")
        return self._archive.read(self._unread.pop(name))


def _read_ours(section: Any, members: _Members) -> dict[str, Record]:
    schema.check_version(section["version"])
    return schema.unpack_all(
        schema.Packed(
            model["description"],
            {key: _read_tensor(tensor, members) for key, tensor in model["arrays"].items()},
            model["checksum"],
        )
        for model in section["models"].values()
    )


def _read_tensor(tensor: Any, members: _Members) -> np.ndarray:
    """Tensors are written whole and in C order; the checksum catches any that is not."""
    match tensor:
        case Call(name, (Call("persistent", (_, Call(kind), str(key), *_)), 0, tuple(shape), *_)):
            require(name == _TENSOR and kind in _STORAGES, "not a tensor of ours")
            data = members.take(f"data/{key}")
            return np.frombuffer(data, _STORAGES[kind]).reshape(shape)
    raise ValueError("not a tensor")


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
