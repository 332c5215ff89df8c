"""The netCDF model file.

It is classic netCDF, which SciPy reads in pure Python. A damaged file then ends in an exception,
where the netCDF and HDF5 libraries can crash or hang, and threads need no lock.
"""

import io
import json
import math
import os
import re
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xvarscale.conventions.coordinates import read
from xvarscale.storage import attached, schema
from xvarscale.storage.schema import Record, require, require_within
from xvarscale.version import __version__

MANIFEST = "varscale_manifest"  # the variable that holds the descriptions and checksums
_MAX_MANIFEST = 2**30
_SHOWN_ATTRS = ("standard_name", "long_name", "units", "axis", "positive")


def encode(records: Mapping[str, Record]) -> bytes:
    """The content of a model file."""
    layout = _Layout()
    manifest = []
    for name, record in records.items():
        packed = schema.pack(name, record)
        prefix = f"{name}_" if len(records) > 1 else ""
        stored_as = layout.add(prefix, record, packed.arrays)
        manifest.append(
            {"description": packed.description, "checksum": packed.checksum, "arrays": stored_as}
        )
    text = np.frombuffer(json.dumps(manifest).encode(), np.int8)
    if text.size > _MAX_MANIFEST:
        raise ValueError("The labels exceed 1 GiB. Save each `model[name]` to a file of its own.")
    about = {"long_name": "settings, exact labels and checksums, as JSON"}
    variables = layout.parameters | {MANIFEST: xr.Variable(f"{MANIFEST}_byte", text, about)}
    attrs = {
        "title": "Calibration of probabilistic forecasts",
        "source": f"xvarscale {__version__}",
        attached.VERSION: np.int32(schema.FORMAT_VERSION),
        **layout.settings,
    }
    content = io.BytesIO()
    store = xr.backends.ScipyDataStore(content, "w")  # `to_netcdf` would import distributed
    xr.Dataset(variables, layout.coordinates, attrs).dump_to_store(store)
    store.sync()
    return content.getvalue()


def is_classic_model_file(path: Path) -> bool:
    """Whether a file's header looks like one that `encode` wrote."""
    with path.open("rb") as file:
        head = file.read(2**20)
    return head[:4] in (b"CDF\x01", b"CDF\x02") and MANIFEST.encode() in head


def open_classic(path: Path) -> Any:
    """A `scipy.io.netcdf_file`. Only its header is read; its variables map the rest."""
    from scipy.io import netcdf_file

    with _ReadOnce(path) as stream:
        file = netcdf_file(stream, mmap=True)
    size = sum(variable.data.nbytes for variable in file.variables.values())
    require(size <= path.stat().st_size, "it claims more than it holds")
    return file


class _ReadOnce(io.BufferedReader):
    """Gives out no more bytes than the file has: SciPy allocates whatever a header claims."""

    def __init__(self, path: Path) -> None:
        super().__init__(io.FileIO(path))
        self._left = os.fstat(self.fileno()).st_size

    def read(self, size: int | None = -1) -> bytes:
        if size is None or not 0 <= size <= self._left:
            raise ValueError("it is shorter than its header says")
        self._left -= size
        return super().read(size)


def decode(variables: Mapping[str, Any], version: Any) -> dict[str, Record]:
    """The records in the unread, undecoded variables of a model file."""
    schema.check_version(version)
    manifest, unread = _manifest(variables), dict(variables)
    return schema.unpack_all(
        schema.Packed(
            entry["description"],
            {key: np.array(unread.pop(name)[...]) for key, name in entry["arrays"].items()},
            entry["checksum"],
        )
        for entry in manifest
    )


def holds_only_models(file: Any) -> bool:
    """Whether every variable of an open file is a coordinate or a part of a model."""
    parts = {name for entry in _manifest(file.variables) for name in entry["arrays"].values()}
    named = (getattr(item, "coordinates", "") for item in (file, *file.variables.values()))
    words = (os.fsdecode(text).split() for text in named)  # SciPy gives bytes
    return file.variables.keys() <= parts.union([MANIFEST], file.dimensions, *words)


def _manifest(variables: Mapping[str, Any]) -> list[dict[str, Any]]:
    require_within(math.prod(variables[MANIFEST].shape), _MAX_MANIFEST, "bytes of labels")
    manifest = json.loads(variables[MANIFEST][...].tobytes())
    for name in (name for entry in manifest for name in entry["arrays"].values()):
        require(name in variables, "a variable is missing")
        require_within(math.prod(variables[name].shape), schema.MAX_CELLS, "cells")
    return manifest


class _Layout:
    """The plain variables and attributes of a model file, under distinct, legal names."""

    def __init__(self) -> None:
        self.parameters: dict[str, xr.Variable] = {}
        self.coordinates: dict[str, xr.Variable] = {}
        self.settings: dict[str, Any] = {}
        self._taken = {MANIFEST, f"{MANIFEST}_byte"}
        self._shared: dict[Hashable, list[tuple[xr.Variable, str]]] = {}

    def add(self, prefix: str, record: Record, arrays: Mapping[str, np.ndarray]) -> dict[str, str]:
        """Lay out one record, and return the name that each of its arrays was given."""
        dataset = record.parameters
        stored_as = {key: self._claim(prefix + key) for key in arrays}
        dims = {dim: self._add_dim(dim, dataset) for dim in dataset.sizes}
        shown = {}
        for key, coordinate in dataset.coords.variables.items():
            if key not in dims and coordinate.size:
                name = self._share(key, plain := _plain(coordinate, dims))
                self.coordinates[name], shown[name] = plain, set(coordinate.dims)
        for key, array in arrays.items():
            source = dataset.variables[key]
            own = source.dims if array.ndim else ()
            labelled_by = " ".join(name for name, over in shown.items() if over <= set(own))
            encoding = {"coordinates": labelled_by or None, "_FillValue": None}
            self.parameters[stored_as[key]] = xr.Variable(
                [dims[dim] for dim in own], array, _shown_attrs(source), encoding
            )
        for key, value in record.settings.items():
            if value is not None:
                self.settings[_legal(f"{prefix}{key}")] = _readable(value)
        return stored_as

    def _add_dim(self, dim: Hashable, dataset: xr.Dataset) -> str:
        coordinate = dataset.variables.get(dim)
        is_multi = dim in dataset.xindexes and dataset.xindexes.is_multi(dim)
        if coordinate is None or coordinate.dims != (dim,) or is_multi:
            return self._share(dim, xr.Variable("_", np.zeros(dataset.sizes[dim], bool)))
        plain = _plain(coordinate, {dim: "_"})
        name = self._share(dim, plain)
        self.coordinates[name] = xr.Variable(name, plain.values, plain.attrs, plain.encoding)
        return name

    def _share(self, key: Hashable, labels: xr.Variable) -> str:
        """The name of these labels: a new one, unless another record has the very same."""
        for earlier, name in self._shared.setdefault(key, []):
            if earlier.dtype == labels.dtype and earlier.identical(labels):
                return name
        self._shared[key].append((labels, self._claim(str(key))))
        return self._shared[key][-1][1]

    def _claim(self, wanted: str) -> str:
        name = wanted = _legal(wanted)
        number = 1
        while name in self._taken or re.fullmatch(r"string\d+", name):  # xarray's dims for text
            number += 1
            name = f"{wanted}_{number}"
        self._taken.add(name)
        return name


def _plain(variable: xr.Variable, dims: Mapping[Hashable, str]) -> xr.Variable:
    """Labels in a type that classic netCDF has. Only other programs read this copy."""
    is_zoned = isinstance(variable.dtype, pd.DatetimeTZDtype)
    values = np.asarray(read(variable) if is_zoned else variable.values)
    attrs = _shown_attrs(variable)
    encoding: dict[str, Any] = {"_FillValue": None}
    calendars = {getattr(v, "calendar", None) for v in values.flat} if values.dtype == "O" else ()
    if values.dtype.kind in "Mm" or (len(calendars) == 1 and all(calendars)):
        attrs.pop("units", None)
        encoding["dtype"] = "float64"
        if np.all(pd.isna(values)):
            values = np.full(values.shape, np.nan)
    elif schema.fits_int32(values):
        values = values.astype(np.int32)
    elif values.dtype.kind in "iuf":
        values = values if values.dtype == np.float32 else values.astype(np.float64)
    elif values.dtype.kind not in "bS":
        values = np.array([_text(value) for value in values.flat]).reshape(values.shape)
    return xr.Variable([dims[dim] for dim in variable.dims], values, attrs, encoding)


def _shown_attrs(variable: xr.Variable) -> dict[str, Any]:
    return {key: _text(variable.attrs[key]) for key in _SHOWN_ATTRS if key in variable.attrs}


def _readable(setting: Any) -> Any:
    if isinstance(setting, str):
        return _text(setting)
    if type(setting) is float or (type(setting) is int and abs(setting) < 2**31):
        return np.float64(setting) if type(setting) is float else setting
    return json.dumps(setting, default=str)


def _text(value: Any) -> str:
    return str(value).encode(errors="replace").decode()


def _legal(name: str) -> str:
    name = re.sub(r"\W", "_", name[:200], flags=re.ASCII)
    return name if name[:1].isalpha() else f"x{name}"
