"""The options that verbs share. Each has the name of the Python argument that it sets."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click

from xvarscale.cli import parsing
from xvarscale.cli.parsing import Field

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

OUTPUT = click.Path(readable=False, path_type=Path)


def section(name: str) -> Callable[..., Decorator]:
    """A `click.option` for one section."""
    return partial(click.option, cls=parsing.Option, section=name)


def all_of(*decorators: Decorator) -> Decorator:
    """Several options as one decorator, in the order given."""

    def decorate(verb: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            verb = decorator(verb)
        return verb

    return decorate


def _remember_quiet(ctx: click.Context, option: click.Parameter, quiet: bool) -> None:
    ctx.meta["quiet"] = quiet


output, pairing, fitting, running = map(section, ("output", "pairing", "fitting", "running"))
_names = {"parse": parsing.names, "metavar": "NAMES"}
_field = {"type": Field.parse, "metavar": "FIELD"}

overwrite = output("--overwrite", is_flag=True, help="Replace outputs that exist.")
quiet = output(
    "--quiet",
    is_flag=True,
    expose_value=False,
    callback=_remember_quiet,
    help="Print only warnings and errors.",
)


def outputs(about: str, **settings: Any) -> Decorator:
    """``-o``, which may be repeated, with its companions."""
    paths = output("-o", "--output", "paths", multiple=True, type=OUTPUT, help=about, **settings)
    return all_of(paths, overwrite, quiet)


MODEL_FILES = "The model file, ending in .nc or .pt. May be repeated."

forecasts = click.argument("forecast", nargs=-1, required=True, metavar="FORECAST...")

observations = all_of(
    pairing(
        parsing.GREEDY,
        multiple=True,
        metavar="FILES...",
        help="The observations: every word up to the next option.",
    ),
    pairing(
        "--target",
        parse=parsing.target,
        metavar="NAME",
        help="The observed variable, in --obs or else among the forecasts; or FORECAST=OBSERVED "
        "for each. By default, the one in --obs with the forecast's name.",
    ),
    pairing("--valid-time", **_field, help="When each forecast verifies: NAME, FILE or FILE:NAME."),
    pairing("--lead-unit", metavar="UNIT", help="The unit of a numeric lead: seconds to years."),
    pairing("--offset", metavar="TIME", help="Added to start + lead, as in -12h."),
    pairing("--weights", **_field, help="A weight for each case: NAME, FILE or FILE:NAME."),
    pairing("--sample", **_names, help="The dims to reduce. By default the start times."),
)

roles = all_of(
    pairing("--feature", **_names, help="The dims to keep. '' pools everything."),
    pairing("--variables", **_names, help="The forecasts. By default all that have members."),
    pairing("--realization", metavar="DIM", help="The member dim, if it is not detected."),
    pairing("--mean", metavar="NAME", help="The mean of a forecast given as moments."),
    pairing("--stddev", metavar="NAME", help="Its standard deviation."),
    pairing("--variance", metavar="NAME", help="Its variance, in place of --stddev."),
)


def bounds(name: str) -> Decorator:
    """``--bounds``, in a section."""
    return section(name)(
        "--bounds",
        parse=parsing.bounds,
        metavar="[NAME=]LOWER,UPPER",
        help="Physical limits, as in 0,none. By default from the metadata.",
    )


method = fitting(
    "--method",
    metavar="NAME",
    help="auto, the default, is nll unless tiny spreads would decide θ, and then ratio. nll is "
    "variance scaling; ratio matches the variance to the squared error; emos also corrects the "
    "mean, and picks a distribution; network corrects emos, and takes its options.",
)
groups_and_bounds = all_of(
    fitting("--groupby", metavar="LABEL", help="A label with its own θ, as in time.month."),
    fitting("--window", type=int, help="Train each day or month on this many around it."),
    bounds("fitting"),
    fitting("--predictors", parse=parsing.names, metavar="NAMES", help="More variables for emos."),
    fitting("--distribution", metavar="NAME", help="For emos: normal, logistic or skewed."),
    fitting("--power", type=float, help="For emos: from 1 down to 0, the logarithm."),
    fitting("--harmonics", type=int, help="For emos: of the seasonal cycle; 0 for none."),
    fitting("--seed", type=int, help="For network: 0 by default."),
    fitting("--device", metavar="NAME", help="For network: where it trains, such as cuda."),
)


def application(name: str) -> Decorator:
    """How a model meets new forecasts."""
    return all_of(
        section(name)(
            "--fallback",
            type=click.Choice(["raw", "pooled"]),
            help="For cells without a θ. By default raw, but an error for unknown cells.",
        ),
        section(name)(
            "--convert/--no-convert",
            default=True,
            help="Convert θ to the number of members, as by default, or use it as fitted.",
        ),
    )


def _opening(name: str, prefix: str) -> Decorator:
    """The arguments of `open_archive`, and a selection."""

    def option(flag: str, about: str, **settings: Any) -> Decorator:
        about = f"As --{flag}, for --obs." if prefix else about
        return section(name)(f"--{prefix}{flag}", help=about, **settings)

    return all_of(
        option(
            "sel",
            "Select by label: a, or a,b, or the range a..b.",
            parse=parsing.mapping,
            metavar="DIM=LABELS",
        ),
        option(
            "interval",
            "What each value covers, if the files do not say: '24 h before' its time, '1 day "
            "after', '1 month around' or 'since start'.",
            metavar="TEXT",
        ),
        option("open-variables", "Open only these variables.", **_names),
        option("along", "More coordinates to join files along.", **_names),
        option("chunks", "Chunk lengths.", parse=parsing.chunks, metavar="DIM=LENGTH"),
        option("grib-options", "Arguments for cfgrib.", type=parsing.json_object, metavar="JSON"),
        option(
            "preprocess",
            "Applied to each file's Dataset.",
            type=parsing.function,
            metavar="MODULE:FUNC",
        ),
    )


# Where a model knows the member dim, only `open_archive` may need to be told.
members_in_files = section("opening")(
    "--realization", metavar="DIM", help="The member that a file holds, if it is not detected."
)
_preparing = partial(section("opening"), heading="preparing")
_tables = partial(section("opening"), heading="tables")
opening = all_of(
    _opening("opening", ""),
    _preparing(
        "--at", metavar="FILE", help="Take the forecasts at these stations, or on this grid."
    ),
    _preparing("--at-method", type=click.Choice(["nearest", "linear"]), help="By default nearest."),
    _preparing("--deaccumulate", is_flag=True, help="Turn running totals into values per step."),
    _preparing("--totals", **_names, help="The running totals, if they are not detected."),
    _preparing("--reset", metavar="TIME", help="How often they restart, as in 6h."),
    _preparing("--aggregate", metavar="PERIOD", help="day, week, month, or a length such as 7D."),
    _preparing("--how", parse=parsing.target, metavar="[NAME=]HOW", help="mean, sum, min or max."),
    _preparing("--period-offset", metavar="TIME", help="When after midnight periods begin."),
    _preparing("--lagged", type=int, metavar="N", help="Join the members of N starts."),
    _tables("--rename", parse=parsing.mapping, metavar="OLD=NEW", help="Rename a column."),
    _tables("--units", parse=parsing.mapping, metavar="NAME=UNITS", help="A column's units."),
    _tables("--dayfirst", type=bool, metavar="BOOL", help="Whether 01/02/2024 is in February."),
    _tables("--date-format", metavar="FORMAT", help="As in %d/%m/%y."),
    _tables("--timezone", metavar="ZONE", help="Of times that state none. By default UTC."),
    _tables("--date-offset", metavar="TIME", help="Added to the times, as in 6h."),
    _tables("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    _tables("--missing", **_names, help="Further cells that mean no value."),
    _tables("--duplicates", metavar="WHICH", help="Of rows that conflict: first, last or mean."),
    _tables("--encoding", metavar="NAME", help="Of a file that is not Unicode, as in cp1252."),
    _tables("--stations", metavar="FILE", help="A table of the stations' positions."),
    _tables("--wide", metavar="WHAT", help="What columns run over: station, member, lead or time."),
    _tables("--name", metavar="NAME", help="The variable in a wide table."),
)
opening_both = all_of(opening, _opening("opening", "obs-"))

dask = all_of(
    running("--threads", type=click.IntRange(1), metavar="N", help="By default one per core."),
    running("--workers", type=click.IntRange(1), metavar="N", help="Start N Dask processes."),
    running("--scheduler", metavar="ADDRESS", help="Use a Dask cluster that is running."),
)
