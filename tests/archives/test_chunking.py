"""Chunks keep members together, follow the storage and stay small."""

import math

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from tests.archives.layouts import hindcast, plain_theta, split, truth, write
from xvarscale import open_archive
from xvarscale.inputs import chunking
from xvarscale.inputs.chunking import CEILING_BYTES, block_shape, streamed

GLOBAL = {"time": 365, "member": 50, "lat": 721, "lon": 1440}


@given(st.data(), st.permutations(list(GLOBAL)))
def test_any_block_is_bounded_and_has_all_members(data, dims):
    sizes = {dim: data.draw(st.integers(1, GLOBAL[dim])) for dim in dims}
    stored = {dim: data.draw(st.integers(1, size)) for dim, size in sizes.items()}
    block = block_shape(sizes, 4, stored, "member")
    assert block["member"] == sizes["member"]
    assert all(1 <= block[dim] <= sizes[dim] for dim in dims)
    assert 4 * math.prod(block.values()) <= CEILING_BYTES
    if 4 * math.prod((stored | {"member": sizes["member"]}).values()) <= CEILING_BYTES:
        assert all(block[dim] % stored[dim] == 0 or block[dim] == sizes[dim] for dim in dims)


def test_compressed_global_fields_are_not_cut():
    block = block_shape(GLOBAL, 4, {"lat": 721, "lon": 1440}, "member")
    assert block == GLOBAL | {"time": 1}


def test_contiguous_global_fields_are_read_in_rows_over_several_starts():
    block = block_shape(GLOBAL, 4, {}, "member")
    assert block["lon"] == 1440
    assert block["time"] > 1
    assert 4 * math.prod(block.values()) <= chunking.TARGET_BYTES


def test_blocks_end_where_files_do(tmp_path, monkeypatch):
    data = hindcast(starts=9)
    monkeypatch.setattr(chunking, "TARGET_BYTES", data.t2m[:5].nbytes)
    pieces = [data.isel(time=slice(*span)) for span in [(0, 3), (3, 7), (7, 9)]]
    assert open_archive(write(tmp_path, pieces)).t2m.chunksizes["time"] == (3, 4, 2)


def test_chunks_can_be_chosen(tmp_path):
    archive = open_archive(write(tmp_path, split(hindcast(), ["time"])), chunks={"time": 3})
    assert archive.t2m.chunksizes["time"] == (3, 1)


@pytest.mark.parametrize(("target", "is_chunked"), [(2**10, True), (2**20, False)])
def test_a_file_opened_without_chunks_is_streamed(tmp_path, monkeypatch, target, is_chunked):
    monkeypatch.setattr(chunking, "TARGET_BYTES", target)
    data = hindcast()
    with xr.open_dataset(write(tmp_path, [data])[0]) as opened:
        assert (streamed(opened.t2m, "number").chunks is not None) == is_chunked
        theta = opened.varscale.fit(truth(data)).theta
        assert not opened.t2m.variable._in_memory
    assert theta.chunks is None
    np.testing.assert_allclose(theta, plain_theta(data, truth(data)), rtol=1e-9)
