"""Scoring one variable's raw forecast beside any number of calibrations."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from xvarscale.fitting.fit import check_weight
from xvarscale.forecast import Forecast
from xvarscale.kernels.scores import Contest, Tally, Wanted, score
from xvarscale.kernels.source import Source
from xvarscale.reduce.deferred import is_lazy, later, pick
from xvarscale.verification.formulas import Scores, cell_scores, spread_against_error
from xvarscale.verification.request import SCORES, SPREAD_ERROR, Request
from xvarscale.verification.tallies import Tallies, tally

BINNED = ("binned_spread", "binned_rmse", "binned_share")


class Entrant(NamedTuple):
    """One calibration, as `apply_to` gives it."""

    table: xr.Variable
    lost_degrees: int


@dataclass(frozen=True, eq=False)
class Lineup:
    """A raw forecast, its observations and the calibrations to score beside it, by position."""

    forecast: Forecast
    observed: xr.Variable
    weight: xr.Variable | None
    feature: tuple[str, ...]  # the dims that scores keep
    bounds: xr.Variable
    gaussians: dict[str, Entrant] = field(default_factory=dict)  # by their label in the result
    members: tuple[Entrant, ...] = ()
    group: xr.Variable | None = None
    fold: xr.Variable | None = None

    @property
    def labels(self) -> list[str]:
        """The forecasts that are scored."""
        return ["raw", *self.gaussians]

    @property
    def operands(self) -> dict[str, xr.Variable | None]:
        """What each block needs, beside the forecast. `contest_of` reads the calibrations."""
        operands = {"observed": self.observed, "weight": self.weight, "fold": self.fold}
        for index, entrant in enumerate((*self.gaussians.values(), *self.members)):
            # Tables differ in their number of rows, so each needs its own dim for them.
            dims = (f"varscale_parameter_{index}", *entrant.table.dims[1:])
            operands[f"table_{index}"] = xr.Variable(dims, entrant.table.data)
        return operands | {"bounds": self.bounds, "group": self.group}

    @property
    def lost_degrees(self) -> tuple[list[int], ...]:
        """Of the Gaussians, and of the members."""
        kinds = self.gaussians.values(), self.members
        return tuple([entrant.lost_degrees for entrant in entrants] for entrants in kinds)


def contest_of(
    lost_degrees: tuple[list[int], ...],
    bounds: np.ndarray,
    group: np.ndarray | None = None,
    **tables: np.ndarray,
) -> Contest:
    """A block's calibrations, from its share of `Lineup.operands`."""
    remaining = iter(tables.values())
    gaussians, members = ([(next(remaining), lost) for lost in kind] for kind in lost_degrees)
    lower, upper = map(float, bounds.ravel())
    return Contest(gaussians, members, group, (lower, upper))


def tally_scores(lineup: Lineup, request: Request) -> Tallies:
    """The one pass over the forecast."""
    block = partial(_score_block, request.wanted, lineup.lost_degrees)
    return tally(block, lineup.forecast, lineup.operands, lineup.feature)


def _score_block(
    wanted: Wanted,
    lost_degrees: tuple[list[int], ...],
    source: Source,
    kept: tuple[bool, ...],
    observed: np.ndarray,
    weight: np.ndarray | None = None,
    fold: np.ndarray | None = None,
    **calibrations: Any,
) -> Tally:
    check_weight(weight)
    contest = contest_of(lost_degrees, **calibrations)
    return score(source, observed, kept, contest, wanted, weight, fold)


def score_variables(lineup: Lineup, request: Request, tallies: Tallies) -> dict[str, xr.Variable]:
    """The requested scores that follow from `tally_scores`, with ``count`` and ``weight``."""
    scores = tallies.map(partial(_cell_scores, request))
    forecasts = {"forecast": len(lineup.labels)}
    lengths = {
        "interval": len(request.intervals),
        "quantile": len(request.quantiles),
        "pit": request.bins,
        "rank": (lineup.forecast.ensemble_size or 0) + 1,
    }
    variables = {}
    for name in filter(SCORES.__contains__, request.names):
        dim = SCORES[name].dim
        variables[name] = scores.variable(name, forecasts | ({dim: lengths[dim]} if dim else {}))
    if SPREAD_ERROR in request.names:
        by_spread = tallies.map(attrgetter("by_spread")).pooled()
        binned = later(partial(spread_against_error, request.bins), by_spread)
        for name in BINNED:
            shape = (len(lineup.labels), request.bins)
            data = pick(binned, name, shape) if is_lazy(binned) else binned[name]
            variables[name] = xr.Variable(("forecast", "spread_bin"), data)
    variables["count"] = scores.variable("count", {}, np.int64)
    return variables | {"weight": scores.variable("weight", {})}


def _cell_scores(request: Request, sums: Tally) -> Scores:
    return cell_scores(request, sums.by_cell)
