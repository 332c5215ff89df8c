"""Writing a file so that a crash, a kill or a full disk leaves the previous one whole."""

import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

SECONDS_BETWEEN_FLUSHES = 0.1


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of ``path`` if the block succeeds.

    The yielded path does not exist yet, and has the same suffix. A symbolic link is followed and
    stays a link. A file that is replaced passes on its permissions; a new one gets the umask's.
    """
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {str(target)!r}: create its folder first.")
    is_store = Path(path).suffix.lower() == ".zarr" and is_zarr(target)
    if target.exists() and not (target.is_file() or is_store):
        raise FileExistsError(f"{str(target)!r} exists and is not a file. Choose another name.")
    # A rename needs no right to the old file, but making it read-only was meant to protect it.
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(f"{str(target)!r} is read-only. Allow writing, or use another name.")
    # A private folder hides the unfinished file, while leaving its mode to the umask.
    with tempfile.TemporaryDirectory(".tmp", ".xvarscale-", target.parent) as folder:
        draft = Path(folder) / f"draft{Path(path).suffix}"
        yield draft
        for part in [draft, *draft.rglob("*")]:
            _flush(part, os.O_RDWR if part.is_file() else os.O_RDONLY)
        if target.exists():
            _copy_permissions(target, draft)
        previous = Path(folder) / "previous"
        try:
            if is_store:  # no rename replaces a folder that holds anything
                target.rename(previous)
            draft.replace(target)
        finally:
            if previous.exists() and not target.exists():
                previous.rename(target)
    with suppress(OSError):  # Windows and some network file systems cannot flush a folder
        _flush(target.parent, os.O_RDONLY)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Make changes to one file queue: of two that read the same old content, one would be lost."""
    from filelock import FileLock

    path = path.resolve(strict=True)
    lock = FileLock(path.with_name(f".{path.name}.lock"), is_singleton=True)
    with lock:
        try:
            yield
        finally:
            if lock.lock_counter == 1:
                with suppress(OSError):  # safe while it is held: filelock checks what it locked
                    Path(lock.lock_file).unlink()


@contextmanager
def flushing(draft: Path) -> Iterator[None]:
    """Keep sending a large draft to the disk as it is written, to leave little to wait for."""
    written = threading.Event()

    def flush_until_written() -> None:
        while not written.wait(SECONDS_BETWEEN_FLUSHES):
            _flush(draft, os.O_RDWR)

    with ThreadPoolExecutor(1) as background:
        flushes = background.submit(flush_until_written)
        try:
            yield
        finally:
            written.set()
    flushes.result()  # the system reports a failed write only once


def is_zarr(folder: Path) -> bool:
    """Whether a folder is a zarr store."""
    return any((folder / marker).exists() for marker in ("zarr.json", ".zgroup"))


def _copy_permissions(source: Path, destination: Path) -> None:
    if hasattr(os, "chown"):
        status = source.stat()
        for owner in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):  # only root may give a file away
                os.chown(destination, *owner)
    shutil.copymode(source, destination)


def _flush(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
