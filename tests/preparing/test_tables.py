import gzip
import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xvarscale

CLEAN = """station,name,date,lat,lon,elevation,rain
03002,Baltasound,2020-01-02,60.75,-0.85,15,1.5
03002,Baltasound,2020-01-13,60.75,-0.85,15,1200.25
10384,Tempelhöf,2020-01-02,52.47,13.4,48,0
"""
HEADER, *ROWS = CLEAN.splitlines()
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        path = tmp_path / "table [1].csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return xvarscale.open_table(path, **options)

    return read


def assert_same(table, clean):
    """But for what a bare date says of the interval."""
    xr.testing.assert_identical(table.assign(rain=table.rain.assign_attrs(clean.rain.attrs)), clean)


def dated(pattern):
    return re.sub(r"(\d{4})-(\d\d)-(\d\d)", pattern, CLEAN)


def test_a_long_table_gives_stations_with_positions(read):
    table = read(CLEAN)
    assert table.rain.dims == ("time", "station")
    np.testing.assert_array_equal(table.rain, [[1.5, 0], [1200.25, np.nan]])
    np.testing.assert_array_equal(table.time, pd.to_datetime(["2020-01-02", "2020-01-13"]))
    assert list(table.data_vars) == ["rain"]
    assert list(table.station.values) == ["03002", "10384"]
    assert list(table.station_name) == ["Baltasound", "Tempelhöf"]
    np.testing.assert_array_equal(
        [table.latitude, table.longitude, table.elevation],
        [[60.75, 52.47], [-0.85, 13.4], [15, 48]],
    )


SAVED = {
    "semicolons and decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1200", "1.200"),
    "thousands commas": CLEAN.replace("1200.25", '"1,200.25"'),
    "quoted decimal commas": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "tabs": CLEAN.replace(",", "\t"),
    "aligned with spaces": CLEAN.replace(",", "   "),
    "spaces around cells": CLEAN.replace(",", " , "),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "letter case": CLEAN.replace(HEADER, "STATION,Name,Date,LAT,Lon,Elevation,rain"),
    "other words": CLEAN.replace(HEADER, "WMO ID,Station,Datum,Latitude,Longitude,Alt,rain"),
    "empty rows": CLEAN.replace("\n", "\n\n,,,,,,\n"),
    "a title": f"Daily rain, all stations\nDate,2024-05-01\n\n{CLEAN}",
    "a padded title": f'"Daily rain\nby station",,,,,,\nStation,all,,,,,\n,,,,,,\n{CLEAN}',
    "comments": f"# one station a row, by date and time\n# {CLEAN}",
    "a separator after each row": CLEAN.replace("\n", ",\n"),
    "a separator after each row of data": "\n".join([HEADER, *(f"{row}," for row in ROWS)]),
    "row numbers": "\n".join([f",{HEADER}", *(f"{n},{row}" for n, row in enumerate(ROWS))]),
    "rows in reverse": "\n".join([HEADER, *ROWS[::-1]]),
    "two files end to end": CLEAN + CLEAN,
    "a lost zero": CLEAN.replace("03002", "3002", 1),
    "a column of flags": "\n".join([f"{HEADER},flag", *(f"{row},ok" for row in ROWS)]),
    "a footnote": CLEAN + "Provisional data\n",
    "a typographic minus": CLEAN.replace("-0.85", "−0.85"),
    "day first": dated(r"\3.\2.\1"),
    "month first": dated(r"\2/\3/\1"),
    "compact dates": dated(r"\1\2\3"),
    "compact hours": dated(r"\1\2\g<3>00"),
    "month in words": dated(r"\3 Jan \1"),
    "an offset": dated(r"\1-\2-\3T01:00+01:00"),
    "an offset after UTC": dated(r"\1-\2-\3 02:00 UTC+02:00"),
    "a zone in the heading": dated(r"\1-\2-\3 01:00").replace("date", "time (UTC+1)"),
    "date and clock": dated(r"\1-\2-\3,00:00").replace("date", "date,time"),
    "year, month and day": dated(r"\1,1,\3,0").replace("date", "Year,Month,Day,Hour"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_equals_the_clean_one(read, form):
    assert_same(read(SAVED[form]), read(CLEAN))


REMEDIES = {
    "encoding=": (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
    "date_format=": (dated(r"\3/\2/20"), {"date_format": "%d/%m/%y"}),
    r"'T'.*missing=": (CLEAN + ROWS[2].replace("02,", "13,")[:-1] + "T", {"missing": "T"}),
    "conflict.*duplicates=": (CLEAN + ROWS[2] + "7", {"duplicates": "first"}),
    "latitudes.*duplicates=": (CLEAN.replace("60.75", "61", 1), {"duplicates": "last"}),
    "rename=": (
        CLEAN.replace("station,name,date,lat,lon", "Nr,Ort,date,Breite,lon"),
        {"rename": {"Nr": "station", "Ort": "name", "Breite": "lat"}},
    ),
    "timezone=": (
        dated(r"\1-\2-\3 01:00").replace("date", "time (local)"),
        {"timezone": "Europe/Oslo"},
    ),
}


@pytest.mark.parametrize("message", REMEDIES)
def test_an_error_names_a_remedy_that_works(read, message):
    text, options = REMEDIES[message]
    with pytest.raises(ValueError, match=rf"table \[1\].csv.*{message}"):
        read(text)
    assert_same(read(text, **options), read(CLEAN))


@pytest.mark.parametrize(("dayfirst", "last"), [(True, "2020-04-03"), (False, "2020-03-04")])
def test_dates_with_two_readings_need_dayfirst(read, dayfirst, last):
    text = "date,t\n01/01/2020,1\n03/04/2020,2\n"
    with pytest.raises(ValueError, match=r"03/04/2020.*dayfirst="):
        read(text)
    assert read(text, dayfirst=dayfirst).time[-1] == np.datetime64(last)


@pytest.mark.parametrize(("decimal", "value"), [(",", 1.234), (".", 1234)])
def test_numbers_with_two_readings_need_decimal(read, decimal, value):
    text = "date;q\n2020-01-01;1,234\n2020-01-02;7\n"
    with pytest.raises(ValueError, match=r"1,234.*decimal="):
        read(text)
    assert list(read(text, decimal=decimal).q) == [value, 7]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        (HEADER, "no rows"),
        (CLEAN.replace(".", ","), "more cells"),
        (CLEAN + "Total,,,,,,1201.75", "no time"),
        (dated(r"43831"), "43831"),
        ("date,t\n13/01/2020,1\n01/14/2020,2", "as a date"),
        ("date,t,t\n2020-01-01,1,2", "several columns"),
        ("a,b\n1,2", "rename="),
        ("station,date,1,2,3\na,2020-01-01,1,2,3", "wide="),
    ],
)
def test_a_table_with_no_sure_reading_is_refused(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_rows_that_share_no_times_are_refused_before_memory_runs_out():
    rows = np.arange(20_000)
    frame = pd.DataFrame({"station": rows, "time": rows.astype("M8[s]"), "t": 1.0})
    with pytest.raises(ValueError, match="Round the times"):
        xvarscale.open_table(frame)


def test_duplicates_fill_each_others_gaps_or_are_averaged(read):
    text = "date,a,b\n2020-01-01,1,\n2020-01-01,,2\n"
    assert read(text).to_array().values.tolist() == [[1], [2]]
    assert read(text + "2020-01-01,2,2", duplicates="mean").a == 1.5


def test_local_times_pass_through_the_changes_of_the_clocks(read):
    utc = pd.date_range("2020-03-28", "2020-10-26", freq="h", tz="UTC")
    frame = pd.DataFrame({"time": utc.tz_convert("Europe/Oslo"), "t": np.arange(len(utc))})
    expected = xvarscale.open_table(frame)
    np.testing.assert_array_equal(expected.time, utc.tz_localize(None))
    xr.testing.assert_identical(read(frame.to_csv(index=False)), expected)
    naive = frame.to_csv(index=False, date_format="%d.%m.%Y %H:%M")
    xr.testing.assert_identical(read(naive, timezone="Europe/Oslo"), expected)


def test_hour_24_ends_the_day(read):
    table = read("date,hour,t\n2020-01-31,23,1\n2020-01-31,24,2\n")
    np.testing.assert_array_equal(
        table.time, pd.to_datetime(["2020-01-31 23:00", "2020-02-01 00:00"])
    )


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("date,rain (mm)\n2020-01-01,1", {}),
        ("date,rain\n,[mm]\n2020-01-01,1", {}),
        ("date,rain\n2020-01-01,1", {"units": {"rain": "mm"}}),
        ("date,parameter,value,unit\n2020-01-01,rain,1,mm\n2020-01-01,t,3,K", {}),
    ],
)
def test_units_are_kept(read, text, options):
    rain = read(text, **options).rain
    assert (rain.item(), rain.units) == (1, "mm")


def test_station_ids_that_look_like_gaps_stay(read):
    table = read("station,date,t\nNA,2020-01-01,NA\nNAN,2020-01-01,2")
    assert list(table.station.values) == ["NA", "NAN"]
    np.testing.assert_array_equal(table.t, [[np.nan, 2]])


def test_positions_alone_tell_stations_apart(read):
    table = read("lat,lon,date,t\n50,1,2020-01-01,1\n50,2,2020-01-01,2\n50,1,2020-01-02,3")
    np.testing.assert_array_equal(table.t, [[1, 2], [3, np.nan]])
    assert list(table.longitude) == [1, 2]


def test_columns_of_stations_take_their_positions_from_a_list(read):
    sites = pd.DataFrame(
        {"id": [10384, 3002, 7], "lat": [52.47, 60.75, 0], "lon": [13.4, -0.85, 0]}
    )
    wide = "date,10384,03002\n2020-01-02,0,1.5\n2020-01-13,,1200.25"
    expected = read(CLEAN).drop_vars(["elevation", "station_name"])
    xr.testing.assert_identical(read(wide, name="rain", stations=sites), expected)
    named = wide.replace("10384", "b").replace("03002", "a")
    np.testing.assert_array_equal(read(named, wide="station").value, expected.rain)
    with pytest.raises(ValueError, match=r"lacks 1 .* 03002"):
        read(wide, stations=sites[::2])


def test_columns_of_dates_are_times(read):
    table = read("station,2020-01-02,2020-01-13\n03002,1.5,1200.25\n10384,0,", name="rain")
    xr.testing.assert_equal(table, read(CLEAN).reset_coords(drop=True))


@pytest.fixture(scope="module")
def forecast():
    coords = {
        "start": pd.date_range("2020-01-01", periods=15),
        "lead": pd.to_timedelta([24, 48], "h"),
        "member": [0, 1, 2],
        "station": ["a", "b"],
    }
    values = np.random.default_rng(0).normal(size=(15, 2, 3, 2)).round(3)
    t2m = xr.DataArray(values, coords)
    return xr.Dataset({"t2m": t2m, "obs": t2m.sum("member").round(3)})


TIMES = {
    "durations": lambda rows: rows,
    "hours": lambda rows: rows.assign(lead_hours=rows.pop("lead").dt.days * 24),
    "valid times": lambda rows: rows.assign(valid_time=rows.start + rows.pop("lead")),
    "no start": lambda rows: rows.assign(valid_time=rows.pop("start") + rows.lead),
    "cfgrib": lambda rows: rows.rename(columns={"start": "time", "lead": "step"}),
}


@pytest.mark.parametrize("times", TIMES)
def test_members_as_rows(read, forecast, times):
    table = read(TIMES[times](forecast.to_dataframe().reset_index()).to_csv())
    xr.testing.assert_allclose(table, forecast)
    thetas = [data.varscale.fit("obs", method="ratio").theta for data in (table, forecast)]
    np.testing.assert_allclose(*thetas)


@pytest.mark.parametrize(
    ("headings", "options"),
    [
        (["m0", "m1", "m2"], {"name": "t2m"}),
        (["CTR", "P1", "P2"], {"name": "t2m"}),
        (["0", "1", "2"], {"name": "t2m"}),
        (["t2m", "t2m_member01", "t2m_member02"], {}),
        (["t2m_0", "t2m_1", "t2m_2"], {"wide": "member"}),
    ],
)
def test_members_as_columns(read, forecast, headings, options):
    rows = forecast.t2m.to_series().unstack("member").set_axis(headings, axis=1)
    table = read(rows.assign(obs=forecast.obs.to_series()).to_csv(), **options)
    xr.testing.assert_allclose(table.transpose(*forecast.t2m.dims), forecast)


def test_numbered_variables_are_not_members(read):
    table = read("date,p10,p90,pm1,pm2,soil_1,soil_2\n2020-01-01,1,2,3,4,5,6")
    assert len(table.data_vars) == 6


def test_a_dry_forecast_keeps_its_members(read):
    assert read("start,member,tp\n2020-01-01,1,0\n2020-01-01,2,0").tp.sizes["member"] == 2


def test_dataframes_parquet_gzip_and_several_files(read, tmp_path):
    expected = read(CLEAN)
    frame = pd.read_csv(tmp_path / "table [1].csv", dtype={"station": str}, parse_dates=["date"])
    before = frame.copy()
    frame.to_parquet(tmp_path / "table.parquet")
    (tmp_path / "table.csv.gz").write_bytes(gzip.compress(GERMAN.encode()))
    (tmp_path / "part1.csv").write_text("\n".join([HEADER, *ROWS[:2]]))
    (tmp_path / "part2.csv").write_bytes("\n".join([HEADER.upper(), ROWS[2]]).encode())
    paths = [tmp_path / name for name in ("table.parquet", "table.csv.gz", "part*.csv")]
    for source in (frame, frame.set_index(["date", "station"]), *paths):
        xr.testing.assert_identical(xvarscale.open_table(source), expected)
    pd.testing.assert_frame_equal(frame, before)


def test_a_real_file_with_the_day_first(real_data):
    path = real_data / "ecmwf_seasonal_int16/hist_clim_data.csv"
    expected = pd.read_csv(path, index_col=0, parse_dates=True, date_format="%d/%m/%Y")
    table = xvarscale.open_table(path)
    np.testing.assert_array_equal(table.time, expected.index)
    np.testing.assert_array_equal(table.to_dataframe(), expected)
