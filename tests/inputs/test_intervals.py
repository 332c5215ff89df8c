"""A forecast over an interval meets the same statistic of the observations over that interval."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tests.inputs.oracle import DAY, DAYS, noise, numbered, observed, paired
from xvarscale import valid_time_from_lead

HOUR = np.timedelta64(1, "h")
YEAR = pd.date_range("2020-01-01", "2020-12-31", unit="ns")
MONTHS = pd.date_range("2020-01-01", periods=13, freq="MS", unit="ns").values
DAILY = noise(1, time=YEAR)
RAIN = abs(noise(2, time=DAYS)).assign_attrs(units="mm")  # each is stamped at its day's end
ACCUM = {"GRIB_stepType": "accum"}
SHORT = {"sum": "sum", "mean": "mean", "maximum": "max", "minimum": "min"}


def stating(array, interval):
    return array.assign_attrs(varscale_interval=interval)


def bounded(array, begin, end, share, how):
    """A Dataset with CF bounds, stamped that share of the way through each interval."""
    time = ("time", begin + (end - begin) * share, {"bounds": "bnds"})
    array = array.assign_coords(time=time).assign_attrs(cell_methods=f"area: mean time: {how}")
    return xr.Dataset({"x": array, "bnds": (("time", "nv"), np.stack([begin, end], axis=1))})


def totals(name="tp", **attrs):
    amounts = abs(noise(member=4, time=DAYS[:9:3], step=DAY * np.arange(1, 5)))
    return amounts.cumsum("step").rename(name).assign_attrs(units="mm", **attrs)


SUMMED = np.array([RAIN.values[start + 1 : start + 5].cumsum() for start in (0, 3, 6)])


@pytest.mark.parametrize(
    "forecast",
    [
        totals(),
        totals("precip"),
        totals(**ACCUM),
        totals(**ACCUM, GRIB_stepRanges="0-24 0-48 0-72 0-96"),
    ],
)
def test_totals_meet_the_sum_since_their_start(forecast):
    with pytest.raises(ValueError, match=r"accumulated.*'24 h before' or '24 h after'"):
        forecast.varscale.fit(RAIN)
    assert_allclose(observed(forecast, stating(RAIN, "24 h before")), SUMMED)
    dated = RAIN.assign_coords(time=DAYS - DAY)
    assert_allclose(observed(forecast, stating(dated, "24 h after")), SUMMED)
    truth = bounded(RAIN, DAYS - DAY, DAYS, 0.5, "sum").rename(x=forecast.name)
    assert_allclose(observed(forecast[..., ::-1], truth), SUMMED[:, ::-1])


def test_totals_meet_hourly_amounts_and_reports_at_six():
    hourly = abs(noise(time=DAYS[0] + HOUR * np.arange(1, 241)))
    expected = [hourly.values[72 * start :][:96].cumsum()[23::24] for start in range(3)]
    assert_allclose(observed(totals(), hourly), expected)
    six = totals().assign_coords(time=DAYS[:9:3] + 6 * HOUR)
    assert_allclose(observed(six, RAIN.assign_coords(time=DAYS + 6 * HOUR)), SUMMED)
    with pytest.raises(ValueError, match=r"accumulated.*fill the forecast's intervals"):
        six.varscale.fit(stating(RAIN, "1 day before"))


def test_one_lead_or_start_of_totals():
    truth = stating(RAIN, "1 day before")
    assert_allclose(observed(totals(**ACCUM).isel(step=2), truth), SUMMED[:, 2])
    assert_allclose(observed(totals(**ACCUM).isel(time=1), truth), SUMMED[1])
    with pytest.raises(ValueError, match=r"may be accumulated.*'since start'"):
        totals().isel(step=2).varscale.fit(truth)
    assert_allclose(observed(stating(totals(), "since start").isel(step=2), truth), SUMMED[:, 2])


@pytest.mark.parametrize("attrs", [{}, ACCUM, ACCUM | {"GRIB_stepRanges": "0-48 0-72 0-96"}])
def test_differences_of_totals_meet_daily_amounts_whatever_attributes_they_kept(attrs):
    amounts = totals().diff("step").assign_attrs(attrs)
    assert_allclose(observed(amounts, RAIN), np.diff(SUMMED))
    with pytest.raises(ValueError, match=r"every 24 h.*every 6 h.*'24 h before'"):
        amounts.varscale.fit(abs(noise(time=DAYS[0] + 6 * HOUR * np.arange(60))))


def test_one_lead_is_not_mistaken_for_another_number_of_days():
    truth = stating(abs(noise(1, time=YEAR)), "1 day before")
    amounts = abs(noise(member=4, time=YEAR[:200], step=DAY * np.arange(1, 5))).rename("precip")
    assert_allclose(observed(amounts[..., 2], truth), truth[3:203])
    for misleading in (amounts.cumsum("step"), amounts.assign_attrs(ACCUM)):
        with pytest.raises(ValueError, match=r"3 days of its lead.*'since start'"):
            misleading[..., 2].varscale.fit(truth)


def test_observations_by_start_and_lead_must_be_accumulated_alike():
    forecast = abs(noise(member=4, time=DAYS, step=DAY * np.arange(1, 4))).rename("tp")
    truth = abs(noise(1, time=DAYS, step=DAY * np.arange(1, 4)))
    summed = truth.cumsum("step")
    assert_allclose(observed(forecast.cumsum("step"), summed), summed, atol=1e-8)
    assert_allclose(observed(forecast, truth), truth, atol=1e-8)
    for ours, theirs in ((forecast.cumsum("step"), truth), (forecast, summed)):
        with pytest.raises(ValueError, match=r"accumulated since the start.*cumsum"):
            ours.varscale.fit(theirs)


def test_totals_since_midnight_are_not_added_up_as_amounts():
    steps = HOUR * np.arange(1, 25)
    land = abs(noise(time=DAYS, step=steps)).cumsum("step").rename("tp").assign_attrs(ACCUM)
    expected = [land.values[start : start + 4, -1].cumsum() for start in (0, 3, 6)]
    assert_allclose(observed(totals(), land), expected)
    flat = xr.DataArray(land.values.ravel(), {"time": (DAYS[:, None] + steps).ravel()}, name="tp")
    with pytest.raises(ValueError, match="accumulated over several steps"):
        totals().varscale.fit(flat)


def test_totals_along_valid_time_need_their_start():
    run = abs(noise(member=4, time=DAYS[1:20])).cumsum("time").rename("tp")
    truth = stating(RAIN, "1 day before")
    with pytest.raises(ValueError, match=r"nothing says since when.*start time"):
        run.varscale.fit(truth)
    run = run.assign_coords(init=DAYS[0])
    assert_allclose(observed(run, truth), RAIN[1:20].cumsum())


@pytest.mark.parametrize("how", SHORT)
@pytest.mark.parametrize("edges", [MONTHS, YEAR[::7].values], ids=["months", "weeks"])
def test_periods_wherever_each_side_is_stamped(edges, how):
    begin, end = edges[:-1], edges[1:]
    periods = [DAILY.sel(time=slice(a, b - DAY)) for a, b in zip(begin, end, strict=True)]
    expected = np.array([getattr(period, SHORT[how])() for period in periods])
    for ours, theirs in [(0, 0.5), (0.5, 1), (1, 0), (1, 1)]:
        forecast = bounded(noise(member=4, time=begin), begin, end, ours, how)
        for truth in (
            DAILY,
            bounded(DAILY, YEAR.values, YEAR.values + DAY, theirs, how),
            bounded(xr.DataArray(expected, dims="time"), begin, end, theirs, how),
        ):
            assert_allclose(paired(forecast, truth), expected, atol=1e-7)


@settings(max_examples=15)
@given(st.data())
def test_any_windows_gaps_and_chunks(data):
    truth = noise(1, time=DAYS, lat=[3.0, 1.0, 2.0])
    begin = np.array([*data.draw(st.lists(st.integers(0, 30), max_size=6, unique=True)), 31])
    end = begin + np.array([data.draw(st.integers(1, 9)) for _ in begin])
    gap, hole = data.draw(st.integers(0, 30)), data.draw(st.integers(0, 39))
    truth[hole, 1] = np.nan
    holed = truth.where(truth.time != DAYS[gap]).values[:, 1:]
    expected = [holed[a:b].mean(axis=0) for a, b in zip(begin, end, strict=True)]
    forecast = noise(member=3, time=DAYS[begin], lat=[1.0, 2.0])
    forecast = bounded(forecast, DAYS[begin], DAYS[0] + end * DAY, 0, "mean")
    truth = stating(truth.drop_isel(time=gap)[::-1].T, "1 day after")
    assert_allclose(observed(forecast, truth), expected, atol=1e-7)


def monthly(lead, name="lead", starts=MONTHS[:9:3], **attrs):
    array = noise(member=4, init=starts, **{name: lead}).assign_attrs(attrs)
    array[name].attrs["units"] = "months"
    return array


MONTH_MEANS = DAILY.resample(time="MS").mean().values[[[1, 2], [4, 5], [7, 8]]]


@pytest.mark.parametrize(
    "forecast",
    [
        monthly([1, 2]),
        monthly([1.5, 2.5]),
        monthly([2, 3], "forecastMonth"),
        monthly([2, 3], "step", _earthkit="{}"),
    ],
)
def test_leads_in_months_meet_monthly_means(forecast):
    for truth in (DAILY, DAILY.resample(time="ME").mean(), DAILY.resample(time="6h").ffill()):
        assert_allclose(observed(forecast, truth), MONTH_MEANS, atol=1e-7)
    assert_allclose(observed(forecast[..., 1], DAILY), MONTH_MEANS[:, 1], atol=1e-7)
    assert_allclose(observed(forecast[:, 1], DAILY), MONTH_MEANS[1], atol=1e-7)


def test_monthly_rain_is_a_sum_or_a_mean_by_its_units():
    rain, days = monthly([1, 2]).rename("precip"), np.array([[29, 31], [31, 30], [31, 30]])
    assert_allclose(observed(rain.assign_attrs(units="mm"), DAILY), MONTH_MEANS * days, atol=1e-7)
    assert_allclose(observed(rain.assign_attrs(units="mm/day"), DAILY), MONTH_MEANS, atol=1e-7)
    with pytest.raises(ValueError, match="the sum or the mean"):
        rain.varscale.fit(DAILY)


def test_month_one_has_two_readings():
    forecast = monthly([1, 2], "step")
    with pytest.raises(ValueError, match=r"own month or the next.*offset=-1.*offset=0"):
        forecast.varscale.fit(DAILY)
    following = valid_time_from_lead(forecast, offset=0)
    assert_allclose(observed(forecast, DAILY, valid_time=following), MONTH_MEANS, atol=1e-7)
    forecast = monthly([2, 3], "step")
    own = valid_time_from_lead(forecast, offset=-1)
    assert_allclose(observed(forecast, DAILY, valid_time=own), MONTH_MEANS, atol=1e-7)


def test_a_season_weighs_its_months_by_their_days_in_any_calendar():
    days = xr.date_range("2020", periods=365, calendar="noleap")
    forecast = noise(member=4, init=days[:1], lead=[0, 1])
    forecast.lead.attrs["units"] = "seasons"
    truth = numbered(days)
    for given_as in (truth, truth.resample(time="MS").mean()):
        assert_allclose(observed(forecast, given_as), [[44.5, 135]])


def test_bounds_on_the_lead():
    weeks = np.array([[0, 7], [7, 14]])
    forecast = noise(member=4, init=DAYS[:2], lead=[3.5, 10.5]).assign_attrs(
        cell_methods="lead: mean"
    )
    forecast.lead.attrs = {"units": "days", "bounds": "lead_bnds"}
    ds = xr.Dataset({"x": forecast, "lead_bnds": (("lead", "nv"), weeks)})
    assert_array_equal(observed(ds, numbered()), [[3, 10], [4, 11]])
    assert_array_equal(observed(ds.isel(lead=1), numbered()), [10, 11])
    for alone in (ds.x, ds.x[..., 1]):
        with pytest.raises(ValueError, match=r"every 7 days.*Dataset with its time bounds"):
            alone.varscale.fit(numbered())
    assert_array_equal(observed(stating(ds.x, "7 days around"), numbered()), [[3, 10], [4, 11]])


def test_observations_that_lost_their_bounds_are_not_guessed_at():
    means = DAILY.resample(time="MS").mean()
    truth = bounded(means, MONTHS[:-1], MONTHS[1:], 1, "mean")
    assert_allclose(observed(monthly([1, 2]), truth), MONTH_MEANS, atol=1e-7)
    with pytest.raises(ValueError, match="Dataset with their time bounds"):
        monthly([1, 2]).varscale.fit(truth.x)
    assert_allclose(
        observed(monthly([1, 2]), stating(truth.x, "1 month before")), MONTH_MEANS, atol=1e-7
    )


def test_alternating_grib_windows():
    forecast = noise(member=4, time=DAYS[:1], step=3 * HOUR * np.arange(1, 5))
    forecast.attrs = {"GRIB_stepType": "avg", "GRIB_stepRanges": "0-3 0-6 6-9 6-12"}
    truth = numbered(DAYS[0] + 3 * HOUR * np.arange(1, 9))
    assert_array_equal(observed(forecast, truth), [[0, 0.5, 2, 2.5]])
    assert [observed(forecast[..., step], truth).item() for step in range(4)] == [0, 0.5, 2, 2.5]


@pytest.mark.parametrize(
    ("ours", "theirs", "message"),
    [
        ({"GRIB_stepType": "max"}, {"GRIB_stepType": "min"}, "maximum.*minimum"),
        ({"GRIB_stepType": "instant"}, {"GRIB_stepType": "avg"}, "point.*mean"),
        ({"GRIB_stepType": "max"}, {"cell_methods": "time: minimum"}, "maximum.*minimum"),
        ({"cell_methods": "time: mean"}, {"cell_methods": "time: maximum"}, "mean.*maximum"),
        ({"GRIB_typeOfLevel": "isobaricInhPa"}, {"GRIB_typeOfLevel": "surface"}, "level of type"),
        ({"standard_name": "rainfall_amount"}, {"standard_name": "snowfall_amount"}, "standard_n"),
        ({"varscale_interval": "weekly"}, {}, "cannot read varscale_interval"),
        ({"varscale_interval": "3 h before"}, {"varscale_interval": "1 h before"}, "3 h.*1 h"),
    ],
)
def test_another_meaning_is_refused(ours, theirs, message):
    with pytest.raises(ValueError, match=message):
        noise(member=4, time=DAYS).assign_attrs(ours).varscale.fit(numbered().assign_attrs(theirs))


@pytest.mark.parametrize(
    ("key", "ours", "theirs"),
    [
        ("standard_name", "air_pressure_at_sea_level", "air_pressure_at_mean_sea_level"),
        ("standard_name", "precipitation_amount", "lwe_thickness_of_precipitation_amount"),
        ("standard_name", "rainfall_rate", "rainfall_flux"),
        ("GRIB_typeOfLevel", "heightAboveGround", "surface"),
    ],
)
def test_one_meaning_in_two_spellings(key, ours, theirs):
    forecast = noise(member=4, time=DAYS).assign_attrs({key: ours})
    assert_array_equal(observed(forecast, numbered().assign_attrs({key: theirs})), np.arange(40))


@pytest.mark.parametrize("has_valid_time", [False, True])
def test_one_lead_of_a_dataset_never_meets_the_observations_of_its_starts(has_valid_time):
    truth = noise(1, time=YEAR)
    ds = noise(member=6, time=YEAR[:300], step=DAY * np.array([1, 5])).to_dataset() / 3
    verifying = truth.sel(time=ds.time + ds.step).variable
    ds["x"] = ds.x + verifying
    ds = ds.assign_coords(valid_time=ds.time + ds.step) if has_valid_time else ds
    assert_allclose(
        observed(ds.assign(obs=verifying).isel(step=1), "obs"), verifying[:, 1], atol=1e-7
    )
    ds["obs"] = truth[:300]
    with pytest.raises(ValueError, match=r"of the starts.*isel\(step=\[0\]\)"):
        ds.isel(step=1).varscale.fit("obs")
    assert_allclose(observed(ds.isel(step=[1]), "obs")[:295], verifying[:295, 1:], atol=1e-7)
