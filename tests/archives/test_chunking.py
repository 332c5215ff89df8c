"""Chunks keep members together, follow the storage and stay small."""

import math

import netCDF4
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.archives.layouts import hindcast, plain_theta, split, truth, write
from xvarscale import open_archive

GLOBAL = {"time": 365, "member": 50, "lat": 721, "lon": 1440}
USUAL_BYTES, MOST_BYTES = 30 * 2**20, 256 * 2**20


def unwritten(path, sizes, stored=None, times=None):
    """A variable of any size that takes no room."""
    with netCDF4.Dataset(path, "w") as file:
        for dim, size in sizes.items():
            file.createDimension(dim, size)
        file.createVariable("time", "i4", ("time",))[:] = times or range(sizes["time"])
        file.createVariable("v", "f4", tuple(sizes), chunksizes=stored and tuple(stored.values()))
    return path


def block_of(path):
    return {dim: max(lengths) for dim, lengths in open_archive(path).v.chunksizes.items()}


@settings(max_examples=20)
@given(st.data(), st.permutations(list(GLOBAL)))
def test_any_block_is_bounded_and_has_all_members(tmp_path, data, dims):
    sizes = {
        dim: data.draw(st.integers(1, GLOBAL[dim] // (1 + 9 * (dim == "time")))) for dim in dims
    }
    stored = {dim: data.draw(st.integers(1, min(size, 700))) for dim, size in sizes.items()}
    block = block_of(unwritten(tmp_path / "v.nc", sizes, stored))
    assert block["member"] == sizes["member"]
    assert 4 * math.prod(block.values()) <= MOST_BYTES
    if 4 * math.prod((stored | {"member": sizes["member"]}).values()) <= MOST_BYTES:
        assert all(block[dim] % stored[dim] == 0 or block[dim] == sizes[dim] for dim in dims)


def test_stored_global_fields_are_not_cut(tmp_path):
    path = unwritten(tmp_path / "v.nc", GLOBAL, GLOBAL | {"time": 1, "member": 1})
    assert block_of(path) == GLOBAL | {"time": 1}


def test_contiguous_global_fields_are_read_in_rows_over_several_starts(tmp_path):
    block = block_of(unwritten(tmp_path / "v.nc", GLOBAL))
    assert block["lon"] == 1440
    assert block["time"] > 1
    assert 4 * math.prod(block.values()) <= USUAL_BYTES


def test_blocks_end_where_files_do(tmp_path):
    sizes = {"member": 50, "lat": 170, "lon": 170}  # five starts fill a block
    for times in (range(3), range(3, 7), range(7, 9)):
        unwritten(tmp_path / f"{times[0]}.nc", {"time": len(times), **sizes}, times=times)
    assert open_archive(tmp_path / "*.nc").v.chunksizes["time"] == (3, 4, 2)


def test_chunks_can_be_chosen(tmp_path):
    archive = open_archive(write(tmp_path, split(hindcast(), ["time"])), chunks={"time": 3})
    assert archive.t2m.chunksizes["time"] == (3, 1)


@pytest.mark.parametrize("side", [4, 370])  # one block, and two
def test_a_file_opened_without_chunks_is_fitted_and_stays_unread(tmp_path, side):
    data = hindcast(lat=side, lon=side)
    with xr.open_dataset(write(tmp_path, [data])[0]) as opened:
        theta = opened.varscale.fit(truth(data), method="nll").theta
        assert "values with dtype" in repr(opened.t2m)
    assert theta.chunks is None
    np.testing.assert_allclose(theta, plain_theta(data, truth(data)), rtol=1e-9)
