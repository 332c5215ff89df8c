"""One forecast as a fan chart."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from xvarscale.align import pairing
from xvarscale.align.forecasts import find_forecasts
from xvarscale.cases import Data, Forecast
from xvarscale.conventions.roles import with_labels
from xvarscale.conventions.units import units_of
from xvarscale.model import Model
from xvarscale.model.selecting import variables_in
from xvarscale.plot.coordinates import Abscissa
from xvarscale.plot.style import CALIBRATED, RAW, axes, literal, name_axes, with_units
from xvarscale.verbs.products import quantile
from xvarscale.verbs.request import levels_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def fan(
    data: Data,
    model: Model,
    target: pairing.Target | None = None,
    *,
    intervals: Sequence[float] = (0.5, 0.9),
    valid_time: str | xr.DataArray | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The calibrated intervals of one forecast, with its raw members and the observations.

    Parameters
    ----------
    data
        A selection with one dim beside the members: usually one start at one place.
    model
        The model of one variable.
    target, valid_time
        The observations, as in ``fit``. By default none are drawn.
    intervals
        The probabilities of the central intervals.
    ax
        Where to draw; by default a new figure.
    """
    widths: np.ndarray = levels_of(intervals=intervals).intervals[::-1]
    (name, roles), *others = variables_in(data, model).items()
    if others:
        raise ValueError(f"The model is for {list(model)}. Choose one: model[{name!r}].")
    (forecast,) = find_forecasts(with_labels(data), **roles)
    dim = _only_dim(forecast)
    levels = [0.5, *(1 - widths) / 2, *(1 + widths) / 2]
    result = quantile(data, levels, model[name])
    calibrated = result if isinstance(result, xr.DataArray) else result[forecast.name]
    curves = _along(calibrated, "quantile", dim)
    median, lower, upper = curves[0], curves[1 : 1 + len(widths)], curves[1 + len(widths) :]
    observed = None
    if target is not None:
        (pair,) = pairing.pair(data, target, feature=[], valid_time=valid_time, **roles)
        observed = _along(xr.DataArray(pair.observed), dim)

    x, ax = Abscissa.of(median, dim)._replace(is_continuous=True), axes(ax, (7, 4))
    for index, width in enumerate(widths):
        look = {"color": CALIBRATED, "alpha": 0.15 + 0.2 * index / max(len(widths) - 1, 1)}
        x.shade(ax, lower[index], upper[index], label=f"{100 * width:g}%", **look)
    x.draw(ax, median, color=CALIBRATED, linewidth=2, zorder=3, label="calibrated median")
    _draw_raw(ax, x, forecast, dim)
    if observed is not None:
        dots = x._replace(is_continuous=False)
        dots.draw(ax, observed, color="k", marker="o", markersize=3.5, zorder=4, label="observed")
    x.set_ticks(ax)
    ax.margins(x=0.01)
    what = literal(forecast.values.attrs.get("long_name") or forecast.name)
    label = with_units(literal(forecast.name), units_of(forecast.values))
    name_axes(ax, f"Calibrated forecast\n{what}", x.label, label)
    return ax


def _only_dim(forecast: Forecast) -> str:
    sizes = {dim: size for dim in forecast.case_dims if (size := forecast.values.sizes[dim]) > 1}
    if len(sizes) != 1:
        raise ValueError(
            f"A fan chart needs one dim beside the members, but {forecast.name!r} has {sizes}. "
            "Select one start and one place, with .sel()."
        )
    return next(iter(sizes))


def _along(array: xr.DataArray, *dims: Any) -> xr.DataArray:
    """Computed, over these dims; all others have length 1."""
    return array.squeeze([dim for dim in array.dims if dim not in dims]).transpose(*dims).compute()


def _draw_raw(ax: Axes, x: Abscissa, forecast: Forecast, dim: str) -> None:
    if forecast.realization is None:
        x.draw(ax, _along(forecast.values, dim), color=RAW, linestyle="--", label="raw mean")
        return
    for index, member in enumerate(_along(forecast.values, forecast.realization, dim)):
        label = None if index else "raw members"
        x.draw(ax, member, color=RAW, linewidth=0.7, alpha=0.7, label=label)
