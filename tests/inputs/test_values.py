"""Units, packing and the many ways in which a file says that a value is missing."""

import warnings

import netCDF4
import numpy as np
import pytest
import xarray as xr

import xvarscale
from tests.archives.layouts import write
from tests.inputs.oracle import DAYS, noise, pooled, theta

ENSEMBLE = 280 + noise(member=5, time=DAYS)
TRUTH = 280 + noise(1, time=DAYS)


@pytest.mark.parametrize(
    ("ours", "theirs", "convert"),
    [
        ("K", "kelvin", lambda x: x),
        ("K", None, lambda x: x),
        ("m**3 s**-1", "m3/s", lambda x: x),
        ("m of water equivalent", "mm", lambda x: 1000 * x),
        ("K", "degC", lambda x: x - 273.15),
        ("K", "C", lambda x: x - 273.15),
        ("°C", "degF", lambda x: x * 1.8 + 32),
        ("Pa", "mb", lambda x: x / 100),
        ("(0 - 1)", "%", lambda x: x * 100),
        ("m s-1", "knots", lambda x: x * 3600 / 1852),
        ("K", "degrees K", lambda x: x),
        ("degC", "degrees Kelvin", lambda x: x + 273.15),
        ("K", "Degrees C", lambda x: x - 273.15),
        ("Pa", "hpa", lambda x: x / 100),
        ("m s-1", "mph", lambda x: x / 0.44704),
        ("gpm", "gpdm", lambda x: x / 10),
        ("kg m**-2", "mm", lambda x: x),
        ("m", "kg/m^2", lambda x: 1000 * x),
        ("kg m-2 s-1", "mm/day", lambda x: 86400 * x),
        ("1", "psu", lambda x: x),
        ("PSU", "1e-3", lambda x: x),
    ],
)
def test_units(ours, theirs, convert):
    truth = convert(TRUTH).assign_attrs({"units": theirs} if theirs else {})
    for target in (truth, truth.chunk(time=7)):
        found = float(ENSEMBLE.assign_attrs(units=ours).varscale.fit(target).theta)
        assert found == pytest.approx(theta(ENSEMBLE, TRUTH), rel=1e-9)


@pytest.mark.parametrize(("ours", "theirs"), [("K", "m"), ("mm", "kg m-2 s-1"), ("K", "warmth")])
def test_incompatible_units(ours, theirs):
    with pytest.raises(ValueError, match=f"'x'.*{theirs!r} to {ours!r}"):
        ENSEMBLE.assign_attrs(units=ours).varscale.fit(TRUTH.assign_attrs(units=theirs))


def test_a_spread_is_converted_without_an_offset():
    mean = ENSEMBLE.mean("member").assign_attrs(units="K")
    std = (ENSEMBLE.std("member") * 1.8).assign_attrs(units="degF")
    variance = (ENSEMBLE.var("member") * 1e6).assign_attrs(units="mK2")
    for spread in ({"std": std}, {"variance": variance}):
        found = pooled(xr.Dataset({"mean": mean, **spread}), TRUTH, method="nll")
        assert found == pytest.approx(theta(ENSEMBLE, TRUTH))


def test_anomalies_against_absolute_values_are_reported():
    with pytest.warns(UserWarning, match="mean error.*anomaly"):
        (ENSEMBLE - 280).varscale.fit(TRUTH)


PACKED = {"scale_factor": 0.01, "add_offset": 280.0}
STORAGE = {  # the stored type, its attributes, and what stands in for a missing value
    "never written": ("f4", {}, None),
    "never written, packed": ("i2", PACKED, None),
    "never written, float32 packing": ("i2", {k: np.float32(v) for k, v in PACKED.items()}, None),
    "never written, integers": ("i4", {}, None),
    "fill value": ("i2", PACKED | {"_FillValue": np.int16(-9999)}, -9999),
    "missing value": ("f4", {"missing_value": np.float32(-999)}, -999),
    "valid range": ("f4", {"valid_range": np.float32([200, 350])}, -999),
    "packed valid range": ("i2", PACKED | {"valid_min": np.int16(-5000)}, -9999),
}


@pytest.mark.parametrize(("dtype", "attrs", "marker"), STORAGE.values(), ids=STORAGE)
@pytest.mark.parametrize("opening", [{}, {"chunks": {"sample": 9}}, {"mask_and_scale": False}])
def test_missing_values_agree_with_netcdf4(dtype, attrs, marker, opening, tmp_path):
    path, attrs = tmp_path / "file.nc", dict(attrs)
    fill = attrs.pop("_FillValue", None)
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("member", 6)
        file.createDimension("sample", 40)
        x = file.createVariable("x", dtype, ("member", "sample"), fill_value=fill)
        obs = file.createVariable("obs", dtype, ("sample",), fill_value=fill)
        for variable, values in ((x, ENSEMBLE.values), (obs, TRUTH.values[:30])):
            variable.setncatts(attrs)
            variable[: len(values)] = 280 + 9 * (values - 280)
            if marker is not None:
                variable.set_auto_maskandscale(False)
                variable[len(values) :] = marker
    with netCDF4.Dataset(path) as file:
        expected = theta(file["x"][:5, :30], file["obs"][:30])
    with xr.open_dataset(path, **opening) as ds:
        model = ds.varscale.fit("obs").compute()
    assert model.count == 30
    assert model.theta == pytest.approx(expected, rel=1e-5)


def opened_by_xarray(path):
    if path.suffix == ".zarr":
        return xr.load_dataset(path, engine="zarr", consolidated=False)
    return xr.load_dataset(path)


@pytest.mark.parametrize("opener", [opened_by_xarray, xvarscale.open_archive])
@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
@pytest.mark.parametrize("marker", ["_FillValue", "missing_value"])
def test_gaps_in_a_count_of_days_are_missing(opener, suffix, marker, tmp_path):
    days = (5 * xr.Dataset({"x": ENSEMBLE, "obs": TRUTH})).round()
    days.obs[30:] = days.x[0, 3] = np.nan
    for variable in days.values():
        variable.attrs["units"], variable.encoding = "days", {"dtype": "i2", marker: -999}
    (path,) = write(tmp_path, [days], suffix)
    model = opener(path).varscale.fit("obs").compute()
    assert model.count == 30
    assert model.theta == pytest.approx(float(days.drop_encoding().varscale.fit("obs").theta))


@pytest.mark.parametrize("opener", [opened_by_xarray, xvarscale.open_archive])
def test_zarr_may_pack_into_the_whole_range(opener, tmp_path):
    cover = (xr.Dataset({"x": ENSEMBLE, "obs": TRUTH}) - 280).clip(-9, 1) / 10 + 0.9
    for variable in cover.values():
        variable.encoding = {"dtype": "u2", "scale_factor": 1 / 65535}
    with warnings.catch_warnings(action="ignore"):  # of the absent _FillValue
        (path,) = write(tmp_path, [cover], ".zarr")
    assert (cover.obs == 1).any()
    model = opener(path).varscale.fit("obs", method="ratio").compute()
    assert model.count == 40
    expected = cover.drop_encoding().varscale.fit("obs", method="ratio")
    assert model.theta == pytest.approx(float(expected.theta), rel=1e-3)


def test_a_stale_valid_range_masks_nothing_silently():
    ranged = TRUTH.assign_attrs(valid_range=[0.0, 400.0])
    assert pooled(ENSEMBLE, ranged) == pytest.approx(theta(ENSEMBLE, TRUTH))
    with pytest.raises(ValueError, match=r"outside its valid range.*stale"):
        (ENSEMBLE - 280).varscale.fit((ranged - 280).assign_attrs(ranged.attrs))


def test_widened_members_survive_being_written(tmp_path):
    packing = {"dtype": "i2", "scale_factor": 1.5e-4, "add_offset": 280.0, "_FillValue": -32768}
    ensemble = ENSEMBLE.assign_attrs(valid_range=np.int16([-32767, 32767]))
    ensemble.to_netcdf(tmp_path / "raw.nc", encoding={"x": packing})
    with xr.open_dataset(tmp_path / "raw.nc") as ds:
        wide = ds.varscale.rescale(ds.varscale.fit(280 + 6 * (TRUTH - 280)))
    wide.to_netcdf(tmp_path / "wide.nc")
    assert wide.x.max() > 286
    with netCDF4.Dataset(tmp_path / "wide.nc") as file:
        np.testing.assert_array_equal(file["x"][:].filled(np.nan), wide.x)


def assert_as_clean(ensemble, target, truth=TRUTH):
    model = ensemble.varscale.fit(target, method="nll")
    assert model.count == truth.count()
    assert float(model.theta) == pytest.approx(theta(ensemble, truth), rel=1e-3)


@pytest.mark.parametrize(
    ("ours", "theirs", "about"),
    [
        ("K", "degC", {"units_metadata": "temperature: difference"}),
        ("K", "degC", {"standard_name": "air_temperature_anomaly"}),
        ("1", "0.001", {"standard_name": "sea_water_salinity"}),
        ("kg m-2", "mm of water equivalent", {"long_name": "Snow depth"}),
    ],
)
def test_the_quantity_decides_a_conversion(ours, theirs, about):
    ensemble = ENSEMBLE.assign_attrs(about, units=ours)
    assert_as_clean(ensemble, TRUTH.assign_attrs(about, units=theirs))


@pytest.mark.parametrize("units", ["kg m-2", "m of water equivalent"])
def test_snow_depth_is_not_snow_mass(units):
    with pytest.raises(ValueError, match="'mm of water equivalent'"):
        ENSEMBLE.assign_attrs(units=units).varscale.fit(
            TRUTH.assign_attrs(units="mm", long_name="Snow depth")
        )


def with_gaps(values, marker):
    marked = values.copy()
    marked[[0, 1, 2, 17]] = marker
    return marked, values.where(marked != marked[0])


@pytest.mark.parametrize("marker", [-999, -9999, -99.9, 9999, 1e20, -9.99e8])
@pytest.mark.parametrize("attrs", [{}, {"units": "K"}])
def test_an_undeclared_marker_is_not_an_observation(marker, attrs):
    marked, clean = with_gaps(TRUTH.astype("f4").assign_attrs(attrs), marker)
    for target in (marked, marked.astype("f8"), marked.chunk(time=3)):
        assert_as_clean(ENSEMBLE, target, clean)
    assert marked[0] == np.float32(marker)


@pytest.mark.parametrize("marker", [-999, -9999, 1e20])
def test_an_undeclared_marker_is_not_a_member(marker):
    clean = ENSEMBLE.copy()
    clean.values.flat[::17] = np.nan
    for forecast in (clean.fillna(marker), clean.fillna(marker).chunk(time=3)):
        assert float(forecast.varscale.fit(TRUTH).theta) == pytest.approx(
            float(clean.varscale.fit(TRUTH).theta)
        )


@pytest.mark.parametrize(
    ("alias", "name", "is_same"),
    [
        ("sea_surface_elevation", "sea_surface_height_above_geoid", True),
        ("sea_surface_elevation", "sea_surface_height_above_mean_sea_level", False),
        ("sea_surface_wave_zero_upcrossing_period", "sea_surface_wave_mean_period", True),
        ("snow_density", "surface_snow_density", True),
    ],
)
def test_aliases_are_those_of_the_cf_table(alias, name, is_same):
    fit = ENSEMBLE.assign_attrs(standard_name=alias).varscale.fit
    if is_same:
        assert fit(TRUTH.assign_attrs(standard_name=name)).theta == fit(TRUTH).theta
    else:
        with pytest.raises(ValueError, match="standard_name"):
            fit(TRUTH.assign_attrs(standard_name=name))


def test_a_marker_is_seen_before_its_units_change():
    marked, clean = with_gaps((TRUTH - 273).round().astype("i2"), -999)
    assert_as_clean(
        ENSEMBLE.assign_attrs(units="K"), marked.assign_attrs(units="degC"), clean + 273.15
    )


def test_a_marker_in_a_large_array_is_not_an_observation():
    ensemble, truth = noise(member=4, time=DAYS, x=30_000), noise(1, time=DAYS, x=30_000)
    truth[3, :7] = -999
    for target in (truth, truth.chunk(x=9000)):
        assert ensemble.varscale.fit(target, feature=[]).count == truth.size - 7


@pytest.mark.parametrize(("value", "name"), [(-999, "flux"), (999.9, "pressure"), (1e20, "heat")])
def test_a_plausible_marker_is_an_observation(value, name):
    truth, _ = with_gaps((value * TRUTH / 280).rename(name), value)
    for target in (truth, truth.chunk(time=3)):  # whose first chunk has no other value
        assert_as_clean(value * ENSEMBLE / 280, target, truth)


def test_good_visibility_is_an_observation():
    truth, _ = with_gaps(TRUTH.rename("visibility"), 9999)
    assert ENSEMBLE.varscale.verify(truth).bias.item() == pytest.approx(
        float((ENSEMBLE - truth).mean())
    )


@pytest.mark.parametrize("encoding", [{}, {"dtype": "i2", "scale_factor": 0.01, "_FillValue": -1}])
def test_a_range_that_outlived_its_units_is_refused(encoding, tmp_path):
    celsius = 15 + 5 * (TRUTH - 280)
    celsius.attrs["valid_range"] = np.float32([-60, 60])
    celsius.to_netcdf(tmp_path / "truth.nc", encoding={"x": encoding})
    truth = xr.load_dataarray(tmp_path / "truth.nc")
    truth.values = truth.values * 1.8 + 32
    ensemble = 59 + 9 * (ENSEMBLE - 280)
    for target in (truth, truth.chunk()):
        with pytest.raises(ValueError, match="stale"):
            ensemble.varscale.fit(target).compute()
    truth.drop_encoding().to_netcdf(tmp_path / "again.nc")
    with (
        xr.open_dataarray(tmp_path / "again.nc") as saved,
        pytest.raises(ValueError, match="stale"),
    ):
        ensemble.varscale.fit(saved)
    del truth.attrs["valid_range"]
    assert_as_clean(ensemble, truth, truth)


def test_codes_outside_the_range_of_a_loaded_file_are_missing(tmp_path):
    marked, clean = with_gaps(TRUTH.assign_attrs(valid_range=[200.0, 350.0]), 400)
    marked.to_netcdf(tmp_path / "truth.nc")
    assert_as_clean(ENSEMBLE, xr.load_dataarray(tmp_path / "truth.nc"), clean)


@pytest.mark.parametrize("opening", [{}, {"chunks": {}}, {"mask_and_scale": False}])
def test_the_range_of_unsigned_bytes_is_unsigned(opening, tmp_path):
    marked, clean = with_gaps((200 + 9 * (TRUTH - 280)).round(), 253)
    stored = marked.astype("u1").astype("i1")
    stored.attrs = {"_Unsigned": "true", "valid_range": np.uint8([0, 250]).view("i1")}
    stored.to_netcdf(tmp_path / "truth.nc", format="NETCDF3_CLASSIC")
    with xr.open_dataarray(tmp_path / "truth.nc", **opening) as truth:
        assert_as_clean(ENSEMBLE - 80, truth, clean)


@pytest.mark.parametrize(
    ("name", "attrs", "link"),
    [
        ("error", {}, {"ancillary_variables": "error other"}),
        ("kind", {"flag_values": [0, 1]}, {}),
        ("n", {"standard_name": "air_temperature number_of_observations"}, {}),
        ("ptype", {"units": "(Code table 4.201)"}, {}),
        ("x_qc", {}, {}),
    ],
)
def test_flags_are_not_forecasts(name, attrs, link):
    flag = (ENSEMBLE > 280).astype("i1").assign_attrs(attrs)
    ds = xr.Dataset({"x": ENSEMBLE.assign_attrs(link), name: flag, "obs": TRUTH})
    model = ds.varscale.fit("obs")
    assert model.variables == ("x",)
    xr.testing.assert_identical(ds.varscale.rescale(model)[name], ds[name])


@pytest.mark.parametrize(
    ("name", "attrs"),
    [
        ("d", {"standard_name": "wind_from_direction", "units": "degree"}),
        ("mwd", {"units": "Degree true"}),
        ("wind_direction", {}),
    ],
)
def test_a_direction_is_left_alone(name, attrs):
    ds = (15 * (xr.Dataset({name: ENSEMBLE, f"{name}_obs": TRUTH}) - 280)) % 360
    ds[name].attrs = attrs
    with pytest.raises(ValueError, match="circular"):
        ds.varscale.fit("obs")
    east = {key: np.sin(np.deg2rad(array)).assign_attrs(units="1") for key, array in ds.items()}
    assert_as_clean(east[name], east[f"{name}_obs"], east[f"{name}_obs"])

    ds = ds.assign(x=ENSEMBLE, x_obs=TRUTH)
    with pytest.warns(UserWarning, match=name):
        model = ds.varscale.fit("obs")
    assert model.variables == ("x",)
    xr.testing.assert_identical(ds.varscale.rescale(model)[name], ds[name])


def test_other_angles_are_calibrated():
    spread = ENSEMBLE.assign_attrs(units="degree", long_name="Wave directional spread")
    assert_as_clean(spread, TRUTH)
