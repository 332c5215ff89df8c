"""One figure that says whether a calibration helped."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import xarray as xr

from xvarscale.model import Model
from xvarscale.model.model import fits_of
from xvarscale.plot.calibration import pit_histogram, rank_histogram, reliability, spread_error
from xvarscale.plot.coordinates import line_dim, map_coords
from xvarscale.plot.scores import (
    BINNED,
    by_variable,
    forecast_name,
    in_units,
    long_name,
    pooled,
)
from xvarscale.plot.skill import score
from xvarscale.plot.style import literal, name_axes, pyplot
from xvarscale.plot.theta import theta_line, theta_map
from xvarscale.scores import SCORES
from xvarscale.verbs.request import USUAL_INTERVAL

if TYPE_CHECKING:
    from matplotlib.figure import Figure, SubFigure

Panel = Callable[..., Any]
_WIDTH, _ROW, _HEADING = 11, 3.1, 0.7  # inches
_OVERALL = {
    "reliability": reliability,
    "pit_histogram": pit_histogram,
    "rank_histogram": rank_histogram,
    BINNED[0]: spread_error,
}


def summary(scores: xr.Dataset, model: Model | None = None) -> Figure:
    """One figure: θ, CRPS by lead, reliability, histograms, and spread against error.

    It has the panels that the scores and the model allow, under a line of pooled scores. Several
    variables get a block each.

    Parameters
    ----------
    scores
        From ``verify`` or ``cross_validate``.
    model
        Adds its θ: as a map if it has places, and against lead time.
    """
    blocks = [_block(part, _theta_for(part, model)) for part in by_variable(scores)]
    heights = [_HEADING + _ROW * _shape(len(panels))[0] for _, _, panels in blocks]
    figure = pyplot().figure(figsize=(_WIDTH, sum(heights)), layout="constrained")
    figure.get_layout_engine().set(w_pad=0.12, h_pad=0.08)
    parts = figure.subfigures(len(blocks), squeeze=False, height_ratios=heights)
    for part, block in zip(parts.flat, blocks, strict=True):
        _draw(part, *block)
    return figure


def _theta_for(scores: xr.Dataset, model: Model | None) -> xr.DataArray | None:
    if model is None:
        return None
    return (model if len(fits_of(model)) == 1 else model[forecast_name(scores)]).theta.compute()


def _block(scores: xr.Dataset, theta: xr.DataArray | None) -> tuple[str, str, list[Panel]]:
    """A variable's title, its line of scores, and its panels."""
    dim = line_dim(scores["count"])
    scores = pooled(scores, (*SCORES, *BINNED), dim)  # so that lazy scores are computed once
    panels: list[Panel] = []
    if theta is not None and map_coords(theta):
        panels.append(partial(theta_map, theta))
    if theta is not None and line_dim(theta) is not None:
        panels.append(partial(theta_line, theta))
    if "crps" in scores and dim is not None:
        panels.append(partial(score, scores, dim=str(dim)))
    names = [name for name in _OVERALL if name in scores]
    if {"pit_histogram", "rank_histogram"} <= {*names} and len(panels + names) in (5, 7):
        names.remove("pit_histogram")  # it would leave a gap in the grid
    panels += [partial(_OVERALL[name], scores) for name in names]
    return long_name(scores), _headline(scores, theta), panels


def _headline(scores: xr.Dataset, theta: xr.DataArray | None) -> str:
    scores = pooled(scores, ["crps", "coverage"])
    names = [literal(name) for name in scores["forecast"].values]

    def each(score: xr.DataArray, spec: str) -> str:
        texts = [f"{value:{spec}}".rstrip(".") for value in score.values]
        return ", ".join(f"{name} {text}" for name, text in zip(names, texts, strict=True))

    facts = [f"{scores['count'].item():,.0f} cases"]
    if theta is not None and theta.size == 1:
        facts.append(f"θ = {theta.item():.3g}")
    if "crps" in scores:
        facts.append(f"{in_units('CRPS', scores)}: {each(scores['crps'], '#.3g')}")
    if "coverage" in scores and len(names) <= 2:  # more would not fit on the line
        inside = scores["coverage"].sel(interval=USUAL_INTERVAL, method="nearest")
        facts.append(f"in the {100 * inside.interval.item():g}% interval: {each(inside, '.0%')}")
    return "   ·   ".join(facts)


def _shape(panels: int) -> tuple[int, int]:
    columns = 2 if panels in (1, 2, 4) else 3
    return -(-panels // columns), columns


def _draw(figure: SubFigure, title: str, headline: str, panels: list[Panel]) -> None:
    rows, columns = _shape(len(panels))
    heights = [_HEADING, _ROW * rows or 0.01]
    heading, body = figure.subfigures(2, squeeze=False, height_ratios=heights).flat
    heading.text(0.012, 0.82, title, va="top", size="x-large", weight="bold")
    heading.text(0.012, 0.34, headline, va="top")
    for place, panel in enumerate(panels, 1):
        ax = panel(ax=body.add_subplot(rows, columns, place))
        first_line = ax.get_title("left").partition("\n")[0]  # the heading names the variable
        name_axes(ax, first_line, ax.get_xlabel(), ax.get_ylabel())
