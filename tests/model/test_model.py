"""The Model as users meet it: properties, reprs and laziness."""

import pickle
import subprocess
import sys
from collections import Counter

import dask
import numpy as np
import pytest
import xarray as xr

import xvarscale
from tests.helpers import nothing_computes
from tests.oracle import assert_close


@pytest.fixture
def ds():
    return xvarscale.tutorial.ensemble(starts=12, lat=2, lon=3).drop_vars("true_theta")


@pytest.fixture
def counted(ds):
    """The data in three chunks, and how often each chunk of forecasts has been read."""
    reads = Counter()

    def read(block, block_id=None):
        reads[block_id] += 1
        return block

    lazy = ds.chunk(time=4)
    lazy.t2m.data = lazy.t2m.data.map_blocks(read, meta=lazy.t2m.data._meta)
    return lazy, reads


def test_it_knows_how_it_was_fitted(ds):
    model = ds.varscale.fit("obs")
    assert (model.method, model.realization, model.sample) == ("auto", "member", ("time",))
    assert (model.feature, model.ensemble_size, model.units) == (("step", "lat", "lon"), 11, "K")
    assert model.periods == (("2019-01-03T00:00:00", "2019-03-21T00:00:00"),)
    assert model.bounds is None
    xr.testing.assert_identical(model.theta.lat, ds.lat)


def test_it_cannot_be_changed(ds):
    model = ds.varscale.fit("obs")
    with pytest.raises(AttributeError):
        model.theta = 1
    for copy in (model, pickle.loads(pickle.dumps(model))):
        with pytest.raises(ValueError, match="read-only"):
            copy.theta.values[...] = 1


def test_variables_on_the_same_dims_stack(ds):
    model = ds.assign(wide=ds.t2m + (ds.t2m - ds.t2m.mean("member"))).varscale.fit("obs")
    assert model.theta.dims[0] == "variable"
    assert_close(model.theta.sel(variable="wide"), model["t2m"].theta / 2, rtol=1e-3)


def test_variables_on_different_dims_are_asked_by_name(ds):
    means = {"zonal": ds.t2m.mean("lon"), "zonal_obs": ds.obs.mean("lon")}
    model = ds.rename(obs="obs_t2m").assign(means).varscale.fit("obs")
    assert model["zonal"].theta.dims == ("step", "lat")
    with pytest.raises(ValueError, match=r"model\['t2m'\]"):
        _ = model.theta
    with pytest.raises(KeyError, match="zonal"):
        model["rain"]


@pytest.mark.parametrize("method", ["nll", "ratio", "emos"])
def test_nothing_computes_until_asked(ds, method):
    lazy = ds.chunk(time=5, member=4)
    with nothing_computes():
        model = lazy.varscale.fit("obs", method=method, groupby="time.month")
        assert "not computed yet" in repr(model)
        assert "not computed yet" in model._repr_html_()
        results = [
            model.theta,
            model.parameters,
            ds.varscale.transform(model, fallback="pooled"),
            lazy.varscale.fit_transform("obs", method=method),
            lazy.varscale.rescale(model).t2m,
            lazy.varscale.quantile(0.9, model),
            lazy.varscale.exceedance([280, 290], model),
        ]
    assert all(map(dask.is_dask_collection, results))


def test_fits_computed_together_share_their_reads(counted):
    lazy, reads = counted
    models = dask.compute(*(lazy.varscale.fit("obs", method=m) for m in ("nll", "ratio", "emos")))
    assert list(reads.values()) == [1, 1, 1]
    assert not any(map(dask.is_dask_collection, models))


def test_saving_keeps_the_result(ds, counted, tmp_path):
    lazy, reads = counted
    model = lazy.varscale.fit("obs")
    model.save(tmp_path / "m.nc")
    model.save(tmp_path / "m.pt")
    assert not dask.is_dask_collection(ds.varscale.transform(model))
    assert list(reads.values()) == [1, 1, 1]


def test_persist_keeps_the_result(ds, counted):
    lazy, reads = counted
    model = lazy.varscale.fit("obs").persist()
    assert_close(model.theta.compute(), ds.varscale.fit("obs").theta)
    assert (model.count.compute() == 12).all()
    assert list(reads.values()) == [1, 1, 1]


def test_on_a_cluster(ds, client):
    lazy, expected = ds.chunk(time=5, lat=1), ds.varscale.fit("obs")
    model = lazy.varscale.fit("obs")
    assert_close(client.compute(model).result().theta, expected.theta)
    members = lazy.varscale.rescale(client.persist(model)).t2m.compute(scheduler=client)
    assert_close(members, ds.varscale.rescale(expected).t2m, rtol=1e-6)


def test_a_file_opened_without_chunks_is_streamed_and_gives_computed_results(tmp_path):
    ds = xvarscale.tutorial.ensemble()
    ds.to_netcdf(tmp_path / "big.nc")
    with xr.open_dataset(tmp_path / "big.nc") as opened:
        model = opened.varscale.fit("obs")
        assert not dask.is_dask_collection(model)
        assert not dask.is_dask_collection(opened.varscale.transform(model))
        assert not opened.t2m.variable._in_memory
    assert_close(model.theta, ds.varscale.fit("obs").theta)


def test_the_repr_tells_what_was_left_out(ds):
    ds.obs[0] = np.nan
    text = repr(ds.varscale.fit("obs"))
    assert "264 used; left out: 24 missing" in text
    assert "step: 4, lat: 2, lon: 3" in text


def test_the_notebook_repr_tells_where_the_fit_fell_back(ds):
    assert "fitted by ratio" not in ds.varscale.fit("obs", method="nll")._repr_html_()
    ds = ds.assign_coords(lat=[50, 60], lon=[1.5, 2.5, 3.5])
    ds.obs.loc[{"lat": 60, "lon": 1.5}] = np.nan
    one = {"time": 0, "step": 0, "lat": 0, "lon": 2}
    ds.t2m[one] = ds.obs[one].item() + 1 + np.linspace(-0.01, 0.01, 11)
    html = ds.varscale.fit("obs")._repr_html_()
    assert "4 of 24 cells; lat: 60; lon: 1.5<" in html
    assert "1 of 24 cells; step: 1 days; lat: 50; lon: 3.5<" in html


def test_names_stay_text_in_reprs(ds):
    name = '<script>"\x1b[31m'
    ds.obs[{"lat": 0}] = np.nan
    ds = ds.assign_coords(lat=["<b>south", "north"])
    model = ds.rename(t2m=name, lat="<b>").varscale.fit("obs")
    assert "\x1b" not in repr(model)
    assert "&lt;script&gt;&quot;" in model._repr_html_()
    assert "<b>" not in model._repr_html_()


def test_heavy_libraries_load_on_first_use():
    script = """
import sys, xvarscale
print(sorted({"numba", "dask", "scipy", "torch", "sklearn"} & set(sys.modules)))
xvarscale.tutorial.ensemble(starts=5).chunk().varscale.fit("obs").compute()
print(sorted({"torch", "sklearn", "matplotlib"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n[]\n"
