"""The verbs that handle a model as it is: ``attach`` and ``info``."""

from __future__ import annotations

import json
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

import click

import xvarscale
from xvarscale.cli import console, options, parsing

if TYPE_CHECKING:
    from xvarscale.cli.reading import Options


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
    from xvarscale.cli import outputs, reading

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
