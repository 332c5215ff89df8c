"""The scorecard: where each forecast is better than a reference, by variable and lead."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from xvarscale.plot.coordinates import Abscissa
from xvarscale.plot.lines import along, confidence, skill_words
from xvarscale.plot.scores import by_variable, long_name
from xvarscale.plot.style import axes, literal, name_axes, percent, pyplot
from xvarscale.verbs.request import REFERENCE

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NUMBERS = 18  # in a row


def scorecard(
    scores: xr.Dataset,
    name: str = "crps",
    *,
    against: str | None = None,
    threshold: float | None = None,
    dim: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Skill in percent, with a row for each variable and forecast, and a column for each lead.

    Blue is better than the reference, and red is worse. A dot marks a skill whose confidence
    limits exclude 0, where the scores have limits.

    Parameters
    ----------
    scores
        From ``verify`` or ``cross_validate``, for any number of variables.
    name, threshold, dim, ax
        As in `skill`.
    against
        The forecast that is the reference: by default the climatology if there is one, or else raw.
    """
    words, variables = skill_words(name), by_variable(scores)
    labels = variables[0]["forecast"].values.tolist()
    against = against or (REFERENCE if REFERENCE in labels else "raw")
    shown = [label for label in labels if label not in (against, REFERENCE)]
    if against not in labels or not shown:
        raise ValueError(f"A scorecard needs {against!r} and another forecast, but has {labels}.")
    # One pass over lazy scores, and then none for each variable.
    needed = [key for key in scores if key in ("count", "weight") or str(key).startswith(name)]
    scores = scores[needed].compute()
    if len(variables) > 1:  # which one title cannot give
        scores = scores.drop_vars("forecast_units", errors="ignore")
    rows, names = [], []
    for part in by_variable(scores):
        skill, x, event = _skill(part, name, against, threshold, dim)
        rows.append(skill.sel(forecast=shown).transpose("end", "forecast", ...)[..., x.order])
        about = [long_name(part)] * (len(variables) > 1)
        names += [": ".join(about + [literal(f)] * (len(shown) > 1 or not about)) for f in shown]
    values, lower, upper = np.concatenate(rows, axis=1)
    height, width = values.shape

    size = 2 + 0.07 * max(map(len, names)) + np.clip(0.42 * width, 3.4, 7), 1.6 + 0.38 * height
    ax = axes(ax, size, grid=False)
    limit = float(np.clip(abs(values[np.isfinite(values)]).max(initial=0), 0.1, 1))
    colours = pyplot().get_cmap("RdBu").with_extremes(bad="#BBBBBB")
    edges: Any = {"edgecolors": "white", "linewidth": float(width <= 60)}
    cells = np.arange(width + 1) - 0.5, np.arange(height + 1) - 0.5
    mesh = ax.pcolormesh(*cells, values, cmap=colours, vmin=-limit, vmax=limit, **edges)
    ink = np.where(abs(values) > 0.6 * limit, "white", "black")
    if has_numbers := width <= _MOST_NUMBERS:
        for row, column in np.argwhere(np.isfinite(values)):
            text = percent(round(values[row, column], 2))[:-1]
            ax.text(
                column, row, text, color=ink[row, column], ha="center", va="center", size="small"
            )
    row, column = np.nonzero((lower > 0) | (upper < 0))
    ax.scatter(
        column, row + 0.32 * has_numbers, min(6, 400 / width), ink[row, column], linewidths=0
    )
    ax.hlines(
        np.arange(len(shown), height, len(shown)) - 0.5, -0.5, width - 0.5, "white", linewidth=4
    )

    ticks = x.names or [f"{p:g}" if p.dtype.kind != "M" else str(p)[:10] for p in x.positions]
    x._replace(positions=np.arange(width), names=ticks).set_ticks(ax, _MOST_NUMBERS)
    ax.set_yticks(range(height), names)
    ax.set(xlim=(-0.5, width - 0.5), ylim=(height - 0.5, -0.5), frame_on=False)
    ax.tick_params(length=0)
    extend = "min" if (values < -limit).any() else "neither"
    ax.figure.colorbar(
        mesh, ax.inset_axes((1.02, 0, 0.025, 1)), format=lambda s, _: percent(s), extend=extend
    )
    title = f"{words} skill against {literal(against)} (%){event}"
    title += f"\n{long_name(variables[0])}" * (len(variables) == 1)
    note = f"\n• its {confidence(scores)}limits exclude 0" * bool(np.isfinite(lower).any())
    name_axes(ax, title, x.label + note, "")
    return ax


def _skill(
    scores: xr.Dataset, name: str, against: str, *choice: Any
) -> tuple[xr.DataArray, Abscissa, str]:
    """The skill and its limits along ``end``, with the rest of what `along` gives."""
    own, x, event = along(scores, name, *choice)
    ends = [1 - own[name] / own[name].sel(forecast=against, drop=True)]
    ends += [np.nan * ends[0]] * 2
    key = {REFERENCE: f"{name}_skill", "raw": f"{name}_gain"}.get(against, "")
    if key in scores and (against == REFERENCE or scores["count"].size == own["count"].size):
        own = along(scores, key, *choice)[0]
        ends = [own.get(key + end, ends[1]) for end in ("", "_lower", "_upper")]
    return xr.concat(ends, "end"), x, event
