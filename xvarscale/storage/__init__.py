"""Models on disk: one checksummed schema, carried by netCDF, attributes or a torch dump.

They are saved by suffix, and loaded by content.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from xvarscale.io import is_zarr_group, needs_extra
from xvarscale.storage import attached, dump, netcdf
from xvarscale.storage.atomic import replacing
from xvarscale.storage.schema import (
    MAX_DESCRIPTION,
    ModelFileError,
    Record,
    Refusal,
    reading,
    require,
    require_within,
)

NETCDF_SUFFIXES = (".nc", ".nc4", ".cdf", ".netcdf")
DUMP_SUFFIXES = (".pt", ".pth", ".pkl")
_MAX_ZARR_METADATA = attached.MAX_ATTACHED_TEXT + 2 * MAX_DESCRIPTION


def save(records: Mapping[str, Record], path: str | os.PathLike[str], suffix: str = "") -> None:
    """Write a netCDF model file or a torch dump, atomically, as `suffix` or else the path says."""
    suffix, old = suffix or Path(path).suffix.lower(), Path(path).expanduser()
    if suffix not in (*DUMP_SUFFIXES, *NETCDF_SUFFIXES):
        raise ValueError(
            f"Cannot tell the format of {os.fspath(path)!r} from its suffix. Use .nc for netCDF "
            "or .pt for a torch dump."
        )
    with replacing(path) as draft:
        if old.exists() and old.stat().st_size and not is_model_file(old):
            raise FileExistsError(
                f"{str(old)!r} exists, and is damaged or holds something other than a model. "
                "Choose another name or delete it; to add the model to a forecast, use `attach_to`."
            )
        draft.write_bytes((dump if suffix in DUMP_SUFFIXES else netcdf).encode(records))


def is_model_file(path: Path) -> bool:
    """Whether a file holds a model and nothing else, unlike a forecast that carries one."""
    try:
        with reading(repr(str(path))):
            require(path.is_file(), "not a regular file")
            if _is_zip(path):
                return dump.is_dump(path)
            with _opened(path) as (file, _):
                return netcdf.holds_only_models(file)
    except ModelFileError:
        return False


def load(path: str | os.PathLike[str]) -> dict[str, Record]:
    """Read the models in any file that holds some, by variable, without ever running its code.

    The content tells the format, not the name.
    """
    path = Path(path).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"There is no model file {str(path)!r}.")
    with reading(repr(str(path))):
        require(path.is_dir() or path.is_file(), "not a regular file")
        if path.is_file() and _is_zip(path):
            return dump.read(path)
        with _opened(path) as (file, variables):
            if netcdf.MANIFEST in variables:
                return netcdf.decode(variables, _attrs(file).get(attached.VERSION))
            return attached.models_in(map(_attrs, variables.values()))


def _is_zip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"PK"


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Mapping[str, Any]]]:
    """A netCDF file or zarr group and its variables, none of them read or decoded."""
    if path.is_dir():
        if not is_zarr_group(path):
            raise Refusal("it is a folder, and not a zarr store. Name a model file.")
        for metadata in (*path.glob("*/zarr.json"), *path.glob("*/.zattrs")):
            require_within(metadata.stat().st_size, _MAX_ZARR_METADATA, "bytes of attributes")
        needs_extra("zarr", "zarr", path)
        import zarr

        group = zarr.open_group(path, mode="r", use_consolidated=False)
        yield group, dict(sorted(group.arrays()))
    elif netcdf.is_classic_model_file(path):
        file = netcdf.open_classic(path)
        yield file, file.variables
    else:
        with attached.open_netcdf(path, "r") as file:
            file.set_auto_maskandscale(False)
            yield file, file.variables


def _attrs(item: Any) -> Mapping[str, Any]:
    return item.attrs if type(item).__module__.startswith("zarr") else vars(item)
