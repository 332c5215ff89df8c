"""A zarr store gives what xarray gives, and a damaged chunk is refused."""

import numcodecs
import numpy as np
import pytest
import xarray as xr
import zarr

from xvarscale import open_archive

SIZES = {"time": 5, "member": 4, "y": 21, "x": 30}
SHAPE = tuple(SIZES.values())
UNEVEN = {"chunks": (2, 3, 8, 30)}
PACKED = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 280.3, "_FillValue": -32767}


def store(path, zarr_format, encoding):
    values = 280 + 5 * np.random.default_rng(0).standard_normal(SHAPE, "f4")
    values[:2] = values[3, 1, 5] = np.nan  # chunks of nothing but gaps are not written
    data = xr.Dataset({"v": (tuple(SIZES), values)})
    data.to_zarr(path, zarr_format=zarr_format, encoding={"v": encoding}, consolidated=False)
    return path


@pytest.mark.parametrize("chunks", [None, {"time": 3, "y": 11}])
@pytest.mark.parametrize(
    ("zarr_format", "encoding"),
    [
        (3, UNEVEN),
        (3, {"chunks": (1, 2, 21, 30), "shards": (2, 4, 21, 30)}),
        (2, PACKED | UNEVEN),
    ],
)
def test_values(tmp_path, zarr_format, encoding, chunks):
    path = store(tmp_path / "v.zarr", zarr_format, encoding)
    expected = xr.load_dataset(path, engine="zarr", consolidated=False)
    xr.testing.assert_identical(open_archive(path, chunks=chunks), expected)


@pytest.mark.parametrize("damage", ["emptied", "halved", "less a byte", "too few", "too many"])
def test_a_damaged_chunk_is_refused(tmp_path, damage):
    codec = numcodecs.Zstd()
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


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("kept", [slice(-1), slice(4000), slice(8)])
def test_a_short_blosc_chunk_is_refused(tmp_path, zarr_format, kept):
    """Blosc stores noise as it is, and then has nothing to stumble on."""
    noise = np.random.default_rng(0).integers(0, 2**32, 2000, "u4")
    codec = numcodecs.Blosc() if zarr_format == 2 else zarr.codecs.BloscCodec()
    path, encoding = tmp_path / "v.zarr", {"v": {"compressors": [codec]}}
    whole = xr.Dataset({"v": ("cell", noise)})
    whole.to_zarr(path, zarr_format=zarr_format, encoding=encoding, consolidated=False)
    xr.testing.assert_equal(open_archive(path), whole)
    chunk = path / "v" / ("0" if zarr_format == 2 else "c/0")
    chunk.write_bytes(chunk.read_bytes()[kept])
    with pytest.raises(ValueError, match="cut short"):
        open_archive(path).v.compute()


def test_raw_values_may_begin_as_blosc_does(tmp_path):
    whole = xr.Dataset({"v": ("cell", np.array([0x0102, 0, 0, 10**6], "<u4"))})
    whole.to_zarr(tmp_path / "v.zarr", encoding={"v": {"compressors": None}}, consolidated=False)
    xr.testing.assert_equal(open_archive(tmp_path / "v.zarr"), whole)


def test_a_store_that_is_gone_is_not_all_gaps(tmp_path):
    archive = open_archive(store(tmp_path / "v.zarr", 3, {}))
    (tmp_path / "v.zarr").rename(tmp_path / "moved.zarr")
    with pytest.raises(ValueError, match=r"cannot read .*v\.zarr"):
        archive.compute()


def test_a_store_for_each_member_on_a_cluster(tmp_path, client):
    whole = xr.load_dataset(store(tmp_path / "v.zarr", 3, {}), engine="zarr", consolidated=False)
    whole = whole.drop_encoding().assign_coords(member=np.arange(SIZES["member"]))
    for member in whole.member.values:
        whole.sel(member=[member]).to_zarr(tmp_path / f"member{member}.zarr", consolidated=False)
    archive = open_archive(tmp_path / "member*.zarr").compute(scheduler=client)
    xr.testing.assert_identical(archive, whole)
