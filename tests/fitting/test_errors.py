"""Bad input gets an error that says what to do."""

import numpy as np
import pytest
import xarray as xr

import xvarscale
from tests.oracle import simulate


@pytest.fixture
def ds():
    return xvarscale.tutorial.ensemble(starts=12, lat=2, lon=3).drop_vars("true_theta")


@pytest.mark.parametrize(
    ("change", "options", "error", "message"),
    [
        (lambda ds: ds.drop_vars("obs"), {}, KeyError, "obs"),
        (lambda ds: ds.isel(member=[0]), {}, ValueError, "member"),
        (lambda ds: ds.assign(t2m=ds.t2m.astype(str)), {}, TypeError, "t2m"),
        (lambda ds: ds.assign(obs=ds.obs * np.nan), {}, ValueError, "no usable case"),
        (lambda ds: ds.assign(t2m=ds.t2m * 0), {}, ValueError, "288 have zero spread"),
        (lambda ds: ds.isel(time=[]), {}, ValueError, "time"),
        (lambda ds: ds, {"method": "NLL"}, ValueError, "method must be one of"),
        (lambda ds: ds, {"window": 3}, ValueError, "needs groups"),
        (lambda ds: ds, {"groupby": "time.season", "window": 3}, ValueError, "dayofyear"),
        (lambda ds: ds, {"groupby": "time.month", "window": 12}, ValueError, "from 1 to 11"),
        (lambda ds: ds, {"groupby": "time.moon"}, KeyError, "no label 'time.moon'"),
        (lambda ds: ds, {"groupby": "lat"}, ValueError, "sample dims"),
        (lambda ds: ds, {"weights": [1, 2]}, TypeError, "DataArray"),
        (lambda ds: ds, {"weights": xr.DataArray([1, -1], dims="lat")}, ValueError, "negative"),
        (lambda ds: ds, {"weights": xr.DataArray([1] * 11, dims="member")}, ValueError, "member"),
        (lambda ds: ds, {"bounds": 0}, TypeError, r"\(0, None\)"),
        (lambda ds: ds, {"bounds": (1, 0)}, ValueError, "lower, upper"),
        (lambda ds: ds, {"bounds": {"rain": (0, None)}}, KeyError, "rain"),
    ],
)
def test_fit_refuses(ds, change, options, error, message):
    with pytest.raises(error, match=message):
        change(ds).varscale.fit("obs", **options)


def test_a_negative_stddev_is_refused_eagerly_and_lazily():
    ds = xr.Dataset({"mean": ("sample", [1, 2.0]), "std": ("sample", [1, -9.0])})
    ds["obs"] = ds["mean"] + 1
    for version in (ds, ds.chunk()):
        with pytest.raises(ValueError, match=r"negative stddev.*NaN"):
            version.varscale.fit("obs").compute()


def test_a_lazy_fit_without_cases_raises_when_computed(ds):
    model = ds.assign(obs=ds.obs * np.nan).chunk().varscale.fit("obs")
    with pytest.raises(ValueError, match="'t2m' has no usable case"):
        model.theta.compute()


def test_nll_on_three_members_points_to_ratio():
    with pytest.warns(UserWarning, match="method='ratio'") as caught:
        simulate(20, 3, 1).varscale.fit("obs", method="nll")
    assert caught[0].filename == __file__


def test_anomalies_against_absolute_values_are_reported(ds):
    anomalies = ds.assign(t2m=ds.t2m - 288)
    with pytest.warns(UserWarning, match="anomaly.*method='emos'") as caught:
        anomalies.varscale.fit("obs")
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match="anomaly"):
        anomalies.chunk().varscale.fit("obs").compute()


@pytest.mark.parametrize(("name", "method"), [("theta", "nll"), ("slope", "emos")])
def test_a_label_named_like_a_parameter_is_refused_at_once(name, method):
    ds = xvarscale.tutorial.ensemble(starts=9, lat=2, lon=2)
    for labelled in (ds.rename(lat=name), ds.assign_coords({name: 320})):
        with pytest.raises(ValueError, match=f"{name}.*Rename"):
            labelled.varscale.fit("obs", method=method)
