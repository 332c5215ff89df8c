"""Whether the probabilities are honest: raw beside calibrated, pooled over all cells."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from xvarscale.plot.scores import BINNED, forecasts, in_units, long_name, one_variable, pooled
from xvarscale.plot.style import IDEAL, SQUARE, axes, name_axes, percent, unit_square

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LOG_RANGE = 30  # spreads that differ by more, as those of rain do, get logarithmic axes


def reliability(scores: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """The share of observations below each forecast quantile.

    An honest forecast lies on the diagonal. One that is too narrow is flatter, and a biased one is
    shifted.

    Parameters
    ----------
    scores
        From ``verify`` or ``cross_validate``, for one variable. Cells are pooled by their weight.
    ax
        Where to draw; by default a new figure.
    """
    scores = pooled(one_variable(scores, "reliability"), ["reliability"])
    ax = axes(ax, SQUARE)
    for forecast, look in forecasts(scores, "reliability"):
        ax.plot(forecast["quantile"].values, forecast["reliability"].values, **look)
    unit_square(ax)
    name_axes(ax, f"Reliability\n{long_name(scores)}", "forecast quantile", "observations below it")
    return ax


def pit_histogram(scores: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """Where the observations fall in the forecast distribution. Flat is honest; a U is too narrow.

    The arguments are those of `reliability`.
    """
    scores = one_variable(scores, "pit_histogram")
    edges = np.linspace(0, 1, scores.sizes["pit"] + 1)
    label = "probability integral transform"
    return _histogram(scores, "pit_histogram", edges, "PIT histogram", label, ax)


def rank_histogram(scores: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """Where the observations fall among the members. Flat is honest; a U is too narrow.

    The calibrated members are those of ``rescale``. The arguments are those of `reliability`.
    """
    scores = one_variable(scores, "rank_histogram")
    edges = np.arange(scores.sizes["rank"] + 1) + 0.5
    label = "rank of the observation"
    ax = _histogram(scores, "rank_histogram", edges, "Rank histogram", label, ax)
    ax.locator_params("x", integer=True, nbins=6)
    return ax


def _histogram(
    scores: xr.Dataset, name: str, edges: np.ndarray, title: str, label: str, ax: Axes | None
) -> Axes:
    scores, ax = pooled(scores, [name]), axes(ax)
    drawn = list(forecasts(scores, name))
    for forecast, look in drawn:
        shares, colour = forecast[name].values, look["color"]
        ax.stairs(shares, edges, baseline=None, color=colour, linewidth=1.8, label=look["label"])
    if drawn:  # one only: fills mix to mud
        ax.stairs(shares, edges, fill=True, color=colour, alpha=0.14)
    flat = 1 / (len(edges) - 1)
    ax.axhline(flat, **IDEAL)
    ax.set(xlim=edges[[0, -1]], ylim=(0, 1.08 * max(2 * flat, scores[name].fillna(0).max().item())))
    ax.yaxis.set_major_formatter(percent)
    ax.locator_params("y", nbins=5)
    ax.grid(False, axis="x")
    name_axes(ax, f"{title}\n{long_name(scores)}", label, "share of cases")
    return ax


def spread_error(scores: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """The error against the spread, in bins of rising spread.

    An honest forecast lies on the diagonal, and one that is too narrow lies above it. The bins hold
    all cases that were scored, even after a selection of cells. The arguments are those of
    `reliability`.
    """
    scores = pooled(one_variable(scores, *BINNED), BINNED)
    ax = axes(ax, SQUARE)
    values = np.empty(0)
    for forecast, look in forecasts(scores, BINNED[0]):
        filled = forecast.dropna("spread_bin", subset=BINNED)
        values = np.append(values, ax.plot(*(filled[x] for x in BINNED), **look)[0].get_xydata())
    positive = values[(values > 0) & (values < np.inf)]
    if positive.size:
        lowest, highest = positive.min(), positive.max()
        is_wide = highest > _LOG_RANGE * lowest and not (values == 0).any()
        ends = (lowest / 1.4, highest * 1.4) if is_wide else (0, highest * 1.08)
        scale = "log" if is_wide else "linear"
        ax.set(xscale=scale, yscale=scale, xlim=ends, ylim=ends)
        ax.plot(ends, ends, **IDEAL)
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_formatter("{x:g}")
    title = f"Spread against error\n{long_name(scores)}"
    name_axes(ax, title, in_units("spread", scores), in_units("RMSE", scores))
    return ax
