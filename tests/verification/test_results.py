"""What `verify` accepts and returns: laziness, labels, files and errors."""

import dask
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import xvarscale
from tests.helpers import nothing_computes
from tests.verification.oracle import ensemble


@pytest.fixture(scope="module")
def ds():
    return ensemble(gaps=True)


@pytest.fixture(scope="module")
def model():
    return ensemble(seed=1).varscale.fit("obs", groupby="time.season")


@settings(max_examples=15)
@given(
    chunks=st.fixed_dictionaries(
        {"time": st.integers(7, 30)} | {dim: st.integers(2, 7) for dim in ("member", "site")}
    ),
    feature=st.sampled_from([None, [], "site"]),
)
def test_chunks_change_nothing(ds, model, chunks, feature):
    with nothing_computes():
        lazy = ds.chunk(chunks).varscale.verify("obs", model, feature=feature, scores="all")
        repr(lazy)
    assert all(variable.chunks is not None for variable in lazy.data_vars.values())
    expected = ds.varscale.verify("obs", model, feature=feature, scores="all")
    xr.testing.assert_allclose(lazy.compute(), expected, rtol=1e-10)


@pytest.mark.parametrize("verb", ["verify", "cross_validate"])
def test_the_ensemble_is_read_once(ds, model, verb):
    reads = []

    def read(block):
        reads.append(block.size)
        return block

    lazy = ds.chunk(time=10, site=3)
    lazy["x"] = lazy.x.copy(data=lazy.x.data.map_blocks(read, meta=lazy.x.data._meta))
    options = {"model": model} if verb == "verify" else {"folds": 2}
    getattr(lazy.varscale, verb)("obs", scores="all", **options).compute()
    assert sum(reads) == ds.x.size


def test_cross_validation_keeps_its_moments_on_disk(ds, spill_folder, client):
    options = {"folds": 2, "methods": "ratio", "scores": "all"}
    expected = ds.varscale.cross_validate("obs", **options)
    lazy = ds.chunk(time=10).varscale.cross_validate("obs", **options)
    xr.testing.assert_allclose(lazy.compute(scheduler="sync"), expected, rtol=1e-6)
    assert spill_folder.is_dir()  # which only spilling makes
    assert not list(spill_folder.iterdir())
    xr.testing.assert_allclose(lazy.compute(scheduler=client), expected, rtol=1e-6)


def test_a_lazy_model_stays_lazy(ds):
    lazy = ds.chunk(time=10)
    with nothing_computes():
        model = lazy.varscale.fit("obs")
        results = [data.varscale.verify("obs", model, scores="all") for data in (lazy, ds)]
    expected = ds.varscale.verify("obs", ds.varscale.fit("obs"), scores="all")
    for result in dask.compute(*results):
        xr.testing.assert_allclose(result, expected)


def test_on_a_cluster(ds, model, client):
    lazy = ds.chunk(time=10, member=4, site=3)
    for run in (
        lambda data: data.varscale.verify("obs", model, scores="all"),
        lambda data: data.varscale.cross_validate("obs", folds=2, by="step"),
    ):
        xr.testing.assert_allclose(run(lazy).compute(scheduler=client), run(ds))


def test_a_file_without_chunks_gives_numbers(ds, model, tmp_path, monkeypatch):
    monkeypatch.setattr("xvarscale.io.chunking.TARGET_BYTES", 4000)
    ds.to_netcdf(tmp_path / "in.nc")
    with xr.open_dataset(tmp_path / "in.nc", decode_timedelta=True) as opened:
        found = opened.varscale.verify("obs", model)
    assert not found.chunks
    xr.testing.assert_allclose(found, ds.varscale.verify("obs", model))


@pytest.mark.parametrize("engine", ["netcdf4", "h5netcdf"])
def test_results_are_labelled_and_can_be_saved(ds, model, tmp_path, engine):
    two = ds.assign(y=ds.x.assign_attrs(units="m"), y_obs=ds.obs.assign_attrs(units="m"))
    results = {
        "one": ds.varscale.verify("obs", model, scores="all"),
        "two": two.varscale.verify({"x": "obs", "y": "y_obs"}),
        "folds": ds.varscale.cross_validate("obs", folds="time.year", methods="ratio"),
    }
    for name, result in results.items():
        assert all("long_name" in variable.attrs for variable in result.data_vars.values())
        result.to_netcdf(tmp_path / f"{name}.nc", engine=engine)
        xr.testing.assert_identical(
            xr.load_dataset(tmp_path / f"{name}.nc", decode_timedelta=True), result
        )
    units = [results["one"][name].units for name in ("crps", "uce", "coverage")]
    assert units == ["K", "(K)^2", "1"]
    assert "units" not in results["two"].crps.attrs
    assert results["two"].forecast_units.values.tolist() == ["K", "m"]


def test_scores_keep_the_dims_of_the_model(ds):
    def dims(model, data=ds, **options):
        return data.varscale.verify("obs", model, **options).crps.dims[1:]

    by_cell, by_step = ds.varscale.fit("obs"), ds.varscale.fit("obs", feature="step")
    assert dims(None) == dims(by_cell) == ("step", "site")
    assert dims(by_step) == dims(by_cell, feature="step") == ("step",)
    assert dims(by_step, feature=["site"]) == dims(by_cell, ds.isel(step=0)) == ("site",)
    assert dims(by_cell, sample=["time", "site"]) == ("step",)
    assert dims(by_cell, feature="time") == ("time",)


def test_a_single_forecast(ds, model):
    found = ds.isel(time=5).varscale.verify("obs", model)
    xr.testing.assert_allclose(found, ds.isel(time=[5]).varscale.verify("obs", model))


def test_cells_pair_by_label(ds, model):
    found = ds.isel(site=[3, 0]).varscale.verify(ds.obs, model, variables="x", scores="crps")
    expected = ds.varscale.verify("obs", model, scores="crps").isel(site=[3, 0])
    xr.testing.assert_allclose(found, expected)


def test_several_variables(ds):
    two = xr.Dataset({"x": ds.x, "y": 2 * ds.x, "x_obs": ds.obs, "y_obs": 2 * ds.obs})
    model = two.varscale.fit("obs")
    found = two.varscale.verify("obs", model)
    assert found.crps.dims == ("variable", "forecast", "step", "site")
    np.testing.assert_allclose(found.crps.sel(variable="y"), 2 * found.crps.sel(variable="x"))
    for only in (
        two.varscale.verify("obs", model, variables="y"),
        two.varscale.verify({"y": "y_obs"}, model),
        two.y.varscale.verify(two.y_obs, model),
    ):
        np.testing.assert_array_equal(only.crps, found.crps.sel(variable="y"))


def test_variables_on_different_dims(ds):
    first = ds.isel(step=0, drop=True)
    two = xr.Dataset({"x": ds.x, "y": first.x, "x_obs": ds.obs, "y_obs": first.obs})
    model = two.varscale.fit("obs")
    assert two.varscale.verify("obs", model).crps.dims == ("variable", "forecast", "step", "site")
    assert two.varscale.verify("obs", model, feature="site").crps.shape == (2, 2, 5)


def test_a_model_in_other_units(ds):
    model = ds.varscale.fit("obs", method="emos")
    celsius = ds.assign({key: (ds[key] - 273.15).assign_attrs(units="degC") for key in ds})
    found = celsius.varscale.verify("obs", model)
    np.testing.assert_allclose(found.crps, ds.varscale.verify("obs", model).crps)


def test_integer_members(ds):
    whole = (100 * ensemble()).astype("i2")
    xr.testing.assert_allclose(
        whole.varscale.verify("obs"), whole.astype(float).varscale.verify("obs")
    )


def test_nothing_to_score(ds):
    found = ds.assign(obs=ds.obs * np.nan).varscale.verify("obs", scores="all", feature=[])
    assert found["count"] == 0
    assert all(found[name].isnull().all() for name in set(found) - {"count", "weight"})


def test_chosen_scores_and_levels(ds):
    found = ds.varscale.verify(
        "obs", scores=["coverage", "pinball"], intervals=0.5, quantiles=[1 / 3]
    )
    assert set(found) == {"coverage", "pinball", "count", "weight"}
    usual = ds.varscale.verify("obs").coverage.sel(interval=[0.5])
    xr.testing.assert_allclose(found.coverage, usual)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"scores": "fractions"}, ValueError, "some of.*'crps'"),
        ({"scores": []}, ValueError, "some of"),
        ({"quantiles": [0.5, 1]}, ValueError, "quantiles must lie"),
        ({"intervals": [90]}, ValueError, "intervals must lie"),
        ({"bins": 0}, ValueError, "bins must"),
        ({"bounds": {"y": (0, 1)}}, KeyError, "bounds names"),
        ({"model": "model.nc"}, TypeError, "xvarscale.load"),
        ({"feature": "lat"}, ValueError, "not a dim"),
        ({"weights": xr.DataArray([1, -1], dims="step")}, ValueError, "negative"),
    ],
)
def test_bad_options(ds, options, error, words):
    with pytest.raises(error, match=words):
        ds.varscale.verify("obs", **options)


def test_bad_data(ds, model):
    with pytest.raises(ValueError, match="Rename these dims"):
        ds.rename(site="rank").varscale.verify("obs")
    with pytest.raises(ValueError, match="already calibrated"):
        ds.varscale.rescale(model).varscale.verify("obs", model)
    with pytest.raises(ValueError, match="a mean and a spread"):
        ds.varscale.transform(model).varscale.verify(ds.obs, scores="rank_histogram")
    with pytest.raises(KeyError, match="variables="):
        ds.assign(y=ds.x).varscale.verify("obs", model, variables=["x", "y"])


def test_the_skill_on_real_forecasts(real_data):
    with xr.open_dataset(real_data / "paired" / "seas5.nc", decode_timedelta=False) as ds:
        model = ds.isel(time=ds.train.values).varscale.fit("obs", method="ratio")
        found = ds.isel(time=~ds.train.values).varscale.verify("obs", model, feature=[])
    assert isinstance(model, xvarscale.Model)
    raw, calibrated = found.crps.values
    assert raw == pytest.approx(0.911302, rel=1e-5)
    assert calibrated / raw == pytest.approx(1.033, abs=5e-4)
