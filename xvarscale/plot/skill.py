"""How good the forecasts are: a score against lead time, and the methods' gains."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from xvarscale.plot.coordinates import Abscissa, chosen_dim
from xvarscale.plot.scores import by_variable, forecasts, in_units, long_name, one_variable, pooled
from xvarscale.plot.style import IDEAL, axes, legend, literal, look, name_axes
from xvarscale.scores import SCORES
from xvarscale.scores.gains import crps_gains
from xvarscale.verbs.request import levels_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_WORDS = {
    "crps_ensemble": "Ensemble CRPS",
    "bias": "Bias",
    "spread": "Spread",
    "spread_skill": "Spread-skill ratio",
}
_IDEALS = {"bias": 0, "spread_skill": 1}
_GAINS = ("crps_gain", "crps_gain_lower", "crps_gain_upper")


def score(
    scores: xr.Dataset, name: str = "crps", *, dim: str | None = None, ax: Axes | None = None
) -> Axes:
    """A score of each forecast against lead time, or against another dim.

    Parameters
    ----------
    scores
        From ``verify`` or ``cross_validate``, for one variable.
    name
        A score that is one number a cell, such as ``"crps"``, ``"rmse"`` or ``"spread_skill"``.
    dim
        By default the lead. Other dims are pooled, which ``nll``, ``ence``, ``uce`` and ``qce``
        do not allow.
    ax
        Where to draw; by default a new figure.
    """
    if name not in (names := [key for key, kind in SCORES.items() if not kind(levels_of()).axes]):
        raise ValueError(f"name must be one of {names}, not {name!r}.")
    scores = one_variable(scores, name)
    along = chosen_dim(scores["count"], dim, f"The score {name!r}")
    scores = pooled(scores, [name], along)
    if name not in scores:
        raise ValueError(f"{name!r} cannot be pooled over cells. Score with feature={along!r}.")
    x, ax = Abscissa.of(scores["count"], along), axes(ax)
    for forecast, its_look in forecasts(scores):
        x.draw(ax, forecast[name], **its_look)
    x.set_ticks(ax)
    if name in _IDEALS:
        ax.axhline(_IDEALS[name], **IDEAL)
    if name not in ("bias", "nll"):
        ax.set_ylim(0, 1.05 * ax.get_ylim()[1])
    words = _WORDS.get(name, name.upper())
    label = in_units(words, scores, SCORES[name].power)
    name_axes(ax, f"{words}\n{long_name(scores)}", x.label, label)
    legend(ax)
    return ax


def gains(scores: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """The share of the raw CRPS that each method removes, with its confidence interval.

    Parameters
    ----------
    scores
        From ``cross_validate``. Cells are pooled, and the interval is that of the pooled gain.
        Several variables get a group of rows each.
    ax
        Where to draw; by default a new figure.
    """
    variables = by_variable(scores)
    rows = [(part, *row) for part in variables for row in _pooled_gains(part)]
    ax = axes(ax, (6.4, 1.5 + 0.5 * len(rows)))
    labels = []
    for row, (part, method, gain, lower, upper) in enumerate(rows):
        its_look = look(method, row)
        its_look["markersize"] = 7
        ax.errorbar(gain, row, xerr=[[gain - lower], [upper - gain]], linewidth=2, **its_look)
        text = f"{gain:+.1%}".replace("-", "−")
        ax.annotate(
            text, (gain, row), (0, 7), textcoords="offset points", ha="center", size="small"
        )
        labels.append(f"{long_name(part)}: " * (len(variables) > 1) + its_look["label"])
    ax.axvline(0, **IDEAL)
    ax.set_yticks(range(len(rows)), labels)
    ax.set_ylim(len(rows) - 0.5, -0.7)
    ax.margins(x=0.08)
    ax.xaxis.set_major_formatter(lambda gain, _: f"{round(100 * gain, 9):g}%".replace("-", "−"))
    ax.grid(False, axis="y")
    ax.spines["left"].set_visible(False)
    ax.tick_params(axis="y", length=0)
    title = "CRPS gain on unseen cases" + f"\n{long_name(variables[0])}" * (len(variables) == 1)
    level, folds = 100 * scores.attrs["confidence"], literal(scores.attrs["folds"])
    name_axes(ax, title, f"gain over raw, with {level:g}% interval (folds: {folds})", "")
    return ax


def _pooled_gains(scores: xr.Dataset) -> list[tuple[str, float, float, float]]:
    """Each method's name, gain and limits."""
    cells, names = scores["count"].dims, scores["forecast"].values.tolist()
    needed = ("fold_crps", "fold_weight") if cells else _GAINS
    if any(name not in scores for name in needed) or not {"confidence", "folds"} <= {*scores.attrs}:
        raise ValueError("The scores have no folds. Pass the whole result of `cross_validate`.")
    if names == ["raw"] or (cells and names[0] != "raw"):
        raise ValueError(f"Gains need 'raw' first and then a method, but the scores have {names}.")
    found = _over_cells(scores) if cells else scores[list(_GAINS)].compute()
    rows = zip(names, *(np.asarray(found[name]) for name in _GAINS), strict=True)
    return [row for row in rows if row[0] != "raw"]


def _over_cells(scores: xr.Dataset) -> dict[str, np.ndarray]:
    """Limits do not average over cells, so they are found again from the pooled folds."""
    weight = scores["fold_weight"]
    totals = xr.Dataset({"crps": scores["fold_crps"] * weight, "weight": weight})
    totals = totals.sum(scores["count"].dims).transpose("fold", "forecast").compute()
    return dict(
        crps_gains(totals["crps"].values, totals["weight"].values, scores.attrs["confidence"])
    )
