"""However a hindcast is spread over files, it comes back as it was."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from tests.archives.layouts import assert_same, hindcast, packed, plain_theta, split, truth, write
from tests.helpers import nothing_computes
from xvarscale import open_archive

SPLITS = [(), ("time",), ("number",), ("step",), ("time", "number"), ("time", "step")]


@pytest.mark.parametrize("scalar", [True, False])
@pytest.mark.parametrize("dims", SPLITS, ids="-".join)
def test_files_split_along_any_dims(tmp_path, dims, scalar):
    data = hindcast()
    write(tmp_path, split(data, dims, scalar=scalar))
    with nothing_computes():
        archive = open_archive(f"{tmp_path}/*.nc")
        model = archive.varscale.fit(truth(data), method="nll")
    assert_same(archive, data)
    assert archive.t2m.attrs == {"units": "K"}
    assert archive.t2m.chunksizes["number"] == (5,)
    np.testing.assert_allclose(model.theta, plain_theta(data, truth(data)), rtol=1e-9)


@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        (".zarr", {}),
        (".zarr", {"zarr_format": 2}),
        (".nc", {"format": "NETCDF3_CLASSIC"}),
        (".nc", {"engine": "h5netcdf"}),
        (".nc", {"encoding": {"t2m": {"zlib": True}}}),
    ],
)
def test_formats(tmp_path, suffix, options):
    data = hindcast()
    assert_same(open_archive(write(tmp_path, split(data, ["time"]), suffix, **options)), data)


@pytest.mark.parametrize("control", [0, [0]])
def test_control_joins_the_perturbed_members(tmp_path, control):
    data = hindcast()
    kinds = (data.isel(number=control), data.isel(number=slice(1, None)))
    paths = write(tmp_path, [piece for kind in kinds for piece in split(kind, ["time"])])
    assert_same(open_archive(paths), data)


def test_each_file_is_unpacked_with_its_own_scale_and_written_back_whole(tmp_path):
    data = hindcast()
    data["t2m"] = (data.t2m + 40 * xr.DataArray(np.arange(4), dims="time")).assign_attrs(units="K")
    paths = write(tmp_path, [packed(piece) for piece in split(data, ["time"])])
    archive = open_archive(paths)
    np.testing.assert_array_equal(archive.t2m, [xr.load_dataset(path).t2m for path in paths])
    archive.to_netcdf(tmp_path / "joined.nc")
    assert_same(xr.load_dataset(tmp_path / "joined.nc"), archive)


def test_what_no_file_holds_is_missing(tmp_path):
    data = hindcast()
    pieces = split(data, ["time", "number"])
    del pieces[7]
    data.t2m[1, 2] = np.nan
    assert_same(open_archive(write(tmp_path, pieces)), data)


def test_an_ensemble_that_grew_is_padded(tmp_path):
    data = hindcast()
    paths = write(tmp_path, [data.isel(time=[0, 1], number=[0, 1, 2]), data.isel(time=[2, 3])])
    data.t2m[:2, 3:] = np.nan
    assert_same(open_archive(paths), data)


def test_members_whose_labels_move_on_are_one_ensemble(tmp_path):
    data = hindcast()
    pieces = [
        piece.assign_coords(number=piece.number + 5 * start)
        for start, piece in enumerate(split(data, ["time"]))
    ]
    archive = open_archive(write(tmp_path, pieces))
    assert_same(archive.drop_vars("source_number"), data)
    np.testing.assert_array_equal(archive.source_number, np.arange(20).reshape(4, 5))


@pytest.mark.parametrize("chunks", [None, {"time": 1, "number": 2, "lat": 2}])
def test_interleaved_reversed_and_transposed_files(tmp_path, chunks):
    data = hindcast(starts=6)
    pieces = [
        data.isel(time=[0, 2, 4], number=slice(None, None, -1)),
        data.isel(time=[5, 1]).transpose("lon", "number", "lat", "step", "time"),
        data.isel(time=[3]).transpose("lon", "number", "lat", "step", "time"),
    ]
    assert_same(open_archive(write(tmp_path, pieces), chunks=chunks), data)


def test_a_file_per_variable_and_start(tmp_path):
    data = hindcast()
    data["wind"] = data.t2m.copy(data=data.t2m.values / 50).assign_attrs(units="m s-1")
    paths = write(tmp_path, [piece for name in data for piece in split(data[[name]], ["time"])])
    assert_same(open_archive(paths), data)
    assert_same(open_archive(paths, variables="wind"), data[["wind"]])


def test_variables_at_their_own_heights(tmp_path):
    data = hindcast()
    pieces = [data.assign_coords(height=2.0), data.rename(t2m="wind").assign_coords(height=10.0)]
    archive = open_archive(write(tmp_path, pieces))
    assert (archive.t2m.height, archive.wind.height) == (2, 10)


def test_observations_and_masks_repeated_in_each_members_file_stay_single(tmp_path):
    data = hindcast()
    data["obs"] = data.t2m.isel(number=0, drop=True) + 1
    data["mask"] = data.lat > data.lon
    archive = open_archive(write(tmp_path, split(data, ["number"], scalar=False)))
    assert_same(archive, data)


def test_files_that_count_in_valid_time_get_a_lead(tmp_path):
    data = hindcast()
    pieces = [
        piece.swap_dims(step="valid_time")
        .drop_vars("step")
        .rename(time="forecast_reference_time")
        .rename(valid_time="time")
        for piece in split(data, ["time"])
    ]
    archive = open_archive(write(tmp_path, pieces))
    np.testing.assert_array_equal(archive.t2m, data.t2m)
    np.testing.assert_array_equal(archive.forecast_period, data.step)
    np.testing.assert_array_equal(archive.time, data.valid_time)
    theta = archive.varscale.fit(truth(data), method="nll").theta
    np.testing.assert_allclose(theta, plain_theta(data, truth(data)), rtol=1e-9)


def test_monthly_means_share_their_leads_although_months_differ_in_length(tmp_path):
    starts = pd.to_datetime(["2019-01-01", "2019-02-01", "2020-01-01"]).as_unit("ns")
    months = [pd.date_range(start, periods=3, freq="MS", unit="ns") for start in starts]
    pieces = [
        xr.Dataset({"t": (("member", "time"), np.ones((2, 3)))}, {"reftime": start, "time": valid})
        for start, valid in zip(starts, months, strict=True)
    ]
    archive = open_archive(write(tmp_path, pieces))
    assert archive.t.sizes == {"reftime": 3, "member": 2, "lead": 3}
    np.testing.assert_array_equal(archive.time, months)


def test_a_file_per_day_of_observations(tmp_path):
    observed = truth(hindcast()).to_dataset()
    assert_same(open_archive(write(tmp_path, split(observed, ["time"]))), observed)


def test_other_calendars_and_text_labels(tmp_path):
    starts = xr.date_range("3000-01-01", periods=4, freq="YS", calendar="noleap", use_cftime=True)
    data = hindcast().drop_vars("valid_time")
    data = data.assign_coords(time=starts, number=[f"r{n}i1p1" for n in range(5)])
    assert_same(open_archive(write(tmp_path, split(data, ["time", "number"]))), data)


def test_dates_that_xarray_cannot_decode_still_pair(tmp_path):
    months = {"units": "months since 1960-01-01", "calendar": "360"}
    values = np.random.default_rng(0).standard_normal((6, 5))
    data = xr.Dataset({"sst": (("S", "M"), values)}, {"S": ("S", np.arange(6.0), months)})
    archive = open_archive(write(tmp_path, split(data, ["S"], scalar=False)))
    assert_same(archive, data)
    observed = data.sst.isel(M=0)
    theta = np.sqrt(np.mean((values[:, 0] - values.mean(1)) ** 2 / values.var(1)))
    assert archive.varscale.fit(observed[::-1], method="nll").theta.values == pytest.approx(theta)


def test_preprocess_labels_a_file_from_its_name(tmp_path):
    data = hindcast()
    for piece in split(data, ["number"]):
        piece.drop_vars("number").to_netcdf(tmp_path / f"{int(piece.number)}.nc")

    def labelled(dataset):
        return dataset.assign_coords(number=int(dataset.encoding["source"][-4]))

    assert_same(open_archive(tmp_path / "*.nc", preprocess=labelled), data)


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data.isel(lat=slice(None, None, -1)),
        lambda data: data.sel(lat=slice(50.05, None)),
        lambda data: data.isel(lon=[3, 1, 2, 0]),
        lambda data: data.transpose("lon", "lat", ...),
        lambda data: data.rename(lat="y"),
        lambda data: data.assign(t2m=data.t2m - 273),
    ],
)
def test_what_preprocess_does_is_what_is_read(tmp_path, change):
    data = hindcast(lat=4)
    archive = open_archive(write(tmp_path, split(data, ["time"])), preprocess=change)
    assert_same(archive, change(data))


def test_further_dims_and_an_unusual_member_name(tmp_path):
    data = xr.concat([hindcast(), hindcast() + 1], pd.Index([500, 850], name="level"))
    data = data.rename(number="run")
    paths = write(tmp_path, split(data, ["level", "run"]))
    assert_same(open_archive(paths, along="level", realization="run"), data)


def test_globs_descend_and_mix_with_paths(tmp_path):
    data = hindcast()
    (tmp_path / "a" / "b").mkdir(parents=True)
    write(tmp_path / "a" / "b", split(data, ["time"])[1:])
    data.isel(time=0).to_netcdf(tmp_path / "[first].nc")
    assert_same(open_archive([f"{tmp_path}/a/**/*.nc", tmp_path / "[first].nc"]), data)


@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
def test_on_a_cluster(tmp_path, client, suffix):
    data = hindcast(lat=100, lon=180)
    options = {"encoding": {"t2m": {"zlib": True}}} if suffix == ".nc" else {}
    archive = open_archive(
        write(tmp_path, split(data, ["time"]), suffix, **options), chunks={"time": 1}
    )
    theta = archive.varscale.fit(truth(data), method="nll").theta.compute(scheduler=client)
    np.testing.assert_allclose(theta, plain_theta(data, truth(data)), rtol=1e-9)
