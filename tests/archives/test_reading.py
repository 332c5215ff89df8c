"""Our reader of netCDF gives what xarray gives, to the bit, for every way of storing values."""

from concurrent.futures import ThreadPoolExecutor

import netCDF4
import numpy as np
import psutil
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from tests.archives.layouts import hindcast, split, write
from xvarscale import open_archive

pytestmark = pytest.mark.filterwarnings("ignore:.*multiple fill values")  # from xarray

SIZES = {"time": 4, "member": 5, "y": 110, "x": 130}  # over the megabyte from which we read
SHAPE = tuple(SIZES.values())
PACKED = {"scale_factor": 0.01, "add_offset": 280.0}
UNEVEN = {"chunksizes": (3, 2, 64, 50)}

# The type, how it is stored, its attributes, and whether it can be read without the HDF5 lock.
STORAGES = {
    "contiguous": ("f4", {}, {}, True),
    "big-endian": (">f8", {"endian": "big"}, {}, True),
    "chunked": ("f4", UNEVEN, {}, True),
    "zlib": ("f4", {"zlib": True, "shuffle": False, **UNEVEN}, {}, True),
    "shuffled": ("f8", {"zlib": True, **UNEVEN}, {}, True),
    "fill value": ("f4", {"fill_value": 7}, {}, True),
    "missing value": ("f4", {}, {"missing_value": np.float32(7)}, True),
    "integers": ("i4", {}, {}, True),
    "masked integers": ("i2", {"fill_value": 7}, {}, True),
    "packed": ("i2", {"fill_value": 7}, PACKED, True),
    "packed with two markers": ("i2", {"fill_value": 7}, {"missing_value": 9, **PACKED}, True),
    "packed zlib": ("i2", {"fill_value": 7, "zlib": True, **UNEVEN}, PACKED, True),
    "packed to float32": ("i2", {}, {key: np.float32(PACKED[key]) for key in PACKED}, True),
    "scaled floats": ("f4", {"fill_value": 7}, {"scale_factor": np.float32(0.1)}, True),
    "unsigned": ("i1", {}, {"_Unsigned": "true", **PACKED}, False),
    "classic": ("f4", {"format": "NETCDF3_CLASSIC"}, {}, True),
    "classic records": ("i2", {"format": "NETCDF3_64BIT_OFFSET", "unlimited": True}, PACKED, True),
    "unlimited": ("f4", {"unlimited": True}, {}, True),
    "64-bit classic": ("f4", {"format": "NETCDF3_64BIT_DATA"}, {}, True),
    "checksummed": ("f4", {"fletcher32": True}, {}, False),
    "tiny chunks": ("f4", {"chunksizes": (4, 5, 11, 13)}, {}, False),
}


def store(path, dtype, options, attrs, written=...):
    options = dict(options)
    flavour, unlimited = options.pop("format", "NETCDF4"), options.pop("unlimited", False)
    values = np.random.default_rng(0).integers(-120, 120, SHAPE).astype(dtype)
    with netCDF4.Dataset(path, "w", format=flavour) as file:
        for dim, size in SIZES.items():
            file.createDimension(dim, None if unlimited and dim == "time" else size)
        file.createVariable("time", "f8", ("time",))[:] = np.arange(SIZES["time"])
        variable = file.createVariable("v", values.dtype, tuple(SIZES), **options)
        variable.setncatts(attrs)
        variable.set_auto_maskandscale(False)
        variable[written] = values[written]
    return path


@pytest.fixture(scope="module", params=STORAGES)
def stored(request, tmp_path_factory):
    *recipe, is_direct = STORAGES[request.param]
    path = store(tmp_path_factory.mktemp("stored") / "v.nc", *recipe)
    return path, open_archive(path), xr.load_dataset(path), is_direct


def test_whole_variable(stored, monkeypatch):
    _, archive, expected, is_direct = stored
    xr.testing.assert_identical(archive, expected)
    assert archive.v.dtype == archive.v.values.dtype == expected.v.dtype
    if is_direct:
        monkeypatch.delattr(netCDF4, "Dataset")
        np.testing.assert_array_equal(archive.v, expected.v)


@given(st.tuples(*(st.integers(0, size - 1) | st.slices(size) for size in SHAPE)))
def test_any_selection(stored, key):
    _, archive, expected, _ = stored
    key = tuple(  # Dask itself misreads some slices that run backwards or are empty
        slice(*at.indices(size)[:2], abs(at.step or 1)) if isinstance(at, slice) else at
        for at, size in zip(key, SHAPE, strict=True)
    )
    selected = archive.v.data[key].compute(scheduler="sync")
    np.testing.assert_array_equal(selected, expected.v.values[key], strict=True)


def test_blocks_that_cut_across_the_storage(stored):
    path, _, expected, _ = stored
    archive = open_archive(path, chunks={"time": 3, "y": 70, "x": 99})
    np.testing.assert_array_equal(archive.v[::-1], expected.v[::-1])


@pytest.mark.parametrize("options", [{}, UNEVEN, {"unlimited": True}])
@pytest.mark.parametrize(("dtype", "attrs"), [("f4", {}), ("i2", PACKED)])
def test_starts_that_were_never_written_are_left_out(tmp_path, options, dtype, attrs):
    archive = open_archive(store(tmp_path / "v.nc", dtype, options, attrs, written=slice(3)))
    observed = archive.v.isel(member=0, drop=True).fillna(0)
    counts = archive.varscale.fit(observed, method="ratio", feature=[]).count
    assert counts == 3 * SIZES["y"] * SIZES["x"]


def test_fields_that_are_not_numbers(tmp_path):
    data = xr.Dataset(
        {
            "flag": ("x", np.arange(2**20 + 1) % 3 == 0),
            "name": ("site", ["Ås", "Exeter"]),
            "issued": ("site", np.array(["2020-01-01", "NaT"], "M8[ns]")),
            "scalar": 1.5,
        }
    )
    xr.testing.assert_identical(open_archive(write(tmp_path, [data])), data)


def test_no_file_stays_open_or_mapped(tmp_path):
    archive = open_archive(write(tmp_path, split(hindcast(lat=100, lon=180), ["time"]))).persist()
    process = psutil.Process()
    held = [each.path for each in (*process.open_files(), *process.memory_maps())]
    assert archive.t2m.notnull().all()
    assert not [path for path in held if path.startswith(str(tmp_path))]


def test_threads_can_open_and_read_at_once(tmp_path):
    data = hindcast()
    paths = write(tmp_path, split(data, ["time"]))
    with ThreadPoolExecutor(4) as pool:
        for values in pool.map(lambda _: open_archive(paths).t2m.values, range(8)):
            np.testing.assert_array_equal(values, data.t2m)


@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
def test_preprocess_may_assign_values(tmp_path, suffix):
    def masked(dataset):
        dataset.t2m[{"lat": 0}] = np.nan
        return dataset

    data = hindcast()
    paths = write(tmp_path, [data], suffix)
    np.testing.assert_array_equal(open_archive(paths).t2m, data.t2m)
    np.testing.assert_array_equal(open_archive(paths, preprocess=masked).t2m, masked(data).t2m)
