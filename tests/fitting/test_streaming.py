"""What waits in memory during a lazy fit does not grow with the archive."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from dask.callbacks import Callback

import xvarscale


class MostHeld(Callback):
    """The most results that Dask held at once."""

    count = 0

    def _posttask(self, key, result, graph, state, worker):
        self.count = max(self.count, len(state["cache"]))


@pytest.mark.parametrize("blocks", [1, 15, 17, 64 * 16 + 5])
def test_every_block_is_added_once(blocks):
    rng = np.random.default_rng(0)
    x = xr.DataArray(rng.normal(size=(blocks, 4)), dims=("time", "member"))
    observed = xr.DataArray(rng.normal(size=blocks), dims="time")
    model = x.chunk(time=1).varscale.fit(observed).compute(scheduler="sync")
    xr.testing.assert_allclose(model.parameters, x.varscale.fit(observed).parameters)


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


def test_observations_that_were_changed_or_persisted_are_not_read_again(tmp_path):
    ds, path = xvarscale.tutorial.ensemble(starts=60, lat=3, lon=4), tmp_path / "ds.nc"
    ds.to_netcdf(path)
    forecast, observed = ds.t2m.chunk(time=7), xvarscale.open_archive(path, chunks={"time": 9}).obs
    changed = forecast.varscale.fit(observed + 1).theta
    xr.testing.assert_allclose(changed, ds.t2m.varscale.fit(ds.obs + 1).theta)
    persisted = observed.persist()
    path.unlink()
    xr.testing.assert_allclose(forecast.varscale.fit(persisted).theta, ds.varscale.fit("obs").theta)
