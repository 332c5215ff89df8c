"""Updates and merges equal one fit on all the data."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import xvarscale
from tests.helpers import nothing_computes
from tests.oracle import assert_close, chunked, ensembles, simulate


@pytest.fixture
def ds():
    return xvarscale.tutorial.ensemble(starts=30, lat=2, lon=3).drop_vars("true_theta")


def halves(ds):
    return ds.isel(time=slice(20)), ds.isel(time=slice(20, None))


@given(ensembles(), st.sampled_from(["nll", "ratio"]), st.sampled_from([None, 3]), st.data())
def test_an_update_equals_one_fit(ds, method, window, data):
    options = {"method": method, "groupby": "time.month", "window": window}
    cut = data.draw(st.integers(1, ds.sizes["time"] - 1))
    old = ds.isel(time=slice(cut)).varscale.fit("obs", **options)
    new = ds.isel(time=slice(cut, None), column=slice(None, None, -1))
    with nothing_computes():
        updated = data.draw(chunked(new)).varscale.update(old, "obs")
    expected = ds.varscale.fit("obs", **options).parameters
    xr.testing.assert_allclose(updated.compute().parameters, expected, rtol=1e-9)


@pytest.mark.parametrize("suffix", [".nc", ".pt"])
def test_saved_models_merge_and_update(ds, tmp_path, suffix):
    paths = [tmp_path / f"{name}{suffix}" for name in "ab"]
    for part, path in zip(halves(ds), paths, strict=True):
        part.varscale.fit("obs").save(path)
    first, second = map(xvarscale.load, paths)
    expected = ds.varscale.fit("obs").theta
    assert_close(xvarscale.merge([second, first]).theta, expected)
    assert_close(halves(ds)[1].varscale.update(first, "obs").theta, expected)


def test_daily_updates_with_decay_equal_recency_weights(ds):
    model = ds.isel(time=[0]).varscale.fit("obs")
    for day in range(1, 30):
        model = ds.isel(time=day).varscale.update(model, "obs", decay=0.9)
    recency = xr.DataArray(0.9 ** np.arange(29, -1, -1), dims="time")
    assert_close(model.theta, ds.varscale.fit("obs", weights=recency).theta)
    assert (model.count == 30).all()


def test_a_rerun_cannot_count_a_day_twice(ds):
    model = ds.varscale.fit("obs")
    with pytest.raises(ValueError, match=r"overlap.*2019-01-24"):
        ds.isel(time=3).varscale.update(model, "obs")
    with pytest.raises(ValueError, match="overlap"):
        xvarscale.merge([model, model])


def test_each_days_observations_verify_another_lead_of_the_same_starts(ds):
    ds = ds.isel(time=slice(4))
    days = np.unique(ds.valid_time)
    observed = ds.obs.isel(time=0, step=0, drop=True) + xr.DataArray(
        range(days.size), {"time": days}
    )
    model = ds.t2m.varscale.fit(observed.isel(time=[0]), method="ratio")
    for day in range(1, days.size):
        model = ds.t2m.varscale.update(model, observed.isel(time=[day]))
    assert_close(model.theta, ds.t2m.varscale.fit(observed, method="ratio").theta)
    with pytest.raises(ValueError, match="overlap"):
        ds.t2m.varscale.update(model, observed.isel(time=[5]))


def test_an_update_in_other_units_is_converted(ds):
    old, new = halves(ds.astype(float))
    fahrenheit = new.assign({k: (new[k] * 1.8 - 459.67).assign_attrs(units="degF") for k in new})
    updated = fahrenheit.varscale.update(old.varscale.fit("obs", method="ratio"), "obs")
    assert_close(updated.theta, ds.varscale.fit("obs", method="ratio").theta)


@pytest.mark.parametrize(("method", "lost"), [("nll", 3), ("ratio", 1)])
def test_mixed_ensemble_sizes_convert_rightly(method, lost):
    parts = [simulate(200_000, size, 4, seed=size) for size in (7, 51)]
    model = xvarscale.merge(part.varscale.fit("obs", method=method) for part in parts)
    new = simulate(1, 21, 4)
    factor = new.varscale.transform(model).x_stddev / new.x.std("member")
    assert factor.item() == pytest.approx(np.sqrt((4 * 21 + 1) / (21 - lost)), rel=0.01)


def test_merging_joins_different_variables(ds):
    models = ds.varscale.fit("obs"), ds.rename(t2m="tas").varscale.fit("obs", feature=[])
    assert xvarscale.merge(models).variables == ("t2m", "tas")


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda ds: ds, {"method": "ratio"}, "differ in method"),
        (lambda ds: ds, {"method": "emos"}, "Fit again"),
        (lambda ds: ds, {"groupby": "time.month"}, "differ in groupby"),
        (lambda ds: ds, {"feature": []}, "t2m"),
        (lambda ds: ds.assign_coords(lat=ds.lat + 1), {}, "t2m"),
    ],
)
def test_unlike_fits_do_not_merge(ds, change, options, message):
    old, new = halves(ds)
    with pytest.raises(ValueError, match=message):
        xvarscale.merge([old.varscale.fit("obs"), change(new).varscale.fit("obs", **options)])


@pytest.mark.parametrize("feature", [[], "step", None])
@pytest.mark.parametrize("lead", [0, slice(None)])
def test_a_lone_start_is_counted_once(ds, feature, lead):
    ds = ds.isel(step=lead)
    old, today = ds.isel(time=slice(20)), ds.isel(time=20)
    feature = [] if feature == "step" and "step" not in ds.dims else feature
    analysis = today.obs.drop_vars(["time", "step"]).rename(valid_time="time")
    analysis = (
        analysis.swap_dims(step="time") if analysis.time.ndim else analysis.expand_dims("time")
    )
    model = today.t2m.varscale.update(old.varscale.fit("obs", feature=feature), analysis)
    assert_close(model.theta, ds.isel(time=slice(21)).varscale.fit("obs", feature=feature).theta)
    with pytest.raises(ValueError, match="overlap"):
        today.varscale.update(model, "obs")


def test_each_weeks_reforecasts_and_each_seasons_fit_are_new_cases():
    ds = xvarscale.tutorial.ensemble(lat=2, lon=2)
    week = ds.time.dt.isocalendar().week
    model = ds.sel(time=week == 2).varscale.fit("obs")
    model = ds.sel(time=week == 3).varscale.update(model, "obs")
    assert_close(model.theta, ds.sel(time=week.isin([2, 3])).varscale.fit("obs").theta)
    with pytest.raises(ValueError, match="overlap"):
        ds.sel(time=week == 2).isel(time=[3]).varscale.update(model, "obs")
    seasons = (part.varscale.fit("obs") for _, part in ds.groupby("time.season"))
    assert_close(xvarscale.merge(seasons).theta, ds.varscale.fit("obs").theta)


def test_an_update_may_hold_some_cells_twice_and_others_not_at_all(ds):
    old, new = halves(ds)
    updated = new.isel(lon=[2, 0, 2]).varscale.update(old.varscale.fit("obs"), "obs")
    times_seen = xr.DataArray([1, 0, 2], {"lon": ds.lon})
    weights = xr.where(ds.time.isin(new.time), times_seen, 1)
    assert_close(updated.theta, ds.varscale.fit("obs", weights=weights).theta)


@pytest.mark.parametrize("unit", ["s", "ns"])
def test_periods_break_at_a_gap_of_centuries(unit):
    starts = np.array(["2200-01-01", "1700-01-01", "1700-02-01"], f"M8[{unit}]")
    model = simulate(3, 5, 1).rename(sample="time").assign_coords(time=starts).varscale.fit("obs")
    assert [(first[:7], last[:7]) for first, last in model.periods] == [
        ("1700-01", "1700-02"),
        ("2200-01", "2200-01"),
    ]


def test_calibrated_forecasts_do_not_update_a_model(ds):
    old, new = halves(ds)
    model = old.varscale.fit("obs")
    with pytest.raises(ValueError, match="already calibrated"):
        new.varscale.rescale(model).varscale.update(model, "obs")
