"""Whatever a file holds, loading gives the right model or one clear error, in bounded memory."""

import collections
import datetime
import json
import os
import pickle
import random
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr

from tests.storage import damage
from tests.storage.records import assert_same, grid, record
from xvarscale import storage
from xvarscale.storage import ModelFileError, attributes, schema

RECORDS = {"t2m": record({"site": ["a", "b"], "day": pd.date_range("2020", periods=2, tz="UTC")})}
ATTRS = storage.to_attributes("t2m", RECORDS["t2m"])


@pytest.fixture(autouse=True)
def bounded_memory():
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
    assert message.startswith("Cannot load a model from")
    assert message.isprintable()
    assert len(message) < 600
    return None


@pytest.mark.parametrize("name", ["m.nc", "m.pt"])
def test_fuzzed_files(tmp_path, name):
    path, rng, refused = tmp_path / name, random.Random(1), 0
    storage.save(RECORDS, path)
    intact = path.read_bytes()
    for index in range(damage.ROUNDS):
        path.write_bytes(damage.damaged_bytes(intact, rng, within=1200 * (index % 2)))
        if found := attempt(storage.load, path):
            assert_same(found, RECORDS)
        refused += found is None
    assert refused > damage.ROUNDS / 2


@pytest.mark.filterwarnings("ignore:.*refitted by netcal")
@pytest.mark.parametrize("protocol", [None, 2, 5], ids=["ours", "netcal 2", "netcal 5"])
def test_fuzzed_pickles_inside_a_sound_zip(tmp_path, protocol):
    path, rng = tmp_path / "m.pt", random.Random(2)
    if protocol:
        torch.save({"_weight": np.array([[1.5, 2.5]])}, path, pickle_protocol=protocol)
    else:
        storage.save(RECORDS, path)
    members = damage.members_of(path)
    (key,) = (name for name in members if name.endswith("/data.pkl"))
    for _ in range(damage.ROUNDS):
        damage.write_zip(path, members | {key: damage.damaged_bytes(members[key], rng)})
        found = attempt(storage.load, path) or RECORDS
        if "t2m" in found:
            assert_same(found, RECORDS)
        else:  # with the CRC redone, another weight is simply another model of netcal's
            assert found["forecast"].parameters.theta.dtype == np.float64


def test_fuzzed_attributes():
    rng = random.Random(3)
    for _ in range(damage.ROUNDS):
        attrs, key = dict(ATTRS), rng.choice(list(ATTRS))
        if isinstance(attrs[key], str) and rng.random() < 0.8:
            attrs[key] = damage.damaged_bytes(attrs[key].encode(), rng).decode("latin1")
        elif rng.random() < 0.8:
            attrs[key] = rng.choice(damage.ODD_VALUES)
        else:
            del attrs[key]
        if found := attempt(storage.from_attributes, attrs):
            assert_same(dict([found]), RECORDS)


def test_malformed_content_under_a_valid_checksum():
    rng, content = random.Random(4), json.loads(ATTRS[attributes.DESCRIPTION])
    for _ in range(damage.ROUNDS):
        attrs = damage.resealed(ATTRS, damage.malformed(content, rng))
        if found := attempt(storage.from_attributes, attrs):
            np.testing.assert_array_equal(
                found[1].parameters.theta, RECORDS["t2m"].parameters.theta
            )


@pytest.mark.parametrize("name", ["m.nc", "m.pt"])
def test_one_flipped_bit_of_theta_is_caught(tmp_path, name):
    path = tmp_path / name
    storage.save({"t2m": grid()}, path)
    value = grid().parameters.theta.values[0, 0]
    old, new = (
        np.array(v, ">f8" if name == "m.nc" else "<f8").tobytes()
        for v in (value, np.nextafter(value, 9))
    )
    if name == "m.nc":
        path.write_bytes(path.read_bytes().replace(old, new))
    else:
        damage.write_zip(path, {k: v.replace(old, new) for k, v in damage.members_of(path).items()})
    with pytest.raises(ModelFileError, match=r"damaged.*checksum.*Restore"):
        storage.load(path)


def test_an_edited_readable_theta_is_caught():
    attrs = storage.to_attributes("t2m", record())
    with pytest.raises(ModelFileError, match="varscale_model_theta was changed"):
        storage.from_attributes(attrs | {"varscale_model_theta": 1.0})


@pytest.mark.parametrize("change", [{"lat": [0, 1]}, {"lat": [2, 1, 0]}])
def test_a_cut_or_reordered_model_file_is_caught(tmp_path, change):
    storage.save({"t2m": grid()}, tmp_path / "m.nc")
    xr.load_dataset(tmp_path / "m.nc").isel(change).to_netcdf(tmp_path / "cut.nc")
    with pytest.raises(ModelFileError, match="checksum"):
        storage.load(tmp_path / "cut.nc")


def test_a_newer_format_asks_for_an_upgrade(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(schema, "FORMAT_VERSION", 2)
        attrs = storage.to_attributes("t2m", grid())
        for name in ("m.nc", "m.pt"):
            storage.save({"t2m": grid()}, tmp_path / name)
    for path in (tmp_path / "m.nc", tmp_path / "m.pt"):
        with pytest.raises(ModelFileError, match=r"version 2.*Upgrade xvarscale"):
            storage.load(path)
    with pytest.raises(ModelFileError, match=r"version 2.*Upgrade xvarscale"):
        storage.from_attributes(attrs)


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_code_in_a_dump_is_not_run(tmp_path):
    torch.save({"_weight": Touches(tmp_path / "ran")}, tmp_path / "m.pt")
    with pytest.raises(ModelFileError, match="it holds a "):
        storage.load(tmp_path / "m.pt")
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
    assert attempt(storage.load, tmp_path / "m.pt") is None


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
    assert attempt(storage.load, tmp_path / "m.pt") is None


def test_a_compressed_dump_is_not_inflated(tmp_path):
    members = {"archive/data.pkl": pickle.dumps({"_weight": [[1.0]]})}
    damage.write_zip(tmp_path / "m.pt", members, zipfile.ZIP_DEFLATED)
    with pytest.raises(ModelFileError, match="compressed"):
        storage.load(tmp_path / "m.pt")


@pytest.mark.parametrize("data", [b"", b"PK", b"CDF\x01", b"text\n" * 99, pickle.dumps({})])
def test_other_files_are_refused(tmp_path, data):
    (tmp_path / "m.nc").write_bytes(data)
    assert attempt(storage.load, tmp_path / "m.nc") is None


def test_what_is_not_a_file_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe.nc")
    assert attempt(storage.load, tmp_path / "pipe.nc") is None
    assert attempt(storage.load, tmp_path) is None
    with pytest.raises(FileNotFoundError, match="no model file"):
        storage.load(tmp_path / "missing.nc")


def test_a_description_cannot_claim_more_than_was_stored():
    content = json.loads(ATTRS[attributes.DESCRIPTION])
    (slope,) = (entry for entry in content["parameters"] if entry["name"] == "slope")
    slope.update(dims=["other"], shape=[200_000_000])
    assert attempt(storage.from_attributes, damage.resealed(ATTRS, content)) is None
    assert attempt(storage.from_attributes, damage.resealed(ATTRS, "[" * 100_000)) is None


def test_a_model_past_the_size_limit_is_not_saved(tmp_path):
    theta = xr.Variable(("x", "y"), np.broadcast_to(1.0, (20_000, 20_000)))
    with pytest.raises(ValueError, match="250,000,000 cells"):
        storage.save({"t2m": storage.Record({}, xr.Dataset({"theta": theta}))}, tmp_path / "m.nc")
