"""Each forecast meets the observation at its valid time, or the user hears why not."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from tests.inputs.oracle import DAY, DAYS, noise, numbered, observed, theta
from xvarscale import valid_time_from_lead

HOUR = np.timedelta64(1, "h")
LEADS = DAY * np.array([1, 2])
EXPECTED = np.array([[1, 2], [4, 5], [7, 8]])


def forecast(start="init", starts=DAYS[:9:3], lead=LEADS, **attrs):
    array = noise(member=4, **{start: starts}, lead=lead)
    array.lead.attrs = attrs
    return array


@pytest.mark.parametrize(
    ("units", "per_day"),
    [
        ("seconds", 86400),
        ("minutes", 1440),
        ("h", 24),
        ("Hours", 24),
        ("days", 1),
        ("weeks", 1 / 7),
    ],
)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_numeric_leads(units, per_day, dtype):
    lead = np.array([per_day, 2 * per_day], dtype)
    assert_array_equal(observed(forecast(lead=lead, units=units), numbered()), EXPECTED)


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day", "julian"])
@pytest.mark.parametrize(
    ("units", "freq"),
    [("days", "D"), ("pentads", "5D"), ("months", "MS"), ("months", "ME"), ("seasons", "QS"),
     ("years", "YS")],
)  # fmt: skip
def test_calendars(calendar, units, freq):
    times = xr.date_range("2000-02-25", periods=12, freq=freq, calendar=calendar)
    ensemble = forecast(starts=times[:9:3], lead=[1, 2], units=units)
    assert_array_equal(observed(ensemble, numbered(times)), EXPECTED)


@pytest.mark.parametrize(
    "times",
    [
        DAYS.astype("M8[s]"),
        DAYS + np.timedelta64(300, "ns"),
        xr.date_range("2020-01-01", periods=40, use_cftime=True),
        pd.DatetimeIndex(DAYS, tz="UTC").tz_convert("Asia/Tokyo"),
        pd.period_range("2020-01-01", periods=40, freq="D"),
        pd.DatetimeIndex(DAYS).date,
    ],
    ids=["seconds", "rounding", "cftime", "zone", "periods", "dates"],
)
def test_the_same_instants_of_another_type(times):
    assert_array_equal(observed(forecast(), numbered(times)), EXPECTED)


@pytest.mark.parametrize("name", ["time", "valid_time", "obs_time", "date"])
def test_own_axis_in_the_same_dataset(name):
    ds = xr.Dataset({"x": forecast(), "obs": numbered(name=name)})
    assert_array_equal(observed(ds, "obs"), EXPECTED)
    assert_array_equal(observed(ds.isel(lead=1), "obs"), EXPECTED[:, 1])
    assert_array_equal(observed(ds.isel(init=1), "obs"), EXPECTED[1])


def test_a_time_dim_shared_with_the_starts():
    ds = xr.Dataset({"x": forecast("time", DAYS[:4]), "obs": numbered(DAYS[:4])})
    assert_array_equal(observed(ds, "obs"), [[1, 2], [2, 3], [3, np.nan], [np.nan, np.nan]])


def test_stacked_samples():
    stacked = forecast().stack(sample=["init", "lead"])
    assert_array_equal(observed(stacked, numbered()), EXPECTED.ravel())


def test_an_archive_indexed_by_valid_time_and_lead():
    by_valid_time = forecast("valid_time")
    assert_array_equal(observed(by_valid_time, numbered()), [[0, 0], [3, 3], [6, 6]])
    unnamed = by_valid_time.rename(valid_time="time")
    assert_array_equal(observed(unnamed, numbered(), valid_time="time"), [[0, 0], [3, 3], [6, 6]])
    assert by_valid_time.varscale.fit(numbered()).theta.dims == ("lead",)


def test_valid_time_overrules_the_labels():
    ensemble = forecast()
    later = ensemble.init + ensemble.lead + DAY
    for given in (later, later.T, later[::-1], later.chunk()):
        assert_array_equal(observed(ensemble, numbered(), valid_time=given), EXPECTED + 1)
    ds = xr.Dataset({"x": ensemble, "when": later, "obs": numbered()})
    assert_array_equal(observed(ds, "obs", valid_time="when"), EXPECTED + 1)


def test_valid_time_shifts_a_forecast_that_has_the_labels_of_its_observations():
    ensemble = noise(member=4, time=DAYS[:3])
    found = observed(ensemble, numbered(DAYS[:3]), valid_time=ensemble.time + DAY)
    assert_array_equal(found, [1, 2, np.nan])


def test_gaps_are_left_out_and_counted():
    truth = numbered(np.where(np.arange(40) == 4, np.datetime64("NaT", "ns"), DAYS))[:8][
        ::-1
    ].astype(int)
    assert_array_equal(observed(forecast(), truth), [[1, 2], [np.nan, 5], [7, np.nan]])
    assert_array_equal(forecast().varscale.fit(truth).count, [2, 2])


@pytest.mark.parametrize("units", ["days", "months"])
def test_unknown_starts_and_leads_are_left_out(units):
    times = pd.date_range("2020", periods=9, freq={"days": "D", "months": "MS"}[units])
    ensemble = forecast(starts=times[:4:3].insert(2, pd.NaT), lead=[1, np.nan], units=units)
    expected = [[1, np.nan], [4, np.nan], [np.nan, np.nan]]
    assert_array_equal(observed(ensemble, numbered(times)), expected)


def test_observations_laid_out_by_start_and_lead():
    truth = forecast().isel(member=0).copy(data=EXPECTED)
    assert_array_equal(observed(forecast(), truth[::-1, ::-1].T), EXPECTED)
    assert_array_equal(observed(forecast(), truth[1:]), [[np.nan] * 2, [4, 5], [7, 8]])
    hours = truth.assign_coords(lead=("lead", [24, 48], {"units": "hours"})).rename(lead="step")
    assert_array_equal(observed(forecast(), hours), EXPECTED)
    earlier = truth.assign_coords(init=truth.init - DAY, lead=truth.lead + DAY)
    assert_array_equal(observed(forecast(), earlier), EXPECTED)


def test_duplicates_must_agree():
    twice = xr.concat([numbered().where(numbered() != 4), numbered()[3:6]], "time")
    assert_array_equal(observed(forecast(), twice), EXPECTED)
    twice[-1] = 99
    for truth in (twice, twice.chunk(time=7)):
        with pytest.raises(ValueError, match=r"5.0 and 99.0 at \[2020-01-06.*drop_duplicates"):
            forecast().varscale.fit(truth).compute()


def test_month_centres_meet_any_stamp_in_the_month():
    months = pd.date_range("2020", periods=12, freq="MS")
    ensemble = forecast(starts=months[1:9:3], lead=[0.5, 1.5], units="months")
    for stamps in (months, months + 14 * DAY, months + pd.offsets.MonthEnd()):
        assert_array_equal(observed(ensemble, numbered(stamps)), EXPECTED)


def test_one_selected_hindcast_year():
    ensemble = forecast().assign_coords(hdate=2005)
    days = pd.date_range("2005", "2021")
    assert_array_equal(observed(ensemble, numbered(days)), EXPECTED)


def unusual_lead(start):
    return forecast(start, lead=[24, 48], units="hours").rename(lead="ahead")


@pytest.mark.parametrize("start", ["time", "init"])
def test_a_lead_is_known_by_its_units(start):
    assert_array_equal(observed(unusual_lead(start), numbered()), EXPECTED)


def noleap():
    return xr.date_range("2020-01-01", periods=40, calendar="noleap")


def mislabelled_start():
    ensemble = forecast("time")
    ensemble.time.attrs["standard_name"] = "time"
    return ensemble


@pytest.mark.parametrize(
    ("ensemble", "truth", "message"),
    [
        (forecast(), numbered(DAYS + 12 * HOUR), "never coincide.*T00:00.*T12:00.*valid_time="),
        (forecast(), numbered(DAYS + 400 * DAY), "do not overlap.*2020-01-02.*2021-02-04"),
        (forecast(), numbered(noleap()), "noleap.*standard.*convert_calendar"),
        (forecast(), numbered(np.arange(40)), "no dates"),
        (forecast(), numbered()[:0], "do not overlap"),
        (forecast(), numbered()[:3].drop_vars("time"), "nothing to match the dim 'time'"),
        (forecast(lead=[1, 2]), numbered(), "no unit of time.*valid_time="),
        (forecast(starts=[202001], lead=[12], units="months"), numbered([202002]), "not dates or"),
        (forecast(lead=2), numbered(), "no lead labels"),
        (forecast().isel(lead=0, drop=True), numbered(), "no lead labels"),
        (forecast("time").isel(lead=0), numbered(), "may be the start or the valid time"),
        (forecast("time").rename(lead="k").drop_vars("k"), numbered(), "dim 'k'.*valid_time="),
        (forecast(), numbered(name="init")[:9:3].rename(init="k").drop_vars("k"), "dim 'k'"),
        (unusual_lead("time").isel(ahead=0), numbered(), "may be the start or the valid time"),
        (mislabelled_start(), numbered(), "do not depend on its dim 'lead'"),
        (forecast().rename(member="n").assign_coords(n=DAYS[:4]), numbered(), "no member dim"),
        (noise(member=4, sample=[1, 2]), noise(sample=[3, 4]), r"not overlap.*\[1, 2\].*\[3, 4\]"),
    ],
)
def test_mismatches(ensemble, truth, message):
    with pytest.raises(ValueError, match=message):
        ensemble.varscale.fit(truth)


def test_members_that_verify_at_different_times():
    lagged = noise(member=4, lead=DAY * np.array([1, 2])).assign_coords(init=("member", DAYS[:4]))
    with pytest.raises(ValueError, match="verify at different times"):
        lagged.varscale.fit(numbered())


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        (lambda f: "when", KeyError, "no coordinate 'when'"),
        (lambda f: DAYS, TypeError, "name or a DataArray"),
        (lambda f: "lead", TypeError, "dates or years"),
        (lambda f: "init", ValueError, "do not depend on its dim 'lead'"),
        (lambda f: f.init + xr.DataArray([24, 48], dims="lead"), ValueError, "nanoseconds"),
        (lambda f: valid_time_from_lead(f, offset="soon"), ValueError, "not a number with a unit"),
        (lambda f: valid_time_from_lead(f, lead_unit="moons"), ValueError, "not a unit of time"),
    ],
)
def test_bad_valid_times(given, error, message):
    with pytest.raises(error, match=message):
        forecast().varscale.fit(numbered(), valid_time=given(forecast()))


def rows(array):
    """A shuffled table with a row per time and station, as a CSV file gives."""
    table = array.to_dataframe().reset_index().sample(frac=1, random_state=0)
    return table.reset_index(drop=True).to_xarray().set_coords(list(array.dims))[array.name]


def test_a_table_of_stations_and_times():
    truth = noise(date=DAYS, station=["b", "c", "a"])
    ensemble = forecast().expand_dims(station=["a", "b"], axis=-1)
    expected = truth.values[EXPECTED][..., [2, 0]]
    assert_array_equal(observed(ensemble, rows(truth)), expected)
    assert_array_equal(observed(ensemble.sel(station="b"), rows(truth)), expected[..., 1])
    stacked = ensemble.stack(sample=["init", "lead", "station"])
    assert_array_equal(observed(stacked, rows(truth)), expected.ravel())
    expected[..., 0] = np.nan
    assert_array_equal(observed(ensemble, rows(truth[:, :2])), expected)


def test_a_moving_platform_must_be_where_its_forecast_is():
    track = noise(member=4, time=DAYS[:3]).assign_coords(lat=("time", [10.0, 20.0, 30.0]))
    truth = numbered().assign_coords(lat=("time", 10.0 + 10 * np.arange(40)))
    assert_array_equal(observed(track, truth), [0, 1, 2])
    with pytest.raises(ValueError, match="where it is"):
        track.varscale.fit(truth.assign_coords(lat=-truth.lat))


@pytest.mark.parametrize("time", ["time", "init"])
@pytest.mark.parametrize(
    "others", [{"station": ["a", "b"]}, {"lat": [0.1, 0.2], "lon": [1, 2]}, {"area": ["n", "s"]}]
)
def test_rows_with_the_same_times_but_another_order_of_places(time, others):
    dims = {time: DAYS[:3], **others}
    truth = noise(**dims)
    flipped = truth.isel({dim: [1, 0] for dim in others}).stack(sample=list(dims))
    ensemble = noise(member=4, **dims).stack(sample=list(dims))
    assert_array_equal(observed(ensemble, flipped), truth.values.ravel())


def test_variables_on_the_same_dims_keep_the_meaning_of_their_own_attributes():
    starts = np.array(["2020-01-01"], "M8[ns]")
    instant = forecast(starts=starts, lead=DAY * np.array([31, 60]))
    ds = xr.Dataset({"instant": instant, "monthly": instant.assign_attrs(GRIB_dataType="fcmean")})
    months = numbered(pd.date_range("2020-01-01", periods=4, freq="MS"))
    model = ds.varscale.fit(months, feature=[], method="nll")
    assert model["instant"].theta == pytest.approx(theta(instant, [[1, 2]]))
    assert model["monthly"].theta == pytest.approx(theta(instant, [[0, 1]]))

    at_10_m = instant.assign_attrs(scalar_coordinates="height", height=10)
    ds = xr.Dataset({"low": at_10_m.assign_attrs(height=2), "high": at_10_m})
    with pytest.raises(ValueError, match="'high' has height"):
        ds.varscale.fit(months.assign_coords(height=2))
