import numpy as np
import pytest
import torch
import xarray as xr

import xvarscale
from tests.storage.models import assert_whole, fitted, forecasts, model_of
from xvarscale.storage import ModelFileError


@pytest.fixture
def stock():
    from netcal.regression import VarianceScaling

    return VarianceScaling()


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "m.pt")


def ensemble(*shape):
    rng = np.random.default_rng(0)
    return rng.normal(size=(5, *shape)), rng.normal(size=shape)


def theta_in(path):
    return xvarscale.load(path).theta.values


def test_torch_reads_theta_as_a_tensor(path):
    fitted().save(path)
    theta = torch.load(path, weights_only=True)["xvarscale"]["models"]["t2m"]["arrays"]["theta"]
    assert theta.numpy().tobytes() == fitted().theta.values.tobytes()


@pytest.mark.parametrize(
    "make",
    [
        lambda: fitted({}),
        fitted,
        lambda: forecasts().varscale.fit("obs", sample="time"),
        lambda: model_of(np.arange(1.0, 100_001)),
    ],
)
def test_stock_netcal_applies_our_dump(stock, path, make):
    make().save(path)
    theta = make().theta.values.ravel()
    members, _ = ensemble(4, theta.size)
    np.testing.assert_allclose(stock.load_model(path).transform(members), theta * members.std(0))


@pytest.mark.parametrize(
    "make",
    [
        lambda: xvarscale.merge([fitted(), fitted(name="wind")]),
        lambda: fitted(method="emos"),
        lambda: fitted({"time": xr.date_range("2020", periods=30)}, groupby="time.month"),
        lambda: model_of(np.ones(100_001)),
    ],
)
def test_stock_netcal_gets_no_weight_that_it_would_misapply(stock, path, make):
    model = make()
    model.save(path)
    members, observed = ensemble(4)
    with pytest.raises(RuntimeError, match="fit"):
        stock.fit(members, observed).load_model(path).transform(members)
    stock.save_model(path)
    assert_whole(xvarscale.load(path), model)


def test_labels_survive_a_resave_by_netcal(stock, path):
    fitted().save(path)
    stock.load_model(path).save_model(path)
    assert_whole(xvarscale.load(path), fitted())


@pytest.mark.parametrize("method", ["nll", "emos"])
@pytest.mark.parametrize("features", [6, 2])
def test_a_refit_by_netcal_drops_the_stale_labels(stock, path, features, method):
    fitted(method=method).save(path)
    stock.load_model(path).fit(*ensemble(9, features)).save_model(path)
    with pytest.warns(UserWarning, match="refitted by netcal"):
        model = xvarscale.load(path)
    assert (model.method, model.feature) == ("nll", ("feature",))
    assert list(model.parameters.variables) == ["theta"]
    np.testing.assert_array_equal(model.theta, stock._weight[0])


def test_a_model_cleared_by_netcal_is_gone(stock, path):
    fitted().save(path)
    stock.load_model(path).clear()
    stock.save_model(path)
    with pytest.raises(ModelFileError, match="not fitted"):
        xvarscale.load(path)


def test_every_dump_that_netcal_wrote_gives_its_weight(real_data):
    folder = real_data / "netcal_dumps"
    fitted = sorted(folder.glob("*.npz"))
    assert len(fitted) == 14
    for arrays in fitted:
        with np.load(arrays) as stored:
            np.testing.assert_array_equal(theta_in(arrays.with_suffix(".pt")), stored["weight"][0])
    for unfitted in folder.glob("*unfitted.pt"):
        with pytest.raises(ModelFileError, match="not fitted"):
            xvarscale.load(unfitted)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("dtype", ["<f8", ">f8", "<f4", "<f2"])
@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (3, 2, 1, 0), (0, 2, 3, 1)])
def test_any_pickled_float_array_is_read(path, protocol, dtype, axes):
    shape = np.array([1, 2, 3, 4])[np.argsort(axes)]
    weight = np.arange(24, dtype=dtype).reshape(shape).transpose(axes)
    torch.save({"_weight": weight}, path, pickle_protocol=protocol)
    np.testing.assert_array_equal(theta_in(path), weight[0])
    assert xvarscale.load(path).feature == ("feature_0", "feature_1", "feature_2")


def test_a_weight_fitted_on_masked_observations_is_read(stock, path):
    members, observed = ensemble(9, 3)
    observed[0, 0] = observed[:, 1] = np.nan
    stock.fit(members, np.ma.masked_invalid(observed)).save_model(path)
    np.testing.assert_array_equal(theta_in(path), stock._weight[0].filled(np.nan))


def test_a_dump_is_readable_when_torch_was_told_to_skip_crcs(path):
    torch.serialization.set_crc32_options(False)
    try:
        fitted().save(path)
        assert not torch.serialization.get_crc32_options()
    finally:
        torch.serialization.set_crc32_options(True)
    assert_whole(xvarscale.load(path), fitted())
