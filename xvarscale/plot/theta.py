"""A model's parameters. θ is on a logarithmic scale about 1, where half and double look alike."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from xvarscale.model import Model
from xvarscale.model.model import fits_of
from xvarscale.plot.coordinates import Abscissa, chosen_dim
from xvarscale.plot.maps import draw_cells, places
from xvarscale.plot.style import CALIBRATED, IDEAL, axes, literal, name_axes, pyplot

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

_MISSING = "#BBBBBB"
_ROUND = (1.1, 1.2, 1.5, 2, 3, 4, 5, 10, 20, 50)
_TINY = 1e-12  # stands for θ = 0, which a logarithmic scale would drop


def theta_line(
    model: Model | xr.DataArray,
    parameter: str = "theta",
    *,
    dim: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """θ, or another parameter, against lead time, or against another dim.

    Over any other dims, the line is the median, and a band holds the middle 80% of the cells.

    Parameters
    ----------
    model
        The model of one variable, or a selection from its ``theta`` or its ``parameters``.
    parameter
        One of the model's ``parameters`` that is one number a cell, such as ``"slope"``.
    dim
        By default the lead, or else a dim that is not part of a map, such as ``month``.
    ax
        Where to draw; by default a new figure.
    """
    theta, title, label = _parameter(model, parameter)
    along = chosen_dim(theta, dim, "θ" if label == "θ" else repr(theta.name))
    x, ax = Abscissa.of(theta, along), axes(ax)
    others = [other for other in theta.dims if other != along]
    lower, median, upper = _quantiles(theta, [0.1, 0.5, 0.9], others)
    has_band = theta.size > median.size
    x.draw(ax, median, color=CALIBRATED, marker="o", markersize=4.5, label="median" * has_band)
    if has_band:
        x.shade(ax, lower, upper, color=CALIBRATED, alpha=0.2, label="middle 80% of cells")
    x.set_ticks(ax)
    if label == "θ":
        ax.axhline(1, **IDEAL)
        limit = _limit(np.append(lower, upper), 1.0) ** 1.08
        ax.set(ylim=(1 / limit, limit), yscale="log")
        _set_ticks(ax.yaxis, limit)
    name_axes(ax, title, x.label, label)
    return ax


def theta_map(
    model: Model | xr.DataArray,
    parameter: str = "theta",
    *,
    x: str | None = None,
    y: str | None = None,
    limit: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """θ, or another parameter, on a regular grid, on 2-D coordinates or at stations.

    Over any other dims, such as the lead, it shows the median. Untrained cells are grey.

    Parameters
    ----------
    model, parameter
        As in `theta_line`.
    x, y
        The coordinates or dims to use. By default a projection's, or longitude and latitude.
    limit
        θ's colours run from 1 ÷ ``limit`` to ``limit``. By default they span 98% of the cells.
    ax
        Where to draw; by default a new figure.
    """
    theta, title, label = _parameter(model, parameter)
    if limit is not None and not 1 < limit < np.inf:
        raise ValueError(f"limit must be above 1, as 3 is, not {limit!r}.")
    east, north = places(theta, x, y)
    others = [dim for dim in theta.dims if dim not in {*east.dims, *north.dims}]
    pooled = [literal(dim) for dim in others if theta.sizes[dim] > 1]
    (theta,) = _quantiles(theta, [0.5], others)
    if label == "θ":
        limit = limit or _limit(theta.values, 0.98)
        low, high, norm, cmap = 1 / limit, limit, "log", "PuOr"
    else:
        low, high = (end.item() for end in _quantiles(theta, [0.01, 0.99], list(theta.dims)))
        norm, cmap = "linear", "viridis"
    ax, colours = axes(ax, (6, 4.2), grid=False), pyplot().get_cmap(cmap)
    scale = {"cmap": colours.with_extremes(bad=_MISSING), "norm": norm, "vmin": low, "vmax": high}
    drawn, labels = draw_cells(ax, theta, east, north, scale)
    beyond = bool((theta < low).any()) + 2 * bool((theta > high).any())
    extend = ("neither", "min", "max", "both")[beyond]
    bar = ax.figure.colorbar(drawn, ax.inset_axes((1.04, 0, 0.04, 1)), extend=extend)
    bar.set_label(textwrap.fill(label + f", median over {', '.join(pooled)}" * bool(pooled), 32))
    if label == "θ":
        _set_ticks(bar.ax.yaxis, high)
    name_axes(ax, title, *labels)
    return ax


def _parameter(model: Model | xr.DataArray, name: str) -> tuple[xr.DataArray, str, str]:
    """A parameter of one variable, a title, and the label of its axis."""
    if not isinstance(model, Model | xr.DataArray):
        raise TypeError(f"Expected a Model or its `theta`, not {type(model).__name__}.")
    if isinstance(model, Model):
        (first, fit), *others = fits_of(model).items()
        if others:
            raise ValueError(f"The model is for {list(model)}. Choose one: model[{first!r}].")
        kinds = fit.method.parameters
        names = [key for key in fit.names if key in kinds and kinds[key].per_cell]
        if name not in (names := [key for key in names if not kinds[key].axes]):
            raise ValueError(f"parameter must be one of {names}, not {name!r}.")
        model = model.compute()
        is_trained = model.theta.notnull()
        model = fits_of(model)[first].dataset([name])[name].where(is_trained)
        model = model.assign_coords(variable=first)
    for dim in ("variable", "forecast"):
        if model.sizes.get(dim, 1) > 1:
            labels = model[dim].values.tolist()
            raise ValueError(f"θ is for {labels}. Choose one: theta.sel({dim}={labels[-1]!r}).")
    whose = f"\n{literal(model['variable'].item())}" if "variable" in model.coords else ""
    if model.name in (None, "theta") or "long_name" not in model.attrs:
        return model.compute().clip(_TINY, 1 / _TINY), "Stddev factor θ" + whose, "θ"
    label = textwrap.fill(literal(model.attrs["long_name"]), 32)
    return model.compute(), literal(model.name).capitalize() + whose, label


def _quantiles(theta: xr.DataArray, levels: list[float], dims: list[Any]) -> list[xr.DataArray]:
    """Quantiles over the trained cells. `nanquantile` loops in Python, and warns of none."""
    kept = theta.isel(dict.fromkeys(dims, 0), drop=True)
    rows = np.sort(theta.transpose(*kept.dims, ...).values.reshape(kept.size, -1))  # NaN is last
    ranks = np.outer(np.maximum(np.isfinite(rows).sum(1) - 1, 0), levels)
    below, above = (
        np.take_along_axis(rows, end(ranks).astype(int), 1) for end in (np.floor, np.ceil)
    )
    quantiles = below + (above - below) * (ranks % 1)
    return [kept.copy(data=column.reshape(kept.shape)) for column in quantiles.T]


def _limit(theta: np.ndarray, share: float) -> float:
    """The factor about 1 that holds a share of the values."""
    distances = np.abs(np.log(theta[(theta > _TINY) & (theta < 1 / _TINY)]))
    return max(float(np.exp(np.quantile(distances, share))) if distances.size else 0, 1.2)


def _set_ticks(axis: Axis, limit: float) -> None:
    """Round factors and their reciprocals, as many as keep their distance."""
    factors, gap = [1.0], np.log(limit) / 4.5
    for factor in (*_ROUND, *10.0 ** np.arange(2, 13)):
        if factor <= limit and np.log(factor / factors[-1]) >= gap:
            factors.append(factor)
    ticks = [1 / factor for factor in factors[:0:-1]] + factors
    axis.set_ticks(ticks, [f"{float(f'{tick:.2g}'):g}" for tick in ticks])
    axis.set_ticks([], minor=True)
