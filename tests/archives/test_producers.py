"""Layouts in which producers write a file per start."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from tests.archives.layouts import assert_same, hindcast, plain_theta, split, truth, write
from xvarscale import open_archive

HOUR = np.timedelta64(1, "h")
WINDOW = np.array([6, 0]) * HOUR
START = {"standard_name": "forecast_reference_time"}


def in_valid_time(data):
    """A piece per start, along `time` as the valid time, with `issued` as the start."""
    data = data.rename(time="issued", valid_time="time")
    data.issued.attrs = START
    return [piece.swap_dims(step="time").drop_vars("step") for piece in split(data, ["issued"])]


@pytest.mark.parametrize(
    "stored",
    [
        lambda piece: piece.reset_coords("issued"),
        lambda piece: piece.assign_coords(issued=piece.issued.expand_dims("issued")),
        lambda piece: piece.drop_vars("issued").assign(issued=("one", [piece.issued.data], START)),
    ],
    ids=["data variable", "dim that no field has", "both"],
)
def test_a_start_that_is_no_coordinate_of_the_fields(tmp_path, stored):
    data = hindcast()
    paths = write(tmp_path, list(map(stored, in_valid_time(data))))
    model = open_archive(paths, variables="t2m").varscale.fit(truth(data), method="nll")
    np.testing.assert_allclose(model.theta, plain_theta(data, truth(data)), rtol=1e-9)
    stddev = open_archive(paths[1]).varscale.transform(model).t2m_stddev
    np.testing.assert_allclose(stddev, data.t2m[1].std("number") * model.theta.values, rtol=1e-4)


def test_a_member_that_is_a_data_variable(tmp_path):
    pieces = [piece.reset_coords("number") for piece in split(hindcast(), ["number"])]
    assert_same(open_archive(write(tmp_path, pieces)), hindcast())


def monthly(start, has_valid_time):
    """Three monthly means, with the hours to the middle of each month as their leads."""
    edges = pd.date_range(start, periods=4, freq="MS", unit="ns").values
    bounds = np.stack([edges[:-1], edges[1:]], axis=1)
    hours = (bounds - edges[0]) / HOUR
    lead = {"standard_name": "forecast_period", "units": "hours", "bounds": "leadtime_bnds"}
    values = np.arange(6.0).reshape(3, 2)
    data = xr.Dataset(
        {
            "tas": (("leadtime", "realization"), values, {"cell_methods": "leadtime: mean"}),
            "leadtime_bnds": (("leadtime", "bnds"), hours),
        },
        {"leadtime": ("leadtime", hours.mean(1), lead), "reftime": ((), edges[0], START)},
    )
    middles = ("leadtime", edges[:-1] + np.diff(edges) / 2, {"standard_name": "time"})
    return data.assign_coords(valid_time=middles) if has_valid_time else data, bounds


@pytest.mark.parametrize("has_valid_time", [True, False])
@pytest.mark.parametrize("dims", [[], ["leadtime"]])
def test_lead_months_are_shared_whatever_their_lengths(tmp_path, has_valid_time, dims):
    starts = ["2019-01", "2019-02", "2019-07", "2020-01"]
    forecasts, bounds = zip(*(monthly(start, has_valid_time) for start in starts), strict=True)
    archive = open_archive(write(tmp_path, [p for each in forecasts for p in split(each, dims)]))
    np.testing.assert_array_equal(archive.tas, [each.tas for each in forecasts])
    np.testing.assert_array_equal(archive[archive.valid_time.bounds], bounds)
    np.testing.assert_array_equal(
        archive.valid_time, [b[:, 0] + np.diff(b)[:, 0] / 2 for b in bounds]
    )
    assert archive.tas.cell_methods == "leadtime: mean"
    archive.to_netcdf(tmp_path / "joined.nc")
    assert_same(xr.load_dataset(tmp_path / "joined.nc"), archive)


def test_a_forecast_that_lacks_its_first_month(tmp_path):
    (first, _), (second, _) = monthly("2019-01", True), monthly("2020-01", True)
    archive = open_archive(write(tmp_path, [first, second.isel(leadtime=[1, 2])]))
    np.testing.assert_array_equal(archive.tas, [first.tas, second.tas.where(second.tas > 1)])


def test_daily_leads_a_month_ahead_stay_apart(tmp_path):
    data = hindcast().drop_vars("valid_time")
    data = data.assign_coords(step=data.step + np.timedelta64(28, "D"))
    assert_same(open_archive(write(tmp_path, split(data, ["time", "step"]))), data)


@pytest.mark.parametrize("dims", [[], ["time"]])
def test_time_bounds_and_cell_methods_survive(tmp_path, dims):
    data, pieces = hindcast(), []
    for number, piece in enumerate(in_valid_time(data)):
        piece = piece.assign(bounds=(("time", "two"), piece.time.values[:, None] - WINDOW))
        piece.time.attrs["bounds"], piece.time.encoding["units"] = "bounds", "hours since 2020-1-1"
        piece.t2m.attrs["cell_methods"] = "time: mean" + number * " (interval: 1 hour)"
        pieces += split(piece, dims)
    archive = open_archive(write(tmp_path, pieces), variables="t2m")
    expected = data.valid_time.values[..., None] - WINDOW
    np.testing.assert_array_equal(archive[archive.time.bounds], expected)
    assert archive.t2m.cell_methods.startswith("time: mean")


def test_lead_bounds_survive(tmp_path):
    data = hindcast().drop_vars("valid_time")
    data = data.assign_coords(step=("step", [6, 12, 24], {"units": "hours", "bounds": "edges"}))
    data["edges"] = ("step", "two"), [[0, 6], [6, 12], [12, 24]]
    archive = open_archive(write(tmp_path, split(data, ["time", "step"])))
    np.testing.assert_array_equal(archive[archive.step.bounds], data.edges)


@pytest.mark.parametrize(
    "reorder",
    [
        lambda data: data.isel(lat=slice(None, None, -1), two=[1, 0]),
        lambda data: data.isel(lat=[1, 2, 0], lon=[3, 1, 2, 0]),
        lambda data: data.assign_coords(lon=data.lon % 360).sortby("lon"),
    ],
)
def test_the_same_places_in_another_order(tmp_path, reorder):
    data = hindcast(starts=2).assign_coords(lon=[-0.2, -0.1, 0, 0.1])
    data["edges"] = ("lat", "two"), data.lat.values[:, None] + [-0.05, 0.05]
    data.lat.attrs["bounds"] = "edges"
    first, second = split(data, ["time"])
    assert_same(open_archive(write(tmp_path, [first, reorder(second)])), data)


@pytest.mark.parametrize("name", ["station", "wmo_id"])
@pytest.mark.parametrize("held", [[2, 0, 1], [2, 0]])
def test_stations_in_another_order_or_missing(tmp_path, name, held):
    data = hindcast(starts=2).isel(lon=0, drop=True).rename_dims(lat="station").drop_indexes("lat")
    data = data.assign_coords({name: ("station", ["A", "B", "C"])})
    first, second = split(data, ["time"])
    paths = write(tmp_path, [first, second.isel(station=held)])
    if 1 not in held:
        data.t2m[1, ..., 1] = np.nan
    assert_same(open_archive(paths), data)


def test_station_ids_that_are_data_variables(tmp_path):
    data = hindcast(starts=2).isel(lon=0, drop=True).drop_vars("lat").rename_dims(lat="site")
    data["code"] = "site", np.array(["A", "B", "C"], "S4"), {"cf_role": "timeseries_id"}
    first, second = split(data, ["time"])
    paths = write(tmp_path, [first, second.isel(site=[2, 0, 1])])
    assert_same(open_archive(paths), data.set_coords("code"))


def test_stations_that_are_only_counted_are_not_guessed_at(tmp_path):
    data = hindcast(starts=2).isel(lon=0, drop=True).rename_dims(lat="station").drop_indexes("lat")
    first, second = split(data, ["time"])
    pieces = [first, second.isel(station=[1, 2])]
    pieces = [each.assign_coords(station=np.arange(each.sizes["station"])) for each in pieces]
    with pytest.raises(ValueError, match="different grids"):
        open_archive(write(tmp_path, pieces))
