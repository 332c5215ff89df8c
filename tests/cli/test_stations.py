"""From a grid and a table of stations, through every preparing option, to each kind of output."""

import csv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.stats import norm

import xvarscale

NAMES = ['=HYPERLINK("x")', "-2+3", "Oslo;@here", "Bodø, airport"]
PREPARE = "--at gauges.csv --aggregate day"
TRAINING = f"forecasts --obs gauges.csv {PREPARE}"


@pytest.fixture
def grid(command):
    """Rain since the start in `forecasts/`, and gauges in `gauges.csv`."""
    rng, days = np.random.default_rng(0), pd.date_range("2020-01-01", periods=32)
    coords = {
        "time": days[:30],
        "step": pd.to_timedelta([12, 24, 36, 48], "h"),
        "number": range(6),
        "lat": [59.0, 60, 61],
        "lon": [10.0, 11],
    }
    totals = rng.gamma(4, 1e-3, (30, 4, 6, 3, 2)).cumsum(axis=1)
    attrs = {"units": "m", "long_name": "rain"}
    grid = xr.DataArray(totals, coords, name="tp", attrs=attrs).to_dataset()
    Path("forecasts").mkdir()
    grid.isel(time=slice(20)).to_netcdf("forecasts/early.nc")
    grid.isel(time=slice(20, None)).to_netcdf("forecasts/late.nc")
    sites = {
        "id": ["001", "002", "003", "004"],
        "name": NAMES,
        "lat": [59.2, 60, 60.9, 59],
        "lon": 10.3,
    }
    table = pd.DataFrame(sites).merge(pd.Series(days, name="date"), how="cross")
    table.assign(**{"Rain (mm)": rng.gamma(4, 2, len(table))}).to_csv("gauges.csv", index=False)
    return grid


@pytest.fixture
def daily(grid):
    return grid.varscale.at("gauges.csv").varscale.aggregate("day")


@pytest.fixture
def model(daily):
    fitted = daily.varscale.fit(pd.read_csv("gauges.csv"))
    fitted.save("model.nc")
    return fitted


def test_a_dataframe_is_a_target_of_fit_update_and_verify(daily, model):
    frame, table = pd.read_csv("gauges.csv"), xvarscale.open_table("gauges.csv")
    xr.testing.assert_equal(model.theta, daily.varscale.fit(table.Rain).theta)
    early = daily.isel(time=slice(20)).varscale.fit(frame)
    updated = daily.isel(time=slice(20, None)).varscale.update(early, frame)
    np.testing.assert_allclose(updated.theta, model.theta)
    xr.testing.assert_equal(*(daily.varscale.verify(obs, model) for obs in (frame, table.Rain)))


def test_a_grid_that_meets_stations_is_told_of_at(command, grid, model):
    days, frame = grid.varscale.aggregate("day"), pd.read_csv("gauges.csv")
    for target in (frame, frame.drop(columns=["lat", "lon"])):
        with pytest.raises(ValueError, match=r"varscale\.at\("):
            days.varscale.fit(target)
    with pytest.raises(ValueError, match=r"varscale\.at\("):
        days.varscale.transform(model)
    assert "--at FILE" in command.refusal("fit forecasts --obs gauges.csv --aggregate day -o m.nc")


def test_columns_are_found_in_any_letter_case_but_rain_is_no_temperature(daily, model):
    frame = pd.read_csv("gauges.csv")
    found = daily.varscale.fit(frame.rename(columns={"Rain (mm)": "TP (mm)"}).assign(wind=1.0))
    xr.testing.assert_equal(found.theta, model.theta)
    with pytest.raises(KeyError, match="no variable 'wind'"):
        daily.rename(tp="wind").drop_attrs().varscale.fit(frame)


@pytest.mark.parametrize(
    ("change", "remedy", "options"),
    [
        (lambda text: text.replace(" (mm)", ""), "--units 'Rain'='mm'", "--units Rain=mm"),
        (lambda text: text + text.splitlines()[-1] + "e2", "--duplicates ", "--duplicates first"),
        (lambda text: text + "001,,,,2021-01-01,T", "--missing 'T'", "--missing T"),
    ],
)
def test_a_tables_errors_name_options_that_work(command, model, change, remedy, options):
    table = Path("gauges.csv")
    table.write_text(change(table.read_text("utf-8")), "utf-8")
    assert remedy in command.refusal(f"fit {TRAINING} -o m.nc")
    command(f"fit {TRAINING} -o m.nc {options}")
    np.testing.assert_allclose(xvarscale.load("m.nc").theta, model.theta)


def test_each_preparing_option_is_its_python_call(command, grid):
    options = "--at gauges.csv --at-method linear --deaccumulate --aggregate 1D --how max"
    prepared = grid.varscale.at("gauges.csv", "linear").varscale.deaccumulate()
    prepared = prepared.varscale.aggregate("1D", "max").varscale.lagged(2)
    model = prepared.varscale.fit(prepared.tp.isel(number=0, drop=True) * 1.1)
    model.save("m.nc")
    command(f"apply m.nc forecasts {options} --lagged 2 -o out.nc")
    np.testing.assert_allclose(
        xr.load_dataset("out.nc").tp_stddev, prepared.varscale.transform(model).tp_stddev
    )
    assert "needs --aggregate" in command.refusal("apply m.nc forecasts --how max -o x.nc", code=2)


def test_calibrate_writes_rows_whose_text_stays_text(command, daily, model):
    command(f"calibrate {TRAINING} --apply-to forecasts/late.nc --threshold 0.005,0.01 -o p.csv")
    with Path("p.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert {row["station"] for row in rows} == {"001", "002", "003", "004"}
    names = {row["station_name"] for row in rows}
    assert names == {'\'=HYPERLINK("x")', "'-2+3", "Oslo;'@here", "Bodø, airport"}
    expected = daily.isel(time=slice(20, None)).varscale.exceedance([0.005, 0.01], model)
    expected = expected.tp_exceedance.transpose("station", "threshold", "time", "step")
    np.testing.assert_allclose(
        [float(row["tp_exceedance"]) for row in rows], expected.values.ravel()
    )


def test_members_in_a_csv_file_are_a_forecast_again(command, daily, model):
    command(f"apply model.nc forecasts {PREPARE} --product members -o members.csv")
    table = xvarscale.open_table("members.csv", variables="tp")
    expected = daily.varscale.rescale(model).tp
    np.testing.assert_allclose(table.tp, expected)
    assert list(table.station_name.values[:2]) == NAMES[:2]


def test_scores_are_written_with_a_row_for_each_forecast_and_cell(command, daily, model):
    pytest.importorskip("zarr")
    command.attempt(f"verify {TRAINING} --model model.nc -o s.csv -o s.zarr -o s.nc")
    scores = xr.load_dataset("s.nc")
    xr.testing.assert_equal(xr.open_zarr("s.zarr"), scores)
    rows = pd.read_csv("s.csv", dtype={"station": str}).set_index(["station", "step", "forecast"])
    assert len(rows) == 4 * 2 * 2
    cell = scores.sel(station="002", step="48h", forecast="calibrated")
    row = rows.loc["002", "48h", "calibrated"]
    assert row.crps == pytest.approx(cell.crps.item())
    assert row["coverage_0.9"] == pytest.approx(cell.coverage.sel(interval=0.9).item())


def test_a_zarr_store_is_replaced_whole_or_not_at_all(command, daily, model, monkeypatch):
    zarr = pytest.importorskip("zarr")
    line = f"apply model.nc forecasts {PREPARE} --chunks time=7 -o out.zarr"
    command(f"{line} -q 0.1,0.9")
    assert "--overwrite" in command.refusal(line)
    command(f"{line} --overwrite")
    expected = daily.varscale.transform(model)
    xr.testing.assert_allclose(xr.open_zarr("out.zarr"), expected)

    def full(*arguments):
        raise OSError(28, "No space left on device")

    before = set(Path().iterdir())
    monkeypatch.setattr(zarr, "consolidate_metadata", full)
    assert "No space" in command.refusal(f"{line} -q 0.5 --overwrite")
    xr.testing.assert_allclose(xr.open_zarr("out.zarr"), expected)
    assert set(Path().iterdir()) == before


def test_no_output_replaces_a_table_or_a_folder_of_other_files(command, model):
    line = f"apply model.nc forecasts {PREPARE} --overwrite -o"
    assert "also an input" in command.refusal(line, "gauges.csv")
    Path("notes.zarr").mkdir()
    assert "is a folder" in command.refusal(line, "notes.zarr")


@pytest.mark.parametrize(
    "verb", ["moments", "members", "quantiles -q 0.1,0.9", "exceedance --threshold 0,1", "verify"]
)
def test_station_outputs_pass_the_cf_checker(command, model, cf_errors, verb):
    if verb == "verify":
        command.attempt(f"verify {TRAINING} --model model.nc -o out.nc")
    else:
        command(f"apply model.nc forecasts {PREPARE} --product {verb} -o out.nc")
    assert not cf_errors("out.nc")


def test_a_folder_of_grib_totals_gives_probabilities_at_stations(command):
    eccodes = pytest.importorskip("eccodes")
    rng, days = np.random.default_rng(0), pd.date_range("2020-01-01", periods=13)
    rain = rng.gamma(2, 3, len(days))
    daily = np.stack([rain[:-1], rain[1:]], axis=1)[..., None] + rng.gamma(1, size=(12, 2, 5))
    totals = (daily / 2).repeat(2, axis=1).cumsum(axis=1)
    Path("grib").mkdir()
    for (start, step, member), total in np.ndenumerate(totals):
        message = eccodes.codes_grib_new_from_samples("regular_ll_sfc_grib2")
        keys = {"productDefinitionTemplateNumber": 11, "paramId": 228228, "number": member}
        keys |= {"dataDate": 20200101 + start, "dataTime": 0, "stepRange": f"0-{12 * step + 12}"}
        for key, value in keys.items():
            eccodes.codes_set(message, key, value)
        eccodes.codes_set_values(message, np.full(eccodes.codes_get_size(message, "values"), total))
        with Path(f"grib/{start}.grib2").open("ab") as file:
            eccodes.codes_write(message, file)
        eccodes.codes_release(message)
    table = pd.DataFrame({"station": "a", "lat": 50.3, "lon": 10.2, "date": days, "rain": rain})
    table.to_csv("gauges.csv", index=False)

    line = f"calibrate grib --obs gauges.csv {PREPARE} --method ratio --threshold 5 -o p.csv"
    assert command.attempt(line).code == 0
    observed = np.stack([rain[:-1], rain[1:]], axis=1)
    mean, spread = daily.mean(axis=2), daily.std(axis=2)
    theta = np.sqrt(((observed - mean) ** 2).mean(axis=0) / (spread**2).mean(axis=0))
    expected = norm.sf(5, mean, theta * spread)
    np.testing.assert_allclose(pd.read_csv("p.csv").tp_exceedance, expected.ravel(), atol=1e-3)
