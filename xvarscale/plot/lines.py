"""How good the forecasts are: a score or a skill against lead time, and the methods' gains."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from xvarscale.plot.coordinates import Abscissa, chosen_dim
from xvarscale.plot.scores import (
    by_variable,
    forecasts,
    in_units,
    long_name,
    one_event,
    one_variable,
    pooled,
)
from xvarscale.plot.style import IDEAL, axes, literal, look, name_axes, percent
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
    "brier": "Brier score",
    "roc_area": "ROC area",
}
_IDEALS = {"bias": 0, "spread_skill": 1, "roc_area": 0.5}
SKILLS = {"crps": "CRPS", "brier": "Brier", "rps": "RPS"}
_LOWEST_SKILL = -1.0  # skill has no floor, and one bad forecast would flatten the others
_GAINS = ("crps_gain", "crps_gain_lower", "crps_gain_upper")


def score(
    scores: xr.Dataset,
    name: str = "crps",
    *,
    threshold: float | None = None,
    dim: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A score of each forecast against lead time, or against another dim.

    Parameters
    ----------
    scores
        From ``verify`` or ``cross_validate``, for one variable.
    name
        A score that is one number a cell, such as ``"crps"``, ``"rmse"`` or ``"spread_skill"``.
    threshold
        The event of ``"brier"`` or ``"roc_area"``, if the scores have several.
    dim
        By default the lead. Other dims are pooled, which ``nll``, ``ence``, ``uce``, ``qce``
        and ``roc_area`` do not allow.
    ax
        Where to draw; by default a new figure.
    """
    names = [
        key
        for key, kind in SCORES.items()
        if kind.keeps == "cells" and key in (one := kind(levels_of())).outputs
        if {*one.outputs[key].dims} <= {"forecast", "threshold"}
    ]
    if name not in names:
        raise ValueError(f"name must be one of {names}, not {name!r}. For a skill, use `skill`.")
    scores, x, event = along(scores, name, threshold, dim)
    ax = axes(ax)
    for forecast, its_look in forecasts(scores, name, reference=True):
        x.draw(ax, forecast[name], **its_look)
    x.set_ticks(ax)
    if name in _IDEALS:
        ax.axhline(_IDEALS[name], **IDEAL)
    if name not in ("bias", "nll", "roc_area"):
        ax.set_ylim(0, 1.05 * ax.get_ylim()[1])
    words = _WORDS.get(name, name.upper())
    label = in_units(words, scores, SCORES[name].power)
    name_axes(ax, f"{words}{event}\n{long_name(scores)}", x.label, label)
    return ax


def skill(
    scores: xr.Dataset,
    name: str = "crps",
    *,
    threshold: float | None = None,
    dim: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Skill against climatology by lead time, or by another dim, with its confidence limits.

    Limits cannot be pooled, so they are drawn if the scores keep that dim alone: ``by="lead"``.

    Parameters
    ----------
    scores
        From ``cross_validate``, or from ``verify`` with ``reference="climatology"``.
    name
        ``"crps"``, ``"brier"`` or ``"rps"``.
    threshold, dim, ax
        As in `score`.
    """
    words, key = skill_words(name), f"{name}_skill"
    scores, x, event = along(scores, key, threshold, dim)
    ax, drawn, has_limits = axes(ax), list(forecasts(scores, key)), f"{key}_lower" in scores
    for place, (forecast, its_look) in enumerate(drawn):
        own = x.beside(place, len(drawn))
        own.draw(ax, forecast[key], **its_look)
        if has_limits:
            limits = forecast[f"{key}_lower"], forecast[f"{key}_upper"]
            own.shade(ax, *limits, color=its_look["color"], alpha=0.3 - 0.15 * x.is_continuous)
    x.set_ticks(ax)
    ax.axhline(0, **IDEAL)
    if drawn:
        best = xr.concat([forecast[key] for forecast, _ in drawn], "forecast").max("forecast")
        floor = min(_LOWEST_SKILL, 1.1 * best.min().item())
        bottom, top = max(ax.dataLim.y0, floor), ax.dataLim.y1
        ax.set_ylim(bottom - 0.05 * (top - bottom), top + 0.05 * (top - bottom) + 1e-3)
    ax.yaxis.set_major_formatter(percent)
    label = "skill against climatology" + f",\nwith {confidence(scores)}limits" * has_limits
    name_axes(ax, f"{words} skill{event}\n{long_name(scores)}", x.label, label)
    return ax


def skill_words(name: str) -> str:
    """What a score that has a skill is called."""
    if name not in SKILLS:
        raise ValueError(f"name must be one of {list(SKILLS)}, not {name!r}.")
    return SKILLS[name]


def confidence(scores: xr.Dataset) -> str:
    """The level of the limits and a space, if the scores tell it."""
    return f"{percent(scores.attrs['confidence'])} " if "confidence" in scores.attrs else ""


def along(
    scores: xr.Dataset, name: str, threshold: float | None, dim: str | None
) -> tuple[xr.Dataset, Abscissa, str]:
    """A score over one dim, that dim's axis, and words for the title if it is of an event."""
    scores, event = one_event(one_variable(scores, name), name, threshold)
    kept = chosen_dim(scores["count"], dim, f"The score {name!r}")
    scores = pooled(scores, [name], kept)
    if name not in scores:
        raise ValueError(f"{name!r} cannot be pooled over cells. Score with by={kept!r}.")
    return scores, Abscissa.of(scores["count"], kept), event and f": {event}"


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
        its_look["markersize"], label = 7, its_look.pop("label")
        ax.errorbar(gain, row, xerr=[[gain - lower], [upper - gain]], linewidth=2, **its_look)
        text = f"{gain:+.1%}".replace("-", "−")
        ax.annotate(
            text, (gain, row), (0, 7), textcoords="offset points", ha="center", size="small"
        )
        labels.append(f"{long_name(part)}: " * (len(variables) > 1) + label)
    ax.axvline(0, **IDEAL)
    ax.set_yticks(range(len(rows)), labels)
    ax.set_ylim(len(rows) - 0.5, -0.7)
    ax.margins(x=0.08)
    ax.xaxis.set_major_formatter(percent)
    ax.grid(False, axis="y")
    ax.spines["left"].set_visible(False)
    ax.tick_params(axis="y", length=0)
    title = "CRPS gain on unseen cases" + f"\n{long_name(variables[0])}" * (len(variables) == 1)
    level, folds = confidence(scores), literal(scores.attrs["folds"])
    name_axes(ax, title, f"gain over raw, with {level}interval (folds: {folds})", "")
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
