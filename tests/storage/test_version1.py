"""Models saved in the first format must open whole, and give the same forecasts, for good."""

from pathlib import Path

import pytest
import xarray as xr

import xvarscale

FOLDER = Path(__file__).parent / "version1"
SUMS = {"n_cases", "n_missing", "n_zero_spread", "n_few_members", "sum_weight", "sum_error"}
SUMS |= {"sum_squared_error", "sum_variance", "sum_size_term"}
SUMS |= {"nll_sum_weight", "nll_sum_squared_z", "nll_sum_size_term"}
EMOS = {"intercept", "slope", "floor"}
EMOS |= {f"pooled_{name}" for name in ("theta", *EMOS)}
OTHERS = {"emos": EMOS, "bounded": {"observed_magnitude", "observed_below", "observed_above"}}


@pytest.mark.parametrize("form", [".nc", ".pt", "-attached.nc"])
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
    assert set(model.parameters) == {"theta", "count", *SUMS, *OTHERS.get(name, ())}
    assert model.theta.site.values.tolist() == ["Bø", "Ås", "Mo"]
    assert model.count.sum() == 104 * 12

    stored = xr.load_dataset(FOLDER / f"{name}-attached.nc", decode_timedelta=True)
    xr.testing.assert_identical(model.parameters, stored.varscale.model.parameters)
    forecast = stored[["t2m"]].varscale
    found = forecast.transform(model).assign(rescaled=forecast.rescale(model).t2m)
    xr.testing.assert_allclose(found, stored.drop_vars("t2m"), rtol=1e-6)
