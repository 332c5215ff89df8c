"""A model as text and as HTML. Neither computes anything."""

from __future__ import annotations

from collections.abc import Mapping
from html import escape

import numpy as np
import pandas as pd

from xvarscale.engine.deferred import is_lazy
from xvarscale.model.bounds import bounds_in_force
from xvarscale.model.fitted import Fitted

_TRAINING = (
    "cases",
    "realization",
    "moments",
    "sample",
    "feature",
    "groupby",
    "units",
    "trained on",
)
_MOST_OPEN, _MOST_LABELS = 3, 6
# Text inherits its colour and rules are translucent, so that any theme suits.
_STYLE = """
.xvs {max-width: 700px; line-height: 1.6}
.xvs .xvs-head {padding: 6px 0 3px; margin-bottom: 4px; border-bottom: 1px solid #8886}
.xvs .xvs-head, .xvs .xvs-soft {opacity: 0.7; font-weight: normal}
.xvs summary {display: list-item; cursor: pointer}
.xvs summary::marker {color: #888}
.xvs .xvs-title {display: inline-block; min-width: 9em; font-weight: 500}
.xvs > details > summary > .xvs-title {min-width: 10.2em; font-weight: bold}
.xvs details > details {margin-left: 1.2em}
.xvs details > dl {display: grid; grid-template-columns: 9.3em 1fr; margin: 0 0 4px 1.05em}
.xvs details > dl > * {float: none; width: auto; margin: 0; padding: 0; overflow-wrap: anywhere}
"""


def as_text(fits: Mapping[str, Fitted]) -> str:
    """The repr."""
    lines = ["<xvarscale.Model>"]
    for name, fit in fits.items():
        lines.append(printable(name))
        lines += [f"    {label:<12} {printable(text)}" for label, text in describe(fit).items()]
    return "\n".join(lines)


def as_html(fits: Mapping[str, Fitted]) -> str:
    """The notebook repr: sections that fold, in the page's own colours."""
    header = _tag("div", "xvarscale.Model", "head")
    variables = "".join(_variable(name, fit, len(fits)) for name, fit in fits.items())
    return f'<div class="xvs"><style>{_STYLE}</style>{header}{variables}</div>'


def _variable(name: str, fit: Fitted, among: int) -> str:
    facts = describe(fit)
    method = facts.pop("method")
    training = {label: facts.pop(label) for label in _TRAINING if label in facts}
    if is_lazy(fit.arrays):
        facts |= {key: str(value) for key, value in fit.settings.options.items()}
        if names := dict.fromkeys(name for name, *_ in fit.settings.predictors):
            facts["predictors"] = ", ".join(names)
        fallbacks, brief = {}, "not computed yet"
    else:
        fallbacks = _fallbacks(fit)
        brief = "; ".join(fallbacks) or "none"
    body = _section("Fitted", "", _list(facts), is_open=True)
    body += _section("Fallbacks", brief, _list(fallbacks), is_open=bool(fallbacks))
    body += _section(
        "Training", training.get("trained on", ""), _list(training), is_open=among == 1
    )
    if among == 1:  # as for `Model.parameters`
        arrays = fit.dataset()
        body += _section("Parameters", f"({len(arrays)})", arrays._repr_html_(), is_open=False)
    return _section(name, method, body, is_open=among <= _MOST_OPEN)


def _section(title: str, brief: str, body: str, *, is_open: bool) -> str:
    summary = f"<summary>{_tag('span', title, 'title')} {_tag('span', brief, 'soft')}</summary>"
    return f"<details{' open' * is_open}>{summary}{body}</details>"


def _list(facts: Mapping[str, str]) -> str:
    rows = "".join(
        _tag("dt", label, "soft") + _tag("dd", text, "text") for label, text in facts.items()
    )
    return f"<dl>{rows}</dl>"


def _tag(tag: str, text: str, kind: str) -> str:
    return f'<{tag} class="xvs-{kind}">{escape(printable(text))}</{tag}>'


def _fallbacks(fit: Fitted) -> dict[str, str]:
    """The cells that have no fit, or not the method's first choice, by the reason."""
    masks = {"untrained": np.isnan(fit.arrays["theta"]), **fit.method.fallbacks(fit.arrays)}
    masks = {why: np.broadcast_to(mask, fit.shape) for why, mask in masks.items()}
    return {why: _where(fit, mask) for why, mask in masks.items() if mask.any()}


def _where(fit: Fitted, mask: np.ndarray) -> str:
    """How many cells, and their labels along each dim that narrows them down."""
    parts = [f"{mask.sum():,} of {mask.size:,} cells"]
    for axis, dim in enumerate(fit.settings.dims):
        is_met = np.moveaxis(mask, axis, 0).reshape(mask.shape[axis], -1).any(1)
        if not is_met.all():
            index = fit.coords.indexes.get(dim, pd.RangeIndex(is_met.size))[is_met]
            labels = [
                f"{x:g}" if isinstance(x, float) else str(x).removesuffix(" 00:00:00")
                for x in index[:_MOST_LABELS]
            ]
            more = f" and {len(index) - len(labels):,} more" * (len(index) > len(labels))
            parts.append(f"{dim}: {', '.join(labels)}{more}")
    return "; ".join(parts)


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
