"""Saving by suffix, and loading by content."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import xarray as xr

from xvarscale.storage import attached, netcdf
from xvarscale.storage.atomic import replacing
from xvarscale.storage.errors import Refusal, reading, require
from xvarscale.storage.schema import Record

NETCDF_SUFFIXES = (".nc", ".nc4", ".cdf", ".netcdf")
DUMP_SUFFIXES = (".pt", ".pth", ".pkl")
_ZARR_METADATA = ("zarr.json", ".zgroup")


def save(records: Mapping[str, Record], path: str | os.PathLike[str]) -> None:
    """Write a netCDF model file or a torch dump, as the suffix says, atomically."""
    suffix = Path(path).suffix.lower()
    if suffix in DUMP_SUFFIXES:
        save_dump(records, path)
    elif suffix in NETCDF_SUFFIXES:
        with replacing(path) as draft:
            draft.write_bytes(netcdf.encode(records))
    else:
        raise ValueError(
            f"Cannot tell the format of {os.fspath(path)!r} from its suffix. Use .nc for netCDF "
            "or .pt for a torch dump."
        )


def save_dump(records: Mapping[str, Record], path: str | os.PathLike[str]) -> None:
    """Write a torch dump under any name, atomically."""
    from xvarscale.storage import dump

    with replacing(path) as draft:
        draft.write_bytes(dump.encode(records))


def load(path: str | os.PathLike[str]) -> dict[str, Record]:
    """Read the models in a file, by variable. No code in the file is ever run.

    Parameters
    ----------
    path
        A netCDF model file, a torch dump (netcal's too), or a netCDF file or zarr store with
        models attached. The content tells which, not the name.

    Raises
    ------
    ModelFileError
        If it holds no model, or one that is damaged, too large or of a newer format.
    """
    path = Path(path).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"There is no model file {str(path)!r}.")
    with reading(repr(str(path))):
        require(path.is_dir() or path.is_file(), "not a regular file")
        if path.is_file() and _is_zip(path):
            from xvarscale.storage import dump

            return dump.read(path)
        with _open_store(path) as store:
            variables, attrs = store.load()
            if netcdf.MANIFEST in variables:
                return netcdf.decode(variables, attrs)
            return attached.read_attached(variables)


def _is_zip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"PK"


@contextmanager
def _open_store(path: Path) -> Iterator[Any]:
    """Below `open_dataset`, so that neither data nor coordinates are read or decoded."""
    if path.is_dir():
        if not any((path / metadata).is_file() for metadata in _ZARR_METADATA):
            raise Refusal("it is a folder, and not a zarr store. Name a model file.")
        attached.import_zarr()
        yield xr.backends.ZarrStore.open_group(path.resolve(), mode="r", consolidated=False)
    elif netcdf.is_classic_model_file(path):
        with netcdf.ReadOnce(path) as file:
            yield xr.backends.ScipyDataStore(file, mmap=False)
    else:
        with attached.open_netcdf(path, "r") as dataset:  # xarray reads attributes unlocked
            yield xr.backends.NetCDF4DataStore(dataset, lock=False)
