"""Held-out skill of each method on real forecasts: ``python -m benchmarks.skill [FOLDER]``.

Each file in ``FOLDER/paired`` holds ``forecast``, ``obs`` and a coordinate ``train`` that marks the
earlier starts. Every cell is fitted on those, with default settings, and scored on the others.
"""

import argparse
import os
import warnings
from pathlib import Path

import numpy as np
import xarray as xr
from scipy.stats import gmean, norm

import xvarscale
from benchmarks.emos import fit_with_scipy
from benchmarks.timing import print_table

METHODS = ("nll", "ratio", "emos")
LEVELS = (np.arange(100) + 0.5) / 100
DEFAULT_FOLDER = Path(__file__).resolve().parents[2] / "shared" / "data"


def crps(error: np.ndarray, stddev: np.ndarray) -> np.ndarray:
    """The Gaussian CRPS, from SciPy so that the package does not mark its own work."""
    z = error / np.where(stddev > 0, stddev, 1)
    score = stddev * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - 1 / np.sqrt(np.pi))
    return np.where(stddev == 0, abs(error), score)


def score(mean: xr.DataArray, stddev: xr.DataArray, observed: xr.DataArray) -> tuple[float, float]:
    """The mean CRPS and the coverage of the 90% interval, over all cases with an observation."""
    error, spread, seen = (
        field.transpose(*mean.dims).values
        for field in xr.broadcast(observed - mean, stddev, observed.notnull())
    )
    error, spread = error[seen], spread[seen]
    return crps(error, spread).mean(), np.mean(abs(error) <= norm.ppf(0.95) * spread)


def at_observations(product: xr.Dataset, observed: xr.DataArray) -> np.ndarray:
    """A product's first variable, with a row for each case that has an observation."""
    values = next(iter(product.values())).transpose(*observed.dims, ...).values
    return values[observed.notnull().values]


def score_quantiles(test: xr.Dataset, model: xvarscale.Model) -> tuple[float, float]:
    """The same for any distribution, with the CRPS as twice the mean pinball loss of 100 levels."""
    observed = test.obs.values[test.obs.notnull().values]
    product = test.varscale.quantile([*LEVELS, 0.05, 0.95], model, fallback="raw")
    quantiles = at_observations(product, test.obs)
    errors, (low, high) = observed[:, None] - quantiles[:, :-2], quantiles[:, -2:].T
    covered = (low <= observed) & (observed <= high)
    return 2 * np.mean(errors * (LEVELS - (errors < 0))), covered.mean()


def moments(data: xr.Dataset) -> tuple[xr.DataArray, xr.DataArray]:
    members = data.forecast.astype(float)
    return members.mean("member"), members.std("member")


def plain_emos(train: xr.Dataset, test: xr.Dataset) -> tuple[xr.DataArray, xr.DataArray]:
    """The usual baseline: one set of parameters for all cells, by SciPy."""
    mean, stddev = moments(train)
    centre = float(mean.mean())
    fields = xr.broadcast(mean - centre, stddev**2, train.obs - centre)
    cases = np.stack([field.values.ravel() for field in fields])
    ((a, b, c, d),) = fit_with_scipy(cases[None, :, np.isfinite(cases).all(0)], "BFGS")
    mean, stddev = moments(test)
    return centre + a + b * (mean - centre), (c**2 + (d * stddev) ** 2) ** 0.5


def held_out(path: Path, backward: bool = False) -> np.ndarray:
    """CRPS and coverage, in rows for the raw forecast, plain EMOS and each method."""
    data = xr.load_dataset(path)
    trains = data.train.values[:: -1 if backward else 1]
    train, test = data.isel(time=trains), data.isel(time=~trains)
    rows = [score(*moments(test), test.obs), score(*plain_emos(train, test), test.obs)]
    for method in METHODS:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*Use method='ratio'")
            model = train.varscale.fit("obs", method=method, sample="time")
        rows.append(score_quantiles(test, model))
    return np.array(rows)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    default = os.environ.get("XVARSCALE_DATA", DEFAULT_FOLDER)
    parser.add_argument("folder", nargs="?", type=Path, default=default)
    parser.add_argument("--backward", action="store_true", help="train on the later starts")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    arguments = parser.parse_args()
    paired = arguments.folder / "paired"
    paths = sorted(paired.glob("*.nc"))
    if not paths:
        parser.error(f"no netCDF files in {paired}")
    crps, coverage = np.moveaxis([held_out(path, arguments.backward) for path in paths], -1, 0)
    skill, names = crps[:, 1:] / crps[:, :1], [path.stem for path in paths]

    def row(label: str, values: np.ndarray) -> list[str]:
        return [label, *(f"{value:.3f}" for value in values)]

    rows = [*map(row, names, skill), row("geometric mean", gmean(skill))]
    print_table(["CRPS ÷ raw", "plain EMOS", *METHODS], rows)
    rows = [*map(row, names, coverage), row("mean", coverage.mean(0))]
    print_table(["90% coverage", "raw", "plain EMOS", *METHODS], rows)


if __name__ == "__main__":
    main()
