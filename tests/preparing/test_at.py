import dask.array as da
import numpy as np
import pandas as pd
import pyproj
import pytest
import xarray as xr

import xvarscale
from tests.helpers import nothing_computes

METHODS = pytest.mark.parametrize("method", ["nearest", "linear"])


def stations(latitude, longitude, **more):
    columns = {"latitude": latitude, "longitude": longitude, **more}
    coords = {name: ("station", np.array(values, float)) for name, values in columns.items()}
    return xr.Dataset(coords={"station": [f"s{n}" for n in range(len(latitude))], **coords})


def scattered(count, latitudes=(-90, 90), longitudes=(-180, 180), seed=0):
    rng = np.random.default_rng(seed)
    return stations(rng.uniform(*latitudes, count), rng.uniform(*longitudes, count))


def smooth(latitude, longitude):
    """A field with no seam and no kink at the poles."""
    phi, lam = np.radians(latitude), np.radians(longitude)
    return np.cos(phi) * np.cos(lam - 0.4) + 0.5 * np.sin(phi)


def regular(latitude, longitude):
    grid = xr.Dataset(coords={"lat": latitude, "lon": longitude})
    return smooth(grid.lat, grid.lon).rename("t")


def noise(seed=0):
    coords = {
        "time": pd.date_range("2020-01-01", periods=6),
        "member": range(4),
        "lat": np.arange(60.0, 39, -1),
        "lon": np.arange(-10.0, 21),
    }
    values = np.random.default_rng(seed).normal(size=[len(c) for c in coords.values()])
    return xr.DataArray(values, coords, name="t", attrs={"units": "K"})


def kilometres(lat, lon, other_lat, other_lon):
    arrays = np.broadcast_arrays(*map(np.asarray, (lon, lat, other_lon, other_lat)))
    return pyproj.Geod(a=6371, b=6371).inv(*arrays)[2]


@METHODS
@pytest.mark.parametrize("chunks", [None, {"time": 2}, {"lat": 4, "lon": 7, "member": 3}])
def test_a_regular_grid_gives_what_xarray_does(method, chunks):
    grid, points = noise(), scattered(30, (40, 60), (-10, 20))
    expected = grid.interp(lat=points.latitude, lon=points.longitude, method=method)
    grid = grid.transpose("lon", "time", "lat", "member")
    with nothing_computes():
        found = (grid if chunks is None else grid.chunk(chunks)).varscale.at(points, method)
    assert (found.chunks is None) == (chunks is None)
    np.testing.assert_allclose(found.transpose(*expected.dims), expected, atol=2e-3)
    assert found.attrs == {"units": "K"}
    xr.testing.assert_equal(found.latitude.variable, points.latitude.variable)


@pytest.mark.parametrize("west", [0, -180, 0.5])
@pytest.mark.parametrize("latitude", [np.arange(90, -91, -2), np.arange(-89, 90, 2)])
def test_a_global_grid_has_no_seam_and_covers_the_poles(west, latitude):
    grid = regular(latitude, west + np.arange(0, 360, 2.0))
    points = stations([0, 10, -20, 90, -90, 89.6, -89.7], [359.7, 180, -179.6, 0, 77, 10, 200])
    truth = smooth(points.latitude, points.longitude)
    np.testing.assert_allclose(grid.varscale.at(points, "linear"), truth, atol=5e-4)
    nearest = grid.varscale.at(points)
    np.testing.assert_allclose(nearest, truth, atol=0.03)
    assert nearest.distance.max() < 160


@METHODS
@pytest.mark.parametrize("longitude", [[170, 175, 180, -175, -170], [170, 175, 180, 185, 190]])
def test_a_region_across_the_date_line_ends_at_its_edges(method, longitude):
    points = stations([2] * 5, [179, -178, 0, 160, -160])
    found = regular([0, 5], longitude).varscale.at(points, method)
    np.testing.assert_allclose(found[:2], smooth(2, points.longitude[:2]), atol=0.04)
    assert found[2:].isnull().all()


def test_a_station_outside_or_without_a_position_is_missing():
    points = stations([50, 60.4, 60.6, 50, np.nan], [0, 0, 0, 25, 0])
    nearest, linear = (noise().varscale.at(points, method) for method in ("nearest", "linear"))
    assert list(nearest.notnull().all(["time", "member"])) == [True, True, False, False, False]
    assert list(linear.notnull().any(["time", "member"])) == [True, False, False, False, False]
    expected = kilometres([50, 60.4, 60.6, 50], [0, 0, 0, 25], [50, 60, 60, 50], [0, 0, 0, 20])
    np.testing.assert_allclose(nearest.distance[:4], expected, atol=1e-6)


@pytest.mark.parametrize(("latitude", "longitude"), [(5, 50), (120, 50)])
def test_swapped_positions_are_refused(latitude, longitude):
    with pytest.raises(ValueError, match="swapped"):
        noise().varscale.at(stations([latitude], [longitude]))


def projected(crs, x, y, units):
    coords = {"x": ("x", x, {"units": units}), "y": ("y", y, {"units": units})}
    grid = xr.Dataset({"crs": ((), 0, crs.to_cf())}, coords)
    scale = 1000 if units == "km" else 1
    to_degrees = pyproj.Transformer.from_crs(crs, 4326, always_xy=True)
    lon, lat = to_degrees.transform(*np.meshgrid(x * scale, y * scale))
    return grid.assign(t=(("y", "x"), smooth(lat, lon))), lat, lon


LAMBERT = pyproj.CRS("+proj=lcc +lat_1=45 +lat_2=55 +lat_0=50 +lon_0=5")
ROTATED = pyproj.CRS.from_cf(
    {
        "grid_mapping_name": "rotated_latitude_longitude",
        "grid_north_pole_latitude": 40.0,
        "grid_north_pole_longitude": -175.0,
    }
)
MAPS = {
    "metres": (LAMBERT, np.linspace(-8e5, 8e5, 41), np.linspace(8e5, -8e5, 37), "m"),
    "km": (LAMBERT, np.linspace(-800, 800, 41), np.linspace(-800, 800, 37), "km"),
    "rotated": (ROTATED, np.linspace(353, 367, 41), np.linspace(-7, 7, 37), "degrees"),
}


@pytest.mark.parametrize("form", ["mapping", "curvilinear", "unstructured"])
@pytest.mark.parametrize("kind", MAPS)
def test_other_grids_give_the_field_and_end_at_their_edges(kind, form):
    grid, lat, lon = projected(*MAPS[kind])
    if form != "mapping":
        grid = grid.drop_vars(["crs", "x", "y"])
        grid = grid.assign_coords(lat=(("y", "x"), lat), lon=(("y", "x"), lon % 360))
    if form == "unstructured":
        grid = grid.stack(cell=["y", "x"], create_index=False)
    points = scattered(40, (45, 55), (-2, 12))
    linear, nearest = (grid.varscale.at(points, method) for method in ("linear", "nearest"))
    np.testing.assert_allclose(linear.t, smooth(points.latitude, points.longitude), atol=3e-5)
    gaps = kilometres(lat.reshape(-1, 1), lon.reshape(-1, 1), points.latitude, points.longitude)
    np.testing.assert_allclose(nearest.distance, gaps.min(axis=0), rtol=0.01)
    assert (nearest.t == smooth(lat, lon).ravel()[gaps.argmin(axis=0)]).mean() > 0.95
    assert set(nearest.variables) == {"t", "station", "latitude", "longitude", "distance"}
    for method in ("nearest", "linear"):
        far = grid.varscale.at(stations([50, 57.7, -50, 50], [5, 5, -175, 30]), method)
        assert list(far.t.notnull()) == [True, False, False, False]


def test_an_unstructured_globe_is_covered_everywhere():
    count = np.arange(8000)
    lat, lon = np.degrees(np.arcsin((count + 0.5) / 4000 - 1)), count * 137.50776 % 360
    coords = {
        "clat": ("cell", np.radians(lat), {"standard_name": "latitude", "units": "radian"}),
        "clon": ("cell", np.radians(lon), {"standard_name": "longitude", "units": "radian"}),
    }
    grid = xr.DataArray(smooth(lat, lon), coords, "cell")
    points = xr.concat([scattered(300), stations([90, -90, 0], [0, 0, 180])], "station")
    truth = smooth(points.latitude, points.longitude)
    np.testing.assert_allclose(grid.varscale.at(points, "linear"), truth, atol=1e-3)
    np.testing.assert_allclose(grid.varscale.at(points), truth, atol=0.04)


def test_a_flattened_grid_is_covered_near_the_pole_and_not_in_its_holes():
    grid = regular(np.arange(60.0, 91, 2), np.arange(0.0, 360, 2))
    grid = grid.stack(cell=["lat", "lon"]).reset_index("cell")
    grid = grid[~((abs(grid.lat - 70) < 7) & (abs(grid.lon - 100) < 30))]
    found = grid.varscale.at(stations([89, 87, 70], [13, 201, 100]), "linear")
    np.testing.assert_allclose(found, [smooth(89, 13), smooth(87, 201), np.nan], atol=5e-4)


def test_a_stations_value_does_not_depend_on_the_others_or_on_the_grids_order():
    grid = noise()[0, 0].stack(cell=["lat", "lon"]).reset_index("cell")
    points = scattered(12, (41, 59), (-9, 19))
    alone = [grid[::-1].varscale.at(points.isel(station=n), "linear") for n in range(12)]
    np.testing.assert_allclose(grid.varscale.at(points, "linear"), alone, atol=1e-9)


@METHODS
def test_another_grid_is_a_set_of_points(method):
    observed = noise(1).isel(member=0, drop=True)[:, 2:9:2, 3:20:3]
    observed = observed.assign_coords(lat=observed.lat + 0.2, lon=observed.lon - 0.3)
    observed = observed.rename(lat="latitude", lon="longitude")
    found = noise().chunk(time=2).varscale.at(observed, method)
    expected = noise().interp(lat=observed.latitude, lon=observed.longitude, method=method)
    np.testing.assert_allclose(found.transpose(*expected.dims), expected, atol=1e-9)
    assert found.varscale.fit(observed).theta.sizes == {"latitude": 4, "longitude": 6}


def test_a_projected_grid_can_be_the_target():
    target, lat, lon = projected(*MAPS["km"])
    found = regular(np.arange(35, 65, 0.5), np.arange(-20, 30, 0.5)).varscale.at(target, "linear")
    np.testing.assert_allclose(found.transpose("y", "x"), smooth(lat, lon), atol=3e-5)
    assert {"x", "y", "crs"} <= set(found.coords)


def test_x_and_y_need_no_map_if_both_sides_have_them():
    grid = noise().rename(lat="y", lon="x")
    table = pd.DataFrame({"station": ["a"], "x": [3.25], "y": [50.5]})
    expected = grid.interp(x=3.25, y=50.5)
    np.testing.assert_allclose(grid.varscale.at(table, "linear").isel(station=0), expected)
    with pytest.raises(ValueError, match="grid mapping"):
        grid.varscale.at(stations([50], [3]))


def test_only_chunks_that_hold_a_station_are_read():
    grid, read = noise().chunk(lat=7, lon=8), []

    def spy(block, block_id=None):
        read.append(block_id[2:])
        return block

    grid = grid.copy(data=da.map_blocks(spy, grid.data, meta=grid.data._meta))
    grid.varscale.at(stations([59, 41, 0], [-9, 19, 0]), "linear").compute()
    assert sorted(read) == [(0, 0), (2, 3)]


@pytest.mark.parametrize(
    ("name", "scale", "attrs"),
    [
        ("orog", 1, {}),
        ("ground", 1e-3, {"standard_name": "surface_altitude", "units": "km"}),
        ("z", 9.80665, {"units": "m**2 s**-2", "GRIB_typeOfLevel": "surface"}),
    ],
)
def test_the_height_above_the_grids_ground_is_recorded(name, scale, attrs):
    grid = noise().to_dataset()
    grid[name] = (scale * (10 * grid.lat + grid.lon)).assign_attrs(attrs)
    points = stations([50.2, 45], [1, 3.4], elevation=[600, 400])
    np.testing.assert_allclose(grid.varscale.at(points).height_difference, [99, -53])
    np.testing.assert_allclose(grid.varscale.at(points, "linear").height_difference, [97, -53.4])
    assert "height_difference" not in grid.varscale.at(points.drop_vars("elevation")).coords


@pytest.mark.parametrize("gap", [np.nan, 9.969209968386869e36, -999])
def test_a_gap_spoils_only_the_points_that_it_weighs_on(gap):
    grid = noise()[0, 0].assign_attrs(missing_value=-999)
    grid.loc[50, 1] = gap
    found = grid.varscale.at(stations([50, 50.5], [0, 0.5]), "linear")
    np.testing.assert_allclose(found, [grid.loc[50, 0], np.nan])


def test_directions_are_not_averaged_across_north():
    grid = regular([0, 1], [0, 1]).copy(data=[[350, 10], [350, 10]])
    grid.attrs = {"standard_name": "wind_from_direction", "units": "degree"}
    assert grid.varscale.at(stations([0.5], [0.4]), "linear") == 350


def test_a_real_projected_grid_gives_its_own_cells(real_data):
    grid = xvarscale.open_archive(real_data / "mogreps_uk/grid_t2m/history/*.nc")
    cells = grid.isel(projection_x_coordinate=[3, 150], projection_y_coordinate=[20, 199])
    found = grid.varscale.at(cells, "linear")
    np.testing.assert_allclose(found.air_temperature, cells.air_temperature, atol=1e-3)
    assert found.distance.max() < 1e-3
