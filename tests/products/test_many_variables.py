"""Variables share label work only where their labels are the same."""

import numpy as np
import pytest
import xarray as xr

import xvarscale


@pytest.fixture(scope="module")
def ds():
    def members(seed):
        return xvarscale.tutorial.ensemble(starts=60, lat=3, lon=3, seed=seed).t2m

    return xr.Dataset({"a": members(0), "b": members(1), "flipped": members(2).T})


@pytest.fixture(scope="module")
def observations(ds):
    """Each forecast's, on a time axis and latitudes of its own."""
    days = np.unique(ds.valid_time)
    labels = {"time": days, "lat": ds.lat.values, "lon": ds.lon.values}
    values = np.random.default_rng(0).normal(285, 3, (len(days), 3, 3))
    daily = xr.DataArray(values, labels, attrs={"units": "K"})
    return {"a": daily, "b": daily[20:, ::-1], "flipped": daily.copy(data=values + 1)}


@pytest.mark.parametrize("groupby", [None, "time.season"])
def test_a_fit_and_an_update_of_all_equal_those_of_each(ds, observations, groupby):
    early, late = ds.isel(time=slice(40)), ds.isel(time=slice(40, None))
    updated = late.varscale.update(early.varscale.fit(observations, groupby=groupby), observations)
    together = ds.varscale.fit(observations, groupby=groupby)
    for name, observed in observations.items():
        expected = ds[name].varscale.fit(observed, groupby=groupby)
        xr.testing.assert_equal(together[name].theta, expected.theta)
        xr.testing.assert_allclose(updated[name].theta, expected.theta)
        assert repr(together[name]) == repr(expected)


@pytest.mark.parametrize(
    ("trained_on", "options"),
    [
        ({}, {}),
        ({"lat": [2, 0, 1]}, {}),
        ({"lat": [0, 1]}, {}),
        ({}, {"groupby": "time.season"}),
        ({}, {"feature": ["lon"]}),
    ],
)
def test_each_variable_meets_its_own_models_cells(ds, observations, trained_on, options):
    models = {
        "a": ds.a.varscale.fit(observations["a"]),
        "b": ds.b.isel(trained_on).varscale.fit(observations["b"], **options),
        "flipped": ds.flipped.varscale.fit(observations["flipped"]),
    }
    together = ds.varscale.rescale(xvarscale.merge(models.values()), fallback="raw")
    for name, each in models.items():
        expected = ds[name].varscale.rescale(each, fallback="raw")
        np.testing.assert_array_equal(together[name], expected)
