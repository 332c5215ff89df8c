"""Models saved in the first format must open whole, and give the same forecasts, for good."""

import json
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import xvarscale
from tests.storage.version1 import calls

FOLDER = Path(__file__).parent / "version1"
SUMS = {"n_cases", "n_missing", "n_zero_spread", "n_few_members", "sum_weight", "sum_error"}
SUMS |= {"sum_squared_error", "sum_variance", "sum_size_term"}
SUMS |= {"nll_sum_weight", "nll_sum_squared_z", "nll_sum_size_term"}
EMOS = {"intercept", "slope", "floor"}
EMOS |= {f"pooled_{name}" for name in ("theta", *EMOS)}
FORMS = [".nc", ".pt", "-attached.nc"]
RECORDED = FOLDER / "recorded"
NAMES = sorted(path.stem for path in RECORDED.glob("*.json"))
OTHERS = {"emos": EMOS, "bounded": {"observed_magnitude", "observed_below", "observed_above"}}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("name", "method", "groupby", "bounds"),
    [
        ("nll", "nll", None, None),
        ("grouped", "ratio", "time.season", (275, None)),
        ("emos", "emos", None, None),
        ("bounded", "nll", None, (0, None)),
    ],
)
def test_it_opens_whole_and_gives_the_stored_outputs(name, method, groupby, bounds, form):
    model = xvarscale.load(FOLDER / f"{name}{form}")
    assert (model.method, model.groupby, model.bounds) == (method, groupby, bounds)
    assert (model.variables, model.units, model.ensemble_size) == (("t2m",), "K", 7)
    assert (model.realization, model.sample) == ("member", ("time",))
    assert model.feature == ("step", "lat", "lon")
    assert model.periods == (("2019-01-03T00:00:00", "2020-12-24T00:00:00"),)
    assert set(model.parameters) >= {"theta", "count", *SUMS, *OTHERS.get(name, ())}
    assert model.theta.site.values.tolist() == ["Bø", "Ås", "Mo"]
    assert model.count.sum() == 104 * 12

    stored = xr.load_dataset(FOLDER / f"{name}-attached.nc", decode_timedelta=True)
    xr.testing.assert_identical(model.parameters, stored.varscale.model.parameters)
    forecast = stored[["t2m"]].varscale
    found = forecast.transform(model).assign(rescaled=forecast.rescale(model).t2m)
    expected = stored.drop_vars("t2m")
    xr.testing.assert_allclose(found[list(expected)], expected, rtol=1e-6)


def recorded(name):
    later = xr.load_dataset(RECORDED / f"{name}-attached.nc", decode_timedelta=True)
    return later, json.loads((RECORDED / f"{name}.json").read_text())


def assert_as_recorded(found, expected, rtol, where_known=False):
    for name, (dims, values) in expected.items():
        got, values = found[name].transpose(*dims).values, np.array(values)
        assert got.shape == values.shape
        known = ~np.isnan(values) if where_known else ...
        np.testing.assert_allclose(got[known], values[known], rtol, rtol, err_msg=name)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", NAMES)
def test_every_form_has_the_recorded_settings_labels_and_parameters(name, form):
    model, (_, record) = xvarscale.load(RECORDED / f"{name}{form}"), recorded(name)
    assert json.loads(json.dumps(calls.settings(model))) == record["settings"]
    labels = {dim: list(map(str, index)) for dim, index in model.theta.indexes.items()}
    assert labels == record["labels"]
    for variable, parameters in record["parameters"].items():
        assert_as_recorded(model[variable].parameters, parameters, rtol=0)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", NAMES)
def test_every_form_gives_the_recorded_products(name, form):
    later, record = recorded(name)
    model = xvarscale.load(RECORDED / f"{name}{form}")
    found = calls.products(later, model)
    for call, expected in record["products"].items():
        if name.startswith("emos") and call not in ("quantile", "exceedance"):
            # Moments and members are now those of the censored distribution.
            bounded = tuple(x for x in model if model[x].bounds)
            expected = {x: values for x, values in expected.items() if not x.startswith(bounded)}
        # The release gave NaN in untrained cells, unless it was told to fall back.
        assert_as_recorded(found[call], expected, 1e-5, where_known=call not in ("raw", "pooled"))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", [name for name in NAMES if not name.startswith("emos")])
def test_a_model_of_theta_alone_can_be_updated_and_saved_again(name, form, tmp_path):
    later, record = recorded(name)
    calls.updated(later, xvarscale.load(RECORDED / f"{name}{form}")).save(tmp_path / "new.nc")
    model = xvarscale.load(tmp_path / "new.nc")
    for variable, expected in record["updated"].items():
        assert_as_recorded(model[variable].parameters, expected, rtol=1e-9)


def test_the_estimators_dump_opens():
    estimator = xvarscale.VarianceScaling().load_model(RECORDED / "estimator.pt")
    np.testing.assert_allclose(
        estimator.transform((np.zeros((1, 3)), np.ones((1, 3)))), [[2, 3, 4]]
    )
