"""The one error that every unreadable model ends in."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


class ModelFileError(ValueError):
    """A file or a set of attributes does not hold a model that can be read."""


class Refusal(ValueError):
    """Intact content that cannot be loaded. The message gives the reason and the fix."""


@contextmanager
def reading(source: str) -> Iterator[None]:
    """Turn whatever a parser raises on bad content into a `ModelFileError`."""
    try:
        yield
    except (FileNotFoundError, PermissionError, ImportError):
        raise
    except Refusal as error:
        raise ModelFileError(f"Cannot load a model from {source}: {error}") from None
    except Exception as error:
        # The parser's message may quote the file, so keep it short and free of control codes.
        detail = "".join(c if c.isprintable() else "?" for c in str(error)[:200])
        raise ModelFileError(
            f"Cannot load a model from {source}: it is damaged, or is not a model "
            f"({detail or type(error).__name__}). Restore it from a copy, or fit and save the "
            "model again."
        ) from error


def require(condition: object, problem: str) -> None:
    """Reject malformed content, which `reading` then reports as damage."""
    if not condition:
        raise ValueError(problem)
