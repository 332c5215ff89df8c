"""From files to Datasets, and from stored numbers to values."""

from importlib.util import find_spec
from pathlib import Path


def is_zarr_group(path: Path) -> bool:
    """Whether a folder is a zarr store, or a group in one."""
    return (path / "zarr.json").is_file() or (path / ".zgroup").is_file()


def needs_extra(module: str, extra: str, path: Path) -> None:
    """Refuse a file whose library is not installed, naming the extra that brings it."""
    if find_spec(module) is None:
        raise ImportError(f"reading {path} needs {module}: pip install 'xvarscale[{extra}]'")
