"""From words on the command line to the values that the Python calls take."""

from __future__ import annotations

import json
import pkgutil
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

Parser = Callable[[Sequence[str]], Any]  # of every word that was given to one option
GREEDY = "--obs"  # takes every word up to the next option, so that the shell may expand a glob


class Option(click.Option):
    """An option in a section of the help. A verb gets each section as one dict."""

    def __init__(
        self,
        *names: Any,
        section: str,
        heading: str = "",
        parse: Parser | None = None,
        **settings: Any,
    ):
        if parse is not None:
            settings |= {"multiple": True, "callback": _as_callback(parse)}
        super().__init__(*names, **settings)
        self.section, self.heading = section, heading or section


class Verb(click.Command):
    """A command whose options come in sections."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spelled: list[str] = []
        for word in args:
            if spelled[-2:-1] == [GREEDY] and not word.startswith("-"):
                spelled.append(GREEDY)
            spelled.append(word)
        return super().parse_args(ctx, spelled)

    def invoke(self, ctx: click.Context) -> Any:
        for option in self.params:
            if isinstance(option, Option) and option.expose_value:
                value = ctx.params.pop(str(option.name))
                section = ctx.params.setdefault(option.section, {})
                if value is not None:  # so that the Python call's default holds
                    section[option.name] = value
        return super().invoke(ctx)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections = defaultdict(list)
        for option in self.get_params(ctx):
            if isinstance(option, click.Option) and (record := option.get_help_record(ctx)):
                sections[getattr(option, "heading", "running")].append(record)
        for title, records in sections.items():
            with formatter.section(title.replace("_", " ").capitalize()):
                formatter.write_dl(records)


def _as_callback(parse: Parser) -> Callable[..., Any]:
    def callback(ctx: click.Context, option: click.Parameter, words: Sequence[str]) -> Any:
        try:
            return parse(words) if words else None
        except ValueError as error:
            raise click.BadParameter(f"{error}.") from error

    return callback


@dataclass(frozen=True)
class Field:
    """An array that an option points to: a variable of the forecasts, or of another file."""

    path: str | None
    name: str | None

    @classmethod
    def parse(cls, text: str) -> Field:
        """Read ``FILE``, ``FILE:NAME`` or ``NAME``."""
        path, _, name = text.rpartition(":")
        if Path(text).exists() or not (path or Path(text).name == text):
            return cls(text, None)
        return cls(path or None, name)


def names(words: Sequence[str]) -> list[str]:
    """``a,b``. An empty word is an empty list."""
    return [name.strip() for word in words for name in word.split(",") if name.strip()]


def levels(words: Sequence[str]) -> list[float]:
    """``0.1,0.9``."""
    try:
        return [float(word) for word in names(words)]
    except ValueError:
        raise ValueError(f"{' '.join(words)!r} is not a list of numbers, as 0.1,0.9 is") from None


def numbers(words: Sequence[str]) -> float | list[float]:
    """``0.5`` as a scalar; ``0.1,0.9`` and ``0.5,`` as lists."""
    values = levels(words)
    return values[0] if len(values) == 1 and "," not in words[0] else values


def mapping(words: Sequence[str], parse: Callable[[str], Any] = str) -> dict[str, Any]:
    """``NAME=VALUE``, once for each name."""
    entries = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not (name and equals):
            raise ValueError(f"{word!r} is not of the form NAME=VALUE")
        if name in entries:
            raise ValueError(f"{name!r} is given twice")
        entries[name] = parse(value)
    return entries


def _by_variable(words: Sequence[str], parse: Callable[[str], Any]) -> Any:
    """One value for all variables, or ``VARIABLE=VALUE`` for each."""
    if len(words) == 1 and "=" not in words[0]:
        return parse(words[0])
    return mapping(words, parse)


def target(words: Sequence[str]) -> str | dict[str, str]:
    """``NAME``, or ``FORECAST=OBSERVED`` for each forecast."""
    return _by_variable(names(words), str)


def bounds(words: Sequence[str]) -> Any:
    """``[VARIABLE=]LOWER,UPPER``, where an empty end or ``none`` is open."""

    def pair(text: str) -> tuple[float | None, ...]:
        ends = text.lower().replace("none", "").split(",")
        if len(ends) != 2:
            raise ValueError(f"{text!r} is not a lower and an upper bound, as 0,none is")
        return tuple(float(end) if end.strip() else None for end in ends)

    return _by_variable(words, pair)


def thresholds(words: Sequence[str]) -> Any:
    """``[VARIABLE=]NUMBERS``, or a field in place of the numbers."""

    def one(text: str) -> Any:
        try:
            return numbers([text])
        except ValueError:
            return Field.parse(text)

    is_plain = not any("=" in word for word in words)
    return _by_variable([",".join(words)] if is_plain else words, one)


def chunks(words: Sequence[str]) -> dict[str, int]:
    """``DIM=LENGTH,...``."""
    return mapping(names(words), int)


def count_or_label(text: str) -> int | str:
    """``5`` or ``time.year``."""
    return int(text) if text.isdecimal() else text


def json_object(text: str) -> dict[str, Any]:
    """Keyword arguments as JSON."""
    if not isinstance(value := json.loads(text), dict):
        raise click.BadParameter(f"{text!r} is not a JSON object.")
    return value


def function(text: str) -> Callable[..., Any]:
    """``MODULE:FUNCTION``, imported."""
    try:
        return pkgutil.resolve_name(text)
    except (ImportError, AttributeError) as error:
        raise click.BadParameter(f"{error}. Its folder must be on PYTHONPATH.") from error
