"""Finding the forecasts, their observations and what each dim is for."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from tests.inputs.oracle import DAY, DAYS, noise, pooled, theta

T, U = (noise(seed, member=5, time=DAYS[:8], lat=[1.0, 2.0]) for seed in (1, 2))
T_OBS, U_OBS = (noise(seed, time=DAYS[:8], lat=[1.0, 2.0]) for seed in (3, 4))
BOTH = xr.Dataset({"t": T, "u": U})


@pytest.mark.parametrize(
    ("extra", "target"),
    [
        ({"t_obs": T_OBS, "obs_u": U_OBS}, "obs"),
        ({"a": T_OBS, "b": U_OBS}, {"t": "a", "u": "b"}),
        ({}, {"t": T_OBS, "u": U_OBS}),
        ({}, xr.Dataset({"u": U_OBS, "t": T_OBS, "other": T_OBS})),
    ],
    ids=["affix", "names", "arrays", "dataset"],
)
def test_targets_of_several_variables(extra, target):
    model = BOTH.assign(extra).varscale.fit(target)
    assert_allclose(model["t"].theta, theta(T, T_OBS, axis=0))
    assert_allclose(model["u"].theta, theta(U, U_OBS, axis=0))


@pytest.mark.parametrize(
    ("data", "target", "options"),
    [
        (xr.Dataset({"t": T, "obs": T_OBS}), "obs", {}),
        (T.assign_coords(obs=T_OBS), "obs", {}),
        (T, T_OBS, {}),
        (T.rename(None), T_OBS.rename(None), {}),
        (T.rename(None), T_OBS.to_dataset(name="forecast"), {}),
        (BOTH, T_OBS, {"variables": "t"}),
        (BOTH, {"t": T_OBS}, {}),
        (xr.Dataset({"t": T, "member_weight": T.member * 0.2}), T_OBS, {}),
        (xr.Dataset({"mean": T.mean("member"), "std": T.std("member")}), T_OBS, {}),
        (xr.Dataset({"t_mean": T.mean("member"), "t_stddev": T.std("member")}), {"t": T_OBS}, {}),
        (
            xr.Dataset({"m": T.mean("member"), "v": T.var("member").T, "y": T_OBS}),
            "y",
            {"mean": "m", "variance": "v"},
        ),
        (T.rename(member="run"), T_OBS, {"realization": "run"}),
    ],
)
def test_one_forecast(data, target, options):
    assert pooled(data, target, **options) == pytest.approx(theta(T, T_OBS))


def test_variables_on_different_dims():
    ds = xr.Dataset({"t": T, "t_obs": T_OBS, "u": U[..., 0].drop_vars("lat")})
    model = ds.assign(u_obs=U_OBS[..., 0].drop_vars("lat")).varscale.fit("obs", feature="lat")
    assert_allclose(model["t"].theta, theta(T, T_OBS, axis=0))
    assert_allclose(model["u"].theta, theta(U[..., 0], U_OBS[..., 0]))


@pytest.mark.parametrize(
    ("dims", "options", "feature"),
    [
        ({"sample": 3, "feature": 2, "k": 2}, {}, ("feature", "k")),
        ({"sample": 3, "time": DAYS[:2]}, {}, ("time",)),
        ({"case": 3}, {}, ()),
        ({"case": 3, "feature": 2}, {}, ("feature",)),
        ({"lat": 2, "date": DAYS[:3]}, {}, ("lat",)),
        ({"time": DAYS[:3], "year": [1, 2], "step": DAY * np.arange(2)}, {}, ("step",)),
        ({"a": 3, "b": 2, "c": 2}, {"sample": ["c", "a"]}, ("b",)),
        ({"a": 3, "b": 2, "c": 2}, {"feature": "c"}, ("c",)),
    ],
)
def test_feature_dims(dims, options, feature):
    model = noise(realization=5, **dims).varscale.fit(noise(1, **dims), **options)
    assert model.theta.dims == feature


def test_a_standard_name_beats_a_usual_name():
    ensemble = noise(run=range(5), number=2, time=DAYS[:4])
    ensemble.run.attrs["standard_name"] = "realization"
    truth = noise(1, number=2, time=DAYS[:4])
    assert pooled(ensemble, truth) == pytest.approx(theta(ensemble, truth))


def described(array, name):
    return array.assign_attrs(standard_name=name)


@pytest.mark.parametrize(
    ("data", "target", "options", "error", "message"),
    [
        (BOTH, "obs", {}, KeyError, r"no observations for 't'.*\['t', 'u'\]"),
        (BOTH, "t", {"variables": "t"}, ValueError, "the forecast itself"),
        (BOTH, "u", {}, ValueError, "5 members along 'member'"),
        (BOTH, xr.Dataset({"t": T_OBS}), {}, KeyError, "no variable 'u'.*variables="),
        (BOTH, {"v": T_OBS}, {}, KeyError, "no variable 'v'"),
        (BOTH, {"t": 3}, {}, TypeError, "a name or a DataArray"),
        (BOTH.assign(t_obs=T_OBS, obs_t=T_OBS), "obs", {}, ValueError, "could each be"),
        (T, "obs", {}, KeyError, "pass the observations as a DataArray"),
        (T, T_OBS.values, {}, TypeError, "not ndarray"),
        (T[:1], T_OBS, {}, ValueError, "a single member"),
        (T.assign_coords(member=range(5))[0], T_OBS, {}, ValueError, "a single member"),
        (T.rename(member="run"), T_OBS, {}, ValueError, "realization="),
        (T, T_OBS, {"realization": "run"}, ValueError, "not one of the dims"),
        (T.expand_dims(ens=2), T_OBS, {}, ValueError, r"\['ens', 'member'\] could each"),
        (noise(member=4, a=2, b=2), noise(a=2, b=2), {}, ValueError, "sample='a'"),
        (T, T_OBS, {"sample": "day"}, ValueError, "choose from"),
        (T, T_OBS, {"sample": "member"}, ValueError, "choose from"),
        (T, T_OBS, {"sample": "lat", "feature": "lat"}, ValueError, "in both"),
        (T, T_OBS, {"sample": "time", "feature": []}, ValueError, "in neither"),
        (T, T_OBS, {"feature": ["time", "lat"]}, ValueError, "no dim left"),
        (T, T_OBS, {"feature": 0}, TypeError, "a name or a list"),
        (T[:, :0], T_OBS, {}, ValueError, "no cases"),
        (T.astype(str), T_OBS, {}, TypeError, "not numbers"),
        (T, T_OBS.astype(str), {}, TypeError, "not numbers"),
        (T, T_OBS * np.nan, {}, ValueError, "no usable case"),
        (xr.Dataset({"mean": T[0], "std": -abs(T[1])}), T_OBS, {}, ValueError, "negative"),
        (xr.Dataset({"m": T[0]}), T_OBS, {"mean": "m"}, ValueError, "stddev= or variance="),
        (
            described(T, "air_temperature"),
            described(T_OBS, "dew_point_temperature"),
            {},
            ValueError,
            "standard_name 'air_temperature'.*variables=",
        ),
    ],
)
def test_errors_say_what_to_do(data, target, options, error, message):
    with pytest.raises(error, match=message):
        data.varscale.fit(target, **options)
