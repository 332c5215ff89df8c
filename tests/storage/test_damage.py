"""Whatever a file holds, loading gives the right model or one clear error, in bounded memory."""

import collections
import datetime
import json
import os
import pickle
import random
import subprocess
import sys
import tracemalloc
import zipfile
from pathlib import Path

import netCDF4
import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr

import xvarscale
from tests.storage import damage
from tests.storage.models import assert_whole, fitted, model_of
from xvarscale.storage import ModelFileError


@pytest.fixture(scope="module")
def model():
    return fitted({"site": ["a", "b"], "day": ("site", pd.date_range("2020", periods=2, tz="UTC"))})


@pytest.fixture(scope="module")
def attrs(model):
    return xr.DataArray(0, name="t2m").varscale.attach(model).attrs


def from_attributes(attrs):
    return xr.DataArray(0, name="t2m", attrs=attrs).varscale.model


@pytest.fixture(autouse=True)
def bounded_memory(attrs):
    tracemalloc.start()
    yield
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 100e6


def attempt(load, source):
    """What was loaded, or None after checking that the error is fit to show."""
    try:
        return load(source)
    except ModelFileError as error:
        message = str(error)
    assert message.startswith(("Cannot load a model from", "The model of"))
    assert message.isprintable()
    assert len(message) < 600
    return None


@pytest.mark.parametrize("name", ["m.nc", "m.pt"])
def test_fuzzed_files(model, tmp_path, name):
    path, rng, refused = tmp_path / name, random.Random(1), 0
    model.save(path)
    intact = path.read_bytes()
    for index in range(damage.ROUNDS):
        path.write_bytes(damage.damaged_bytes(intact, rng, within=1200 * (index % 2)))
        if found := attempt(xvarscale.load, path):
            assert_whole(found, model)
        refused += found is None
    assert refused > damage.ROUNDS / 2


@pytest.mark.filterwarnings("ignore:.*refitted by netcal")
@pytest.mark.parametrize("protocol", [None, 2, 5], ids=["ours", "netcal 2", "netcal 5"])
def test_fuzzed_pickles_inside_a_sound_zip(model, tmp_path, protocol):
    path, rng = tmp_path / "m.pt", random.Random(2)
    if protocol:
        torch.save({"_weight": np.array([[1.5, 2.5]])}, path, pickle_protocol=protocol)
    else:
        model.save(path)
    members = damage.members_of(path)
    (key,) = (name for name in members if name.endswith("/data.pkl"))
    for _ in range(damage.ROUNDS):
        damage.write_zip(path, members | {key: damage.damaged_bytes(members[key], rng)})
        found = attempt(xvarscale.load, path) or model
        if "t2m" in found:
            assert_whole(found, model)
        else:  # with the CRC redone, another weight is simply another model of netcal's
            assert found.theta.dtype == np.float64


def test_fuzzed_attributes(model, attrs):
    rng = random.Random(3)
    for _ in range(damage.ROUNDS):
        edited, key = dict(attrs), rng.choice(list(attrs))
        if isinstance(attrs[key], str) and rng.random() < 0.8:
            edited[key] = damage.damaged_bytes(attrs[key].encode(), rng).decode("latin1")
        elif rng.random() < 0.8:
            edited[key] = rng.choice(damage.ODD_VALUES)
        else:
            del edited[key]
        if found := attempt(from_attributes, edited):
            assert_whole(found, model)


@pytest.mark.parametrize("where", [None, "settings", "parameters"])
def test_malformed_content_under_a_valid_checksum(model, attrs, where):
    rng, content = random.Random(4), json.loads(attrs["varscale_model"])
    assert_whole(from_attributes(damage.resealed(attrs, content)), model)
    for _ in range(damage.ROUNDS):
        edited = damage.resealed(attrs, damage.malformed(content, rng, where))
        if found := attempt(from_attributes, edited):
            np.testing.assert_array_equal(found.theta, model.theta)
            assert found.variables[0] in repr(found)


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "emos"},
        {"feature": ["day"]},
        {"groupby": "time.month", "group_dim": "month"},
        {"ensemble_size": 0},
        {"colour": "red"},
        {"realization": "site"},
        {"bounds": [1.0, 0.0]},
        {"bounds": [float("nan"), None]},
        {"window": 3},
        {"periods": [["2020", "2019"]]},
        {"periods": [[1, 2], ["2019", "2020"]]},
    ],
    ids=str,
)
def test_impossible_settings(attrs, settings):
    content = json.loads(attrs["varscale_model"])
    content["settings"] |= settings
    with pytest.raises(ModelFileError, match=r"damaged.*Restore"):
        from_attributes(damage.resealed(attrs, content))


@pytest.mark.parametrize("name", ["m.nc", "m.pt"])
def test_one_flipped_bit_of_theta_is_caught(tmp_path, name):
    path = tmp_path / name
    fitted().save(path)
    value = fitted().theta.values[0, 0]
    old, new = (
        np.array(v, ">f8" if name == "m.nc" else "<f8").tobytes()
        for v in (value, np.nextafter(value, 9))
    )
    if name == "m.nc":
        path.write_bytes(path.read_bytes().replace(old, new))
    else:
        damage.write_zip(path, {k: v.replace(old, new) for k, v in damage.members_of(path).items()})
    with pytest.raises(ModelFileError, match=r"damaged.*checksum.*Restore"):
        xvarscale.load(path)


def test_an_edited_readable_theta_is_caught(attrs):
    with pytest.raises(ModelFileError, match="varscale_model_theta was changed"):
        from_attributes(attrs | {"varscale_model_theta": 1.0})


@pytest.mark.parametrize("change", [{"lat": [0, 1]}, {"lat": [2, 1, 0]}])
def test_a_cut_or_reordered_model_file_is_caught(tmp_path, change):
    fitted().save(tmp_path / "m.nc")
    xr.load_dataset(tmp_path / "m.nc").isel(change).to_netcdf(tmp_path / "cut.nc")
    with pytest.raises(ModelFileError, match="checksum"):
        xvarscale.load(tmp_path / "cut.nc")


def test_a_newer_format_asks_for_an_upgrade(model, attrs, tmp_path):
    for name in ("m.nc", "m.pt"):
        model.save(tmp_path / name)
    with netCDF4.Dataset(tmp_path / "m.nc", "a") as file:
        file.varscale_model_version = np.int32(99)
    dump = torch.load(tmp_path / "m.pt", weights_only=True)
    dump["xvarscale"]["version"] = 99
    torch.save(dump, tmp_path / "m.pt")
    xr.Dataset({"t2m": ((), 0, attrs | {"varscale_model_version": 99})}).to_netcdf(
        tmp_path / "f.nc"
    )
    for path in tmp_path.iterdir():
        with pytest.raises(ModelFileError, match=r"version 99.*Upgrade xvarscale"):
            xvarscale.load(path)


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_code_in_a_dump_is_not_run(tmp_path):
    torch.save({"_weight": Touches(tmp_path / "ran")}, tmp_path / "m.pt")
    with pytest.raises(ModelFileError, match="it holds a "):
        xvarscale.load(tmp_path / "m.pt")
    assert not (tmp_path / "ran").exists()


def doubling(depth):
    nested = [1.0]
    for _ in range(depth):
        nested = [nested, nested]
    return [nested]


def cyclic():
    nested = []
    nested.append(nested)
    return nested


FOREIGN = {
    "a network": lambda: torch.nn.Linear(2, 2).state_dict(),
    "another calibrator": lambda: {"detection": False, "_weights": np.ones(2)},
    "a list": lambda: [1.0],
    "a counter": lambda: collections.Counter("_weight"),
    "a date": lambda: {"_weight": datetime.date(2020, 1, 1)},
    "a tensor": lambda: {"_weight": torch.ones(1, 2, dtype=torch.float64)},
    "objects": lambda: {"_weight": np.array([[1.0, None]])},
    "integers": lambda: {"_weight": np.array([[1, 2]])},
    "two rows": lambda: {"_weight": np.ones((2, 2))},
    "negative": lambda: {"_weight": -np.ones((1, 2))},
    "empty": lambda: {"_weight": [[]]},
    "ragged": lambda: {"_weight": [[[1.0], [1.0, 2.0]]]},
    "2**30 floats": lambda: {"_weight": doubling(30)},
    "a cycle": lambda: {"_weight": cyclic()},
    "a huge key": lambda: {(1, 2): 3, "_weight": [[1.0]]},
}


@pytest.mark.parametrize("kind", FOREIGN)
def test_foreign_dumps_are_refused(tmp_path, kind):
    torch.save(FOREIGN[kind](), tmp_path / "m.pt", pickle_protocol=5)
    assert attempt(xvarscale.load, tmp_path / "m.pt") is None


@pytest.mark.parametrize(
    "data",
    [
        b"\x80\x02Nr\xff\xff\xff\x7f.",
        b"\x80\x05\x8e" + (2**40).to_bytes(8, "little") + b".",
        b"\x80\x05\x96" + (2**33).to_bytes(8, "little") + b".",
        b"\x80\x02N" + b"\x85" * 20_000 + b".",
        b"\x80\x02S'\\q'\n.",
    ],
    ids=["memo index", "bytes length", "bytearray length", "deep tuple", "text opcode"],
)
def test_pickles_that_claim_too_much_are_refused(tmp_path, data):
    damage.write_zip(tmp_path / "m.pt", {"archive/data.pkl": data})
    assert attempt(xvarscale.load, tmp_path / "m.pt") is None


def test_a_compressed_dump_is_not_inflated(tmp_path):
    members = {"archive/data.pkl": pickle.dumps({"_weight": [[1.0]]})}
    damage.write_zip(tmp_path / "m.pt", members, zipfile.ZIP_DEFLATED)
    with pytest.raises(ModelFileError, match="compressed"):
        xvarscale.load(tmp_path / "m.pt")


@pytest.mark.parametrize("data", [b"", b"PK", b"CDF\x01", b"text\n" * 99, pickle.dumps({})])
def test_other_files_are_refused(tmp_path, data):
    (tmp_path / "m.nc").write_bytes(data)
    assert attempt(xvarscale.load, tmp_path / "m.nc") is None


def test_what_is_not_a_file_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe.nc")
    assert attempt(xvarscale.load, tmp_path / "pipe.nc") is None
    assert attempt(xvarscale.load, tmp_path) is None
    with pytest.raises(FileNotFoundError, match="no model file"):
        xvarscale.load(tmp_path / "missing.nc")


def test_a_description_cannot_claim_more_than_was_stored(attrs):
    content = json.loads(attrs["varscale_model"])
    (constant,) = (entry for entry in content["parameters"] if entry["name"] == "n_missing")
    constant.update(dims=["other"], shape=[200_000_000])
    assert attempt(from_attributes, damage.resealed(attrs, content)) is None
    assert attempt(from_attributes, damage.resealed(attrs, "[" * 100_000)) is None


@pytest.mark.parametrize("format", ["NETCDF3_64BIT_OFFSET", "NETCDF4"])
@pytest.mark.parametrize(
    ("name", "size"), [("theta", 260_000_000), ("varscale_manifest", 2**30 + 8)]
)
def test_a_model_file_past_the_size_limit_is_not_read(tmp_path, format, name, size):
    """The file is sparse, and `bounded_memory` would notice a read."""
    model_of([1, 2]).save(tmp_path / "m.nc")
    with (
        netCDF4.Dataset(tmp_path / "m.nc") as small,
        netCDF4.Dataset(tmp_path / "big.nc", "w", format=format) as big,
    ):
        big.set_fill_off()
        big.setncatts(vars(small))
        for key in sorted(small.variables, key=lambda key: key == name):
            big.createDimension(f"{key}_cell", size if key == name else small[key].size)
            big.createVariable(key, small[key].dtype, f"{key}_cell")[: small[key].size] = small[
                key
            ][:]
    with pytest.raises(ModelFileError, match="exceeds the size limit"):
        xvarscale.load(tmp_path / "big.nc")


def test_a_zarr_store_with_attributes_past_the_size_limit_is_not_read(attrs, tmp_path):
    xr.Dataset({"t2m": ((), 0, attrs)}).to_zarr(tmp_path, zarr_format=2, consolidated=False)
    os.truncate(tmp_path / "t2m" / ".zattrs", 2**31)
    with pytest.raises(ModelFileError, match="exceeds the size limit"):
        xvarscale.load(tmp_path)


LOAD_IN_LITTLE_MEMORY = """
import resource, sys, psutil, scipy.io, xvarscale

load = xvarscale.load
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 3 * 10**6, -1))
for path in sys.argv[1:]:
    try:
        [load(path) for _ in range(20)]
    except Exception as error:
        print(isinstance(error, MemoryError))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on memory")
def test_a_lack_of_memory_is_not_called_damage(tmp_path):
    paths = [tmp_path / "m.nc", tmp_path / "m.pt"]
    for path in paths:
        model_of(np.arange(10.0**6)).save(path)
    command = [sys.executable, "-c", LOAD_IN_LITTLE_MEMORY, *paths]
    assert subprocess.check_output(command, text=True).split() == ["True", "True"]
