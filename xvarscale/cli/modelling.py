"""The verbs that make and handle models."""

from __future__ import annotations

import json
import shutil
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import click

import xvarscale
from xvarscale.cli import console, options, outputs, parsing
from xvarscale.storage import is_model_file
from xvarscale.storage.atomic import locked

if TYPE_CHECKING:
    from xvarscale.cli.reading import Options
    from xvarscale.model import Model


@click.command(cls=parsing.Verb)
@options.forecasts
@options.outputs(options.MODEL_FILES, required=True)
@options.observations
@options.roles
@options.method
@options.groups_and_bounds
@options.opening_both
@options.dask
def fit(forecast: tuple[str, ...], **sections: Options) -> None:
    """Fit a model on past forecasts and their observations."""
    _fit("fit", forecast, **sections)


@click.command(cls=parsing.Verb)
@options.forecasts
@options.outputs(options.MODEL_FILES, required=True)
@options.observations
@options.roles
@options.method
@options.fitting(
    "--folds",
    type=parsing.count_or_label,
    metavar="N|LABEL",
    help="Blocks of start times, 5 by default, or a label such as time.year.",
)
@options.fitting("--forward", is_flag=True, help="Train only on what had verified by each fold.")
@options.groups_and_bounds
@options.opening_both
@options.dask
def cross_fit(forecast: tuple[str, ...], **sections: Options) -> None:
    """Fit a model that calibrates each past forecast out of sample."""
    _fit("cross_fit", forecast, **sections)


def _fit(
    verb: str,
    forecast: tuple[str, ...],
    output: Options,
    pairing: Options,
    fitting: Options,
    opening: Options,
    running: Options,
) -> None:
    from xvarscale.cli import reading

    _check_model_outputs(output, reading.input_files(forecast, pairing, opening))
    data, arguments = reading.open_training(forecast, pairing, opening)
    model = getattr(data.varscale, verb)(**arguments, **fitting)
    _finish(model, reading.times_found(data, pairing), output, running)


@click.command(cls=parsing.Verb)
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
    """Add new cases to a model of any method but emos.

    Cases that it has already used are skipped, so late observations can be added.
    """
    from xvarscale.cli import reading

    if not (output["in_place"] or output["paths"]):
        raise click.UsageError("Say where the new model goes: --in-place, or -o FILE.")
    source = Path(path).expanduser()
    if not source.exists():
        raise FileNotFoundError(f"There is no model file {path!r}.")
    _check_model_outputs(output, [source, *reading.input_files(forecast, pairing, opening)])
    with locked(source) if output["in_place"] else nullcontext():
        model = xvarscale.load(source)
        data, arguments = reading.open_training(forecast, pairing, opening)
        model = data.varscale.update(model, **arguments, **fitting)
        model = _finish(model, reading.times_found(data, pairing), output, running)
        if output["in_place"]:  # last, so that a failed run can always be repeated
            _replace_model(model, source)


@click.command(cls=parsing.Verb)
@click.argument("models", nargs=-1, required=True, metavar="MODEL...")
@options.outputs(options.MODEL_FILES, required=True)
def merge(models: tuple[str, ...], output: Options) -> None:
    """Combine models of different periods or variables.

    With one model, this converts between .nc and .pt.
    """
    from xvarscale.cli import reading

    sources = reading.named_files(models)
    _check_model_outputs(output, sources)
    model = xvarscale.merge(map(xvarscale.load, sources))
    console.show_model(model)
    outputs.save_model(model, output["paths"], output["overwrite"])


def _check_model_outputs(output: Options, inputs: list[Path]) -> None:

    outputs.check_suffixes(output["paths"], outputs.MODEL_SUFFIXES)
    outputs.check_outputs(output["paths"], inputs, output["overwrite"])


def _finish(model: Model, facts: Options, output: Options, running: Options) -> Model:
    """Compute a model, describe it and write it."""
    from xvarscale.cli.running import runner

    with runner(**running) as dask:
        (model,) = dask.compute("fitting", model)
        console.show_model(model, facts)
        outputs.save_model(model, output["paths"], output["overwrite"])
    return model


def _replace_model(model: Model, path: Path) -> None:

    if is_model_file(path):
        outputs.save_model(model, [path], overwrite=True)
    else:  # a forecast that carries the model, and must keep its data
        model.attach_to(path)
        console.say(f"attached to {path}")


@click.command(cls=parsing.Verb)
@click.argument("path", metavar="MODEL")
@options.forecasts
@options.outputs("Write a copy of the one FORECAST here, and leave it as it is.")
@options.output(
    "--variables", parse=parsing.names, metavar="NAMES", help="By default all of the model's."
)
def attach(path: str, forecast: tuple[str, ...], output: Options) -> None:
    """Store a model in the attributes of forecast files.

    Each netCDF file or zarr store is changed in place, and its data stay as they are.
    """
    from xvarscale.cli import reading

    files, copies = reading.named_files(forecast), output["paths"]
    if copies and (len(files) > 1 or files[0].is_dir()):
        raise click.UsageError("-o copies one netCDF file. Leave it out to attach in place.")
    outputs.check_outputs(copies, reading.named_files(Path(path), forecast), output["overwrite"])
    model = reading.load_model(path, output.get("variables"))
    with outputs.drafts(copies, output["overwrite"]) as drafts:
        for draft in drafts:
            try:
                model.attach_to(shutil.copyfile(files[0], draft))
            except ValueError as error:
                raise ValueError(str(error).replace(str(draft), str(files[0]))) from error
    for file in () if copies else files:
        model.attach_to(file)
        console.say(f"attached to {file}")


@click.command(cls=parsing.Verb)
@click.argument("path", metavar="MODEL")
@options.output("--json", is_flag=True, help="Print each variable's settings as JSON.")
def info(path: str, output: Options) -> None:
    """Describe a model file, or the model attached to a forecast."""
    from xvarscale.model.model import fits_of

    model = xvarscale.load(path)
    if output["json"]:
        settings = {name: fit.settings.to_stored() for name, fit in fits_of(model).items()}
        click.echo(json.dumps(settings, indent=2))
    else:
        console.show_model(model)
