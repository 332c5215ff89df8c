"""One figure that says whether a calibration helped."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from xvarscale.model import Model
from xvarscale.model.display import describe
from xvarscale.model.model import fits_of
from xvarscale.plot.calibration import pit_histogram, rank_histogram, reliability, spread_error
from xvarscale.plot.coordinates import line_dim, map_coords
from xvarscale.plot.events import reliability_diagram, roc
from xvarscale.plot.lines import score, skill
from xvarscale.plot.scores import (
    BINNED,
    RELIABILITY,
    ROC,
    by_variable,
    forecast_name,
    in_units,
    long_name,
    pooled,
)
from xvarscale.plot.style import legend_height, literal, pyplot, set_title
from xvarscale.plot.theta import theta_line, theta_map
from xvarscale.verbs.request import USUAL_INTERVAL

if TYPE_CHECKING:
    from matplotlib.figure import Figure, SubFigure

Panel = Callable[..., Any]
_WIDTH, _ROW, _HEADING = 11, 3.4, 0.8  # inches
_OVERALL = {
    "reliability": reliability,
    "pit_histogram": pit_histogram,
    "rank_histogram": rank_histogram,
    BINNED[0]: spread_error,
}


def summary(scores: xr.Dataset, model: Model | None = None) -> Figure:
    """One figure: parameters, CRPS and skill by lead, reliability, histograms, spread, events.

    It has the panels that the scores and the model allow, under a line of pooled scores. Several
    variables get a block each.

    Parameters
    ----------
    scores
        From ``verify`` or ``cross_validate``.
    model
        Adds its main parameters: as maps if it has places, or against lead time.
    """
    blocks = [_block(part, _model_for(part, model)) for part in by_variable(scores)]
    heights = [_HEADING + _ROW * _shape(len(panels))[0] for _, _, panels in blocks]
    figure = pyplot().figure(figsize=(_WIDTH, sum(heights)), layout="constrained")
    figure.get_layout_engine().set(w_pad=0.12, h_pad=0.08)
    parts = figure.subfigures(len(blocks), squeeze=False, height_ratios=heights)
    for part, block in zip(parts.flat, blocks, strict=True):
        _draw(part, *block)
    return figure


def _model_for(scores: xr.Dataset, model: Model | None) -> Model | None:
    if model is None:
        return None
    return (model if len(fits_of(model)) == 1 else model[forecast_name(scores)]).compute()


def _main_parameters(model: Model | None) -> list[str]:
    """Those of each cell to which the repr gives a line, unless they are 0 throughout."""
    if model is None:
        return []
    (fit,) = fits_of(model).values()
    told = describe(fit)
    names = [name for name, kind in fit.method.parameters.items() if kind.per_cell and name in told]
    return [name for name in names if np.nan_to_num(fit.arrays[name]).any()]


def _block(scores: xr.Dataset, model: Model | None) -> tuple[str, str, list[Panel]]:
    """A variable's title, its line of scores, and its panels."""
    dim, parameters = line_dim(scores["count"]), _main_parameters(model)
    needed = ["crps", "crps_skill", "coverage", *_OVERALL, *BINNED, *RELIABILITY, *ROC]
    scores = pooled(scores, needed, dim)  # so that lazy scores are computed once
    panels: list[Panel] = []
    if model is not None:
        kinds: list[Panel] = [theta_map] * bool(map_coords(model.theta))
        if line_dim(model.theta) is not None and not (kinds and len(parameters) > 1):
            kinds.append(theta_line)
        panels += [partial(kind, model, name) for name in parameters for kind in kinds]
    if dim is not None:
        lines = {"crps": score, "crps_skill": skill}
        panels += [partial(lines[name], scores, dim=str(dim)) for name in lines if name in scores]
    events = []
    if "base_rate" in scores:  # of the middle one of this variable's thresholds
        known = scores["base_rate"].notnull()
        known = known.any([other for other in known.dims if other != "threshold"])
        labels = np.atleast_1d(scores["threshold"])[np.atleast_1d(known)]
        tables = {"probability_share": reliability_diagram, "hit_rate": roc}
        events = [
            partial(tables[name], scores, labels[len(labels) // 2])
            for name in tables
            if name in scores and len(labels)
        ]
    names = [name for name in _OVERALL if name in scores]
    if {"pit_histogram", "rank_histogram"} <= {*names} and len(panels + names + events) in (
        5,
        7,
        10,
        13,
    ):
        names.remove("pit_histogram")  # it would leave a gap in the grid
    panels += [partial(_OVERALL[name], scores) for name in names]
    return long_name(scores), _headline(scores, model), panels + events


def _headline(scores: xr.Dataset, model: Model | None) -> str:
    scores = pooled(scores, ["crps", "coverage"])
    names = [literal(name) for name in scores["forecast"].values]

    def each(score: xr.DataArray, spec: str) -> str:
        texts = [f"{value:{spec}}".rstrip(".") for value in score.values]
        return ", ".join(f"{name} {text}" for name, text in zip(names, texts, strict=True))

    facts = [f"{scores['count'].item():,.0f} cases"]
    if model is not None and model.theta.size == 1 and (main := _main_parameters(model)):
        values = {name: model.parameters[name].item() for name in main}
        facts.append(", ".join(f"{k.replace('theta', 'θ')} = {v:.3g}" for k, v in values.items()))
    if "crps" in scores:
        facts.append(f"{in_units('CRPS', scores)}: {each(scores['crps'], '#.3g')}")
    if "coverage" in scores and len(names) <= 3:  # more would not fit
        inside = scores["coverage"].sel(interval=USUAL_INTERVAL, method="nearest")
        facts.append(f"in the {100 * inside.interval.item():g}% interval: {each(inside, '.0%')}")
    line = "   ·   ".join(facts)
    return line if len(line) <= 135 else "\n".join(line.rsplit("   ·   ", 1))


def _shape(panels: int) -> tuple[int, int]:
    columns = 2 if panels in (1, 2, 4) else 3
    return -(-panels // columns), columns


def _draw(figure: SubFigure, title: str, headline: str, panels: list[Panel]) -> None:
    rows, columns = _shape(len(panels))
    heights = [_HEADING, _ROW * rows or 0.01]
    heading, body = figure.subfigures(2, squeeze=False, height_ratios=heights).flat
    heading.text(0.012, 0.88, title, va="top", size="x-large", weight="bold")
    heading.text(0.012, 0.44, headline, va="top")
    drawn = [draw(ax=body.add_subplot(rows, columns, n)) for n, draw in enumerate(panels, 1)]
    for row in (drawn[first : first + columns] for first in range(0, len(drawn), columns)):
        for ax in row:
            first_line = ax.get_title("left").partition("\n")[0]  # the heading names the variable
            set_title(ax, first_line, max(map(legend_height, row)))
