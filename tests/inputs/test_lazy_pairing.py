"""Pairing reads little, builds small graphs and leaves its inputs alone."""

import tracemalloc

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import xvarscale
from tests.helpers import nothing_computes
from tests.inputs.oracle import DAY, DAYS, chunked, noise, numbered, observed, paired, pooled, theta


def some_of(size):
    return st.lists(st.integers(0, size - 1), min_size=1, unique=True)


@given(some_of(8), some_of(4), some_of(12), some_of(5), st.data())
def test_any_selection_order_and_chunking(starts, leads, days, lats, data):
    truth = noise(time=DAYS[:12], lat=np.arange(5) / 10)
    days = list(dict.fromkeys([*days, starts[0] + leads[0]]))
    valid = np.add.outer(starts, leads)
    expected = np.where(np.isin(valid, days)[..., None], truth.values[valid][..., lats], np.nan)
    ensemble = noise(member=2, init=DAYS[starts], lead=DAY * np.array(leads), lat=truth.lat[lats])

    def scrambled(array):
        array = array.transpose(*data.draw(st.permutations(array.dims)))
        chunks = {dim: data.draw(st.integers(1, 4)) for dim in array.dims}
        return array.chunk(chunks) if data.draw(st.booleans()) else array

    ensemble, truth = scrambled(ensemble), scrambled(truth[days])
    found = xr.DataArray(paired(ensemble, truth), dims=[d for d in ensemble.dims if d != "member"])
    np.testing.assert_array_equal(found.transpose("init", "lead", "lat"), expected)


def test_inputs_are_not_modified():
    ensemble = noise(member=5, init=DAYS[:9], lead=DAY * np.arange(3), lat=[1.0, 2.0])
    ensemble = ensemble.assign_attrs(units="K").to_dataset().assign(valid_time=ensemble.init)
    ensemble["valid_time"] = ensemble.init + ensemble.lead
    truth = (noise(time=DAYS[2:], lat=[2.0, 1.0]) - 273.15).assign_attrs(units="degC")
    before = ensemble.copy(deep=True), truth.copy(deep=True)
    ensemble.varscale.transform(ensemble.varscale.fit(truth))
    xr.testing.assert_identical(ensemble, before[0])
    xr.testing.assert_identical(truth, before[1])


def archive(starts):
    times = pd.date_range("2000", periods=starts + 3, unit="ns").values
    coords = {"init": times[:starts], "lead": DAY * np.arange(3)}
    values = da.zeros((starts, 3, 4), chunks=(1, 3, 4))
    return xr.DataArray(values, coords, ("init", "lead", "member")), numbered(times)


@pytest.mark.parametrize("chunks", [None, 1])
def test_graph_grows_linearly(chunks):
    def edges(starts):
        ensemble, truth = archive(starts)
        with nothing_computes():
            model = ensemble.varscale.fit(truth.chunk(chunks) if chunks else truth)
        needs = model.__dask_graph__().get_all_dependencies()
        return len(needs) + sum(map(len, needs.values()))

    assert edges(400) < 4.2 * edges(100)


@pytest.mark.parametrize("late", [0, 1])
def test_a_valid_time_in_many_chunks_is_not_read_whole_if_it_is_start_plus_lead(late):
    ensemble, truth = archive(1100)
    reads = []

    def counted(block):
        reads.append(block.size)
        return block

    valid = (ensemble.init + ensemble.lead + late * DAY).variable.chunk({"init": 1})
    lazy = valid.data.map_blocks(counted, meta=valid.data._meta)
    ensemble = noise(init=ensemble.init.values, lead=ensemble.lead.values, member=4)
    model = ensemble.assign_coords(valid_time=(valid.dims, lazy)).varscale.fit(truth, method="nll")
    expected = np.add.outer(np.arange(1100), np.arange(3)) + late
    np.testing.assert_allclose(model.theta, theta(ensemble.transpose("member", ...), expected, 0))
    assert late or len(reads) < 50


@pytest.mark.parametrize(
    "part",
    [
        {"time": slice(20, 30), "lat": slice(5, 9)},
        {"time": slice(None, None, 3), "lat": [0, 50, 99], "lon": [99, 0]},
    ],
    ids=["a box", "scattered"],
)
@pytest.mark.parametrize("lazy", [False, True])
def test_a_large_file_of_observations_is_never_held_whole(part, lazy, tmp_path, monkeypatch):
    monkeypatch.setattr("xvarscale.io.chunking.TARGET_BYTES", 2**19)
    axis = np.arange(100) / 2
    truth = noise(time=pd.date_range("2000", periods=300), lat=axis, lon=axis)
    truth.to_netcdf(tmp_path / "truth.nc")
    wanted = truth.isel(part)
    ensemble = noise(1, member=5, **{dim: wanted[dim].values for dim in wanted.dims})
    expected = theta(ensemble, wanted)
    ensemble = ensemble.chunk() if lazy else ensemble
    with xr.open_dataarray(tmp_path / "truth.nc") as file, dask.config.set(num_workers=2):
        float(ensemble.varscale.fit(file, feature=[], method="nll").theta)  # imports and compiles
        tracemalloc.start()
        found = float(ensemble.varscale.fit(file, feature=[], method="nll").theta)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert not file.variable._in_memory
    assert found == pytest.approx(expected)
    assert peak < truth.nbytes / 4


def test_on_a_cluster(client):
    ensemble = noise(member=5, init=DAYS[:30:3], lead=DAY * np.arange(2), lat=[1.0, 3.0])
    truth = noise(1, time=DAYS[4:], lat=[3.0, 2.0, 1.0])
    expected = theta(ensemble, observed(ensemble, truth))
    assert pooled(ensemble, truth) == pytest.approx(expected)
    for target in (truth, chunked(truth)):
        model = chunked(ensemble).varscale.fit(target, feature=[], method="nll")
        assert model.compute(scheduler=client).theta == pytest.approx(expected)


def test_observations_follow_a_forecast_of_very_many_chunks():
    ds = xvarscale.tutorial.ensemble(starts=300, lat=1, lon=2)
    lazy = ds.t2m.chunk(time=1, step=1).varscale.fit(ds.obs.T.chunk(time=70), method="nll")
    np.testing.assert_allclose(lazy.theta, ds.varscale.fit("obs", method="nll").theta)
