"""What waits in memory during a lazy fit does not grow with the archive."""

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from dask.callbacks import Callback
from hypothesis import given
from hypothesis import strategies as st

import xvarscale
from xvarscale.inputs import chunking
from xvarscale.inputs.pairing import pair
from xvarscale.reduce import totals


class MostHeld(Callback):
    """The most results that Dask held at once."""

    count = 0

    def _posttask(self, key, result, graph, state, worker):
        self.count = max(self.count, len(state["cache"]))


@given(st.lists(st.integers(1, 9), min_size=1, max_size=3), st.sampled_from([4, 16]), st.data())
def test_every_block_is_added_once(shape, fan_in, data):
    axes = tuple(data.draw(st.sets(st.sampled_from(range(len(shape))))))
    values = np.random.default_rng(0).integers(0, 10**9, shape)
    kept = [n for axis, n in enumerate(shape) if axis not in axes]

    def add(blocks):
        return np.full([1] * len(kept), sum(block.item() for block in blocks))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(totals, "RUN", 3)
        total = totals.add_up(add, da.from_array(values, chunks=1), axes, fan_in)
    found = dask.get(dict(total.dask), list(dask.core.flatten(total.__dask_keys__())))
    assert [block.item() for block in found] == np.ravel(values.sum(axes)).tolist()


@pytest.mark.parametrize("verb", ["fit", "verify"])
def test_no_more_sums_wait_in_a_longer_archive(verb):
    def most_held(starts):
        random = da.random.default_rng(0)
        x = xr.DataArray(random.random((16 * starts, 4), chunks=(16, 4)), dims=("time", "member"))
        observed = xr.DataArray(random.random(16 * starts, chunks=16), dims="time")
        with MostHeld() as held:
            getattr(x.varscale, verb)(observed).compute(scheduler="sync")
        return held.count

    assert most_held(1000) <= most_held(64) + 1


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.setattr(chunking, "RUN_VALUES", 16)
    monkeypatch.setattr(chunking, "TARGET_BYTES", 2**12)
    ds = xvarscale.tutorial.ensemble(starts=60, lat=3, lon=4)
    return ds, tmp_path / "ds.nc"


@pytest.mark.parametrize("opener", [xvarscale.open_archive, xr.open_dataset])
@pytest.mark.parametrize(("stored_starts", "is_reread"), [(1, True), (60, False)])
def test_observations_are_read_in_the_forecasts_chunks(files, opener, stored_starts, is_reread):
    ds, path = files
    chunk = [stored_starts if dim == "time" else size for dim, size in ds.obs.sizes.items()]
    ds.to_netcdf(path, encoding={"obs": {"chunksizes": chunk, "zlib": True}})
    with opener(path) as opened:
        (paired,) = pair(ds.t2m.chunk(time=7), opened.obs)
        np.testing.assert_array_equal(paired.observed, ds.obs)
    is_gathered = any(layer.startswith("gather") for layer in paired.observed.data.dask.layers)
    assert is_gathered != is_reread


def test_observations_that_were_changed_or_persisted_are_not_read_again(files):
    ds, path = files
    ds.to_netcdf(path)
    forecast, observed = ds.t2m.chunk(time=7), xvarscale.open_archive(path).obs
    np.testing.assert_array_equal(pair(forecast, observed + 1)[0].observed, ds.obs + 1)
    persisted = observed.persist()
    path.unlink()
    np.testing.assert_array_equal(pair(forecast, persisted)[0].observed, ds.obs)
