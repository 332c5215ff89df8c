"""Dumps that go both ways, and the labelled `Model`."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import xvarscale
from xvarscale import VarianceScaling


@pytest.fixture(scope="module")
def data():
    ds = xvarscale.tutorial.ensemble(starts=30, lat=3, lon=4).isel(step=0, drop=True)
    return ds[["t2m", "obs"]].transpose("member", ...).astype("f8")


@pytest.mark.parametrize("shape", [(9,), (9, 3), (9, 3, 4), (2, 100_000)], ids=str)
def test_our_dump_loads_here_and_in_netcal(stock, ensemble, tmp_path, shape):
    (X, y), path = ensemble(5, *shape), tmp_path / "new" / "folder" / "no suffix"
    fitted = VarianceScaling().fit(X, y)
    fitted.save_model(path)
    assert_allclose(stock.load_model(str(path)).transform(X), fitted.transform(X), strict=True)
    assert_array_equal(VarianceScaling().load_model(path).theta_, fitted.theta_, strict=True)
    xr.testing.assert_identical(xvarscale.load(path).parameters, fitted.to_model().parameters)


@pytest.mark.parametrize("feature", [[], ["lat"], ["lat", "lon"]], ids=str)
def test_a_labelled_models_dump_takes_flat_features(stock, data, tmp_path, feature):
    model, path = data.varscale.fit("obs", feature=feature), str(tmp_path / "m.pt")
    model.save(path)
    cells = {dim: 0 for dim in ("lat", "lon") if dim not in feature}
    X = data.t2m.isel(cells).values.reshape(11, 30, -1)
    expected = data.varscale.transform(model).t2m_stddev.isel(cells).values.reshape(30, -1)
    for estimator in (stock, VarianceScaling()):
        assert_allclose(estimator.load_model(path).transform(X), expected)


def test_netcals_dumps_give_their_stored_outputs(real_data):
    fixtures = sorted((real_data / "netcal_dumps").glob("*.npz"))
    assert len(fixtures) == 14
    for path in fixtures:
        with np.load(path) as stored:
            X = stored["X"] if "X" in stored else (stored["mean"], stored["std"])
            expected, weight = stored["transformed"], stored["weight"]
        found = VarianceScaling().load_model(path.with_suffix(".pt")).transform(X)
        assert_allclose(found, expected, rtol=1e-6 if found.dtype == "f4" else 1e-9, strict=True)
        assert_array_equal(xvarscale.load(path.with_suffix(".pt")).theta, weight.squeeze())


def test_one_theta_from_netcal_applies_on_any_grid(stock, ensemble, data, tmp_path):
    stock.fit(*ensemble(8, 40)).save_model(str(tmp_path / "m.pt"))
    found = data.varscale.transform(xvarscale.load(tmp_path / "m.pt")).t2m_stddev
    assert_allclose(found, stock._weight.item() * data.t2m.std("member"))


def test_a_damaged_dump_leaves_the_fit_alone(tmp_path):
    fitted, path = VarianceScaling().fit(([0], [1]), [2]), tmp_path / "m.pt"
    fitted.save_model(path)
    path.write_bytes(path.read_bytes()[:-99])
    with pytest.raises(ValueError, match="damaged"):
        fitted.load_model(path)
    assert fitted.theta_.tolist() == [2]


@pytest.mark.parametrize("shape", [(3, 4), (12,)])
def test_to_model_equals_the_accessors_fit(data, shape):
    X, y = data.t2m.values.reshape(11, 30, *shape), data.obs.values.reshape(30, *shape)
    fitted = VarianceScaling().fit(X, y)
    model = fitted.to_model("t2m", coords={"lat": data.lat, "lon": data.lon}, units="K")
    expected = data.varscale.fit("obs", method="nll")
    xr.testing.assert_allclose(model.parameters, expected.parameters)
    other = data.isel(member=slice(6), lat=[2, 0])
    xr.testing.assert_allclose(other.varscale.transform(model), other.varscale.transform(expected))
    assert (model.variables, model.units, model.ensemble_size) == (("t2m",), "K", 11)
    assert_array_equal(VarianceScaling.from_model(model).transform(X), fitted.transform(X))


def test_coords_give_the_dims_in_their_order(data):
    fitted = VarianceScaling().set_params(_weight=np.arange(12.0))
    theta = fitted.to_model(coords={"lon": data.lon, "level": 850, "lat": data.lat}).theta
    assert theta.dims == ("lon", "lat")
    assert_array_equal(theta, np.arange(12).reshape(4, 3))


@pytest.mark.parametrize("coords", [{"x": [1, 2]}, {"lon": range(4), "lat": range(3)}, {}])
def test_coords_of_another_shape_are_refused(coords):
    with pytest.raises(ValueError, match=r"θ has shape \(3, 4\)"):
        VarianceScaling().set_params(_weight=np.ones((1, 3, 4))).to_model(coords=coords)


def test_a_model_comes_back_with_its_labels(data):
    model = data.chunk(time=10).varscale.fit("obs")
    back = VarianceScaling.from_model(model).to_model()
    xr.testing.assert_identical(back.parameters, model.parameters)
    assert (back.variables, back.periods) == (("t2m",), model.periods)


@pytest.mark.parametrize(
    "columns", [["a", "b"], [5, 3], pd.MultiIndex.from_tuples([("a", 1), ("a", 2)])], ids=str
)
def test_columns_label_the_features_and_are_saved(ensemble, tmp_path, columns):
    X, y = ensemble(8, 40, 2)
    VarianceScaling().fit(X, pd.DataFrame(y, columns=columns)).save_model(tmp_path / "m.pt")
    loaded = VarianceScaling().load_model(tmp_path / "m.pt")
    assert loaded.to_model().theta.feature.values.tolist() == list(columns)


def test_an_edited_theta_is_saved_and_changes_no_model(ensemble, tmp_path):
    fitted = VarianceScaling().fit(*ensemble())
    model = fitted.to_model()
    for estimator in (fitted, VarianceScaling.from_model(model)):
        estimator._weight[0, 1] = 7
        estimator.save_model(tmp_path / "m.pt")
        assert xvarscale.load(tmp_path / "m.pt").theta[1] == 7
    assert model.theta[1] != 7


@pytest.mark.parametrize("options", [{"method": "ratio"}, {"groupby": "time.month"}])
def test_other_models_are_refused(data, options):
    with pytest.raises(ValueError, match=r"nll without groups.*transform\(model\)"):
        VarianceScaling.from_model(data.varscale.fit("obs", **options))


def test_one_variable_must_be_chosen(data):
    with pytest.raises(ValueError, match=r"model\['t2m'\]"):
        VarianceScaling.from_model(data.assign(other=data.t2m).varscale.fit("obs"))
    with pytest.raises(TypeError, match="Expected a Model"):
        VarianceScaling.from_model(data)


def test_an_arrays_coordinates_give_the_order_of_its_axes():
    ds = xvarscale.tutorial.ensemble(starts=30, lat=3, lon=4).isel(step=0, drop=True)
    ds = ds.drop_vars("valid_time").transpose("member", "time", "lon", "lat")
    fitted = VarianceScaling().fit(ds.t2m.values.reshape(11, 30, -1), ds.obs.values.reshape(30, -1))
    model = fitted.to_model("t2m", coords=ds.obs.isel(time=0, drop=True).coords)
    xr.testing.assert_allclose(model.theta, ds.varscale.fit("obs").theta)
    later = ds.assign_coords(time=ds.time + np.timedelta64(1000, "D"))
    assert (later.varscale.update(model, "obs").count == 60).all()


def test_labels_that_have_moved_are_refused():
    values = np.random.default_rng(0).random((3, 3, 3))
    mean, stddev, y = (xr.DataArray(each, dims=("n", "d")) for each in values)
    with pytest.raises(ValueError, match="dims of y"):
        VarianceScaling().fit((mean, stddev), y.T)
    mean, stddev, y = (pd.DataFrame(each, columns=list("abc")) for each in values)
    fitted = VarianceScaling().fit((mean, stddev), y)
    with pytest.raises(ValueError, match="columns of X"):
        fitted.transform([each.set_axis(list("cbz"), axis=1) for each in (mean, stddev)])
