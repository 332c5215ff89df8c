"""The look that all plots share. No global setting of matplotlib is changed."""

from __future__ import annotations

import re
import textwrap
from typing import TYPE_CHECKING, Any

from xvarscale.methods import METHODS
from xvarscale.model.display import printable
from xvarscale.verbs.request import REFERENCE

if TYPE_CHECKING:
    from matplotlib.axes import Axes

GREY = "#666666"
SQUARE = (4.4, 4.5)
IDEAL: dict[str, Any] = {"color": GREY, "linewidth": 1, "linestyle": "--", "zorder": 1.8}
# Okabe and Ito's colours, which stay apart under colour blindness; the markers do so in greyscale.
RAW, CALIBRATED = "#D55E00", "#0072B2"
_ROLES = {
    "raw": (RAW, "s"),
    "calibrated": (CALIBRATED, "o"),
    "constant": ("#999999", "v"),
    REFERENCE: ("#000000", "x"),
}
_COLOURS = ("#009E73", CALIBRATED, "#56B4E9", "#CC79A7", "#E69F00", "#332288", "#999933", "#882255")
_MARKERS = "Doh^PX*p"
# As in m**3, m^3, s-1 and m3, but not in 1e-3 or CO2.
_EXPONENT = re.compile(
    r"(?:\*\*|\^)(-?\d+)(?!\.?\d)|(?<!\de)((?<=[A-Za-z])-\d|(?<=[a-zK])\d)(?!\w)"
)
_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_DEGREES = re.compile(r"\bdeg(?:rees?)?[ _]?([CF])(?:elsius|ahrenheit)?\b")


def pyplot() -> Any:
    """`matplotlib.pyplot`, or an error that names its extra."""
    try:
        import matplotlib.pyplot
    except ImportError as error:
        raise ImportError("Plots need an extra: pip install 'xvarscale[plot]'") from error
    return matplotlib.pyplot


def axes(ax: Axes | None, size: tuple[float, float] = (5.2, 4.1), grid: bool = True) -> Axes:
    """The given axes or new ones, with a light frame."""
    if ax is None:
        ax = pyplot().figure(figsize=size, layout="constrained").add_subplot()
    if grid:
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(color=GREY, alpha=0.15, linewidth=0.8)
        ax.set_axisbelow(True)
    return ax


def name_axes(ax: Axes, title: str, x: str, y: str) -> None:
    """Label the axes with text that is already `literal`.

    What has a label gets a legend above the frame, where it can cover no data.
    """
    if labels := ax.get_legend_handles_labels()[1]:
        room = 16 * ax.bbox.width / ax.figure.dpi  # in letters
        fits_one_row = sum(len(label) + 5 for label in labels) <= room
        columns = len(labels) if fits_one_row else int(room / (max(map(len, labels)) + 4)) or 1
        tight: Any = {"borderpad": 0, "columnspacing": 1, "handlelength": 1.5, "handletextpad": 0.4}
        place: Any = {"loc": "lower left", "bbox_to_anchor": (-0.015, 1), "ncols": columns}
        legend = ax.legend(frameon=False, fontsize="small", labelspacing=0.25, **place, **tight)
        legend.set_in_layout(False)  # the title makes its room
    set_title(ax, title, legend_height(ax))
    ax.set(xlabel=x, ylabel=y)


def set_title(ax: Axes, title: str, above: float) -> None:
    """A title that leaves room for a legend of that height."""
    ax.set_title(title, loc="left", fontsize="medium", fontweight="bold", pad=6 + above)


def legend_height(ax: Axes) -> float:
    """In points, with its margin."""
    legend = ax.get_legend()
    return 0 if legend is None else 6 + 72 * legend.get_window_extent().height / ax.figure.dpi


def percent(share: float, _: object = None) -> str:
    """A tick's label."""
    return f"{round(100 * share, 9) + 0:g}%".replace("-", "−")


def unit_square(ax: Axes) -> None:
    """Axes from 0 to 100%, with their diagonal."""
    ax.plot((0, 1), (0, 1), **IDEAL)
    ax.set(xlim=(0, 1), ylim=(0, 1))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_ticks([0, 0.25, 0.5, 0.75, 1])
        axis.set_major_formatter(percent)


def look(forecast: object, position: int) -> dict[str, Any]:
    """A forecast's colour, marker and label. A method's follow from its place in the registry."""
    name = str(forecast)
    index = (list(METHODS).index(name) if name in METHODS else len(METHODS) + position) % 8
    colour, marker = _ROLES.get(name, (_COLOURS[index], _MARKERS[index]))
    return {"color": colour, "marker": marker, "markersize": 4.5, "label": literal(forecast)}


def literal(text: object, longest: int = 60) -> str:
    """A user's text as matplotlib will show it unchanged: no TeX and no control characters."""
    shown = printable(text.decode(errors="replace") if isinstance(text, bytes) else str(text))
    if len(shown) > longest:
        shown = textwrap.wrap(shown + ".", longest - 1)[0] + "…"
    return shown.replace("$", r"\$")


def typeset(units: str | None) -> str:
    """Units as a book prints them, such as m³ s⁻¹ and °C; nothing for a pure number."""
    if not units or units in ("1", "unitless"):
        return ""
    raised = _EXPONENT.sub(lambda found: (found[1] or found[2]).translate(_RAISED), units)
    return literal(_DEGREES.sub(r"°\1", raised))


def with_units(words: str, units: str | None) -> str:
    """An axis label, from words that are already `literal`."""
    return f"{words} ({shown})" if (shown := typeset(units)) else words
