"""The schema that all three carriers share: a JSON description, numeric arrays and a checksum.

Whatever does not follow it ends in one error, `ModelFileError`.
"""

import errno
import hashlib
import json
import math
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from xvarscale.storage import labels
from xvarscale.storage.migration import migrated

FORMAT_VERSION = 2
MAX_CELLS = 250_000_000  # of one parameter: 2 GB, which a classic netCDF variable can hold
MAX_DESCRIPTION = 256 * 2**20  # characters of settings and labels
MAX_VARIABLES = 1000  # parameters and coordinates of one forecast variable
NETCDF_OUT_OF_MEMORY = -61  # NC_ENOMEM


class Record(NamedTuple):
    """The model of one forecast variable, as plain data."""

    settings: dict[str, Any]  # JSON-able
    parameters: xr.Dataset  # computed, with `theta` among them
    is_plain: bool = False  # whether netcal may apply its θ


class Packed(NamedTuple):
    """A named record, ready for a carrier."""

    description: str  # ASCII JSON
    arrays: dict[str, np.ndarray]  # float64 or int32; 0-d for a constant
    checksum: str


def pack(name: str, record: Record) -> Packed:
    """Split a record into what a carrier stores."""
    dataset = record.parameters
    if max(variable.size for variable in dataset.variables.values()) > MAX_CELLS:
        raise ValueError(
            f"The model of {name!r} has more than the {MAX_CELLS:,} cells that can be saved. "
            "Fit and save it by region, or pool more dims."
        )
    arrays = {
        str(key): array
        for key in dataset.data_vars
        if (array := _as_stored(key, dataset)) is not None
    }
    content = {
        "version": FORMAT_VERSION,
        "is_plain": record.is_plain,
        "name": name,
        "settings": record.settings,
        "attrs": _encode_attrs(dataset.attrs),
        "parameters": [_describe(key, dataset, arrays) for key in dataset.data_vars],
        "coordinates": [_describe(key, dataset, {}) for key in dataset.coords],
    }
    description = json.dumps(content, separators=(",", ":"), default=_builtin)
    if len(description) > MAX_DESCRIPTION or len(dataset.variables) > MAX_VARIABLES:
        raise ValueError(
            f"The model of {name!r} has too many labels to save: the limits are "
            f"{MAX_DESCRIPTION >> 20} MiB and {MAX_VARIABLES} variables. Drop the coordinates "
            "that you do not need before fitting."
        )
    return Packed(description, arrays, checksum(description, arrays))


def unpack(packed: Packed) -> tuple[str, Record]:
    """Check what a carrier held, and rebuild its name and record."""
    require_within(len(packed.description), MAX_DESCRIPTION, "characters of labels")
    require(checksum(packed.description, packed.arrays) == packed.checksum, "wrong checksum")
    content = migrated(json.loads(packed.description))
    check_version(content["version"])
    name, settings = content["name"], content["settings"]
    require(isinstance(name, str) and isinstance(settings, dict), "no name or settings")
    entries = [*content["parameters"], *content["coordinates"]]
    require(len(entries) <= MAX_VARIABLES, "too many variables")
    parameters = {
        labels.decode_value(entry["name"]): _rebuild(entry, packed.arrays)
        for entry in content["parameters"]
    }
    _check_theta(parameters, packed.arrays)
    coordinates = _rebuild_coordinates(content["coordinates"])
    dataset = xr.Dataset(parameters, coordinates, _decode_attrs(content["attrs"]))
    require("theta" in dataset.data_vars, "no theta")
    return name, Record(settings, dataset, content["is_plain"] is True)


def unpack_all(models: Iterable[Packed]) -> dict[str, Record]:
    """The records of a file, by name."""
    records: dict[str, Record] = {}
    for name, record in map(unpack, models):
        require(name not in records, "two models share a name")
        records[name] = record
    require(records, "it is empty")
    return records


def checksum(description: str, arrays: Mapping[str, np.ndarray]) -> str:
    """SHA-256 of the description, then each array's little-endian bytes in order of name."""
    digest = hashlib.sha256(description.encode("ascii"))
    for key in sorted(arrays):
        digest.update(np.ascontiguousarray(labels.little_endian(arrays[key])).data)
    return digest.hexdigest()


def check_version(version: Any) -> None:
    """Refuse a format that this release does not know, before reading anything else."""
    require(isinstance(version, int | np.integer) and version >= 1, "no format version")
    if version > FORMAT_VERSION:
        raise Refusal(
            f"it has format version {version}, which is newer than this release can read "
            f"({FORMAT_VERSION}). Upgrade xvarscale."
        )


def fits_int32(values: np.ndarray) -> bool:
    """Whether these are integers that classic netCDF can hold."""
    return values.dtype.kind in "iu" and np.array_equal(values, values.astype(np.int32))


def _as_stored(key: Hashable, dataset: xr.Dataset) -> np.ndarray | None:
    """A parameter as a carrier's own array, or None if it must go in the description."""
    variable = dataset.variables[key]
    if variable.dtype not in (np.float64, np.int64) or not isinstance(key, str):
        return None
    values = np.asarray(variable)
    # θ is always written out, so that a file's size bounds the size of the model it claims to be.
    if key != "theta" and values.size and set(variable.dims) <= set(dataset["theta"].dims):
        bits = values.view(np.int64)
        if not any(values.strides) or (bits == bits.flat[0]).all():
            values = np.array(values.flat[0])
    if values.dtype == np.float64:
        return values
    return values.astype(np.int32) if fits_int32(values) else None


def _describe(key: Hashable, dataset: xr.Dataset, arrays: Mapping[str, Any]) -> dict[str, Any]:
    variable = dataset.variables[key]
    entry = {
        "name": labels.encode_value(key),
        "dims": [labels.encode_value(dim) for dim in variable.dims],
        "shape": list(variable.shape),
        "attrs": _encode_attrs(variable.attrs),
    }
    if key in arrays:
        return entry
    is_pandas = isinstance(dataset.xindexes.get(key), xr.indexes.PandasIndex)
    index = dataset.indexes[key] if is_pandas else None
    if isinstance(index, pd.MultiIndex) and key not in index.names:
        return entry | {"levels": [labels.encode_value(level) for level in index.names]}
    is_numpy = isinstance(variable.dtype, np.dtype)
    try:
        values = variable.values if is_numpy else variable.to_index()
        entry["values"] = labels.encode_array(values)
    except TypeError as error:
        raise TypeError(
            f"Cannot save {key!r}, which holds {error}. Convert it to numbers, text or times, or "
            "drop it, before fitting."
        ) from None
    # An index of another kind comes back as the usual one, if it is a dim's.
    indexed = index is not None or (key in dataset.xindexes and variable.dims == (key,))
    return entry | {"indexed": indexed and not isinstance(index, pd.MultiIndex)}


def _rebuild(entry: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> xr.Variable:
    shape = tuple(entry["shape"])
    require(all(type(size) is int and 0 <= size <= MAX_CELLS for size in shape), "bad shape")
    require(len(shape) <= 64 and math.prod(shape) <= MAX_CELLS, "it exceeds the size limit")
    dims = tuple(map(labels.decode_value, entry["dims"]))
    require(len(set(dims)) == len(dims), "a dim is repeated")
    if "values" in entry:
        values = labels.decode_array(entry["values"])
        values = values.reshape(shape) if isinstance(values, np.ndarray) else pd.Index(values)
        require(values.shape == shape, "labels have the wrong shape")
    else:
        stored = arrays[entry["name"]]
        wide = {"f8": np.float64, "i4": np.int64}[stored.dtype.str[1:]]
        require(stored.shape in ((), shape), "an array has the wrong shape")
        values = np.broadcast_to(stored.astype(wide), shape)
    # Left to itself, xarray would infer another type for objects and coarse times.
    exact = isinstance(values, np.ndarray) and values.dtype.kind == "O" and values.ndim > 0
    return xr.Variable(dims, values, _decode_attrs(entry["attrs"]), fastpath=exact)


def _rebuild_coordinates(entries: list[dict[str, Any]]) -> xr.Coordinates:
    named = {labels.decode_value(entry["name"]): entry for entry in entries}
    variables = {key: _rebuild(entry, {}) for key, entry in named.items() if "levels" not in entry}
    dataset = xr.Dataset(coords=xr.Coordinates(variables, indexes={}))
    for key, entry in named.items():
        if "levels" in entry:
            dataset = dataset.set_xindex([labels.decode_value(level) for level in entry["levels"]])
            dataset.variables[key].attrs = _decode_attrs(entry["attrs"])
        elif entry["indexed"]:
            dataset = dataset.set_xindex([key])
    return dataset[list(named)].coords


def _check_theta(parameters: Mapping[Any, xr.Variable], arrays: Mapping[str, np.ndarray]) -> None:
    require("theta" in parameters and "theta" in arrays, "no theta")
    theta = parameters["theta"]
    require(theta.dtype == np.float64 and arrays["theta"].shape == theta.shape, "bad theta")
    require(theta.size and not (theta.values < 0).any(), "theta is empty or negative")
    for key, variable in parameters.items():
        spread_out = key in arrays and arrays[key].shape != variable.shape
        require(not spread_out or variable.size <= theta.size, "a constant is larger than theta")


def _encode_attrs(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    encoded = {}
    for key, value in attrs.items():
        try:
            encoded[str(key)] = labels.encode_value(value)
        except TypeError:  # a remark of an unusual type is no reason to lose a fit
            encoded[str(key)] = str(value)
    return encoded


def _decode_attrs(encoded: Mapping[str, Any]) -> dict[str, Any]:
    return {key: labels.decode_value(value) for key, value in encoded.items()}


def _builtin(value: Any) -> Any:
    if isinstance(value, np.integer | np.floating | np.bool_):
        return value.item()
    raise TypeError(f"Cannot save a setting of type {type(value).__name__}: use numbers or text.")


class ModelFileError(ValueError):
    """A file or a set of attributes does not hold a model that can be read."""


class Refusal(ValueError):
    """Intact content that cannot be loaded. The message gives the reason and the fix."""


@contextmanager
def reading(source: str) -> Iterator[None]:
    """Turn whatever a parser raises on bad content into a `ModelFileError`."""
    try:
        yield
    except (MemoryError, ImportError):
        raise
    except Refusal as error:
        raise ModelFileError(f"Cannot load a model from {source}: {error}") from None
    except Exception as error:
        number = (error.errno or 0) if isinstance(error, OSError) else 0
        if number in (errno.ENOMEM, NETCDF_OUT_OF_MEMORY):
            raise MemoryError(f"There is not enough memory to load {source}.") from error
        if number > 0 and number != errno.EINVAL:  # the machine's trouble, not the content's
            raise
        # The parser's message may quote the file, so keep it short and free of control codes.
        detail = "".join(c if c.isprintable() else "?" for c in str(error)[:200])
        raise ModelFileError(
            f"Cannot load a model from {source}: it is damaged, or is not a model "
            f"({detail or type(error).__name__}). Restore it from a copy, or delete it and "
            "save the model again."
        ) from error


def require(condition: object, problem: str) -> None:
    """Reject malformed content, which `reading` then reports as damage."""
    if not condition:
        raise ValueError(problem)


def require_within(size: int, limit: int, what: str) -> None:
    """Refuse content past a size limit. Call this before reading it."""
    if size > limit:
        raise Refusal(
            f"it has {size:,} {what}, which exceeds the size limit of {limit:,}. Fit and save the "
            "model by region, or pool more dims."
        )
