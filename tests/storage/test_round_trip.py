import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

from tests.storage.records import DAYS, LABELS, STATIONS, assert_same, grid, record
from xvarscale import storage

ATTRS = {
    "units": "m",
    "valid_range": np.float32([0, 1]),
    "flag": np.int8(3),
    "nested": {"a": [1, (2.5, None, b"x")]},
    "data": "<script>",
    "_FillValue": -1,
}
LAYOUTS = {
    "no dims": {},
    "no coords": {"sizes": {"x": 3, "y": 1}},
    "one cell": {"coords": {"x": [7]}},
    "attrs": {"coords": {"x": ("x", [1.0, 2.0], ATTRS), "crs": ((), 0, ATTRS)}},
    "curvilinear": {"coords": {"lat": (("y", "x"), np.arange(6.0).reshape(3, 2).T)}},
    "multi-index": {"coords": xr.Coordinates.from_pandas_multiindex(STATIONS, "station")},
    "no index": {"coords": xr.Coordinates({"x": [1, 2]}, indexes={})},
    "other index": {"coords": xr.Dataset(coords={"id": ("x", [5, 6])}).set_xindex("id").coords},
    "odd names": {
        "coords": {
            "a/b": [1],
            "a b": ["x", "y"],
            "": [2],
            "höhe" * 99: [3],
            7: ((8,), [4]),
            "varscale_manifest": [5],
            "string1": [6, 7, 8],
            "char": ("a b", ["p", "q"]),
            "a_b_2_char": 1.5,
        }
    },
}


@pytest.fixture(params=["m.nc", "m.pt", "attributes"])
def round_trip(request, tmp_path):
    def through_file(records):
        storage.save(records, tmp_path / request.param)
        return storage.load(tmp_path / request.param)

    def through_attributes(records):
        return dict(storage.from_attributes(storage.to_attributes(*r)) for r in records.items())

    return through_attributes if request.param == "attributes" else through_file


@pytest.mark.parametrize("kind", LABELS)
def test_labels_come_back_whole(round_trip, kind):
    indexed = xr.Dataset(coords={"x": LABELS[kind]} if kind != "float16" else {"x": [1, 2, 3]})
    records = {
        "index": record(indexed.coords),
        "beside": record({"label": ("x", LABELS[kind])}),
        "scalar": record(indexed.isel(x=0).coords),
    }
    assert_same(round_trip(records), records)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_come_back_whole(round_trip, layout):
    records = {"t2m": record(**LAYOUTS[layout])}
    assert_same(round_trip(records), records)


def test_variables_keep_their_own_labels_and_any_name(round_trip):
    other = record({"lat": [1.0, 2.0]}, method="emos")
    records = {"a/b": grid(), "a_b": other, "transform": grid(1), "_weight": grid(2), "θ": other}
    assert_same(round_trip(records), records)


def test_transposed_parameters_keep_their_order(round_trip):
    settings, parameters = grid()
    records = {"t2m": storage.Record(settings, parameters.transpose("lon", "lat"))}
    assert_same(round_trip(records), records)


def test_labels_of_an_unknown_type_are_refused_by_name(round_trip):
    with pytest.raises(TypeError, match=r"'owner'.*type object"):
        round_trip({"t2m": record({"owner": ("x", np.array([object(), object()]))})})


@pytest.mark.parametrize("name", ["m.nc", "m.pt"])
def test_constants_take_no_room(tmp_path, name):
    theta = xr.DataArray(np.random.default_rng(0).uniform(1, 2, (400, 400)))
    constants = {f"c{i}": xr.full_like(theta, np.nan if i else 0) for i in range(10)}
    parameters = xr.Dataset({"theta": theta, **constants})
    storage.save({"t2m": storage.Record({"method": "nll"}, parameters)}, tmp_path / name)
    assert (tmp_path / name).stat().st_size < 1.02 * theta.nbytes


@pytest.mark.parametrize("engine", ["netcdf4", "scipy"])
def test_the_model_file_is_plain_netcdf(tmp_path, engine):
    steps = np.array([6, 12], "m8[h]").astype("m8[ns]")
    coords = {"step": steps, "site": ["Bø", "Ås"], "z": ("site", [3, 4], {"units": "m"})}
    saved = record({**coords, "start": DAYS[0].astype("M8[ns]"), "level": 850.0})
    storage.save({"t2m": saved}, tmp_path / "m.nc")
    with xr.open_dataset(tmp_path / "m.nc", engine=engine, decode_timedelta=True) as file:
        xr.testing.assert_identical(file.theta, saved.parameters.theta)
        assert (file.method, file.ensemble_size, file.units) == ("nll", 11, "°C")


def test_several_variables_share_only_equal_dims(tmp_path):
    records = {"t2m": grid(), "wind": grid(1), "rain": record({"lat": [1.0, 2.0]})}
    storage.save(records, tmp_path / "m.nc")
    with xr.open_dataset(tmp_path / "m.nc") as file:
        xr.testing.assert_equal(file.wind_theta, records["wind"].parameters.theta)
        assert file.rain_theta.lat_2.values.tolist() == [1, 2]
        assert file.rain_method == "nll"


def test_a_model_file_survives_conversion_to_netcdf4(tmp_path):
    records = {"t2m": grid()}
    storage.save(records, tmp_path / "m.nc")
    xr.load_dataset(tmp_path / "m.nc").to_netcdf(tmp_path / "copy", format="NETCDF4")
    assert_same(storage.load(tmp_path / "copy"), records)


def test_an_unknown_suffix_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"Use \.nc"):
        storage.save({"t2m": grid()}, tmp_path / "m.json")
    assert not list(tmp_path.iterdir())


def test_loading_a_dump_needs_neither_torch_nor_netcdf(tmp_path):
    storage.save({"t2m": grid()}, tmp_path / "m.pt")
    code = (
        "import sys; from xvarscale import storage; storage.load(sys.argv[1]);"
        "print(sorted({'torch', 'netCDF4', 'sklearn'} & set(sys.modules)))"
    )
    output = subprocess.check_output([sys.executable, "-c", code, tmp_path / "m.pt"], text=True)
    assert output.strip() == "[]"
