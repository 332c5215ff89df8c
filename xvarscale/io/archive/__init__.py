"""Many files as one lazy Dataset.

``parts`` notes what each file holds, ``axes`` finds where it belongs, ``joining`` builds the
variables, and a ``mosaic`` reads their blocks. Where they can, ``netcdf`` (with ``direct``) and
``grib`` give it a `StoredArray`, which fills a block in place.
"""

import glob
import os
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import xarray as xr

from xvarscale.io import is_zarr_group, needs_extra
from xvarscale.io.archive.attributes import GRIB_PARAMETER
from xvarscale.io.archive.axes import find_axes, in_one_order, varies
from xvarscale.io.archive.joining import join
from xvarscale.io.archive.leads import with_leads, without_ranks
from xvarscale.io.archive.netcdf import open_netcdf
from xvarscale.io.archive.parts import (
    Part,
    Variables,
    describe,
    field_names,
    keep_only,
    with_placing_labels,
)

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

GRIB_SUFFIXES = (".grib", ".grib1", ".grib2", ".grb", ".grb1", ".grb2")


def open_archive(
    paths: Paths,
    *,
    variables: str | Sequence[str] | None = None,
    realization: str | None = None,
    along: str | Sequence[str] = (),
    chunks: Mapping[Hashable, int] | None = None,
    preprocess: Callable[[xr.Dataset], xr.Dataset] | None = None,
    grib_options: Mapping[str, Any] | None = None,
) -> xr.Dataset:
    """Open netCDF, zarr or GRIB files as one lazy Dataset, chunked for the storage and the fit.

    The files may be split by start, member, lead or variable, in any mix. Each is placed by its
    coordinates, never by its name or its order. Members and times that no file holds are NaN.

    Parameters
    ----------
    paths
        A path, a glob (``**`` descends into folders), or a list of either.
    variables
        The variables to keep; by default all.
    realization
        The member dim or scalar coordinate, if it is not detected.
    along
        Further coordinates to join along, such as a level. A scalar named here becomes a dim even
        in a single file.
    chunks
        Chunk lengths for some dims, in place of the chosen ones; -1 is the whole dim.
    preprocess
        Applied to each file's unread Dataset before it is placed, for example to assign a start
        that only the file's name gives. The path is in ``dataset.encoding["source"]``.
    grib_options
        Arguments for cfgrib, such as ``filter_by_keys`` or ``time_dims``.

    Returns
    -------
    xarray.Dataset
        Data variables are backed by Dask; coordinates, bounds and grid mappings are in memory.

    Raises
    ------
    FileNotFoundError
        If a path or glob matches nothing.
    ValueError
        If the files are on different grids or in different units, or two hold the same forecast.
        The message names them.
    ImportError
        If the format needs the ``grib`` or ``zarr`` extra.

    Examples
    --------
    >>> hindcasts = xvarscale.open_archive("hindcasts/*.nc")  # doctest: +SKIP
    >>> model = hindcasts.varscale.fit(target=xvarscale.open_archive("era5/*.nc"))  # doctest: +SKIP
    """
    wanted = [variables] if isinstance(variables, str) else variables
    along, chunks = [along] if isinstance(along, str) else along, chunks or {}
    parts: list[Part] = []
    found: dict[Hashable, None] = {}
    seen: Variables = {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Unable to decode time axis")  # xarray uses cftime then
        for path in expand_paths(paths):
            for dataset in open_file(path, grib_options or {}):
                dataset.encoding["source"] = str(path)
                dataset = dataset if preprocess is None else preprocess(_indexed(dataset))
                dataset = with_placing_labels(dataset)
                found.update(dict.fromkeys(field_names(dataset)))
                if wanted is not None:
                    kept = {
                        name: asked
                        for name in dataset.data_vars
                        for asked in _names_of(name, dataset).intersection(wanted)
                    }
                    if not kept:
                        continue
                    found.update(dict.fromkeys(kept.values()))
                    dataset = keep_only(dataset, kept)
                parts.append(describe(str(path), dataset, realization, seen))
    if missing := [name for name in wanted or () if name not in found]:
        raise KeyError(f"the files have no variable {missing[0]!r}; they have {list(found)}")
    if not parts:
        raise ValueError(f"nothing is selected from {paths}; check variables= and grib_options=")

    if realization is not None and all(part.member != realization for part in parts):
        raise ValueError(
            f"realization={realization!r} is not among the dims {list(parts[0].sizes)} or the "
            f"coordinates of {parts[0].path}"
        )
    starts = {part.times.start for part in parts} - {None}
    by_valid_time = any(part.times.valid in along for part in parts)
    if not by_valid_time and any(start in along or varies(start, parts) for start in starts):
        parts = with_leads(parts)
    axes = find_axes(parts := in_one_order(parts), along)
    archive = _with_plain_names(without_ranks(join(parts, axes, chunks)), wanted or [])
    if unknown := [dim for dim in chunks if dim not in archive.dims]:
        raise ValueError(f"chunks names {unknown}, but the dims are {list(archive.dims)}")
    if len(sources := {part.path for part in parts}) == 1:
        archive.encoding["source"] = sources.pop()
    return archive


def _names_of(name: Hashable, dataset: xr.Dataset) -> set[Hashable]:
    """A variable's name and, for the mean or spread of a GRIB parameter, the parameter's."""
    parameter = dataset.variables[name].encoding.get(GRIB_PARAMETER)
    return {name, parameter} if str(name).startswith(f"{parameter}_") else {name}


def _with_plain_names(archive: xr.Dataset, wanted: Sequence[str]) -> xr.Dataset:
    """A GRIB ensemble mean that is all there is of its parameter goes by the parameter's name."""
    parameters = {
        name: each.encoding.get(GRIB_PARAMETER) for name, each in archive.variables.items()
    }
    counts = Counter(parameters.values())
    lone = {f"{name}_mean": name for name in parameters.values() if name and counts[name] == 1}
    return archive.rename_vars({k: v for k, v in lone.items() if k in archive and k not in wanted})


def _indexed(dataset: xr.Dataset) -> xr.Dataset:
    coords = dataset.coords.variables
    return dataset.assign_coords({dim: coords[dim] for dim in dataset.dims if dim in coords})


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
        with path.open("rb") as file:
            # A bulletin heading may precede the first message, and then only the name tells.
            is_grib = file.read(4) == b"GRIB" or path.suffix.lower() in GRIB_SUFFIXES
        if is_grib:
            needs_extra("cfgrib", "grib", path)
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


def _open_zarr(path: Path, decode_times: bool) -> xr.Dataset:
    if not is_zarr_group(path):
        raise ValueError(f"it is a folder but no zarr store; name its files, as '{path}/*.nc'")
    needs_extra("zarr", "zarr", path)
    from xvarscale.io.archive.zarr import CheckedStore

    # Consolidated metadata is optional, can be stale, and saves little on a local disk.
    store: Any = CheckedStore(path, read_only=True)
    return xr.open_dataset(
        store, engine="zarr", consolidated=False, decode_times=decode_times, cache=False
    )
