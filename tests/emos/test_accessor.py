"""``method="emos"`` as users call it."""

import numpy as np
import pytest
import xarray as xr
from scipy.stats import gmean

import xvarscale
from benchmarks.skill import held_out
from tests.emos.simulate import NAMES
from tests.helpers import nothing_computes


@pytest.fixture(scope="module")
def data():
    """Four years at six sites, with a bias that follows the seasons."""
    rng = np.random.default_rng(0)
    time = xr.date_range("2001-01-01", "2004-12-31", freq="3D")
    signal, noise = rng.normal(size=(2, time.size, 2, 3))
    bias = xr.DataArray(3 * np.cos(2 * np.pi * time.day_of_year / 365), {"time": time})
    members = 3 * signal + rng.normal(size=(8, *signal.shape))
    observed = xr.DataArray(3 * signal + noise, {"time": time}, ("time", "y", "x")) + bias
    return xr.Dataset({"t": (("member", "time", "y", "x"), members), "obs": observed, "bias": bias})


def parameters(data, **options):
    return data.varscale.fit("obs", method="emos", **options).parameters[list(NAMES)].compute()


@pytest.mark.parametrize("groupby", [None, "time.season"])
def test_chunks_and_dim_order_do_not_matter(data, groupby):
    options = {"groupby": groupby, "weights": xr.DataArray([1, 2], dims="y")}
    turned = data.transpose("x", "time", "member", "y").chunk(member=3, time=200, x=2)
    with nothing_computes():
        model = turned.varscale.fit("obs", method="emos", **options)
    expected = parameters(data, **options)
    found = model.parameters[list(NAMES)].transpose(*expected.theta.dims)
    xr.testing.assert_allclose(found, expected, rtol=1e-8)


def test_the_ensemble_is_read_once(data):
    reads = []

    def read(block, block_id):
        reads.append(block_id)
        return block

    members = data.t.chunk(time=200, x=2).data.map_blocks(read, meta=np.empty((0,) * 4))
    lazy = data.assign(t=(data.t.dims, members))
    lazy.varscale.fit("obs", method="emos", bounds=(-99, 99)).compute()
    assert sorted(reads) == list(np.ndindex(members.numblocks))


def test_a_cluster_gives_the_same_model(data, client):
    model = data.chunk(time=200, x=2).varscale.fit("obs", method="emos").compute(scheduler=client)
    xr.testing.assert_allclose(model.parameters[list(NAMES)], parameters(data))


def test_moments_give_the_same_fit_as_members(data):
    moments = xr.Dataset({"m": data.t.mean("member"), "s": data.t.std("member"), "obs": data.obs})
    xr.testing.assert_allclose(parameters(moments, mean="m", stddev="s"), parameters(data))


@pytest.mark.parametrize(
    ("groupby", "window"),
    [(None, None), ("time.month", None), ("time.month", 3), ("time.dayofyear", 41)],
)
def test_groups_follow_a_seasonal_bias(data, groupby, window):
    model = data.varscale.fit("obs", method="emos", groupby=groupby, window=window)
    correction = data.varscale.transform(model).t_mean - data.t.mean("member")
    assert abs(correction - data.bias).mean(skipna=False) < 0.45


def test_a_saved_model_gives_the_same_forecasts(data, tmp_path):
    model = data.varscale.fit("obs", method="emos", groupby="time.season")
    model.save(tmp_path / "model.nc")
    found, expected = map(data.varscale.transform, (xvarscale.load(tmp_path / "model.nc"), model))
    xr.testing.assert_equal(found, expected)


def test_skill_on_real_forecasts(real_data):
    scores = np.array([held_out(path) for path in (real_data / "paired").glob("*.nc")])
    skill, coverage = scores[:, -1, 0] / scores[:, 0, 0], scores[:, -1, 1]
    assert len(skill) == 7
    assert gmean(skill) < 0.89
    assert skill.max() < 1.01
    assert 0.85 < coverage.mean() < 0.93
