"""Observations, and a model applied to new data, meet the forecast at the same places."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from tests.inputs.oracle import DAYS, noise, theta

LAT, LON = 45 + np.arange(6) * 0.1, 179.7 + np.arange(6) * 0.1
GRID = noise(member=5, time=DAYS[:4], lat=LAT, lon=LON).assign_coords(level=500)
IDS = ["03002", "03005", "10384", "06260"]
SITES = noise(member=5, time=DAYS[:4], site=4).assign_coords(
    wmo_id=("site", IDS), lat=("site", [60.7, 60.1, 52.5, 52.1]), lon=("site", [-0.9, -1.2, 13, 5])
)
CURVED = (
    noise(member=5, time=DAYS[:4], y=3, x=3)
    .rename("t")
    .assign_coords(
        lat=(("y", "x"), 50 + np.arange(9).reshape(3, 3) / 7),
        lon=(("y", "x"), np.arange(9).reshape(3, 3).T / 3 - 1),
    )
)
SHUFFLE = [2, 0, 3, 1]


def relabel(**changes):
    def relabelled(array):
        coords = {name: (array[name].dims, f(array[name].values)) for name, f in changes.items()}
        return array.assign_coords(coords)

    return relabelled


def truth_for(ensemble):
    return 3 * np.cos(9 * ensemble.isel(member=0, drop=True))


def assert_paired(ensemble, target, truth):
    """Each cell's θ is the one that `truth`, laid out like the cases, gives. Also in chunks."""
    expected = theta(ensemble, truth, axis=0)
    for arrange in (lambda array: array, lambda array: array.chunk(time=3)):
        model = arrange(ensemble).varscale.fit(arrange(target), method="nll")
        assert_allclose(model.theta, expected)


RESPELLINGS = {
    "float32": (GRID, relabel(lat=np.float32, lon=np.float32)),
    "reversed": (GRID, lambda a: a.isel(lat=slice(None, None, -1))),
    "wrapped": (GRID, lambda a: relabel(lon=lambda x: (x + 180) % 360 - 180)(a).sortby("lon")),
    "renamed": (GRID, lambda a: a.rename(lat="latitude", lon="longitude", level="isobaricInhPa")),
    "transposed": (GRID, lambda a: a.transpose("lon", "lat", ...)),
    "no level": (GRID, lambda a: a.drop_vars("level")),
    "level as a dim": (GRID, lambda a: a.expand_dims("level")),
    "reordered": (SITES, lambda a: a.isel(site=SHUFFLE)),
    "bytes": (SITES, lambda a: relabel(wmo_id=lambda x: x.astype("S"))(a).isel(site=SHUFFLE)),
    "padded": (SITES, lambda a: relabel(wmo_id=lambda x: x + "  ")(a).isel(site=SHUFFLE)),
    "numbers": (SITES, lambda a: relabel(wmo_id=lambda x: x.astype(int))(a).isel(site=SHUFFLE)),
    "by position": (SITES, lambda a: a.drop_vars("wmo_id").isel(site=SHUFFLE)),
    "by id": (SITES, lambda a: a.drop_vars(["lat", "lon"]).isel(site=SHUFFLE)),
    "indexed": (SITES, lambda a: a.isel(site=SHUFFLE).swap_dims(site="wmo_id")),
    "ids by another name": (
        SITES,
        lambda a: a.drop_vars(["lat", "lon"]).rename(wmo_id="code").isel(site=SHUFFLE),
    ),
    "ids as the index": (
        SITES,
        lambda a: a.drop_vars(["lat", "lon", "wmo_id"]).assign_coords(site=IDS).isel(site=SHUFFLE),
    ),
    "renumbered": (
        SITES.assign_coords(site=range(4)),
        lambda a: a.isel(site=SHUFFLE).assign_coords(site=range(4)),
    ),
    "repeated in time": (
        SITES,
        lambda a: (
            a.isel(site=SHUFFLE)
            .pipe(
                lambda b: b.assign_coords({n: b[n].broadcast_like(b.time) for n in ("lat", "lon")})
            )
            .drop_vars("wmo_id")
        ),
    ),
    "curved, flipped": (CURVED, lambda a: a.isel(y=slice(None, None, -1))),
    "curved, renamed": (CURVED, lambda a: a.rename(y="j", x="i").transpose("i", "j", ...)),
    "curved, wrapped": (CURVED, relabel(lon=lambda x: np.float32(x % 360))),
}


@pytest.mark.parametrize(("ensemble", "respell"), RESPELLINGS.values(), ids=RESPELLINGS)
def test_respelled(ensemble, respell):
    truth = truth_for(ensemble)
    assert_paired(ensemble, respell(truth), truth)

    factors = theta(ensemble, truth, axis=0)
    expected = ensemble.std("member") * factors
    stddev = f"{ensemble.name}_stddev"
    new = respell(ensemble)
    assert_allclose(
        new.varscale.transform(ensemble.varscale.fit(truth, method="nll"))[stddev],
        respell(expected).transpose(*new.isel(member=0).dims),
    )
    if "level" not in new.dims:
        model = new.varscale.fit(truth, method="nll")
        assert_allclose(ensemble.varscale.transform(model)[stddev], expected)


@pytest.mark.parametrize(
    ("ensemble", "part"),
    [
        (GRID, {"lat": [4, 1], "lon": slice(1, 3)}),
        (GRID, {"lat": 2}),
        (
            GRID,
            {"lat": xr.DataArray([0, 3], dims="point"), "lon": xr.DataArray([5, 1], dims="point")},
        ),
        (SITES, {"site": [3, 1, 3]}),
        (SITES, {"site": 2}),
        (CURVED, {"y": slice(1, None), "x": [2, 0]}),
    ],
)
def test_a_part_of_the_domain(ensemble, part):
    truth, new = truth_for(ensemble), ensemble.isel(part)
    assert_paired(new, truth, truth.isel(part))
    model = ensemble.varscale.fit(truth)
    whole = ensemble.varscale.transform(model)
    xr.testing.assert_allclose(new.varscale.transform(model), whole.isel(part))


def test_a_global_grid_at_a_tenth_of_a_degree():
    lon = np.arange(3600) * 0.1
    truth = noise(time=DAYS[:2], lon=lon)
    other = truth.assign_coords(lon=np.float32((lon + 180) % 360 - 180)).sortby("lon")
    assert_paired(noise(member=4, time=DAYS[:2], lon=lon), other, truth)


def test_a_stacked_grid():
    stacked, truth = GRID.stack(cell=["lat", "lon"]), truth_for(GRID)
    assert_paired(stacked, truth, truth.values.reshape(4, -1))
    found = GRID.varscale.transform(stacked.varscale.fit(truth))
    xr.testing.assert_allclose(found, GRID.varscale.transform(GRID.varscale.fit(truth)))


def test_levels_in_other_units():
    ensemble = noise(member=4, time=DAYS[:3], level=[500, 850])
    truth = noise(time=DAYS[:3], plev=[85000.0, 70000.0, 50000.0])
    ensemble.level.attrs["units"], truth.plev.attrs["units"] = "millibars", "Pa"
    assert_paired(ensemble, truth, truth[:, [2, 0]])


def projected(array, origin):
    attrs = {"grid_mapping_name": "lambert_conformal_conic", "standard_parallel": origin}
    return array.assign_coords(crs=((), 0, attrs))


MISMATCHES = {
    "shifted": (GRID, relabel(lat=lambda x: x + 0.05), "6 of the 6 lat labels"),
    "another level": (GRID, relabel(level=lambda x: x + 350), "level = .*(500|850).*drop_vars"),
    "renamed level": (GRID, lambda a: a.drop_vars("level").assign_coords(plev=850), "850"),
    "unknown dim": (GRID, lambda a: a.rename(lat="row"), "nothing to match"),
    "projection": (projected(GRID, 40), lambda a: projected(a, 50), "another map projection"),
    "other sites": (SITES, relabel(wmo_id=lambda x: x + "0", lat=lambda x: x + 1), "not in"),
    "moved sites": (SITES, relabel(lat=lambda x: x[::-1]), "where it is"),
    "other ids": (SITES, relabel(wmo_id=lambda x: x + "0"), "wmo_id"),
    "curved": (CURVED, relabel(lat=lambda x: x + 0.01), "not in"),
    "unlabelled": (CURVED.drop_vars(["lat", "lon"]), lambda a: a.isel(x=[0, 1]), "no labels"),
}


@pytest.mark.parametrize(("ensemble", "change", "message"), MISMATCHES.values(), ids=MISMATCHES)
def test_other_places(ensemble, change, message):
    truth = truth_for(ensemble)
    with pytest.raises(ValueError, match=message):
        ensemble.varscale.fit(change(truth))
    model = ensemble.varscale.fit(truth)
    with pytest.raises(ValueError, match=message):
        change(ensemble).varscale.transform(model)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a: a.isel(lat=slice(1, None)), r"1 of the 6 lat labels.*\[45.0\]"),
        (lambda a: a.isel(lat=[0, 0, 1, 2, 3, 4, 5]), "more than once"),
        (lambda a: a.isel(lat=0, drop=True), "dim 'lat'.*lack"),
        (lambda a: a.expand_dims(source=2), "nothing to match the dim 'source'"),
        (lambda a: a.expand_dims(number=3), "3 members along 'number'"),
    ],
)
def test_observations_that_do_not_cover_the_forecast(change, message):
    with pytest.raises(ValueError, match=message):
        GRID.varscale.fit(change(truth_for(GRID)))


@pytest.mark.parametrize("member", ["member", "number"])
def test_observations_with_one_member(member):
    truth = truth_for(GRID)
    assert_paired(GRID, truth.expand_dims({member: [0]}), truth)


@pytest.mark.parametrize(("ensemble", "labels"), [(GRID, "lat"), (SITES, ["wmo_id", "lat", "lon"])])
def test_pairing_by_position_is_announced(ensemble, labels):
    truth, bare = truth_for(ensemble), ensemble.drop_vars(labels)
    model = ensemble.varscale.fit(truth)
    with pytest.warns(UserWarning, match="by position"):
        ensemble.varscale.fit(truth.drop_vars(labels))
    with pytest.warns(UserWarning, match="by position"):
        bare.varscale.fit(truth)
    with pytest.warns(UserWarning, match="by position"):
        bare.varscale.transform(model)


def test_a_model_remembers_its_lead():
    ensemble = noise(member=5, init=DAYS[:9], step=np.array([24, 48], "m8[h]"))
    truth = noise(time=DAYS)
    with pytest.raises(ValueError, match=r"step = \[48 h\].*\[24 h\]"):
        ensemble.isel(step=1).varscale.transform(ensemble.isel(step=0).varscale.fit(truth))
    model = ensemble.varscale.fit(truth)
    days = ensemble.rename(step="lead").assign_coords(lead=("lead", [1, 2], {"units": "days"}))
    expected = ensemble.varscale.transform(model).x_stddev
    assert_array_equal(days[..., ::-1].varscale.transform(model).x_stddev, expected[:, ::-1])


STATION_LABELS = {
    "ids and positions": lambda a: a,
    "an index": lambda a: a.swap_dims(site="wmo_id").drop_vars(["lat", "lon"]),
    "names": lambda a: a.drop_vars(a.coords.keys() - {"time"}).assign_coords(site=a.wmo_id.values),
    "positions": lambda a: a.drop_vars("wmo_id"),
    "row numbers": lambda a: a.assign_coords(site=range(a.sizes["site"])),
}
labellings = pytest.mark.parametrize("label", STATION_LABELS.values(), ids=STATION_LABELS)


@labellings
@pytest.mark.parametrize("kept", [[0, 1, 3], [3, 0]])
def test_a_station_without_observations_has_no_cases(label, kept):
    truth, is_kept = truth_for(SITES), np.isin(range(4), kept)
    for ensemble in (label(SITES), label(SITES).chunk(time=3)):
        model = ensemble.varscale.fit(label(truth.isel(site=kept)), method="nll")
        assert_array_equal(model.count, 4 * is_kept)
        assert_allclose(model.theta[is_kept], theta(SITES, truth, axis=0)[is_kept])


@pytest.mark.parametrize("dropped", [[], ["wmo_id"]])
def test_a_neighbour_does_not_stand_in_for_a_missing_station(dropped):
    ids, lat = ["03002", "03005", "10385", "06260"], [60.7, 60.1, 52.7, 52.1]
    truth = truth_for(SITES).assign_coords(wmo_id=("site", ids), lat=("site", lat))
    model = SITES.drop_vars(dropped).varscale.fit(truth.drop_vars(dropped))
    assert_array_equal(model.count, [4, 4, 0, 4])


@labellings
def test_a_new_station_does_not_stop_a_product(label):
    known = [0, 1, 3]
    model = label(SITES.isel(site=known)).varscale.fit(label(truth_for(SITES)))
    expected = label(SITES.isel(site=known)).varscale.transform(model).x_stddev
    found = label(SITES).varscale.transform(model).x_stddev
    assert_allclose(found[:, known], expected)
    assert_allclose(found[:, 2], SITES.std("member")[:, 2])


@labellings
def test_stations_may_come_and_go_between_updates(label):
    truth = truth_for(SITES)
    early, late = {"time": [0, 1], "site": [0, 1, 2]}, {"time": [2, 3], "site": [3, 1, 0]}
    model = label(SITES[early]).varscale.fit(label(truth[early]), method="nll")
    model = label(SITES[late]).varscale.update(model, label(truth[late]))
    assert_array_equal(model.count, [4, 4, 2, 2])
    truth[:2, 3] = truth[2:, 2] = np.nan
    expected = SITES.std("member") * theta(SITES, truth, axis=0)
    assert_allclose(label(SITES).varscale.transform(model).x_stddev, expected)


def stations_and_their_points(step, labels):
    """The first two stations share a grid point, and the third is on one."""
    lat, lon = [50.01, 50.03, 45, 56.3, 41.9], [0.02, -0.03, 10, -7.4, 21.2]
    truth = noise(1, time=DAYS[:4], station=5)
    truth = truth.assign_coords(lat=("station", lat), lon=("station", lon), **labels)
    grid = noise(
        member=5, time=DAYS[:4], lat=np.arange(60, 39, -step), lon=np.arange(-10, 25, step)
    )
    return truth, grid.sel(lat=truth.lat, lon=truth.lon, method="nearest")


@pytest.mark.parametrize("step", [0.25, 2.5])
@pytest.mark.parametrize("labels", [{}, {"station": range(5)}, {"station": list("ABCDE")}])
def test_stations_meet_their_nearest_grid_points(step, labels):
    truth, picked = stations_and_their_points(step, labels)
    assert_paired(picked, truth, truth)
    assert_paired(picked[..., 1:], truth[:, [4, 2, 1, 3]], truth[:, 1:])
    assert_paired(picked[..., 3], truth[:, 3], truth[:, 3])
    assert_array_equal(picked[..., 1:].varscale.fit(truth[:, [1, 2, 4]]).count, [4, 4, 0, 4])
    with pytest.raises(ValueError, match="lat"):
        picked.varscale.fit(truth.assign_coords(lat=truth.lat - 30))
    with pytest.raises(ValueError, match="lat"):
        picked[..., 3].varscale.fit(truth[:, 4].drop_vars(labels))


@pytest.mark.parametrize(("north", "east", "step"), [("lat", "lon", 1 / 3), ("y", "x", 2500)])
def test_stations_meet_the_points_of_any_grid(north, east, step):
    axis, where = step * np.arange(20), step * np.random.default_rng(0).uniform(0, 19, (2, 6))
    grid = noise(member=5, time=DAYS[:4], **{north: axis, east: axis})
    truth = noise(1, time=DAYS[:4], site=6)
    truth = truth.assign_coords({north: ("site", where[0]), east: ("site", where[1])})
    picked = grid.sel({north: truth[north], east: truth[east]}, method="nearest")
    assert_paired(picked, truth, truth)
    with pytest.raises(ValueError, match="not in"):
        picked.varscale.fit(truth[:, ::-1])


def test_a_flattened_grid_is_not_taken_for_stations():
    stacked = GRID.stack(cell=["lat", "lon"]).reset_index("cell")
    with pytest.raises(ValueError, match="not in"):
        stacked.varscale.fit(relabel(lat=lambda x: x + 0.03)(truth_for(stacked)))
