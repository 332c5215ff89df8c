"""A model as the attributes of one variable, in memory or in a user's netCDF file or zarr store.

Only ASCII text, one small integer and flat float64 are used: what every netCDF format, engine and
zarr return as written.
"""

import json
import os
import shutil
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Any, Literal

import numpy as np

from xvarscale._compat import NETCDF_LOCK
from xvarscale.cases import UNNAMED
from xvarscale.io import is_zarr_group, needs_extra
from xvarscale.storage import labels, schema
from xvarscale.storage.atomic import locked, replacing
from xvarscale.storage.schema import Record, Refusal, require, require_within

ATTRIBUTE_PREFIX = "varscale_model"
DESCRIPTION = ATTRIBUTE_PREFIX
VERSION = f"{ATTRIBUTE_PREFIX}_version"
ARRAYS = f"{ATTRIBUTE_PREFIX}_arrays"
CHECKSUM = f"{ATTRIBUTE_PREFIX}_checksum"
READABLE_THETA = f"{ATTRIBUTE_PREFIX}_theta"

MAX_ATTACHED_BYTES = 512 * 2**20  # of arrays; a file's attributes are read whole when it is opened
MAX_ATTACHED_TEXT = MAX_ATTACHED_BYTES * 3 // 2  # the same, in base64
MAX_READABLE_CELLS = 1000
_XARRAY_UNNAMED = "__xarray_dataarray_variable__"  # what `DataArray.to_netcdf` calls one
_Tags = dict[str, dict[str, Any]]  # model attributes, by the variable that gets them


def to_attributes(name: str, record: Record) -> dict[str, Any]:
    """The attributes that hold a model. Every name starts with `ATTRIBUTE_PREFIX`."""
    packed = schema.pack(name, record)
    if (size := sum(array.nbytes for array in packed.arrays.values())) > MAX_ATTACHED_BYTES:
        raise ValueError(
            f"The model of {name!r} takes {size >> 20} MiB, and attributes hold at most "
            f"{MAX_ATTACHED_BYTES >> 20} MiB. Write it to a file of its own with `save`."
        )
    arrays = {
        key: [labels.little_endian(array).dtype.str, array.shape, labels.to_base64(array)]
        for key, array in packed.arrays.items()
    }
    attributes: dict[str, Any] = {
        VERSION: np.int32(schema.FORMAT_VERSION),
        DESCRIPTION: packed.description,
        ARRAYS: json.dumps(arrays, separators=(",", ":")),
        CHECKSUM: packed.checksum,
    }
    theta = packed.arrays["theta"]
    if theta.size <= MAX_READABLE_CELLS and np.isfinite(theta).all():  # JSON has no NaN
        attributes[READABLE_THETA] = theta.flatten()
    return attributes


def parse(attrs: Mapping[Any, Any]) -> tuple[str, Record] | None:
    """The name and record of the model in these attributes, or None if they hold none."""
    if not any(map(is_model_attribute, attrs)):
        return None
    schema.check_version(attrs.get(VERSION))
    for key in (DESCRIPTION, ARRAYS, CHECKSUM):
        require(isinstance(attrs.get(key), str), f"no text attribute {key}")
    require_within(len(attrs[ARRAYS]), MAX_ATTACHED_TEXT, "characters of parameters")
    arrays = {
        key: labels.from_base64(text, dtype).reshape(shape)
        for key, (dtype, shape, text) in json.loads(attrs[ARRAYS]).items()
    }
    name, record = schema.unpack(schema.Packed(attrs[DESCRIPTION], arrays, attrs[CHECKSUM]))
    if READABLE_THETA in attrs:
        agrees = np.array_equal(np.ravel(attrs[READABLE_THETA]), arrays["theta"].ravel())
        require(agrees, f"{READABLE_THETA} was changed")
    return name, record


def is_model_attribute(key: Any) -> bool:
    """Whether an attribute of this name is part of a model."""
    return str(key).startswith(ATTRIBUTE_PREFIX)


def attach_to(records: Mapping[str, Record], path: str | os.PathLike[str]) -> None:
    """Put each model in the attributes of its variable in an existing file or zarr store.

    A model attached to that variable earlier is replaced. A netCDF file is changed in a copy, which
    then takes its place.
    """
    path = Path(path).expanduser()
    tags = {
        record.settings.get("mean") or name: to_attributes(name, record)
        for name, record in records.items()
    }
    if path.is_dir():
        _tag_zarr(tags, path)
    else:
        with locked(path):
            _tag_netcdf(tags, path)


def models_in(all_attrs: Iterable[Mapping[Any, Any]]) -> dict[str, Record]:
    """The models in the attributes of some variables."""
    records: dict[str, Record] = {}
    checksums: dict[str, str] = {}
    for attrs in all_attrs:
        if (found := parse(attrs)) is None:
            continue
        name, records[name] = found
        # Arithmetic copies attributes, so one model may well sit on several variables.
        checksum = attrs[CHECKSUM]
        if checksums.setdefault(name, checksum) != checksum:
            raise Refusal(
                f"its variables carry different models of {name!r}. Open it with xarray and take "
                "the one you want with `ds[variable].varscale.model`."
            )
    if not records:
        raise Refusal(
            "it is not a model file and has no model attached. Write one with `model.save` or "
            "`model.attach_to`."
        )
    return records


def _tag_netcdf(tags: _Tags, path: Path) -> None:
    try:
        with open_netcdf(path, "r") as file:
            tags = _placed(tags, list(file.variables), path)
    except (FileNotFoundError, PermissionError):
        raise
    except OSError as error:
        raise ValueError(
            f"Cannot attach a model to {str(path)!r}, which is not a readable netCDF file. "
            "Convert it to netCDF, or write the model with `save`."
        ) from error
    with replacing(path) as draft:
        shutil.copyfile(path, draft)
        _check_room(draft, tags)
        try:
            with open_netcdf(draft, "a") as file:
                for name, tag in tags.items():
                    variable = file.variables[name]
                    for stale in filter(is_model_attribute, variable.ncattrs()):
                        variable.delncattr(stale)
                    variable.setncatts(tag)  # at once: classic formats move all data each time
        except (RuntimeError, AttributeError) as error:  # how netCDF4 reports failed writes
            raise OSError(f"Cannot write {str(path)!r} ({error}). It is unchanged.") from error


def _check_room(draft: Path, tags: _Tags) -> None:
    """Meet a full disk here, because netCDF4 can crash the process after a failed write."""
    text = sum(len(v) for tag in tags.values() for v in tag.values() if isinstance(v, str))
    with draft.open("ab") as file:
        size = file.tell()
        file.write(bytes(text + 2**16 * len(tags)))
        file.flush()
        file.truncate(size)


@contextmanager
def open_netcdf(path: Path, mode: Literal["r", "a"]) -> Iterator[Any]:
    """A `netCDF4.Dataset`, under xarray's lock for as long as it is open."""
    import netCDF4

    with NETCDF_LOCK, netCDF4.Dataset(path.resolve(), mode) as file:
        yield file


def _tag_zarr(tags: _Tags, path: Path) -> None:
    needs_extra("zarr", "zarr", path)
    import zarr

    groups = [path.resolve(), *takewhile(is_zarr_group, path.resolve().parents)]
    with locked(groups[-1]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
        group = zarr.open_group(path, mode="r+", use_consolidated=False)
        for name, tag in _placed(tags, list(group.array_keys()), path).items():
            attrs = group[name].attrs
            kept = {key: attrs[key] for key in attrs if not is_model_attribute(key)}
            plain = {key: v if isinstance(v, str) else v.tolist() for key, v in tag.items()}
            attrs.put(kept | plain)
        for folder in groups:  # any of them may keep a copy of the attributes
            if zarr.open_group(folder, mode="r").metadata.consolidated_metadata is not None:
                zarr.consolidate_metadata(folder)


def _placed(tags: _Tags, present: Collection[str], path: Path) -> _Tags:
    if UNNAMED not in present and _XARRAY_UNNAMED in present:
        tags = {_XARRAY_UNNAMED if name == UNNAMED else name: tag for name, tag in tags.items()}
    if missing := [name for name in tags if name not in present]:
        raise KeyError(
            f"{str(path)!r} has no variable {missing}; it has {sorted(present)}. Attach one "
            "variable's model with `model[name].attach_to`, or fit under the file's names."
        )
    return tags
