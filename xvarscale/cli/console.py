"""Everything the command prints. Results go to stdout, and all else to stderr.

Names come from users' files, so each passes through `printable`, and rich reads no markup.
"""

from __future__ import annotations

import re
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from rich.console import Console

    from xvarscale.model import Model

Report = Callable[[float, float], None]  # the work done, and all the work

_ARGUMENTS = (
    "along|bounds|by|chunks|decay|fallback|feature|folds|grib_options|groupby|match|mean|methods?|"
    "preprocess|realization|sample|scores|stddev|target|valid_time|variables|variance|weights|window|"
    "date_format|dayfirst|decimal|duplicates|encoding|how|missing|rename|reset|stations|timezone|"
    "edges|reference|thresholds|units|wide"
)
# How the library's messages spell an argument, and how the shell does.
_SPELLINGS = {
    r"convert=False": "--no-convert",
    r"target=\{'?([^':]+)'?: (?:observations\[)?'?([^'\]}]+)'?\]?\}": r"target=\1=\2",
    r"(rename|units)=\{('[^']*'): ('[^']*')\}": r"\1=\2=\3",
    r"missing=\[(.*?)\]": r"missing=\1",
    r"varscale\.at\(\w+\)": "--at FILE",
    r"edges onto theirs with offset=": "edges onto theirs with --period-offset",
    r"name it with variables=": "name it with --totals",
    rf"(?<![^\s(])({_ARGUMENTS})=(?=[^\s,.;)])": r"--\1 ",
    rf"(?<![^\s(])({_ARGUMENTS})=": r"--\1",
    r"--(valid|grib|date)_": r"--\1-",
    r"\s*\n\s*": " ",
}


def _console(*, stderr: bool = False) -> Console:
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def printable(text: Any) -> str:
    """Text that a terminal shows and does not obey."""
    from xvarscale.model import display

    return display.printable(text)


def in_shell_terms(message: str) -> str:
    """A library message on one line, with ``method='ratio'`` spelled ``--method 'ratio'``."""
    for pattern, replacement in _SPELLINGS.items():
        message = re.sub(pattern, replacement, message)
    return message


def explanation(error: BaseException) -> str:
    """What an exception says, without the quotes of a KeyError or the number of an OSError."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    text = str(error.args[0] if isinstance(error, KeyError) and error.args else error)
    return in_shell_terms(text) or type(error).__name__


def complain(kind: str, message: str) -> None:
    """Print an error or a warning, on one line."""
    from rich.text import Text

    label = (f"xvarscale: {kind}:", "bold red" if kind == "error" else "bold yellow")
    _console(stderr=True).print(Text.assemble(label, " ", printable(message)))


def warning_printer() -> Callable[..., None]:
    """A `warnings.showwarning` that prints each message once, however many blocks raise it."""
    seen = set()

    def show(message: Warning | str, *where: Any, **more: Any) -> None:
        if (text := str(message)) not in seen:
            seen.add(text)
            complain("warning", in_shell_terms(text))

    return show


def print_traceback(error: BaseException) -> None:
    """Print where an exception came from."""
    for line in "".join(traceback.format_exception(error)).splitlines():
        click.echo(printable(line), err=True)


def is_quiet() -> bool:
    """Whether ``--quiet`` was given."""
    return bool(click.get_current_context().meta.get("quiet"))


def say(text: str, style: str | None = None) -> None:
    """Print a line of the summary."""
    if not is_quiet():
        _console().print(printable(text), style=style)


def show_model(model: Model, more: Mapping[str, str] | None = None) -> None:
    """Print each variable's facts, followed by ``more``."""
    from xvarscale.model.display import describe
    from xvarscale.model.model import fits_of

    for name, fit in fits_of(model).items():
        say(name, "bold")
        for label, text in {**describe(fit), **(more or {})}.items():
            say(f"    {label:<12} {text}")


def show_table(
    labels: Sequence[str], numbers: Sequence[str], rows: Iterable[Sequence[str]]
) -> None:
    """Print a table with columns of labels, then columns of numbers."""
    from rich import box
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for title in labels:
        table.add_column(printable(title))
    for title in numbers:
        table.add_column(printable(title), justify="right")
    for row in rows:
        table.add_row(*map(printable, row))
    console = _console()
    console.width = 10_000  # a number that is cut short to fit would mislead
    if not is_quiet():
        console.print(table)
        console.line()


@contextmanager
def progress(title: str) -> Iterator[Report | None]:
    """A bar that vanishes when the block ends; None unless a terminal would show it."""
    console = _console(stderr=True)
    if is_quiet() or not console.file.isatty():
        yield None
        return
    from rich.progress import Progress

    with Progress(console=console, transient=True, refresh_per_second=5) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
