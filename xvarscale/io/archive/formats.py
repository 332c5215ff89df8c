"""From paths to unread Datasets, whatever the format."""

from __future__ import annotations

import glob
import os
from collections.abc import Callable, Iterable, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import xarray as xr

from xvarscale.io.archive.netcdf import open_netcdf

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

ZARR_MARKERS = ("zarr.json", ".zgroup")
GRIB_SUFFIXES = (".grib", ".grib1", ".grib2", ".grb", ".grb1", ".grb2")


def expand_paths(paths: Paths) -> list[Path]:
    """The absolute path of every file or zarr store named, with each glob's matches sorted."""
    found: list[Path] = []
    for entry in [paths] if isinstance(paths, str | os.PathLike) else paths:
        if "://" in os.fspath(entry):
            raise ValueError(f"{entry} is not a local path; open remote stores with xarray itself")
        path = Path(entry).expanduser()
        # Path.glob takes no absolute pattern.
        matches = [path] if path.exists() else sorted(glob.glob(str(path), recursive=True))  # noqa: PTH207
        if not matches:
            raise FileNotFoundError(f"no file matches {entry}")
        found += [Path(match).absolute() for match in matches]
    if not found:
        raise ValueError("no files were given; pass a path, a list of paths or a glob")
    return found


def open_file(path: Path, grib_options: Mapping[str, Any]) -> list[xr.Dataset]:
    """Open one file without reading its data. GRIB may hold several Datasets."""
    try:
        if path.is_dir():
            return [_with_times(_open_zarr, path)]
        if _is_grib(path):
            _require("cfgrib", "grib", path)
            from xvarscale.io.archive.grib import open_grib

            return open_grib(path, grib_options)
        return [_with_times(open_netcdf, path)]
    except PermissionError:
        raise
    except (OSError, ValueError, EOFError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ValueError(f"cannot open {path}: {reason}") from error


def _with_times(open_dataset: Callable[[Path, bool], xr.Dataset], path: Path) -> xr.Dataset:
    """Dates that xarray cannot decode, such as the IRI's, stay numbers: pairing reads those."""
    try:
        return open_dataset(path, True)
    except ValueError as error:
        if "unable to decode time units" not in str(error):
            raise
        return open_dataset(path, False)


def _is_grib(path: Path) -> bool:
    with path.open("rb") as file:
        # A bulletin heading may precede the first message, and then only the name tells.
        return file.read(4) == b"GRIB" or path.suffix.lower() in GRIB_SUFFIXES


def _require(module: str, extra: str, path: Path) -> None:
    if find_spec(module) is None:
        raise ImportError(f"reading {path} needs {module}: pip install 'xvarscale[{extra}]'")


def _open_zarr(path: Path, decode_times: bool) -> xr.Dataset:
    if not any((path / marker).exists() for marker in ZARR_MARKERS):
        raise ValueError(f"it is a folder but no zarr store; name its files, as '{path}/*.nc'")
    _require("zarr", "zarr", path)
    # Consolidated metadata is optional, can be stale, and saves little on a local disk.
    return xr.open_dataset(
        path, engine="zarr", consolidated=False, decode_times=decode_times, cache=False
    )
