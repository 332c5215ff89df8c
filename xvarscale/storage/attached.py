"""Models in the attributes of a user's own netCDF file or zarr store."""

from __future__ import annotations

import os
import shutil
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Any, Literal

import xarray as xr

from xvarscale._compat import NETCDF_LOCK
from xvarscale.cases import UNNAMED
from xvarscale.storage import attributes
from xvarscale.storage.atomic import locked, replacing
from xvarscale.storage.errors import Refusal
from xvarscale.storage.schema import Record

_XARRAY_UNNAMED = "__xarray_dataarray_variable__"  # what `DataArray.to_netcdf` calls one
_Tags = dict[str, dict[str, Any]]  # model attributes, by the variable that gets them


def attach_to(records: Mapping[str, Record], path: str | os.PathLike[str]) -> None:
    """Put each model in the attributes of its variable in an existing file or zarr store.

    A model attached to that variable earlier is replaced. A netCDF file is changed in a copy, which
    then takes its place.
    """
    path = Path(path).expanduser()
    tags = {
        record.settings.get("mean") or name: attributes.to_attributes(name, record)
        for name, record in records.items()
    }
    if path.is_dir():
        _tag_zarr(tags, path)
    else:
        with locked(path):
            _tag_netcdf(tags, path)


def read_attached(variables: Mapping[Any, xr.Variable]) -> dict[str, Record]:
    """The models on a file's variables, by the name each was fitted under."""
    return models_in(variable.attrs for variable in variables.values())


def models_in(all_attrs: Iterable[Mapping[Any, Any]]) -> dict[str, Record]:
    """The models in the attributes of some variables."""
    records: dict[str, Record] = {}
    checksums: dict[str, str] = {}
    for attrs in all_attrs:
        if (found := attributes.parse(attrs)) is None:
            continue
        name, records[name] = found
        # Arithmetic copies attributes, so one model may well sit on several variables.
        checksum = attrs[attributes.CHECKSUM]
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


def is_zarr_group(path: Path) -> bool:
    """Whether a folder is a zarr store, or a group in one."""
    return (path / "zarr.json").is_file() or (path / ".zgroup").is_file()


def import_zarr() -> Any:
    """The zarr package, or an error that names its extra."""
    try:
        import zarr
    except ImportError as error:
        raise ImportError("A zarr store needs an extra: pip install 'xvarscale[zarr]'") from error
    return zarr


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
                    for stale in filter(attributes.is_model_attribute, variable.ncattrs()):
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
    zarr = import_zarr()
    groups = [path.resolve(), *takewhile(is_zarr_group, path.resolve().parents)]
    with locked(groups[-1]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
        group = zarr.open_group(path, mode="r+", use_consolidated=False)
        for name, tag in _placed(tags, list(group.array_keys()), path).items():
            attrs = group[name].attrs
            kept = {key: attrs[key] for key in attrs if not attributes.is_model_attribute(key)}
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
