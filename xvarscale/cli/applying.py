"""``apply`` and ``calibrate``: calibrated forecasts."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

import xvarscale
from xvarscale.cli import console, options, outputs, parsing
from xvarscale.storage import is_model_file

if TYPE_CHECKING:
    import xarray as xr

    from xvarscale.cli.reading import Options
    from xvarscale.cli.running import Runner

# Each product's verb in Python, and the option that only it takes.
PRODUCTS = {
    "moments": ("transform", ""),
    "members": ("rescale", "match"),
    "quantiles": ("quantile", "q"),
    "exceedance": ("exceedance", "threshold"),
    "categories": ("categories", "edges"),
}
_option = options.section("products")
_outputs = options.outputs("A .nc, .zarr or .csv file, one for each product.", required=True)
_products = options.all_of(
    _option(
        "--product",
        type=click.Choice(list(PRODUCTS)),
        multiple=True,
        help="What each -o gets, in order. By default moments, or what the next options imply.",
    ),
    _option("-q", "--q", parse=parsing.numbers, metavar="LEVELS", help="Quantiles, as in 0.1,0.9."),
    _option(
        "--threshold",
        parse=parsing.thresholds,
        metavar="[NAME=]LEVELS",
        help="Give the probability above these numbers, or above a field: FILE or FILE:NAME.",
    ),
    _option(
        "--edges",
        parse=parsing.thresholds,
        metavar="[NAME=]LEVELS",
        help="Give the probability of each category between these, which are as in --threshold.",
    ),
    _option(
        "--match",
        type=click.Choice(["ranks", "stddev"]),
        help="Stretch the members for a flat rank histogram, as by default, or to the stddev.",
    ),
)


@click.command(cls=parsing.Verb)
@click.argument("path", metavar="MODEL")
@click.argument("forecast", nargs=-1, metavar="[FORECAST]...")
@_outputs
@_products
@_option("--variables", parse=parsing.names, metavar="NAMES", help="By default all of the model's.")
@options.application("products")
@options.members_in_files
@options.opening
@options.dask
def apply(
    path: str,
    forecast: tuple[str, ...],
    output: Options,
    products: Options,
    opening: Options,
    running: Options,
) -> None:
    """Calibrate forecasts: moments, members, quantiles or probabilities.

    Without FORECAST, MODEL is a forecast that has its model attached.
    """
    wanted = _wanted(products, len(output["paths"]))

    from xvarscale.cli import reading
    from xvarscale.cli.running import runner

    _check_outputs(
        output, [Path(path).expanduser(), *reading.input_files(forecast, products, opening)]
    )
    model = reading.load_model(path, products.get("variables"))
    if not forecast and is_model_file(Path(path).expanduser()):
        raise click.UsageError("Name the FORECAST files to calibrate.")
    data = reading.open_forecasts(forecast or path, opening)
    results = [_product(name, data, model, products) for name in wanted]
    with runner(**running) as dask:
        _write(results, output, dask)


@click.command(cls=parsing.Verb)
@options.forecasts
@_outputs
@_products
@_option("--apply-to", multiple=True, metavar="FILES", help="New forecasts. By default FORECAST.")
@options.application("products")
@options.observations
@options.roles
@options.method
@options.groups_and_bounds
@options.opening_both
@options.dask
def calibrate(
    forecast: tuple[str, ...],
    output: Options,
    products: Options,
    pairing: Options,
    fitting: Options,
    opening: Options,
    running: Options,
) -> None:
    """Fit and apply in one go, keeping no model."""
    wanted = _wanted(products, len(output["paths"]))

    from xvarscale.cli import reading
    from xvarscale.cli.running import runner

    _check_outputs(output, reading.input_files(forecast, pairing, products, opening))
    data, arguments = reading.open_training(forecast, pairing, opening)
    model = data.varscale.fit(**arguments, **fitting)
    facts = reading.times_found(data, pairing)
    if products["apply_to"]:  # --sel chooses the training
        others = {key: value for key, value in opening.items() if key != "sel"}
        others["realization"] = pairing.get("realization")
        data = reading.open_forecasts(products["apply_to"], others, pairing["obs"])
    with runner(**running) as dask:
        (model,) = dask.compute("fitting", model)
        console.show_model(model, facts)
        _write([_product(name, data, model, products) for name in wanted], output, dask)


def _check_outputs(output: Options, inputs: list[Path]) -> None:
    outputs.check_suffixes(output["paths"], outputs.RESULT_SUFFIXES)
    outputs.check_outputs(output["paths"], inputs, output["overwrite"])


def _write(results: list[xr.Dataset], output: Options, dask: Runner) -> None:
    from xvarscale.cli.streaming import write

    with outputs.drafts(output["paths"], output["overwrite"]) as drafts:
        write(dict(zip(drafts, results, strict=True)), dask)


def _wanted(given: Options, outputs: int) -> list[str]:
    """The product for each output."""
    implied = [name for name, (_, option) in PRODUCTS.items() if option in given]
    wanted = list(given["product"]) or implied or ["moments"]
    if len(wanted) != outputs or (outputs > 1 and not given["product"]):
        raise click.UsageError(
            "Give each product its own file, as in --product members -o members.nc --product "
            "quantiles -o quantiles.nc."
        )
    for name, (_, option) in PRODUCTS.items():
        if name in implied and name not in wanted:
            raise click.UsageError(f"--{option} is only for --product {name}.")
        if name in wanted and name not in implied and option in ("q", "threshold", "edges"):
            raise click.UsageError(f"--product {name} needs --{option}.")
    return wanted


def _product(name: str, data: xr.Dataset, model: xvarscale.Model, given: Options) -> xr.Dataset:
    from xvarscale.cli.reading import with_fields

    verb, option = PRODUCTS[name]
    arguments = {key: given[key] for key in ("fallback", "convert", option) if key in given}
    return getattr(data.varscale, verb)(model=model, **with_fields(arguments, data))
