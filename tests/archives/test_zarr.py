"""Our reader of zarr gives what xarray gives, to the bit, and refuses a damaged chunk."""

import numcodecs
import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from zarr.codecs import BloscCodec, BytesCodec, GzipCodec, TransposeCodec

from xvarscale import open_archive
from xvarscale.inputs.archive.stored import unread
from xvarscale.inputs.archive.zarr import open_zarr

SIZES = {"time": 5, "member": 4, "y": 21, "x": 30}
SHAPE = tuple(SIZES.values())
UNEVEN = {"chunks": (2, 3, 8, 30)}
PACKED = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 280.3, "_FillValue": -32767}
DOTS = {"chunk_key_encoding": {"name": "v2", "separator": "."}}

# The format, the encoding, and whether we decode its chunks ourselves.
STORAGES = {
    "zstd": (3, {"chunks": (1, 4, 21, 30)}, True),
    "uneven": (3, UNEVEN, True),
    "blosc": (3, {"compressors": [BloscCodec()], **UNEVEN}, True),
    "version 2": (2, UNEVEN, True),
    "version 2 zstd": (2, {"compressors": [numcodecs.Zstd()]}, True),
    "dotted keys": (3, DOTS | UNEVEN, True),
    "chunks of two bytes": (3, PACKED | {"chunks": (1, 1, 1, 1)}, True),
    "fill value": (3, {"_FillValue": -999.0, **UNEVEN}, True),
    "version 2 fill value": (2, {"_FillValue": -999.0, **UNEVEN}, True),
    "packed": (3, PACKED | UNEVEN, True),
    "version 2 packed": (2, PACKED | UNEVEN, True),
    "only scaled": (3, {"dtype": "i2", "scale_factor": 0.1, "_FillValue": -1}, True),
    "scaled floats": (3, {"dtype": "f4", "scale_factor": 0.1}, True),
    "doubles": (3, {"dtype": "f8"}, True),
    "half precision": (3, {"dtype": "f2"}, True),
    "packed half precision": (3, {"dtype": "f2", "add_offset": 280.0}, False),
    "version 2 without a fill value": (2, {"_FillValue": None, **UNEVEN}, True),
    "gzip": (3, {"compressors": [GzipCodec()]}, False),
    "uncompressed": (3, {"compressors": None}, False),
    "sharded": (3, {"chunks": (1, 2, 21, 30), "shards": (2, 4, 21, 30)}, False),
    "transposed": (3, {"filters": [TransposeCodec(order=(3, 2, 1, 0))]}, False),
    "big-endian": (3, {"serializer": BytesCodec(endian="big")}, False),
    "version 2 big-endian": (2, {"dtype": ">f4"}, False),
    "version 2 column order": (2, {"order": "F"}, False),
    "version 2 filtered": (2, {"filters": [numcodecs.BitRound(9)]}, False),
}


def store(path, zarr_format, encoding):
    values = 280 + 5 * np.random.default_rng(0).standard_normal(SHAPE, "f4")
    values[:2] = values[3, 1, 5] = np.nan  # chunks of nothing but gaps are not written
    if encoding.get("chunks") == (1, 1, 1, 1):
        values = values[2:4, :2, 4:6, :2]
    data = xr.Dataset({"v": (tuple(SIZES), values)})
    if encoding.get("dtype") == ">f4":
        data["v"] = data.v.astype(">f4")
    encoding = dict(encoding)
    with zarr.config.set({"array.order": encoding.pop("order", "C")}):
        data.to_zarr(path, zarr_format=zarr_format, encoding={"v": encoding}, consolidated=False)
    return path


@pytest.fixture(scope="module", params=STORAGES)
def stored(request, tmp_path_factory):
    *recipe, is_direct = STORAGES[request.param]
    path = store(tmp_path_factory.mktemp("stored") / "v.zarr", *recipe)
    return path, xr.load_dataset(path, engine="zarr", consolidated=False), is_direct


def test_whole_variable(stored):
    path, expected, is_direct = stored
    archive = open_archive(path)
    xr.testing.assert_identical(archive, expected)
    assert archive.v.values.dtype == archive.v.dtype
    assert (unread(open_zarr(path, True).v.variable) is not None) == is_direct


@pytest.mark.parametrize("storage", ["uneven", "version 2 packed"])
@settings(max_examples=10)
@given(chunks=st.fixed_dictionaries({dim: st.integers(n // 3, n) for dim, n in SIZES.items()}))
def test_blocks_that_cut_across_the_storage(storage, chunks, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / f"{storage}.zarr"
    if not path.exists():
        store(path, *STORAGES[storage][:2])
    expected = xr.load_dataset(path, engine="zarr", consolidated=False)
    xr.testing.assert_identical(open_archive(path, chunks=chunks), expected)


@pytest.mark.parametrize("codec", [numcodecs.Zstd(), numcodecs.Blosc()], ids=str)
@pytest.mark.parametrize("damage", ["emptied", "halved", "less a byte", "too few", "too many"])
def test_a_damaged_chunk_is_refused(tmp_path, codec, damage):
    path = store(tmp_path / "v.zarr", 2, {"compressors": [codec], "chunks": (1, 4, 21, 30)})
    chunk = path / "v" / "4.0.0.0"
    whole = chunk.read_bytes()
    values = bytes(codec.decode(whole))
    replacements = {
        "emptied": b"",
        "halved": whole[: len(whole) // 2],
        "less a byte": whole[:-1],
        "too few": codec.encode(values[:-40]),
        "too many": codec.encode(values * 2),
    }
    chunk.write_bytes(replacements[damage])
    with pytest.raises(ValueError, match=r"cannot read .*v\.zarr"):
        open_archive(path).v.compute()


def test_a_store_that_is_gone_is_not_all_gaps(tmp_path):
    archive = open_archive(store(tmp_path / "v.zarr", 3, {}))
    (tmp_path / "v.zarr").rename(tmp_path / "moved.zarr")
    with pytest.raises(ValueError, match=r"v\.zarr.* is gone"):
        archive.compute()


def test_a_store_for_each_member_on_a_cluster(tmp_path, client):
    whole = xr.load_dataset(store(tmp_path / "v.zarr", 3, {}), engine="zarr", consolidated=False)
    whole = whole.drop_encoding().assign_coords(member=np.arange(SIZES["member"]))
    for member in whole.member.values:
        whole.sel(member=[member]).to_zarr(tmp_path / f"member{member}.zarr", consolidated=False)
    archive = open_archive(tmp_path / "member*.zarr").compute(scheduler=client)
    xr.testing.assert_identical(archive, whole)
