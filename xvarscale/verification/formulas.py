"""From sums to scores. Roots and ratios come last, so that chunking cannot change them."""

from __future__ import annotations

import numpy as np
from scipy.special import ndtri

from xvarscale.kernels.scores import MOMENT_SUMS
from xvarscale.kernels.sums import Partial
from xvarscale.methods.sums import quotient, root_of_quotient
from xvarscale.verification.request import SCORES, Request

Scores = dict[str, np.ndarray]


def cell_scores(request: Request, by_cell: Partial) -> Scores:
    """The requested scores over (forecast, any levels, *cells), with ``count`` and ``weight``."""
    sums = {name: values[0] for name, values in by_cell.sums.items()}
    count, weight, nll_weight = sums["cases"][0]
    scores = {"count": np.array(count, np.int64), "weight": np.array(weight)}
    for name in filter(SCORES.__contains__, request.names):
        if name in ("rmse", "bias", "spread", "spread_skill"):
            scores[name] = _from_moments(name, sums["moments"], weight)
        else:
            mean = quotient(_total(name, request, sums), nll_weight if name == "nll" else weight)
            scores[name] = mean if SCORES[name].dim else mean[:, 0]
    return scores


def _from_moments(name: str, moments: np.ndarray, weight: np.ndarray) -> np.ndarray:
    sums = dict(zip(MOMENT_SUMS, moments.swapaxes(0, 1), strict=True))
    if name == "bias":
        return quotient(-sums["error"], weight)
    if name == "spread_skill":
        return root_of_quotient(sums["expected_error"], sums["squared_error"])
    return root_of_quotient(sums["squared_error" if name == "rmse" else "variance"], weight)


def _total(name: str, request: Request, sums: Scores) -> np.ndarray:
    """The weighted sum of a score, over (forecast, level, *cells)."""
    source = SCORES[name].sums[0]
    if source == "pit":
        first, stop = np.searchsorted(request.wanted.pit_edges, request.spans(name))
        return np.stack([sums["pit"][:, a:b].sum(1) for a, b in zip(first, stop, strict=True)], 1)
    if source == "width" and source not in sums:  # no bound cuts the intervals
        stddev = sums["moments"][:, MOMENT_SUMS.index("stddev")]
        return np.multiply.outer(2 * ndtri((1 + request.intervals) / 2), stddev).swapaxes(0, 1)
    return sums[source]


def spread_against_error(bins: int, by_spread: Partial) -> Scores:
    """Join the kernel's narrow bins of spread into ``bins`` of about equal weight."""
    narrow = by_spread.sums["sums"].swapaxes(0, 1)
    joined = np.zeros((len(narrow), bins, 3))
    for wide, sums in zip(joined, narrow, strict=True):
        weight = sums[:, 0]
        middles = (np.cumsum(weight) - weight / 2) / (weight.sum() or 1)
        # The nudge keeps rounding from choosing the side for a bin that straddles an edge evenly.
        np.add.at(wide, np.minimum(middles * bins + 1e-9, bins - 1).astype(int), sums)
    weight, expected, squared = np.moveaxis(joined, -1, 0)
    return {
        "binned_spread": root_of_quotient(expected, weight),
        "binned_rmse": root_of_quotient(squared, weight),
        "binned_share": quotient(weight, weight.sum(1, keepdims=True)),
    }
