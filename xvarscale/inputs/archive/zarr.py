"""A zarr store whose plainly compressed chunks are decompressed straight into a block.

zarr's own pipeline allocates and copies each chunk several times, which can take as long as
decompressing it. Here zarr says where a chunk is and numcodecs decodes it.
"""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import numcodecs
import numpy as np
import xarray as xr
import zarr

from xvarscale.inputs.archive.boxes import Box, crossed_chunks
from xvarscale.inputs.archive.parts import field_names
from xvarscale.inputs.archive.stored import Packing, StoredArray

COMPRESSORS = ("zstd", "blosc")  # zarr's defaults, which need no settings to be decoded
_UNWRITTEN = np.frombuffer(b"\xa5\x17\xe9\x7f\x3c\x81\xd2\xff", np.uint8)


def open_zarr(path: Path, decode_times: bool) -> xr.Dataset:
    """Open a store as xarray does, then take over the reading of its plain and packed numbers."""
    # Consolidated metadata is optional, can be stale, and saves little on a local disk.
    dataset = xr.open_dataset(
        path, engine="zarr", consolidated=False, decode_times=decode_times, cache=False
    )
    for name in field_names(dataset):
        variable, folder = dataset.variables[name], path / str(name)
        if variable.ndim and (packing := Packing.of(variable)):
            array = zarr.open_array(folder, mode="r")
            if compressor := _only_compressor(array):
                variable.data = ZarrArray(folder, array, compressor, packing).lazy()
    return dataset


def _only_compressor(array: zarr.Array[Any]) -> str | None:
    """The codec that by itself turns a chunk's file into native numbers in C order, if one does."""
    about: dict[str, Any] = array.metadata.to_dict()
    if about["zarr_format"] == 2:
        is_plain = about["order"] == "C" and not about["filters"] and array.dtype.isnative
        names = [codec.codec_id for codec in array.compressors]  # type: ignore[union-attr]
    else:
        serializer, *compressors = about["codecs"]
        endian = serializer.get("configuration", {}).get("endian", sys.byteorder)
        is_regular = about["chunk_grid"]["name"] == "regular" and not about["storage_transformers"]
        is_plain = is_regular and serializer["name"] == "bytes" and endian == sys.byteorder
        names = [codec["name"] for codec in compressors]
    return names[0] if is_plain and len(names) == 1 and names[0] in COMPRESSORS else None


class ZarrArray(StoredArray):
    """One variable of a store on a local path."""

    def __init__(self, folder: Path, array: zarr.Array[Any], compressor: str, packing: Packing):
        super().__init__(array.shape, packing)
        self.folder, self.array = folder, array
        self.codec = numcodecs.get_codec({"id": compressor})

    def read(self, box: Box, out: np.ndarray) -> None:
        if not self.folder.is_dir():  # or every chunk would pass for one that was left out
            raise ValueError(f"cannot read {self.folder}: it is gone")
        spare = np.empty(self.array.chunks, self.array.dtype)
        try:
            for position, in_chunk, in_box in crossed_chunks(box, spare.shape):
                target = out[in_box]
                is_alike = (target.shape, target.dtype) == (spare.shape, spare.dtype)
                if is_alike and target.flags.c_contiguous:
                    self._decode(position, target)
                    self.packing.unpack(target, target)
                else:
                    self._decode(position, spare)
                    self.packing.unpack(spare[in_chunk], target)
        except (OSError, RuntimeError, ValueError) as error:
            raise ValueError(f"cannot read {self.folder}: {error}") from error

    def _decode(self, position: tuple[int, ...], chunk: np.ndarray) -> None:
        path = self.folder / self.array.metadata.encode_chunk_key(position)
        try:
            compressed = np.fromfile(path, np.uint8)
        except FileNotFoundError:  # zarr writes no chunk that holds only the fill value
            chunk[...] = 0 if self.array.fill_value is None else self.array.fill_value
            return
        if self.codec.codec_id == "blosc":
            _refuse_truncated_blosc(compressed)
        # Codecs are silent if their input fills only a part of the output, so mark its end.
        end = chunk.reshape(-1).view(np.uint8)[-len(_UNWRITTEN) :]
        end[:] = mark = _UNWRITTEN[: len(end)]
        self.codec.decode(compressed, out=chunk)
        if (end == mark).all():  # zarr can tell a coincidence from a short chunk
            values = np.asarray(self.array.blocks[position])
            chunk[tuple(map(slice, values.shape))] = values


def _refuse_truncated_blosc(compressed: np.ndarray) -> None:
    """Blosc trusts the length that ends its 16-byte header, and would read on past the file."""
    if len(compressed) < max(16, int.from_bytes(compressed[12:16].tobytes(), "little")):
        raise OSError("a chunk is cut short")
