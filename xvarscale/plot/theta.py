"""θ on a logarithmic scale that is centred on 1, so that halving and doubling look alike."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from xvarscale.conventions.roles import meaning
from xvarscale.model import Model
from xvarscale.plot.coordinates import Abscissa, chosen_dim, map_coords, numbers
from xvarscale.plot.style import CALIBRATED, IDEAL, axes, legend, literal, name_axes, pyplot

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

_TITLE = "Stddev factor θ"
_MISSING = "#BBBBBB"
_ROUND = (1.1, 1.2, 1.5, 2, 3, 4, 5, 10, 20, 50)
_TINY = 1e-12  # stands for θ = 0, which a logarithmic scale would drop


def theta_line(
    model: Model | xr.DataArray, *, dim: str | None = None, ax: Axes | None = None
) -> Axes:
    """θ against lead time, or against another dim.

    Over any other dims, the line is the median, and a band holds the middle 80% of the cells.

    Parameters
    ----------
    model
        The model of one variable, or a selection from its ``theta``.
    dim
        By default the lead, or else a dim that is not part of a map, such as ``month``.
    ax
        Where to draw; by default a new figure.
    """
    theta, name = _theta_of(model)
    along = chosen_dim(theta, dim, "θ")
    x, ax = Abscissa.of(theta, along), axes(ax)
    others = [other for other in theta.dims if other != along]
    lower, median, upper = _quantiles(theta, [0.1, 0.5, 0.9], others)
    x.draw(ax, median, color=CALIBRATED, marker="o", markersize=4.5, label="median")
    if theta.size > median.size:
        x.shade(ax, lower, upper, color=CALIBRATED, alpha=0.2, label="middle 80% of cells")
        legend(ax)
    x.set_ticks(ax)
    ax.axhline(1, **IDEAL)
    limit = _limit(np.append(lower, upper), 1.0) ** 1.08
    ax.set(ylim=(1 / limit, limit), yscale="log")
    _set_ticks(ax.yaxis, limit)
    name_axes(ax, _TITLE + name, x.label, "θ")
    return ax


def theta_map(
    model: Model | xr.DataArray,
    *,
    x: str | None = None,
    y: str | None = None,
    limit: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """θ on a regular grid, on 2-D coordinates or at stations. Untrained cells are grey.

    Over any other dims, such as the lead, it shows the median.

    Parameters
    ----------
    model
        The model of one variable, or a selection from its ``theta``.
    x, y
        The coordinates or dims to use. By default a projection's, or longitude and latitude.
    limit
        The colours run from 1 ÷ ``limit`` to ``limit``. By default they span 98% of the cells.
    ax
        Where to draw; by default a new figure.
    """
    theta, name = _theta_of(model)
    if limit is not None and not 1 < limit < np.inf:
        raise ValueError(f"limit must be above 1, as 3 is, not {limit!r}.")
    east, north = _places(theta, x, y)
    others = [dim for dim in theta.dims if dim not in {*east.dims, *north.dims}]
    pooled = [literal(dim) for dim in others if theta.sizes[dim] > 1]
    (theta,) = _quantiles(theta, [0.5], others)
    limit = limit or _limit(theta.values, 0.98)
    ax = axes(ax, (6, 4.2), grid=False)
    colours = pyplot().get_cmap("PuOr").with_extremes(bad=_MISSING)
    scale = {"cmap": colours, "norm": "log", "vmin": 1 / limit, "vmax": limit}
    drawn, labels = _draw_cells(ax, theta, east, north, scale)
    beyond = bool((theta < 1 / limit).any()) + 2 * bool((theta > limit).any())
    extend = ("neither", "min", "max", "both")[beyond]
    bar = ax.figure.colorbar(drawn, ax.inset_axes((1.04, 0, 0.04, 1)), extend=extend)
    bar.set_label("θ" + f", median over {', '.join(pooled)}" * bool(pooled))
    _set_ticks(bar.ax.yaxis, limit)
    name_axes(ax, _TITLE + name, *labels)
    return ax


def _theta_of(model: Model | xr.DataArray) -> tuple[xr.DataArray, str]:
    """θ of one variable, and a line for the title that names it."""
    if not isinstance(model, Model | xr.DataArray):
        raise TypeError(f"Expected a Model or its `theta`, not {type(model).__name__}.")
    if isinstance(model, Model):
        first, *others = model
        if others:
            raise ValueError(f"The model is for {list(model)}. Choose one: model[{first!r}].")
        model = model.theta.assign_coords(variable=first)
    for dim in ("variable", "forecast"):
        if model.sizes.get(dim, 1) > 1:
            labels = model[dim].values.tolist()
            raise ValueError(f"θ is for {labels}. Choose one: theta.sel({dim}={labels[-1]!r}).")
    name = f"\n{literal(model['variable'].item())}" if "variable" in model.coords else ""
    return model.compute().clip(_TINY, 1 / _TINY), name


def _quantiles(theta: xr.DataArray, levels: list[float], dims: list[Any]) -> list[xr.DataArray]:
    """Quantiles over the trained cells. `nanquantile` loops in Python, and warns of none."""
    kept = theta.isel(dict.fromkeys(dims, 0), drop=True)
    rows = np.sort(theta.transpose(*kept.dims, ...).values.reshape(kept.size, -1))  # NaN is last
    places = np.outer(np.maximum(np.isfinite(rows).sum(1) - 1, 0), levels)
    below, above = (
        np.take_along_axis(rows, end(places).astype(int), 1) for end in (np.floor, np.ceil)
    )
    quantiles = below + (above - below) * (places % 1)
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


def _places(theta: xr.DataArray, x: str | None, y: str | None) -> list[xr.DataArray]:
    names = map_coords(theta) if x is None and y is None else (x, y)
    known = list({**theta.sizes, **theta.coords})
    if names is None or any(name not in known for name in names):
        problem = "no longitude and latitude" if names is None else f"not both of {names}"
        raise ValueError(f"θ has {problem}. Give x= and y= two of {known}, or use `theta_line`.")
    places = [theta[name] for name in names]
    dims = {dim for place in places for dim in place.dims}
    if len(dims) > 2 or any(not p.ndim or p.dtype.kind not in "iufm" for p in places):
        raise ValueError(f"x and y must be numbers along one or two dims, but {names} are not.")
    return places


def _draw_cells(
    ax: Axes, theta: xr.DataArray, east: xr.DataArray, north: xr.DataArray, scale: dict[str, Any]
) -> tuple[Any, tuple[str, str]]:
    """A mesh if the cells form one, or else dots; and the labels of the axes."""
    meant = [meaning(coord.name, coord.variable) for coord in (east, north)]
    (x, x_label), (y, y_label) = numbers(east), numbers(north)
    is_geographic = meant == ["longitude", "latitude"]
    places = {"x": (east.dims, _without_seam(x) if is_geographic else x), "y": (north.dims, y)}
    cells = xr.Dataset({"theta": theta.variable, **places}).astype(float)
    if theta.ndim == 2:
        cells = cells.sortby([name for name in places if cells[name].ndim == 1])
    values, x, y = (array.values for array in xr.broadcast(*cells.values()))
    if is_geographic:
        ax.set_aspect(1 / np.cos(np.deg2rad(min(abs(np.nanmin(y) + np.nanmax(y)) / 2, 75))))
    elif meant == ["x", "y"]:
        ax.set_aspect(1)
    is_mesh = values.ndim == 2 and min(values.shape) > 1 and np.isfinite(x + y).all()
    # A grid over a pole, or with the seam inside it, has cells that would smear across the map.
    if is_mesh and is_geographic:
        is_mesh = all(abs(np.diff(x, axis=axis)).max() <= 180 for axis in (0, 1))
    if is_mesh:
        drawn: Any = ax.pcolormesh(_corners(x), _corners(y), values, rasterized=True, **scale)
    else:
        size = float(np.clip(12_000 / values.size, 1, 36))
        scale = scale | {"edgecolors": "#444444", "linewidths": 0.4 * (size > 10)}
        ax.set_adjustable("datalim")
        drawn = ax.scatter(x.ravel(), y.ravel(), size, values.ravel(), plotnonfinite=True, **scale)
    return drawn, (x_label, y_label)


def _without_seam(longitude: np.ndarray) -> np.ndarray:
    """Longitudes of a region in one piece: 350 and 10 become −10 and 10."""
    options = [longitude, (longitude + 180) % 360 - 180, longitude % 360]
    spans = [np.nanmax(option) - np.nanmin(option) for option in options]
    best = int(np.argmin(spans))
    return options[best if spans[best] < spans[0] - 10 else 0]


def _corners(centres: np.ndarray) -> np.ndarray:
    padded = np.pad(centres, 1, mode="reflect", reflect_type="odd")
    return (padded[1:, 1:] + padded[1:, :-1] + padded[:-1, 1:] + padded[:-1, :-1]) / 4
