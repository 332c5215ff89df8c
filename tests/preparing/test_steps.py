"""deaccumulate, aggregate and lagged, each against amounts whose answer is known."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xvarscale
from tests.helpers import nothing_computes

HOUR = np.timedelta64(1, "h")
CHUNKS = pytest.mark.parametrize("chunks", [None, {"time": 2}, {"step": 3, "number": 2, "x": 1}])


def forecast(hours, starts=None, name="tp", seed=0):
    starts = pd.date_range("2020-01-01", periods=5) if starts is None else starts
    coords = {"time": starts, "step": np.array(hours) * HOUR, "number": range(4), "x": [1, 2]}
    values = np.random.default_rng(seed).gamma(2, size=[len(c) for c in coords.values()])
    return xr.DataArray(values, coords, name=name, attrs={"units": "mm" if name == "tp" else "K"})


def totals(amounts):
    return amounts.copy(data=amounts.values.cumsum(axis=1))


def lazily(verb, data, chunks, *arguments, **options):
    data = data.transpose("x", ..., "time")
    with nothing_computes():
        result = getattr((data.chunk(chunks) if chunks else data).varscale, verb)(
            *arguments, **options
        )
    assert bool(result.chunks) == bool(chunks)
    return result.transpose("time", ..., "number", "x").compute()


def hours_of(array):
    lengths = (array.interval_end - array.interval_begin).isel(time=0, missing_dims="ignore")
    return (lengths.values / HOUR).tolist()


@CHUNKS
def test_totals_become_amounts_over_their_steps(chunks):
    amounts = forecast([3, 6, 9, 12, 18, 24, 36])
    found = lazily("deaccumulate", totals(amounts).isel(step=[3, 0, 1, 2, 6, 5, 4]), chunks)
    np.testing.assert_allclose(found, amounts)
    assert hours_of(found) == [3, 3, 3, 3, 6, 6, 12]
    assert (found.interval_end == found.time + found.step).all()
    assert found.attrs == {"units": "mm", "cell_methods": "time: sum"}
    xr.testing.assert_identical(found.varscale.deaccumulate(), found)


@pytest.mark.parametrize("at_start", [0, np.nan])
def test_lead_0_ends_no_step_and_instants_stay(at_start):
    amounts, t2m = forecast([0, 6, 12, 18]), forecast([0, 6, 12, 18], name="t2m")
    amounts[:, 0] = 0
    tp = totals(amounts)
    tp[:, 0] = at_start
    np.testing.assert_allclose(tp.varscale.deaccumulate(), amounts[:, 1:])
    both = xr.Dataset({"tp": tp, "t2m": t2m}).varscale.deaccumulate()
    np.testing.assert_allclose(both.tp, amounts.where(amounts.step > 0 * HOUR))
    np.testing.assert_array_equal(both.t2m, t2m)
    assert both.t2m.attrs == t2m.attrs


def test_packing_leaves_no_negative_rain_but_evaporation_keeps_its_sign():
    amounts = forecast(range(6, 60, 6))
    amounts[:, 4] = -1e-4
    data = xr.Dataset({"tp": totals(amounts), "e": totals(amounts - 2)})
    data.e.attrs = {"GRIB_stepType": "accum", "units": "m of water equivalent"}
    found = data.varscale.deaccumulate()
    np.testing.assert_allclose(found.tp, amounts.clip(0))
    np.testing.assert_allclose(found.e, amounts - 2)


@pytest.mark.parametrize("gap", [np.nan, 9.969209968386869e36])
def test_a_missing_total_spoils_the_steps_on_both_sides(gap):
    tp = totals(forecast(range(6, 42, 6)))
    tp[0, 2:4] = gap
    assert list(tp.varscale.deaccumulate()[0, :, 0, 0].isnull()) == [0, 0, 1, 1, 1, 0]


def restarting(amounts):
    values = amounts.values.copy()
    values[:, 1::2] += values[:, ::2]
    return amounts.copy(data=values)


@CHUNKS
@pytest.mark.parametrize("kind", ["accum", "avg"])
def test_windows_that_restart_are_read_from_grib_step_ranges(kind, chunks):
    amounts = forecast([3, 6, 9, 12, 15, 18], name="tp" if kind == "accum" else "t2m")
    stored = restarting(amounts)
    stored[:, 1::2] /= 2 if kind == "avg" else 1
    stored.attrs = {"GRIB_stepType": kind, "GRIB_stepRanges": "0-3 0-6 6-9 6-12 12-15 12-18"}
    found = lazily("deaccumulate", stored, chunks)
    np.testing.assert_allclose(found, amounts)
    assert hours_of(found) == [3] * 6


def test_restarts_that_nothing_declares_need_reset():
    amounts = forecast(range(3, 51, 3))
    with pytest.raises(ValueError, match="reset="):
        restarting(amounts).varscale.deaccumulate()
    np.testing.assert_allclose(restarting(amounts).varscale.deaccumulate(reset="6h"), amounts)


def test_means_since_the_start_are_read_from_bounds():
    means, hours = forecast([6, 12, 24], name="t2m"), np.array([6, 6, 12])[:, None, None]
    running = totals(means * hours) / hours.cumsum(axis=0)
    data = running.assign_attrs(cell_methods="time: mean").to_dataset(name="t2m")
    data["step_bnds"] = ("step", "bnds"), np.array([[0, 6], [0, 12], [0, 24]]) * HOUR
    data.step.attrs["bounds"] = "step_bnds"
    found = data.varscale.deaccumulate()
    np.testing.assert_allclose(found.t2m, means)
    assert hours_of(found.t2m) == [6, 6, 12]
    assert "step_bnds" not in found
    assert data.step.bounds == "step_bnds"


def test_a_total_of_unknown_name_must_be_named_if_it_can_fall():
    amounts = forecast([6, 12, 18], name="q").assign_coords(step=[1, 2, 3])
    np.testing.assert_allclose(totals(amounts).varscale.deaccumulate(), amounts)
    with pytest.raises(ValueError, match="variables="):
        totals(amounts - 2).varscale.deaccumulate()
    np.testing.assert_allclose(totals(amounts - 2).varscale.deaccumulate("q"), amounts - 2)


def test_one_forecast_along_valid_time():
    amounts = forecast(range(6, 54, 6))[0]
    single = totals(forecast(range(6, 54, 6)))[0].rename(time="forecast_reference_time")
    single = single.assign_coords(step=amounts.time.values + amounts.step.values).rename(
        step="time"
    )
    np.testing.assert_allclose(single.varscale.deaccumulate(), amounts)
    np.testing.assert_allclose(single.varscale.aggregate("day"), amounts.coarsen(step=4).sum())


@CHUNKS
def test_days_follow_valid_time_whatever_the_hour_of_the_start(chunks):
    amounts = forecast(range(6, 66, 6), pd.date_range("2020-01-01", periods=4, freq="12h"))
    found = lazily("aggregate", totals(amounts), chunks, "day")
    assert (found.step / HOUR).values.tolist() == [12, 24, 36, 48, 60, 72]
    expected = np.full(found.shape, np.nan)
    expected[::2, 1], expected[::2, 3] = amounts[::2, :4].sum("step"), amounts[::2, 4:8].sum("step")
    expected[1::2, 2], expected[1::2, 4] = (
        amounts[1::2, 2:6].sum("step"),
        amounts[1::2, 6:].sum("step"),
    )
    np.testing.assert_allclose(found, expected)
    assert found.interval_begin[1, 2] == np.datetime64("2020-01-02")
    assert found.cell_methods == "time: sum"


@pytest.mark.parametrize("how", ["mean", "min", "max", "sum"])
def test_a_day_of_instants_runs_from_midnight_to_before_the_next(how):
    t2m = forecast(range(0, 54, 6), name="t2m")
    t2m[0, 5, 0, 0] = np.nan
    found = t2m.varscale.aggregate("1D", how=how)
    expected = getattr(np, how)(t2m.values[:, :8].reshape(5, 2, 4, 4, 2), axis=2)
    np.testing.assert_allclose(found[:, :2], expected)
    assert found[:, 2].isnull().all()
    assert found.cell_methods.startswith(f"time: {how}")


def test_a_mean_weighs_steps_by_their_length():
    t2m = forecast([0, 3, 6, 9, 12, 18, 24], name="t2m")
    expected = np.average(t2m[:, :6], axis=1, weights=[3, 3, 3, 3, 6, 6])
    np.testing.assert_allclose(t2m.varscale.aggregate("day")[:, 0], expected)


@pytest.mark.parametrize(
    ("period", "rule", "offset"), [("day", "D", None), ("day", "24h", "6h"), ("month", "MS", None)]
)
@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_observations_with_a_hole_give_what_resample_does_when_complete(
    period, rule, offset, calendar
):
    times = xr.date_range("2020-01-20", periods=420, freq="6h", calendar=calendar)
    observed = xr.DataArray(np.random.default_rng(0).normal(size=420), {"time": times}, name="t")
    observed = observed.drop_isel(time=205)
    groups = observed.resample(time=rule, offset=offset)
    full = groups.count() == 4 * (groups.count().time.dt.days_in_month if rule == "MS" else 1)
    found = observed.chunk(time=50).varscale.aggregate(period, offset=offset)
    xr.testing.assert_allclose(found.reset_coords(drop=True), groups.mean().where(full))


def test_a_dataset_gets_cf_bounds_that_survive_saving(tmp_path):
    amounts = forecast([12, 24, 36, 48]).to_dataset()
    observed = amounts.isel(step=0, drop=True).rename(tp="t2m").drop_attrs()
    day, first = 24 * HOUR, np.datetime64("2020-01-01")
    for data, dim, expected in (
        (amounts, "step", [0, 86400]),
        (observed, "time", [first, first + day]),
    ):
        data.varscale.aggregate("day").to_netcdf(tmp_path / "daily.nc")
        daily = xr.load_dataset(tmp_path / "daily.nc")
        assert list(daily[daily[dim].bounds].values[0]) == expected


def test_weeks_begin_on_monday_and_seven_days_at_the_start():
    amounts = forecast(range(24, 24 * 15, 24), pd.to_datetime(["2020-01-02"]))  # a Thursday
    np.testing.assert_allclose(amounts.varscale.aggregate("7D"), amounts.coarsen(step=7).sum())
    week = amounts.varscale.aggregate("week").dropna("step")
    assert week.interval_begin == np.datetime64("2020-01-06")
    np.testing.assert_allclose(week[:, 0], amounts[:, 4:11].sum("step"))


def test_months_are_numbered_from_the_first_whole_one():
    amounts = forecast(range(24, 24 * 62, 24), pd.to_datetime(["2020-02-01", "2021-01-20"]))
    found = amounts.varscale.aggregate("month")
    np.testing.assert_allclose(
        found.sel(forecastMonth=1), [amounts[0, :29].sum("step"), amounts[1, 12:40].sum("step")]
    )
    assert list(found.sel(forecastMonth=2)[:, 0, 0].notnull()) == [True, False]


def test_steps_that_fill_no_period_are_refused():
    amounts = forecast([24, 48, 72], pd.date_range("2020-01-01 06:00", periods=3))
    with pytest.raises(ValueError, match="offset="):
        amounts.varscale.aggregate("day")
    np.testing.assert_allclose(amounts.varscale.aggregate("day", offset="6h"), amounts)
    with pytest.raises(ValueError, match="period='fortnight'"):
        amounts.varscale.aggregate("fortnight")


@CHUNKS
def test_lagged_members_are_earlier_forecasts_of_the_same_time(chunks):
    t2m = forecast([12, 24, 36, 48, 60, 72], name="t2m")
    found = lazily("lagged", t2m[::-1], chunks, 3)[::-1]
    assert list(found.lag) == [0] * 4 + [1] * 4 + [2] * 4
    for lag in range(3):
        np.testing.assert_array_equal(
            found[:, :, found.lag == lag], t2m.shift(time=lag, step=-2 * lag)
        )


@CHUNKS
def test_lagged_totals_count_from_the_later_start(chunks):
    amounts = forecast([12, 24, 36, 48, 60, 72])
    found = lazily("lagged", totals(amounts), chunks, 2)
    np.testing.assert_allclose(
        found, totals(totals(amounts).varscale.deaccumulate().varscale.lagged(2))
    )


def test_single_forecasts_become_an_ensemble():
    t2m = forecast([24, 48], name="t2m").isel(number=0, drop=True)
    np.testing.assert_array_equal(t2m.varscale.lagged(2).isel(member=1), t2m.shift(time=1, step=-1))
    with pytest.raises(ValueError, match="same time"):
        t2m.assign_coords(step=t2m.step / 8).varscale.lagged(2)


PREPARED = {
    "deaccumulate": (24, lambda tp: tp.varscale.deaccumulate()),
    "days": (6, lambda tp: tp.varscale.aggregate("day")),
    "three days": (12, lambda tp: tp.varscale.aggregate("3D")),
    "weeks": (24, lambda tp: tp.varscale.aggregate("week")),
    "months": (24, lambda tp: tp.varscale.aggregate("month")),
    "lagged": (24, lambda tp: tp.varscale.deaccumulate().varscale.lagged(2)),
}


@pytest.mark.filterwarnings("ignore:.*cells")
@pytest.mark.parametrize("case", PREPARED)
def test_prepared_rain_meets_the_gauges_own_days_even_after_saving(case, tmp_path):
    """Members lie evenly around the truth, so the error is 0 only if the right days pair."""
    hours, prepare = PREPARED[case]
    days = pd.date_range("2020-01-01", periods=90)
    gauge = pd.Series(np.random.default_rng(0).gamma(2, size=90), days.rename("date"), name="tp")
    amounts = forecast(range(hours, 24 * 63, hours), days[:9])
    day = ((amounts.time + amounts.step - HOUR).dt.dayofyear - 1).values
    spread = np.array([0.5, 0.9, 1.1, 1.5])[:, None]
    amounts[:] = gauge.to_numpy()[day][..., None, None] * hours / 24 * spread
    prepare(totals(amounts))[..., 0].to_netcdf(tmp_path / "prepared.nc")
    gauge.to_csv(tmp_path / "gauge.csv")
    prepared = xr.load_dataset(tmp_path / "prepared.nc").tp
    model = prepared.varscale.fit(
        xvarscale.open_table(tmp_path / "gauge.csv").tp, method="ratio", feature=[]
    )
    assert model.theta < 1e-6


def test_real_seasonal_rain_adds_up_again(real_data):
    path = real_data / "ecmwf_seasonal_int16/19811101_1d_7m_ECMWF_Temp_Evap_Rain.nc"
    data = xr.load_dataset(path).assign_coords(forecast_reference_time=np.datetime64("1981-11-01"))
    assert data.tp.diff("time").min() < 0
    daily = data.varscale.deaccumulate(["tp", "e"])
    assert daily.tp.min() == 0
    np.testing.assert_allclose(daily.tp.sum("time"), data.tp[-1], rtol=0.01)
    np.testing.assert_allclose(daily.e.sum("time"), data.e[-1])
    november = daily.varscale.aggregate("month").sel(forecastMonth=1)
    np.testing.assert_allclose(november.tp, data.tp.sel(time="1981-12-01"), rtol=0.01)


@pytest.mark.parametrize("dim", ["time", "step", "number", "x"])
@pytest.mark.parametrize("call", [("deaccumulate",), ("aggregate", "day"), ("lagged", 1)])
def test_an_empty_selection_is_refused_by_name(call, dim):
    empty = totals(forecast([12, 24, 36, 48])).isel({dim: []})
    for data in empty, empty.chunk():
        with pytest.raises(ValueError, match=f"'tp' has no values, as its dims \\['{dim}'\\]"):
            getattr(data.varscale, call[0])(*call[1:])
