"""The verbs that score forecasts: ``verify`` and ``cross-validate``, with ``climatology``."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import xvarscale
from xvarscale.cli import console, options, outputs, parsing
from xvarscale.storage.attached import ATTRIBUTE_PREFIX

if TYPE_CHECKING:
    import xarray as xr

    from xvarscale.cli.reading import Options

_option = options.section("scoring")
_levels = {"parse": parsing.levels, "metavar": "LEVELS"}

_outputs = options.all_of(
    options.output(
        "--figure", multiple=True, type=options.OUTPUT, help="Draw the scores: .png, .pdf or .svg."
    ),
    options.outputs("Write every score to this .nc, .zarr or .csv file."),
)
_events = {"parse": parsing.thresholds, "metavar": "[NAME=]LEVELS"}


def _labels_or_regions(words: Sequence[str]) -> list[Any]:
    """Names, among which a file or ``FILE:NAME`` is a field."""
    fields = {word: parsing.Field.parse(word) for word in parsing.names(words)}
    return [field if field.path and "." in word else word for word, field in fields.items()]


_scores = options.all_of(
    _option("--thresholds", **_events, help="Score the events above numbers, a FILE or FILE:NAME."),
    _option("--edges", **_events, help="Score the categories between these."),
    _option(
        "--reference",
        type=click.Choice(["climatology", "none"]),
        help="What skill is measured against. cross-validate takes the climatology by default.",
    ),
    _option(
        "--by",
        parse=_labels_or_regions,
        metavar="NAMES",
        help="What scores keep: dims, lead, season, month, year, or regions in a FILE[:NAME].",
    ),
    _option("--confidence", type=float, help="Of the intervals; 0.95 by default."),
    _option("--scores", parse=parsing.names, metavar="NAMES", help="The scores, or 'all'."),
    _option("--quantiles", **_levels, help="For reliability and pinball loss, as in 0.1,0.9."),
    _option("--intervals", **_levels, help="For coverage and width, as in 0.5,0.9."),
    _option("--bins", type=int, help="For the PIT histogram and spread against error."),
)


@click.command(cls=parsing.Verb)
@options.forecasts
@_outputs
@options.observations
@options.roles
@_option("--model", metavar="MODEL", help="The calibration to score. By default any attached one.")
@options.application("scoring")
@options.bounds("scoring")
@_scores
@options.opening_both
@options.dask
def verify(
    forecast: tuple[str, ...],
    output: Options,
    pairing: Options,
    scoring: dict[str, Any],
    opening: Options,
    running: Options,
) -> None:
    """Score forecasts, raw beside calibrated."""
    from xvarscale.cli import reading

    path = scoring.pop("model", None)
    _check_outputs(
        output, reading.input_files(forecast, pairing, scoring, opening) + reading.named_files(path)
    )
    model = None if path is None else xvarscale.load(path)
    data, arguments = reading.open_training(forecast, pairing, opening)
    if model is None and any(ATTRIBUTE_PREFIX in field.attrs for field in data.values()):
        model = data.varscale.model
    score = partial(data.varscale.verify, model=model, **arguments, **_arguments(scoring, data))
    results = [score(by=[], feature=[], sample=None)]
    kept = scoring.get("by", pairing.get("feature"))
    if kept or (kept is None and output["paths"] + output["figure"]):
        results.append(score())

    def draw(results: Sequence[xr.Dataset]) -> Any:
        return xvarscale.plot.summary(results[-1], model)

    _report(results, bool(kept), draw, output, running)


@click.command(cls=parsing.Verb)
@options.forecasts
@_outputs
@options.observations
@options.roles
@options.fitting(
    "--methods", parse=parsing.names, metavar="NAMES", help="By default all but network."
)
@options.groups_and_bounds
@_option(
    "--folds",
    type=parsing.count_or_label,
    metavar="N|LABEL",
    help="Blocks of start times, 5 by default, or a label such as time.year.",
)
@_option("--forward", is_flag=True, help="Train only on what had verified when a fold starts.")
@_scores
@options.opening_both
@options.dask
def cross_validate(
    forecast: tuple[str, ...],
    output: Options,
    pairing: Options,
    fitting: Options,
    scoring: Options,
    opening: Options,
    running: Options,
) -> None:
    """Compare the methods on start times that they have not seen."""
    from xvarscale.cli import reading

    _check_outputs(output, reading.input_files(forecast, pairing, scoring, opening))
    data, arguments = reading.open_training(forecast, pairing, opening)
    score = partial(
        data.varscale.cross_validate, **arguments, **fitting, **_arguments(scoring, data)
    )
    results = [score(by=[])]
    if scoring.get("by", output["paths"]):
        results.append(score())

    def draw(results: Sequence[xr.Dataset]) -> Any:
        return xvarscale.plot.gains(results[0]).figure

    _report(results, bool(scoring.get("by")), draw, output, running)


@click.command(cls=parsing.Verb)
@click.argument("obs", nargs=-1, required=True, metavar="OBS...")
@options.outputs("The .nc or .zarr file.", required=True)
@_option("-q", "--q", parse=parsing.numbers, required=True, metavar="LEVELS", help="As in 0.1,0.9.")
@_option("--groupby", metavar="LABEL", help="time.month, time.season or time.dayofyear.")
@_option("--window", type=int, help="Take this many days or months around each.")
@options.opening
@options.dask
def climatology(
    obs: tuple[str, ...], output: Options, scoring: Options, opening: Options, running: Options
) -> None:
    """Write observed quantiles, to serve as thresholds or edges."""
    from xvarscale.cli import reading
    from xvarscale.cli.running import runner
    from xvarscale.cli.streaming import write

    outputs.check_suffixes(output["paths"], outputs.RESULT_SUFFIXES)
    outputs.check_outputs(output["paths"], reading.input_files(obs, opening), output["overwrite"])
    result = xvarscale.climatology(reading.open_forecasts(obs, opening), **scoring)
    with runner(**running) as dask, outputs.drafts(output["paths"], output["overwrite"]) as drafts:
        write(dict.fromkeys(drafts, result), dask)


def _arguments(scoring: Options, data: xr.Dataset) -> dict[str, Any]:
    """The options of the scores, as Python takes them."""
    from xvarscale.cli.reading import with_fields

    arguments = with_fields(scoring, data)
    if arguments.get("reference") == "none":
        arguments["reference"] = None
    if "by" in arguments:
        arguments["by"] = [
            data[x] if isinstance(x, str) and x in data.data_vars else x for x in arguments["by"]
        ]
    return arguments


def _check_outputs(output: Options, inputs: list[Path]) -> None:
    outputs.check_suffixes(output["paths"], outputs.RESULT_SUFFIXES)
    outputs.check_suffixes(output["figure"], (".png", ".pdf", ".svg"))
    outputs.check_outputs(output["paths"] + output["figure"], inputs, output["overwrite"])
    if output["figure"]:
        outputs.require("matplotlib", "plot", "--figure")


def _report(
    results: Sequence[xr.Dataset],
    show_cells: bool,
    draw: Callable[[Sequence[xr.Dataset]], Any],
    output: Options,
    running: Options,
) -> None:
    """Print and write ``results``: the pooled scores, then those by cell if anything needs them."""
    from xvarscale.cli import spreadsheets, tables
    from xvarscale.cli.running import runner
    from xvarscale.cli.streaming import write
    from xvarscale.verbs.cross_validate import with_summary

    files, figures = output["paths"], output["figure"]
    with runner(**running) as dask:
        results = [with_summary(scores) for scores in dask.compute("scoring", *results)]
        for scores in results if show_cells else results[:1]:
            tables.show_scores(scores)
        for line in results[0].attrs.get("summary", "").splitlines():
            console.say(line)
        with outputs.drafts(files + figures, output["overwrite"]) as drafts:
            whole = results[-1]
            rows = {"forecast", "variable", *whole["count"].dims}
            write(
                {
                    draft: spreadsheets.side_by_side(whole, rows)
                    if draft.suffix.lower() == ".csv"
                    else whole
                    for draft in drafts[: len(files)]
                },
                dask,
            )
            if figures:
                _save_figure(partial(draw, results), drafts[len(files) :])


def _save_figure(draw: Callable[[], Any], paths: Sequence[Path]) -> None:
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")  # which needs no display
    figure = draw()
    for path in paths:
        figure.savefig(path, dpi=150)
    plt.close(figure)
