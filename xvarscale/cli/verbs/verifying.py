"""The verbs that score forecasts: ``verify`` and ``cross-validate``."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import xvarscale
from xvarscale.cli import options, parsing

if TYPE_CHECKING:
    import xarray as xr

    from xvarscale.cli.reading import Options

_option = options.section("scoring")
_levels = {"parse": parsing.levels, "metavar": "LEVELS"}

_outputs = options.all_of(
    options.output(
        "--figure", multiple=True, type=options.OUTPUT, help="Draw the scores: .png, .pdf or .svg."
    ),
    options.outputs("Write every score to this netCDF file."),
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
@_option("--model", metavar="MODEL", help="Also score the forecasts as this model calibrates them.")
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
    _check_outputs(output, reading.training_files(forecast, pairing) + reading.named_files(path))
    model = None if path is None else xvarscale.load(path)
    data, arguments = reading.open_training(forecast, pairing, opening)

    def score(**instead: Any) -> xr.Dataset:
        return data.varscale.verify(model=model, **(arguments | scoring | instead))

    def draw(scores: xr.Dataset) -> Any:
        return xvarscale.plot.summary(scores, model)

    pooled: Options = {"feature": [], "sample": None}
    _report(score, pooled, pairing.get("feature"), draw, output, running)


@click.command(cls=parsing.Verb)
@options.forecasts
@_outputs
@options.observations
@options.roles
@options.fitting(
    "--methods", parse=parsing.names, metavar="NAMES", help="By default nll,ratio,emos."
)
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

    _check_outputs(output, reading.training_files(forecast, pairing))
    data, arguments = reading.open_training(forecast, pairing, opening)

    def score(**instead: Any) -> xr.Dataset:
        return data.varscale.cross_validate(**{**arguments, **fitting, **scoring, **instead})

    def draw(scores: xr.Dataset) -> Any:
        return xvarscale.plot.gains(scores).figure

    _report(score, {"by": []}, scoring.get("by"), draw, output, running)


def _check_outputs(output: Options, inputs: list[Path]) -> None:
    from xvarscale.cli import outputs

    outputs.check_suffixes(output["paths"], outputs.NETCDF_SUFFIXES)
    outputs.check_suffixes(output["figure"], (".png", ".pdf", ".svg"))
    outputs.check_outputs(output["paths"] + output["figure"], inputs, output["overwrite"])
    if output["figure"]:
        outputs.require("matplotlib", "plot", "--figure")
        import matplotlib

        matplotlib.use("agg")  # needs no display


def _report(
    score: Callable[..., xr.Dataset],
    pooling: Options,
    kept: list[str] | None,
    draw: Callable[[xr.Dataset], Any],
    output: Options,
    running: Options,
) -> None:
    """Print the pooled scores and any that were asked for by dim, and write the files."""
    from xvarscale.cli import outputs, tables
    from xvarscale.cli.running import runner
    from xvarscale.cli.streaming import write_netcdf

    files, figures = output["paths"], output["figure"]
    wanted = [score(**pooling)]
    if kept or (kept is None and (files or figures)):
        wanted.append(score())
    with runner(**running) as dask:
        results = dask.compute("scoring", *wanted)  # in one pass over the files
        tables.show_scores(results[0])
        if kept:
            tables.show_scores(results[-1])
        with outputs.drafts(files + figures, output["overwrite"]) as drafts:
            write_netcdf(dict.fromkeys(drafts[: len(files)], results[-1]), dask)
            for draft in drafts[len(files) :]:
                draw(results[-1]).savefig(draft, dpi=150, bbox_inches="tight")
