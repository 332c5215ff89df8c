"""The look that all plots share. No global setting of matplotlib is changed."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING, Any

from xvarscale.model.display import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

GREY = "#666666"
IDEAL: dict[str, Any] = {"color": GREY, "linewidth": 1, "linestyle": "--", "zorder": 1.8}
# Okabe and Ito's colours, which stay apart under colour blindness; the markers do so in greyscale.
_LOOKS = {
    "raw": ("#D55E00", "s"),
    "calibrated": ("#0072B2", "o"),
    "constant": ("#888888", "v"),
    "auto": ("#56B4E9", "h"),
    "nll": ("#0072B2", "o"),
    "ratio": ("#009E73", "D"),
    "emos": ("#CC79A7", "^"),
}
_OTHER_LOOKS = (("#E69F00", "P"), ("#56B4E9", "X"), ("#000000", "*"))
RAW, CALIBRATED = _LOOKS["raw"][0], _LOOKS["calibrated"][0]


def pyplot() -> Any:
    """`matplotlib.pyplot`, or an error that names its extra."""
    try:
        import matplotlib.pyplot
    except ImportError as error:
        raise ImportError("Plots need an extra: pip install 'xvarscale[plot]'") from error
    return matplotlib.pyplot


def axes(ax: Axes | None, size: tuple[float, float] = (5.2, 3.9), grid: bool = True) -> Axes:
    """The given axes or new ones, with a light frame."""
    if ax is None:
        ax = pyplot().figure(figsize=size, layout="constrained").add_subplot()
    if grid:
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(color=GREY, alpha=0.15, linewidth=0.8)
        ax.set_axisbelow(True)
    return ax


def name_axes(ax: Axes, title: str, x: str, y: str) -> None:
    """Label the axes with text that is already `literal`."""
    ax.set_title(title, loc="left", fontsize="medium", fontweight="bold")
    ax.set_xlabel(x)
    ax.set_ylabel(y)


def legend(ax: Axes, **options: Any) -> None:
    """A legend without a box."""
    ax.legend(frameon=False, fontsize="small", **options)


def look(forecast: object, position: int) -> dict[str, Any]:
    """A forecast's colour, marker and label, which are the same in every plot."""
    colour, marker = _LOOKS.get(str(forecast), _OTHER_LOOKS[position % len(_OTHER_LOOKS)])
    return {"color": colour, "marker": marker, "markersize": 4.5, "label": literal(forecast)}


def literal(text: object, longest: int = 60) -> str:
    """A user's text as matplotlib will show it unchanged: no TeX and no control characters."""
    shown = printable(text.decode(errors="replace") if isinstance(text, bytes) else str(text))
    if len(shown) > longest:
        shown = textwrap.wrap(shown + ".", longest - 1)[0] + "…"
    return shown.replace("$", r"\$")


def with_units(words: str, units: str | None) -> str:
    """An axis label, from words that are already `literal`."""
    return f"{words} ({literal(units)})" if units and units not in ("1", "unitless") else words
