"""Scores as tables for a terminal."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xvarscale.cli import console
from xvarscale.verbs.request import USUAL_INTERVAL

MOST_CELLS = 100
_ENDS = ("_lower", "_upper")
_UNSHOWN = ("theta", "pooled")


def show_scores(scores: xr.Dataset) -> None:
    """A table for each variable: a row per forecast, in each cell."""
    if "variable" in scores.dims:
        for name in scores["variable"].values:
            show_scores(scores.sel(variable=name).assign_attrs(forecast_name=str(name)))
        return
    dims = [str(dim) for dim in scores["count"].dims]
    shape = scores["count"].shape
    if math.prod(shape) > MOST_CELLS:
        console.say(f"{math.prod(shape):,} cells are too many for a table; -o writes them all.")
        return
    console.say(_title(scores, dims), "bold")
    _show_rows(scores, [*dims, "forecast"])
    if "threshold" in scores.dims:
        _show_rows(scores, [*dims, "threshold", "forecast"])


def _show_rows(scores: xr.Dataset, dims: list[str]) -> None:
    columns, rows = dict(_columns(scores, set(dims))), []
    for positions in np.ndindex(*(scores.sizes[dim] for dim in dims)) if columns else ():
        where = dict(zip(dims, positions, strict=True))
        labels = [_label(scores[dim].values[position]) for dim, position in where.items()]
        rows.append(labels + [_text(column.isel(where)) for column in columns.values()])
    if rows:
        console.show_table(dims, [title for title, _ in columns], rows)


def _title(scores: xr.Dataset, dims: Sequence[str]) -> str:
    name = scores.attrs["forecast_name"]
    if dims:
        return f"{name} by {', '.join(dims)}"
    units = scores["forecast_units"].item() if "forecast_units" in scores.coords else None
    units = units or scores.attrs.get("forecast_units")
    return name + (f" ({units})" if units else "") + f": {scores['count'].item():,} cases"


def _columns(scores: xr.Dataset, dims: set[str]) -> Iterator[tuple[tuple[str, str], Any]]:
    """The scores that are one number a row, under a title and the score that it belongs to."""
    for name, score in ((str(name), score) for name, score in scores.data_vars.items()):
        title = name
        if name == "coverage":
            score = score.isel(interval=abs(score.interval - USUAL_INTERVAL).argmin("interval"))
            title = f"coverage_{100 * score.interval.item():g}"
        if set(score.dims) != dims or name.endswith(_ENDS) or name.startswith(_UNSHOWN):
            continue
        yield (title, name), score
        if name + _ENDS[0] in scores:
            limits = scores[[name + end for end in _ENDS]]
            yield (f"{100 * scores.attrs['confidence']:g}% interval", name), limits


def _text(score: xr.DataArray | xr.Dataset) -> str:
    if isinstance(score, xr.Dataset):
        return " to ".join(_text(end) for end in score.values())
    value = score.item()
    if math.isnan(value):
        return "-"
    is_gain = str(score.name).startswith(("crps_gain", "crps_skill", "brier_skill", "rps_skill"))
    return f"{value:+.1%}" if is_gain else f"{value:#.4g}".rstrip(".")


def _label(label: Any) -> str:
    if isinstance(label, np.timedelta64):
        return str(pd.Timedelta(label)).removesuffix(" 00:00:00")
    if isinstance(label, np.floating):
        return str(round(label, 6))
    if isinstance(label, np.datetime64):
        return str(np.datetime_as_string(label, "auto"))
    return label.decode(errors="backslashreplace") if isinstance(label, bytes) else str(label)
