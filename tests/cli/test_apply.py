"""`apply` writes what the Python calls return, in one pass and a few blocks at a time."""

from pathlib import Path

import netCDF4
import numpy as np
import pytest
import xarray as xr

import xvarscale

EVERYTHING = (
    "--product moments -o a.nc --product members -o b.nc --product quantiles -o c.nc "
    "--product exceedance -o d.nc -q 0.1,0.9 --threshold 280,290"
)


def assert_written(path, expected):
    written = xr.load_dataset(path, decode_timedelta=True)
    xr.testing.assert_allclose(written, expected)
    assert written.attrs["history"] == expected.attrs["history"]
    assert dict(written.dtypes) == dict(expected.dtypes)


def assert_everything_written(ds, model):
    assert_written("a.nc", ds.varscale.transform(model))
    assert_written("b.nc", ds.varscale.rescale(model))
    assert_written("c.nc", ds.varscale.quantile([0.1, 0.9], model))
    assert_written("d.nc", ds.varscale.exceedance([280, 290], model))


@pytest.mark.parametrize(
    ("line", "verb", "options"),
    [
        ("", "transform", {}),
        ("--no-convert", "transform", {"convert": False}),
        ("--product members", "rescale", {}),
        ("--match stddev", "rescale", {"match": "stddev"}),
        ("-q 0.5", "quantile", {"q": 0.5}),
        ("--q 0.5,", "quantile", {"q": [0.5]}),
        ("-q 0.1 -q 0.5,0.9", "quantile", {"q": [0.1, 0.5, 0.9]}),
        ("--threshold -1 --threshold 285", "exceedance", {"threshold": [-1, 285]}),
        ("--threshold t2m=285", "exceedance", {"threshold": {"t2m": 285}}),
    ],
)
def test_products(command, ds, model, line, verb, options):
    smaller = ds.isel(member=slice(5))
    smaller.to_netcdf("new.nc")
    command(f"apply model.nc new.nc -o out.nc {line}")
    assert_written("out.nc", getattr(smaller.varscale, verb)(model=model, **options))


def test_threshold_field(command, ds, model):
    normal = ds.obs.mean(["time", "step"]).rename("normal")
    normal.to_netcdf("normal.nc")
    command("apply model.nc paired.nc --threshold normal.nc -o out.nc")
    assert_written("out.nc", ds.varscale.exceedance(normal, model))


@pytest.mark.parametrize("fallback", ["raw", "pooled"])
def test_fallback(command, ds, fallback):
    south = ds.isel(lat=[0, 1]).varscale.fit("obs")
    south.save("south.nc")
    assert "lat" in command.refusal("apply south.nc paired.nc -o out.nc")
    command(f"apply south.nc paired.nc -o out.nc --fallback {fallback}")
    assert_written("out.nc", ds.varscale.transform(south, fallback=fallback))


def test_attached_model(command, ds, model):
    model.attach_to("paired.nc")
    command("apply paired.nc -o out.nc")
    assert_written("out.nc", ds.varscale.transform(model))


def test_one_of_several_variables(command, ds):
    both = ds.assign(u=ds.t2m + 1)
    both.to_netcdf("both.nc")
    model = both.varscale.fit("obs")
    model.save("m.nc")
    command("apply m.nc both.nc --variables u -o out.nc")
    assert_written("out.nc", both.varscale.transform(model["u"]))


@pytest.mark.parametrize("zlib", [False, True])
def test_several_products_from_many_chunks(command, ds, model, zlib):
    ds.to_netcdf("new.nc", encoding={"t2m": {"zlib": zlib}}, unlimited_dims=["time"])
    command(f"apply model.nc new.nc --chunks time=7,lon=3,member=4 {EVERYTHING}")
    assert_everything_written(ds, model)
    with netCDF4.Dataset("b.nc") as file:
        assert file["t2m"].filters()["zlib"] == zlib


def test_zarr_with_attributes_that_netcdf_lacks(command, ds, model):
    pytest.importorskip("zarr")
    attrs = {"final": True, "source": {"cycle": 49}, "levels": [1, 2], "mixed": [1, "a"]}
    ds.assign_attrs(attrs).chunk(time=7).to_zarr("new.zarr", consolidated=False)
    command(f"apply model.nc new.zarr {EVERYTHING}")
    assert_everything_written(ds, model)
    with netCDF4.Dataset("a.nc") as file:
        assert (file.final, file.source, file.mixed) == ("true", '{"cycle": 49}', '[1, "a"]')
        assert file.levels.tolist() == [1, 2]
    assert "also an input" in command.refusal("apply model.nc new.zarr -o new.zarr/out.nc")


def test_packed_members_do_not_wrap(command, ds, model):
    low, high = float(ds.t2m.min()), float(ds.t2m.max())
    packing = {"scale_factor": (high - low) / 65000, "add_offset": (high + low) / 2}
    ds.to_netcdf("packed.nc", encoding={"t2m": {"dtype": "i2", "_FillValue": -32767, **packing}})
    command("apply model.nc packed.nc --product members -o out.nc")
    written = xr.load_dataset("out.nc", decode_timedelta=True).t2m
    np.testing.assert_allclose(written, ds.varscale.rescale(model).t2m, atol=0.01)


@pytest.mark.parametrize("dtype", ["i2", "u2", "i4"])
def test_gaps_in_other_packed_variables_stay_gaps(command, ds, model, dtype):
    with netCDF4.Dataset("paired.nc", "a") as file:
        sst = file.createVariable("sst", dtype, ("time", "lat"))
        sst.scale_factor, sst.add_offset = 0.01, 280.0
        sst[:5] = 285  # the rest is never written
    command("apply model.nc paired.nc --product members -o out.nc")
    written = xr.load_dataset("out.nc", decode_timedelta=True).sst
    np.testing.assert_allclose(written[:5], 285)
    assert written[5:].isnull().all()


# Adds a variable of 200 MB, and notes how many of its blocks are in memory at each read.
LARGE = """
import weakref
import dask.array as da, numpy as np

reads, alive = [], []

def read(block_id):
    block = np.full((1, 250_000), float(block_id[0]))
    reads.append(weakref.ref(block))
    alive.append(sum(each() is not None for each in reads))
    return block

def add(ds):
    blocks = da.map_blocks(read, chunks=((1,) * 100, (250_000,)), meta=np.empty((0, 0)))
    return ds.assign(large=(("i", "j"), blocks))
"""


def test_blocks_are_read_once_and_not_kept(command, model, monkeypatch):
    Path("large_variable.py").write_text(LARGE)
    monkeypatch.syspath_prepend(Path.cwd())
    options = "--preprocess large_variable:add --threads 1"
    command(f"apply model.nc paired.nc --product members -o out.nc {options}")
    from large_variable import alive

    assert len(alive) == 100
    assert max(alive) < 60
    with xr.open_dataset("out.nc", decode_timedelta=True) as written:
        np.testing.assert_array_equal(written.large[:, 5], range(100))
    Path("out.nc").unlink()


def test_scheduler(command, ds, model, client):
    cluster = f"--chunks time=11 --scheduler {client.scheduler.address}"
    command(f"fit paired.nc --target obs -o m.nc {cluster}")
    xr.testing.assert_allclose(xvarscale.load("m.nc").theta, model.theta)
    command(f"apply m.nc paired.nc {EVERYTHING} {cluster}")
    assert_everything_written(ds, model)
    assert len(client.nthreads()) == 2  # the cluster is still there


def test_workers(command, ds, model):
    command(f"apply model.nc paired.nc {EVERYTHING} --chunks time=11 --workers 2")
    assert_everything_written(ds, model)
    assert not list(Path().glob(".*"))
