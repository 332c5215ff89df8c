"""A model as text and as HTML. Neither computes anything."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from html import escape

import numpy as np

from xvarscale.engine.deferred import is_lazy
from xvarscale.model.bounds import bounds_in_force
from xvarscale.model.fitted import Fitted


def as_text(fits: Mapping[str, Fitted]) -> str:
    """The repr."""
    lines = ["<xvarscale.Model>"]
    for name, fit in fits.items():
        lines.append(printable(name))
        lines += [f"    {label:<12} {printable(text)}" for label, text in describe(fit).items()]
    return "\n".join(lines)


def as_html(fits: Mapping[str, Fitted]) -> str:
    """The notebook repr: a row per fact and a column per variable."""
    facts = [describe(fit) for fit in fits.values()]
    labels = dict.fromkeys(label for column in facts for label in column)
    header = _row("th", "xvarscale.Model", fits)
    body = "".join(_row("td", label, (f.get(label, "") for f in facts)) for label in labels)
    return f"<table><thead>{header}</thead><tbody>{body}</tbody></table>"


def _row(tag: str, label: str, cells: Iterable[str]) -> str:
    left = 'style="text-align: left"'
    texts = "".join(f"<{tag} {left}>{escape(printable(text))}</{tag}>" for text in cells)
    return f"<tr><th {left}>{label}</th>{texts}</tr>"


def printable(text: str) -> str:
    """Text with its control characters spelled out, so that a terminal does not obey them."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


def describe(fit: Fitted) -> dict[str, str]:
    """The facts worth a line each."""
    settings, lazy = fit.settings, is_lazy(fit.arrays)
    sizes = dict(zip(settings.dims, fit.shape, strict=True))
    members = f"{settings.realization}: {settings.ensemble_size}" if settings.realization else ""
    groups = f"{settings.groupby}: {fit.shape[0]}" if settings.groupby else ""
    bounds = settings.bounds if settings.bounds_named else None
    bounds = bounds if lazy else bounds_in_force(settings, fit.arrays)
    own = {} if lazy else fit.method.describe(fit.arrays)
    facts = {
        "method": own.pop("method", settings.method) + ", weighted" * settings.weighted,
        "theta": "not computed yet" if lazy else _describe_theta(fit.variable("theta").values),
        **own,
        "cases": "" if lazy or "count" not in fit.names else _describe_cases(fit),
        "realization": members,
        "moments": f"{settings.mean}, {settings.spread}" if settings.mean else "",
        "sample": ", ".join(settings.sample),
        "feature": ", ".join(f"{dim}: {sizes[dim]}" for dim in settings.feature) or "none (pooled)",
        "groupby": groups + (f", window {settings.window}" if settings.window else ""),
        "units": settings.units or "",
        "bounds": str(bounds or ""),
        "cross-fitted": f"{settings.folds} folds" if settings.folds else "",
        "trained on": describe_periods(settings.periods),
    }
    return {label: text for label, text in facts.items() if text}


def _describe_theta(theta: np.ndarray) -> str:
    known = theta[~np.isnan(theta)]
    if theta.size == 1 or not known.size:
        return f"{theta.flat[0]:.8g}"
    text = f"median {np.median(known):.4g}, from {known.min():.4g} to {known.max():.4g}"
    untrained = theta.size - known.size
    return text + (f"; {untrained:,} of {theta.size:,} cells untrained" if untrained else "")


def _describe_cases(fit: Fitted) -> str:
    repeats = (fit.settings.window or 1) // 2 * 2 + 1  # a case is in every window that covers it

    def total(counts: np.ndarray) -> int:
        return int(np.broadcast_to(counts, fit.shape).sum()) // repeats

    totals = {why: total(counts) for why, counts in fit.method.left_out(fit.arrays).items()}
    left_out = ", ".join(f"{number:,} {why}" for why, number in totals.items() if number)
    return f"{total(fit.arrays['count']):,} used" + (f"; left out: {left_out}" if left_out else "")


def describe_periods(periods: tuple) -> str:
    """The first and last start."""
    if not periods:
        return ""
    ends = periods[0][0], max(period[1] for period in periods)
    first, last = (str(end).removesuffix("T00:00:00") for end in ends)
    return f"{first} to {last}"
