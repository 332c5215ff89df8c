"""ENCE, UCE and QCE, as netcal defines them: errors of calibration within bins of the spread.

The bins divide each cell's range of spreads evenly, so these scores visit each case twice.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy.special import ndtri

from xvarscale.forecast import Forecast
from xvarscale.kernels.calibration import Rule
from xvarscale.kernels.moments import NEVER_WRITTEN, moments
from xvarscale.kernels.predict import predict
from xvarscale.kernels.source import Source
from xvarscale.kernels.sums import Partial
from xvarscale.methods.sums import quotient, root_of_quotient
from xvarscale.reduce.cases import map_cases
from xvarscale.verification.formulas import Scores
from xvarscale.verification.request import NETCAL_SCORES, Request
from xvarscale.verification.scoring import Lineup, contest_of
from xvarscale.verification.tallies import tally


class Binned(NamedTuple):
    """Weighted sums over (bin, *cells) for each score, as one group."""

    sums: Partial


def netcal_variables(lineup: Lineup, request: Request) -> dict[str, xr.Variable]:
    """Those of the three scores that are requested."""
    names = [name for name in request.names if name in NETCAL_SCORES]
    if not names:
        return {}
    block = partial(_errors_and_stddevs, lineup.lost_degrees)
    cases = map_cases(block, lineup.forecast, lineup.operands, [float] * 2 * len(lineup.labels))
    by_forecast = []
    for error, stddev in zip(cases[::2], cases[1::2], strict=True):
        samples = [dim for dim in stddev.dims if dim not in lineup.feature]
        operands = {
            "lowest": stddev.fillna(np.inf).min(samples, skipna=False),
            "highest": stddev.fillna(0).max(samples, skipna=False),
            "weight": lineup.weight,
        }
        pairs = Forecast(lineup.forecast.name, xr.DataArray(error), spread=xr.DataArray(stddev))
        binned = tally(partial(_bin_block, request), pairs, operands, lineup.feature)
        by_forecast.append(binned.map(_from_bins))
    return {
        name: xr.Variable.concat([scores.variable(name, {}) for scores in by_forecast], "forecast")
        for name in names
    }


def _errors_and_stddevs(
    lost_degrees: tuple[list[int], ...],
    source: Source,
    observed: np.ndarray,
    weight: Any = 1.0,
    fold: np.ndarray | None = None,
    **calibrations: Any,
) -> list[np.ndarray]:
    """Each forecast's error and stddev in turn; NaN for a case that is not scored."""
    contest = contest_of(lost_degrees, **calibrations)
    mean, variance, _ = moments(source)
    gaussians = [[np.clip(mean, *contest.bounds), np.sqrt(variance)]]
    for table, lost in contest.gaussians:
        rule = Rule(lost, *contest.bounds)
        gaussians.append(predict(source, table, contest.group, rule, np.dtype(float)))
    is_scored = np.isfinite(observed) & (observed != np.float64(NEVER_WRITTEN)) & (weight > 0)
    for mean, stddev in gaussians:
        is_scored = is_scored & np.isfinite(mean + stddev)
    pairs = ((observed - mean, stddev) for mean, stddev in gaussians)
    return [np.where(is_scored, values, np.nan) for pair in pairs for values in pair]


def _bin_block(
    request: Request,
    source: Source,
    kept: tuple[bool, ...],
    lowest: np.ndarray,
    highest: np.ndarray,
    weight: Any = 1.0,
) -> Binned:
    shape = [length if keep else 1 for length, keep in zip(source.shape, kept, strict=True)]
    cells, is_scored = math.prod(shape), ~np.isnan(source.values)
    error, stddev, lowest, highest, weight, cell = (
        np.broadcast_to(values, source.shape)[is_scored]  # type: ignore[arg-type]
        for values in (
            *(source.values, source.spread, lowest, highest, weight),
            np.arange(cells).reshape(shape),
        )
    )

    def places(power: int) -> np.ndarray:
        fraction = quotient(stddev**power - lowest**power, highest**power - lowest**power)
        index = np.minimum(np.nan_to_num(fraction) * request.bins, request.bins - 1)
        return index.astype(int) * cells + cell

    def total(places: np.ndarray, values: Any) -> np.ndarray:
        sums = np.bincount(places, weight * values, request.bins * cells).astype(float)
        return sums.reshape(1, -1, *(n for n, keep in zip(shape, kept, strict=True) if keep))

    by_stddev = places(1)
    levels = zip(request.intervals, ndtri((1 + request.intervals) / 2), strict=True)
    sums = {
        "weight": total(by_stddev, 1.0),
        "variance": total(by_stddev, stddev**2),
        "squared_error": total(by_stddev, error**2),
        "excess": total(places(2), error**2 - stddev**2),
        "excess_coverage": np.stack(
            [total(by_stddev, (np.abs(error) <= z * stddev) - level) for level, z in levels], 1
        ),
    }
    return Binned(Partial(np.zeros(1, int), sums))


def _from_bins(binned: Binned) -> Scores:
    sums = {name: values[0] for name, values in binned.sums.sums.items()}
    weight = sums["weight"].sum(0)
    relative = np.abs(1 - root_of_quotient(sums["squared_error"], sums["variance"]))
    scores = {
        "ence": quotient(np.nansum(relative, 0), np.isfinite(relative).sum(0)),
        "uce": quotient(np.abs(sums["excess"]).sum(0), weight),
        "qce": quotient(np.abs(sums["excess_coverage"]).sum(1).mean(0), weight),
    }
    return {name: np.asarray(values) for name, values in scores.items()}
