"""The one error that every unreadable model ends in."""

from __future__ import annotations

import errno
from collections.abc import Iterator
from contextlib import contextmanager

NETCDF_OUT_OF_MEMORY = -61  # NC_ENOMEM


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
