"""``apply``: calibrated forecasts."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import xvarscale
from xvarscale.cli import options, outputs, parsing
from xvarscale.storage import is_model_file

if TYPE_CHECKING:
    import xarray as xr

    from xvarscale.cli.reading import Options

# Each product's verb in Python, and the option that only it takes.
PRODUCTS = {
    "moments": ("transform", ""),
    "members": ("rescale", "match"),
    "quantiles": ("quantile", "q"),
    "exceedance": ("exceedance", "threshold"),
}
_option = options.section("products")


@click.command(cls=parsing.Verb)
@click.argument("path", metavar="MODEL")
@click.argument("forecast", nargs=-1, metavar="[FORECAST]...")
@options.outputs("The netCDF file. Repeat it for several products.", required=True)
@_option(
    "--product",
    type=click.Choice(list(PRODUCTS)),
    multiple=True,
    help="What each -o gets, in their order. By default moments, or what the next options imply.",
)
@_option("-q", "--q", parse=parsing.numbers, metavar="LEVELS", help="Quantiles, as in 0.1,0.9.")
@_option(
    "--threshold",
    parse=parsing.thresholds,
    metavar="[NAME=]LEVELS",
    help="Give the probability above these numbers, or above a field: FILE or FILE:NAME.",
)
@_option(
    "--match",
    type=click.Choice(["ranks", "stddev"]),
    help="Stretch the members for a flat rank histogram, as by default, or to the stddev.",
)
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
    paths = output["paths"]
    wanted = _wanted(products, len(paths))

    from xvarscale.cli import reading
    from xvarscale.cli.running import runner
    from xvarscale.cli.streaming import write_netcdf

    inputs = reading.named_files(Path(path), forecast, products.get("threshold"))
    outputs.check_suffixes(paths, outputs.NETCDF_SUFFIXES)
    outputs.check_outputs(paths, inputs, output["overwrite"])
    model = reading.load_model(path, products.get("variables"))
    if not forecast and is_model_file(inputs[0]):
        raise click.UsageError("Name the FORECAST files to calibrate.")
    data = reading.open_files(forecast or path, opening)
    results = [_product(name, data, model, products) for name in wanted]
    with runner(**running) as dask, outputs.drafts(paths, output["overwrite"]) as drafts:
        write_netcdf(dict(zip(drafts, results, strict=True)), dask)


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
        if name in wanted and name not in implied and option in ("q", "threshold"):
            raise click.UsageError(f"--product {name} needs --{option}.")
    return wanted


def _product(name: str, data: xr.Dataset, model: xvarscale.Model, given: Options) -> xr.Dataset:
    verb, option = PRODUCTS[name]
    arguments = {key: given[key] for key in ("fallback", "convert", option) if key in given}
    if "threshold" in arguments:
        arguments["threshold"] = _opened(arguments["threshold"], data)
    return getattr(data.varscale, verb)(model=model, **arguments)


def _opened(threshold: Any, data: xr.Dataset) -> Any:
    from xvarscale.cli.reading import open_field

    if isinstance(threshold, Mapping):
        return {name: _opened(levels, data) for name, levels in threshold.items()}
    is_field = isinstance(threshold, parsing.Field)
    return open_field(threshold, data, "--threshold") if is_field else threshold
