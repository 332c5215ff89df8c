"""The verbs of the command."""

import click

from xvarscale.cli.verbs import applying, fitting, models, verifying
from xvarscale.version import __version__


@click.group(
    commands=[
        fitting.fit,
        fitting.update,
        fitting.merge,
        applying.apply,
        verifying.verify,
        verifying.cross_validate,
        models.attach,
        models.info,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, message="xvarscale %(version)s")
def xvarscale() -> None:
    """Correct the spread of probabilistic forecasts.

    \b
      xvarscale fit hindcasts/*.nc --obs analyses/*.nc -o model.nc
      xvarscale apply model.nc today.nc -o calibrated.nc

    Forecasts and observations are netCDF, zarr or GRIB: any number of files or quoted globs.
    """
