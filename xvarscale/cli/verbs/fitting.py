"""The verbs that make a model: ``fit``, ``update`` and ``merge``."""

from __future__ import annotations

from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import click

import xvarscale
from xvarscale.cli import console, options
from xvarscale.cli.parsing import Verb

if TYPE_CHECKING:
    from xvarscale.cli.reading import Options
    from xvarscale.model import Model


@click.command(cls=Verb)
@options.forecasts
@options.outputs(options.MODEL_FILES, required=True)
@options.observations
@options.roles
@options.fitting(
    "--method",
    type=click.Choice(options.METHODS),
    help="nll, the default, is variance scaling; ratio matches the variance to the squared error; "
    "emos also corrects the mean.",
)
@options.groups_and_bounds
@options.opening_both
@options.dask
def fit(
    forecast: tuple[str, ...],
    output: Options,
    pairing: Options,
    fitting: Options,
    opening: Options,
    running: Options,
) -> None:
    """Fit a model on past forecasts and their observations."""
    from xvarscale.cli import reading

    _check_model_outputs(output, reading.training_files(forecast, pairing))
    data, arguments = reading.open_training(forecast, pairing, opening)
    model = data.varscale.fit(**arguments, **fitting)
    _finish(model, reading.times_found(data, pairing), output, running)


@click.command(cls=Verb)
@click.argument("path", metavar="MODEL")
@options.forecasts
@options.output("--in-place", is_flag=True, help="Replace the model in MODEL.")
@options.outputs(options.MODEL_FILES)
@options.observations
@options.fitting(
    "--decay",
    type=float,
    help="Multiplies the weight of all that the model had seen; 1 by default.",
)
@options.members_in_files
@options.opening_both
@options.dask
def update(
    path: str,
    forecast: tuple[str, ...],
    output: Options,
    pairing: Options,
    fitting: Options,
    opening: Options,
    running: Options,
) -> None:
    """Add new cases to an nll or ratio model.

    Times that it has already seen are an error, so a rerun job counts no day twice.
    """
    from xvarscale.cli import reading
    from xvarscale.storage.atomic import locked

    if not (output["in_place"] or output["paths"]):
        raise click.UsageError("Say where the new model goes: --in-place, or -o FILE.")
    source = Path(path).expanduser()
    if not source.exists():
        raise FileNotFoundError(f"There is no model file {path!r}.")
    _check_model_outputs(output, [source, *reading.training_files(forecast, pairing)])
    with locked(source) if output["in_place"] else nullcontext():
        model = xvarscale.load(source)
        data, arguments = reading.open_training(forecast, pairing, opening)
        model = data.varscale.update(model, **arguments, **fitting)
        model = _finish(model, reading.times_found(data, pairing), output, running)
        if output["in_place"]:  # last, so that a failed run can always be repeated
            _replace_model(model, source)


@click.command(cls=Verb)
@click.argument("models", nargs=-1, required=True, metavar="MODEL...")
@options.outputs(options.MODEL_FILES, required=True)
def merge(models: tuple[str, ...], output: Options) -> None:
    """Combine models of different periods or variables.

    With one model, this converts between .nc and .pt.
    """
    from xvarscale.cli import outputs, reading

    sources = reading.named_files(models)
    _check_model_outputs(output, sources)
    model = xvarscale.merge(map(xvarscale.load, sources))
    console.show_model(model)
    outputs.save_model(model, output["paths"], output["overwrite"])


def _check_model_outputs(output: Options, inputs: list[Path]) -> None:
    from xvarscale.cli import outputs

    outputs.check_suffixes(output["paths"], outputs.MODEL_SUFFIXES)
    outputs.check_outputs(output["paths"], inputs, output["overwrite"])


def _finish(model: Model, facts: Options, output: Options, running: Options) -> Model:
    """Compute a model, describe it and write it."""
    from xvarscale.cli import outputs
    from xvarscale.cli.running import runner

    with runner(**running) as dask:
        (model,) = dask.compute("fitting", model)
        console.show_model(model, facts)
        outputs.save_model(model, output["paths"], output["overwrite"])
    return model


def _replace_model(model: Model, path: Path) -> None:
    from xvarscale.cli import outputs
    from xvarscale.storage.files import is_model_file

    if is_model_file(path):
        outputs.save_model(model, [path], overwrite=True)
    else:  # a forecast that carries the model, and must keep its data
        model.attach_to(path)
        console.say(f"attached to {path}")
