"""Forecasts of an event: whether its probabilities are honest, and whether they tell it apart."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from xvarscale.plot.scores import (
    RELIABILITY,
    ROC,
    forecasts,
    long_name,
    one_event,
    one_variable,
    pooled,
)
from xvarscale.plot.style import GREY, SQUARE, axes, name_axes, percent, unit_square

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BELOW = -0.4  # the histogram lies within the frame, so that it fits any layout
_FEW_CASES = 10
_UNCLIPPED: dict[str, Any] = {"clip_on": False, "in_layout": False}  # for markers on the frame


def reliability_diagram(
    scores: xr.Dataset, threshold: float | None = None, *, ax: Axes | None = None
) -> Axes:
    """How often the event came, against its forecast probability, over a sharpness histogram.

    An honest forecast lies on the diagonal. Points in the shaded area beat the base rate's Brier
    score. Hollow ones hold under ten cases. The histogram is ``ax.child_axes[0]``.

    Parameters
    ----------
    scores
        From ``verify`` or ``cross_validate`` with ``thresholds=``, for one variable. Cells are
        pooled by their weight.
    threshold
        A label of the scores' ``threshold``, if they have several.
    ax
        Where to draw; by default a new figure.
    """
    scores, event = one_event(one_variable(scores, *RELIABILITY), "brier_parts", threshold)
    scores, ax = pooled(scores, RELIABILITY), axes(ax, (4.6, 5.7))
    below = axes(ax.inset_axes((0, 0, 1, (-0.1 - _BELOW) / (1 - _BELOW)), xlim=(0, 1)))
    drawn, centres = list(forecasts(scores, "probability_share")), scores["probability_bin"].values
    cases = scores["count"].item()
    for place, (forecast, look) in enumerate(drawn):
        x, y, share = (forecast[name].values for name in RELIABILITY[:3])
        few = share * cases < _FEW_CASES - 1e-6
        ax.plot(x[~few], y[~few], **_UNCLIPPED, **look)
        hollow: Any = look | {"label": None, "markerfacecolor": "white", "linestyle": "none"}
        ax.plot(x[few], y[few], **_UNCLIPPED, **hollow)
        width = 0.8 / len(centres) / len(drawn)
        shifted = centres + (place - (len(drawn) - 1) / 2) * width
        below.bar(shifted, share, width, color=look["color"])
    rate = scores["base_rate"].values[0]
    for span, edge in (([0, rate], 0), ([rate, 1], 1)):
        ax.fill_between(
            span, (np.array(span) + rate) / 2, edge, color=GREY, alpha=0.08, linewidth=0
        )
    ax.axhline(rate, color=GREY, linewidth=1, linestyle=":")
    ax.annotate(
        "base rate",
        (1, rate),
        (0, 3),
        textcoords="offset points",
        ha="right",
        size="small",
        color=GREY,
    )
    unit_square(ax)
    ax.set_ylim(_BELOW, 1)
    ax.spines["left"].set_bounds(0, 1)
    _label_shares(below, scores["probability_share"].values)
    name_axes(ax, f"Reliability: {event}\n{long_name(scores)}", "forecast probability", "")
    ax.set_ylabel("observed frequency", y=(0.5 - _BELOW) / (1 - _BELOW))
    return ax


def _label_shares(ax: Axes, shares: np.ndarray) -> None:
    """On a logarithmic scale, as nearly all forecasts of a rare event are in the first bin."""
    decades = int(np.clip(np.ceil(-np.log10(shares[shares > 0].min(initial=1) / 2)), 2, 6))
    ax.set(yscale="log", ylim=(10.0**-decades, 1), xticks=[], ylabel="cases")
    ax.set_yticks(10.0 ** -np.arange(0, decades + 1, 1 + (decades > 2)))
    ax.set_yticks([], minor=True)
    ax.yaxis.set_major_formatter(percent)


def roc(scores: xr.Dataset, threshold: float | None = None, *, ax: Axes | None = None) -> Axes:
    """The hit rate against the false alarm rate, as the probability that gives a warning falls.

    The legend has the area under each curve: 1 is perfect, and 0.5 is a guess. The arguments are
    those of `reliability_diagram`.
    """
    scores, event = one_event(one_variable(scores, *ROC), "roc_area", threshold)
    scores, ax = pooled(scores, ROC), axes(ax, SQUARE)
    for forecast, look in forecasts(scores, "hit_rate"):
        y, x = (np.append(forecast[name], 0)[::-1] for name in ROC[:2])
        area = np.diff(x) @ (y[1:] + y[:-1]) / 2
        look |= {"label": f"{look['label']} {area:.2f}", "markersize": 3}
        ax.plot(x, y, **_UNCLIPPED, **look)
    unit_square(ax)
    name_axes(ax, f"ROC: {event}\n{long_name(scores)}", "false alarm rate", "hit rate")
    return ax
