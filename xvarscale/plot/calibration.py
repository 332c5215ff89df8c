"""Whether the probabilities are honest: raw beside calibrated, pooled over all cells."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from xvarscale.plot.scores import BINNED, forecasts, in_units, long_name, one_variable, pooled
from xvarscale.plot.style import IDEAL, axes, legend, name_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SQUARE = (4.4, 4.2)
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
    ax = axes(ax, _SQUARE)
    for forecast, look in forecasts(scores):
        ax.plot(forecast["quantile"].values, forecast["reliability"].values, **look)
    ax.axline((0, 0), (1, 1), **IDEAL)
    ax.set(xlim=(0, 1), ylim=(0, 1))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_ticks(np.linspace(0, 1, 5))
        axis.set_major_formatter("{x:.0%}")
    name_axes(ax, f"Reliability\n{long_name(scores)}", "forecast quantile", "observations below it")
    legend(ax, loc="upper left")
    return ax


def pit_histogram(scores: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """Where the observations fall in the forecast Gaussian. Flat is honest; a U is too narrow.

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
    for forecast, look in forecasts(scores):
        shares, colour = forecast[name].values, look["color"]
        ax.stairs(shares, edges, baseline=None, color=colour, linewidth=1.8, label=look["label"])
    ax.stairs(shares, edges, fill=True, color=colour, alpha=0.14)  # one only: fills mix to mud
    flat = 1 / (len(edges) - 1)
    ax.axhline(flat, **IDEAL)
    ax.set(xlim=edges[[0, -1]], ylim=(0, 1.08 * max(2 * flat, scores[name].fillna(0).max().item())))
    ax.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    ax.locator_params("y", nbins=5)
    ax.grid(False, axis="x")
    name_axes(ax, f"{title}\n{long_name(scores)}", label, "share of cases")
    legend(ax, loc="upper center")
    return ax


def spread_error(scores: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """The error against the spread, in bins of rising spread.

    An honest forecast lies on the diagonal, and one that is too narrow lies above it. The bins hold
    all cases that were scored, even after a selection of cells. The arguments are those of
    `reliability`.
    """
    scores = pooled(one_variable(scores, *BINNED), BINNED)
    ax = axes(ax, _SQUARE)
    for forecast, look in forecasts(scores):
        filled = forecast.dropna("spread_bin", subset=BINNED)
        ax.plot(*(filled[name].values for name in BINNED), **look)
    values = np.concatenate([scores[name].values.ravel() for name in BINNED])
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
    legend(ax, loc="lower right")
    return ax
