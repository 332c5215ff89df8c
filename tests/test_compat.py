"""Other libraries' private APIs still do what we rely on."""

import cfgrib
import dask.array
import dask.threaded
import eccodes
import numba
import numpy as np
import xarray as xr

from xvarscale import _compat


class Source:
    shape, dtype = (4,), np.dtype("f8")

    def __getitem__(self, key):
        return np.arange(4.0)[key]


def test_what_is_in_memory_and_which_lock_xarray_takes(tmp_path):
    xr.Dataset({"v": ("x", np.ones(3))}).to_netcdf(tmp_path / "v.nc")
    store = xr.backends.NetCDF4DataStore.open(tmp_path / "v.nc")
    assert store.lock is _compat.NETCDF_LOCK
    with xr.open_dataset(store) as opened:
        variable = opened.v.variable
        assert not _compat.is_in_memory(variable)
        assert not _compat.is_in_memory(variable.chunk())
        assert _compat.is_in_memory(variable.load())


def test_a_source_is_found_only_while_it_is_untouched():
    variable = xr.Variable("x", _compat.lazily_indexed(source := Source()))
    assert _compat.untouched_source(variable) is source
    assert _compat.untouched_source(variable[::-1]) is None
    np.testing.assert_array_equal(variable[[3, 1]], [3, 1])
    variable[0] = 9
    assert _compat.untouched_source(variable) is None


def test_shallow_copies_share_their_backing():
    variable = xr.Variable("x", array := dask.array.ones(2))
    assert _compat.backing(variable.copy(deep=False)) is array


def test_dask_keeps_its_source():
    array = dask.array.from_array(source := Source(), 2, name="source", meta=np.empty(0))
    assert _compat.dask_source(array) is source
    assert _compat.dask_source(array + 1) is None


def test_cfgrib_says_where_messages_lie(tmp_path):
    message = eccodes.codes_grib_new_from_samples("regular_ll_sfc_grib1")
    with (tmp_path / "a.grib").open("wb") as file:
        for day in (2, 1):
            offset = file.tell()
            eccodes.codes_set(message, "day", day)
            eccodes.codes_write(message, file)
    eccodes.codes_release(message)
    *_, field = cfgrib.open_file(tmp_path / "a.grib", indexpath="").variables.values()
    assert _compat.grib_messages(field.data) == (1, {(0,): offset, (1,): 0})


def test_the_array_writer_holds_lazy_values_back():
    writer, target = _compat.ArrayWriter(), np.zeros(2)
    writer.add(dask.array.ones(2), target)
    assert (len(writer.sources), len(writer.targets), target.sum()) == (1, 1, 0)


def test_each_calendar_has_the_type_that_xarray_gives_it():
    (date,) = xr.date_range("2000", periods=1, calendar="noleap", use_cftime=True)
    assert _compat.cftime_type("noleap") is type(date)


def test_dask_keeps_its_threads_where_a_fork_forgets_them():
    assert {"pools", "default_pool", "pools_lock"} <= vars(dask.threaded).keys()


def test_a_cached_kernel_is_not_compiled_again():
    def double(x):
        return 2 * x

    for _ in range(2):
        _compat.cache_on_disk(kernel := numba.njit(double, _nrt=False))
        assert kernel(2) == 4
    assert kernel.stats.cache_hits


def test_a_cluster_reports_its_progress(client):
    reports = []
    _compat.follow_progress(client, client.map(abs, range(3)), lambda *told: reports.append(told))
    assert reports[-1] == (3, 3)
