"""A map of the most likely category, as seasonal outlooks show it."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from xvarscale.conventions.roles import find_time_roles
from xvarscale.plot.coordinates import numbers
from xvarscale.plot.maps import draw_cells, places
from xvarscale.plot.style import axes, literal, name_axes, percent, pyplot

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_THIRDS = ("lower", "middle", "upper")
_UNDECIDED, _MIDDLE = "#F1EFE8", (0.35, 0.35, 0.35)
_STRENGTHS = np.array([0.3, 0.53, 0.77, 1])[:, None]  # of a colour, as the probability rises
_WATER = re.compile(r"precip|rain|snow|discharge|flow|runoff|moist|\b(tp|pr|prate)\b", re.I)


def category_map(
    probabilities: xr.Dataset | xr.DataArray,
    *,
    x: str | None = None,
    y: str | None = None,
    cmap: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The most likely tercile or other category in each place, darker where it is more likely.

    Places where none stands out (below 40%, for terciles) are pale, and missing ones are blank.

    Parameters
    ----------
    probabilities
        From ``categories``, for one variable, one start and one lead.
    x, y
        As in `theta_map`.
    cmap
        A diverging colormap, from the lowest category to the highest. By default brown to green
        for rain and other water, and blue to red for the rest.
    ax
        Where to draw; by default a new figure.
    """
    field, dim = _by_category(probabilities)
    east, north = places(field, x, y)
    others = [other for other in field.dims if other not in (dim, *east.dims, *north.dims)]
    if several := [other for other in others if field.sizes[other] > 1]:
        raise ValueError(f"A map shows one forecast. Select one label of {several}, with .sel().")
    what = re.sub(r"^probability of | in each \S*category$", "", field.attrs.get("long_name", ""))
    field, count = field.squeeze(others).compute(), field.sizes[dim]
    levels = (np.ceil(10 / count + 0.3) + np.arange(len(_STRENGTHS))) / 10
    step = np.searchsorted(levels, (highest := field.max(dim, skipna=False)).values, "right")
    shade = np.where(step, field.fillna(0).argmax(dim).values * len(levels) + step, 0)

    hues = pyplot().get_cmap(
        cmap or ("BrBG" if _WATER.search(f"{what} {field.name}") else "RdBu_r")
    )
    ax, shades = axes(ax, (6.2, 4.8), grid=False), [_UNDECIDED]
    from matplotlib.colors import ListedColormap, Normalize

    for index, place in enumerate(np.linspace(0.08, 0.92, count)):
        hue = _MIDDLE if 2 * index + 1 == count else hues(place)[:3]
        shades += list(ramp := 1 - _STRENGTHS * (1 - np.array(hue)))
        key = ax.inset_axes((1.04, index / (count - 0.15), 0.04, 0.85 / (count - 0.15)))
        key.pcolormesh([0, 1], range(len(levels) + 1), ramp[:, None])
        key.set_yticks(range(len(levels)), map(percent, levels), size="x-small")
        key.set_ylabel(
            _THIRDS[index] if count == 3 else literal(field[dim].values[index]), size="small"
        )
        key.yaxis.set(ticks_position="right", label_position="right")
        key.set_xticks([])
    scale: Any = {"cmap": ListedColormap(shades), "norm": Normalize(-0.5, len(shades) - 0.5)}
    _, labels = draw_cells(
        ax, highest.copy(data=shade).where(highest.notnull()), east, north, scale
    )
    title = f"Most likely category\n{literal(what or field.name).replace('_', ' ')}{_when(field)}"
    name_axes(ax, title, *labels)
    return ax


def _when(field: xr.DataArray) -> str:
    """A line with the start and the lead, as far as the forecast names them."""
    roles, words = find_time_roles(field), []
    if roles.start in field.coords and not (start := field[roles.start]).ndim:
        words.append("start " + re.sub(r"[T ]00:00:00\S*|:00\.0+$", "", literal(start.values)))
    if roles.lead in field.coords and not field[roles.lead].ndim:
        lead, label = numbers(field[roles.lead])
        units = label.partition("(")[2].removesuffix(")")
        words.append(f"lead {literal(lead).removesuffix('.0')} {units}".rstrip())
    return "\n" * bool(words) + ", ".join(words)


def _by_category(probabilities: xr.Dataset | xr.DataArray) -> tuple[xr.DataArray, Any]:
    """The one variable that has categories, and their dim."""
    arrays = probabilities.values() if isinstance(probabilities, xr.Dataset) else [probabilities]
    found = [(one, dim) for one in arrays for dim in one.dims if str(dim).endswith("category")]
    if not found:
        raise ValueError("There is no dim of categories. Pass the result of `categories`.")
    if len(names := [one.name for one, _ in found]) > 1:
        raise ValueError(f"There are {names}. Choose one: probabilities[{names[0]!r}].")
    return found[0]
