"""The torch dump: written by `torch.save`, and read back without torch or pickle."""

from __future__ import annotations

import io
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from xvarscale.cases import UNNAMED
from xvarscale.storage import inert_pickle, netcal, schema
from xvarscale.storage.errors import Refusal, require, require_within
from xvarscale.storage.inert_pickle import Call
from xvarscale.storage.schema import Record

OUR_KEY = "xvarscale"  # netcal makes an attribute of every top-level key, so we add just one
MAX_PICKLE_BYTES = 2**29
MAX_MODELS = 1000  # keeps a dump within the reader's limit on opcodes

_STORAGES = {"torch.DoubleStorage": "<f8", "torch.IntStorage": "<i4"}
_TENSOR = "torch._utils._rebuild_tensor_v2"
_GLOBALS = {*netcal.GLOBALS, *_STORAGES, _TENSOR, "collections.OrderedDict"}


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
    models = {
        str(name): {
            "description": model.description,
            "checksum": model.checksum,
            "arrays": {
                k: torch.from_numpy(np.array(v, order="C")) for k, v in model.arrays.items()
            },
        }
        for name, model in packed.items()
    }
    weight = netcal.weight_of(records)
    content = {
        **netcal.DEFAULTS,
        # A list: `weights_only` refuses an ndarray, and netcal cannot multiply by a tensor.
        netcal.WEIGHT: None if weight is None else weight.tolist(),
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
        return _Members(archive, path.stat().st_size).content().keys() >= netcal.DEFAULTS.keys()


def read(path: Path) -> dict[str, Record]:
    """The records in a dump of ours or of netcal's."""
    with zipfile.ZipFile(path) as archive:
        members = _Members(archive, path.stat().st_size)
        content = members.content()
        ours = _read_ours(content[OUR_KEY], members) if OUR_KEY in content else None
    expected = None if ours is None else netcal.weight_of(ours)
    if content[netcal.WEIGHT] is None:
        if ours is None or expected is not None:
            raise Refusal("it holds an estimator that is not fitted. Fit it, and save it again.")
        return ours
    weight = netcal.read_weight(content[netcal.WEIGHT])
    if ours is not None:
        if expected is not None and np.array_equal(weight, expected, equal_nan=True):
            return ours
        warnings.warn(
            f"{str(path)!r} was refitted by netcal, so its labels and settings are out of date. "
            "Loading the new θ alone.",
            stacklevel=2,
        )
    return {UNNAMED: netcal.unlabelled_record(weight[0])}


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
        require(type(content) is dict and netcal.WEIGHT in content, "no variance scaling in it")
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
