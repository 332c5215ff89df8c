"""The verbs that score forecasts: ``verify`` and ``cross-validate``."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import xvarscale
from xvarscale.cli import options, outputs, parsing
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
_scores = options.all_of(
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
        output, reading.input_files(forecast, pairing, opening) + reading.named_files(path)
    )
    model = None if path is None else xvarscale.load(path)
    data, arguments = reading.open_training(forecast, pairing, opening)
    if model is None and any(ATTRIBUTE_PREFIX in field.attrs for field in data.values()):
        model = data.varscale.model
    score = partial(data.varscale.verify, model=model, **arguments, **scoring)
    results = [score(feature=[], sample=None)]
    if pairing.get("feature", output["paths"] or output["figure"]):
        results.append(score())

    def draw(results: Sequence[xr.Dataset]) -> Any:
        return xvarscale.plot.summary(results[-1], model)

    _report(results, bool(pairing.get("feature")), draw, output, running)


@click.command(cls=parsing.Verb)
@options.forecasts
@_outputs
@options.observations
@options.roles
@options.fitting("--methods", parse=parsing.names, metavar="NAMES", help="By default all.")
@options.groups_and_bounds
@_option(
    "--folds",
    type=parsing.count_or_label,
    metavar="N|LABEL",
    help="Blocks of start times, 5 by default, or a label such as time.year.",
)
@_option("--forward", is_flag=True, help="Train only on what had verified when a fold starts.")
@_option("--by", parse=parsing.names, metavar="NAMES", help="The dims that scores keep.")
@_option("--confidence", type=float, help="Of the intervals; 0.95 by default.")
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

    _check_outputs(output, reading.input_files(forecast, pairing, opening))
    data, arguments = reading.open_training(forecast, pairing, opening)
    score = partial(data.varscale.cross_validate, **arguments, **fitting, **scoring)
    results = [score(by=[])]
    if scoring.get("by", output["paths"]):
        results.append(score())

    def draw(results: Sequence[xr.Dataset]) -> Any:
        return xvarscale.plot.gains(results[0]).figure

    _report(results, bool(scoring.get("by")), draw, output, running)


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

    files, figures = output["paths"], output["figure"]
    with runner(**running) as dask:
        results = dask.compute("scoring", *results)
        for scores in results if show_cells else results[:1]:
            tables.show_scores(scores)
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
