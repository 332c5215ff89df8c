"""The files that one run writes: checked before the work, and put in place together after it."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from xvarscale.cli import console
from xvarscale.storage import DUMP_SUFFIXES, NETCDF_SUFFIXES
from xvarscale.storage.atomic import is_zarr, replacing

if TYPE_CHECKING:
    from xvarscale.model import Model

MODEL_SUFFIXES = (*NETCDF_SUFFIXES, *DUMP_SUFFIXES)
RESULT_SUFFIXES = (*NETCDF_SUFFIXES, ".zarr", ".csv")


def require(module: str, extra: str, option: str) -> None:
    """Refuse an option whose extra is not installed."""
    if find_spec(module) is None:
        raise ImportError(f"{option} needs an extra: pip install 'xvarscale[{extra}]'")


def check_suffixes(paths: Iterable[Path], allowed: Collection[str]) -> None:
    """Refuse a name that promises another format."""
    for path in paths:
        if path.suffix.lower() not in allowed:
            raise ValueError(f"The output {str(path)!r} must end in one of {', '.join(allowed)}.")
        if path.suffix.lower() == ".zarr":
            require("zarr", "zarr", "Writing zarr")


def check_outputs(paths: Sequence[Path], inputs: Collection[Path], overwrite: bool) -> None:
    """Refuse now what would lose data, or fail only after the work."""
    places = [path.expanduser().resolve() for path in paths]
    for path, place in zip(map(str, paths), places, strict=True):
        if places.count(place) > 1:
            raise ValueError(f"{path!r} is named as an output twice. Give each its own name.")
        if any(_is_part_of(place, source) for source in inputs):
            raise ValueError(f"The output {path!r} is also an input. Choose another name.")
        if place.is_dir() and not (path.lower().endswith(".zarr") and is_zarr(place)):
            raise IsADirectoryError(f"The output {path!r} is a folder. Name a file.")
        if place.exists() and not overwrite:
            raise FileExistsError(f"{path!r} exists. Pass --overwrite, or choose another name.")
        if not place.parent.is_dir():
            raise FileNotFoundError(f"Cannot write {path!r}: create its folder first.")
        if not all(os.access(item, os.W_OK) for item in (place, place.parent) if item.exists()):
            raise PermissionError(f"Cannot write {path!r}: it or its folder is read-only.")


def _is_part_of(place: Path, source: Path) -> bool:
    """Whether it is the same file by any link, or either lies inside the other's zarr store."""
    if is_zarr(place) and source.resolve().is_relative_to(place):
        return True
    if source.is_dir():
        return place.is_relative_to(source.resolve())
    return place.exists() and source.exists() and place.samefile(source)


@contextmanager
def drafts(paths: Sequence[Path], overwrite: bool) -> Iterator[list[Path]]:
    """Hidden files to write to. None takes its place unless the block ends well."""
    try:
        with ExitStack() as stack:
            yield [stack.enter_context(replacing(path)) for path in paths]
            check_outputs(paths, (), overwrite)  # again: another job may have come first
    except OSError as error:
        if not error.strerror:
            raise
        names = ", ".join(repr(str(path)) for path in paths)
        raise OSError(f"Cannot write {names}: {console.explanation(error)}.") from error
    for path in paths:
        console.say(f"wrote {path}")


def save_model(model: Model, paths: Sequence[Path], overwrite: bool) -> None:
    """Write a computed model in the format of each name."""
    with drafts(paths, overwrite) as hidden:
        for draft in hidden:
            model.save(draft)
