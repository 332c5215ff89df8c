"""The scores on offer, and a caller's choice among them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from xvarscale.inputs.forecasts import as_names
from xvarscale.kernels.scores import Wanted

QUANTILES = (0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95)
INTERVALS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
USUAL_INTERVAL = 0.9  # the one that a summary shows
BINS = 10
_DIGITS = 12  # probabilities that agree this far are one edge of the PIT histogram


class Output(NamedTuple):
    """A variable of the result."""

    long_name: str
    power: Literal[0, 1, 2]  # of the forecast's units
    sums: tuple[str, ...] = ()  # the fields of the kernel's `Totals` that it comes from
    dim: str | None = None  # between `forecast` and the cells


SCORES = {
    "crps": Output("continuous ranked probability score", 1, ("crps",)),
    "crps_ensemble": Output("fair CRPS of the members", 1, ("crps_ensemble",)),
    "nll": Output("negative log-likelihood", 0, ("nll",)),
    "rmse": Output("root mean squared error", 1, ("moments",)),
    "bias": Output("mean of forecast minus observed", 1, ("moments",)),
    "spread": Output("root mean forecast variance", 1, ("moments",)),
    "spread_skill": Output("spread-skill ratio", 0, ("moments",)),
    "coverage": Output("share of observations in the central interval", 0, ("pit",), "interval"),
    "width": Output("mean width of the central interval", 1, ("width", "moments"), "interval"),
    "reliability": Output("share of observations below the quantile", 0, ("pit",), "quantile"),
    "pinball": Output("pinball loss", 1, ("pinball",), "quantile"),
    "pit_histogram": Output("share of probability integral transforms", 0, ("pit",), "pit"),
    "rank_histogram": Output("share of the observation's ranks", 0, ("ranks",), "rank"),
}
NETCAL_SCORES = {
    "ence": Output("expected normalized calibration error", 0),
    "uce": Output("uncertainty calibration error", 2),
    "qce": Output("quantile calibration error", 0),
}
SPREAD_ERROR = "spread_error"
OF_MEMBERS = ("crps_ensemble", "rank_histogram")
_NAMES = [*SCORES, SPREAD_ERROR, *NETCAL_SCORES]


@dataclass(frozen=True, eq=False)
class Request:
    """The scores to compute, and at which levels."""

    names: tuple[str, ...]
    quantiles: np.ndarray
    intervals: np.ndarray
    bins: int

    @classmethod
    def of(
        cls,
        scores: str | Sequence[str] | None,
        quantiles: Any,
        intervals: Any,
        bins: Any,
        why_no_members: str | None,
    ) -> Request:
        """Check the caller's options. ``why_no_members`` rules out the scores of members."""
        if isinstance(bins, bool) or not isinstance(bins, int | np.integer) or bins < 1:
            raise ValueError(f"bins must be a whole number above 0, not {bins!r}.")
        quantiles = _probabilities(QUANTILES if quantiles is None else quantiles, "quantiles")
        intervals = _probabilities(INTERVALS if intervals is None else intervals, "intervals")
        return cls(_chosen(scores, why_no_members), quantiles, intervals, int(bins))

    @property
    def wanted(self) -> Wanted:
        """What the kernel must add up. One PIT histogram serves every score of probabilities."""
        sums = {name for score in self.names if score in SCORES for name in SCORES[score].sums}
        sums |= {"by_spread"} if SPREAD_ERROR in self.names else set()
        levels = [np.ravel(self.spans(name)) for name in self.names if name in SCORES]
        edges = np.unique(np.concatenate([[0.0, 1.0], *levels]))
        return Wanted(frozenset(sums), self.quantiles, self.intervals, edges)

    def spans(self, name: str) -> np.ndarray:
        """The lowest and the highest PIT that each level of a score counts, as two rows."""
        spans: dict[str, Any] = {
            "coverage": ((1 - self.intervals) / 2, (1 + self.intervals) / 2),
            "reliability": (0 * self.quantiles, self.quantiles),
            "pit_histogram": np.add.outer([0, 1], np.arange(self.bins)) / self.bins,
        }
        return np.round(spans.get(name, ((), ())), _DIGITS)


def _chosen(scores: str | Sequence[str] | None, why_no_members: str | None) -> tuple[str, ...]:
    possible = [name for name in _NAMES if not (why_no_members and name in OF_MEMBERS)]
    if scores is None:
        return tuple(name for name in possible if name not in NETCAL_SCORES)
    names = as_names(scores, "scores")
    if names == ["all"]:
        return tuple(possible)
    if not names or any(name not in _NAMES for name in names):
        raise ValueError(f"scores must be 'all' or some of {possible}, not {scores!r}.")
    if impossible := [name for name in names if name not in possible]:
        raise ValueError(f"{impossible} score the members, but {why_no_members}.")
    return tuple(names)


def _probabilities(levels: Any, argument: str) -> np.ndarray:
    array = np.atleast_1d(levels)
    is_list = array.dtype.kind in "iuf" and array.ndim == 1 and array.size
    if not is_list or not ((array > 0) & (array < 1)).all():
        raise ValueError(
            f"{argument} must lie strictly between 0 and 1, as 0.9 does, but is {levels!r}."
        )
    return np.unique(array).astype(np.float64)
