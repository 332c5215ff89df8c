"""Reading a result of ``verify`` or ``cross_validate``, and pooling its cells."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator
from typing import Any

import numpy as np
import xarray as xr

from xvarscale.plot.style import literal, look, typeset, with_units
from xvarscale.scores import SCORES
from xvarscale.verbs.request import REFERENCE

BINNED = ("binned_spread", "binned_rmse")  # over all cells already
RELIABILITY = ("forecast_probability", "observed_frequency", "probability_share", "base_rate")
ROC = ("hit_rate", "false_alarm_rate", "base_rate")
# The share of a cell's cases over which each column of those tables is a mean.
_SHARES: dict[str, Any] = {
    **dict.fromkeys(RELIABILITY[:2], lambda scores: scores["probability_share"]),
    **dict.fromkeys(RELIABILITY[2:], lambda _: 1),
    "hit_rate": lambda scores: scores["base_rate"],
    "false_alarm_rate": lambda scores: 1 - scores["base_rate"],
}


def by_variable(scores: xr.Dataset) -> list[xr.Dataset]:
    """The scores of each variable, with ``forecast`` as a dim."""
    if not isinstance(scores, xr.Dataset):
        raise TypeError(
            f"Expected the Dataset from `verify` or `cross_validate`, not {type(scores).__name__}."
        )
    if lacking := [name for name in ("forecast", "count", "weight") if name not in scores]:
        raise ValueError(f"The scores lack {lacking}. Pass the whole result of `verify`.")
    if "forecast" not in scores.dims:
        scored = [name for name in scores.data_vars if name not in ("count", "weight")]
        scores = scores[scored].expand_dims("forecast").assign(scores[["count", "weight"]])
    if "variable" not in scores.dims:
        return [scores]
    return [scores.isel(variable=index) for index in range(scores.sizes["variable"])]


def one_variable(scores: xr.Dataset, *needed: str) -> xr.Dataset:
    """The scores, which must be of one variable and have those that are ``needed``."""
    first, *others = by_variable(scores)
    if others:
        names = scores["variable"].values.tolist()
        raise ValueError(f"The scores are of {names}. Choose: scores.sel(variable={names[0]!r}).")
    if lacking := [name for name in needed if name not in first]:
        kind = SCORES.get(lacking[0])
        needs = kind.needs if kind else "thresholds" * (lacking[0] in _SHARES)
        hints = {"thresholds": "thresholds=", "edges": "edges=", "folds": "reference='climatology'"}
        raise KeyError(
            f"The scores of {forecast_name(first)!r} have no {lacking[0]!r}, only "
            f"{list(first.data_vars)}. Ask `verify` for it, with {hints.get(needs, 'scores=')}."
        )
    return first


def one_event(scores: xr.Dataset, name: str, threshold: float | None) -> tuple[xr.Dataset, str]:
    """The scores at one threshold, if the score ``name`` has any, and that event in words."""
    if "threshold" not in scores.coords or not name.startswith(("brier", "roc", "base")):
        return scores, ""
    labels = np.atleast_1d(scores["threshold"])
    found = labels if threshold is None else labels[np.isclose(labels, threshold, 1e-3, 0)]
    if not found.size or (threshold is None and found.size > 1):
        raise ValueError(f"Give threshold= one of {labels.tolist()}.")
    label = found[abs(found - (threshold or 0)).argmin()]
    if "threshold" in scores.dims:
        scores = scores.isel(threshold=labels.tolist().index(label))
    kind = scores["threshold"].attrs.get("long_name", "")
    if kind.startswith("quantile"):
        return scores, f"above the {100 * label:.3g}% quantile"
    if kind.endswith("field"):
        return scores, f"above threshold {label:g}"
    return scores, f"above {label:g} {typeset(_about(scores, 'forecast_units'))}".rstrip()


def pooled(scores: xr.Dataset, names: Collection[str], keep: Hashable | None = None) -> xr.Dataset:
    """Those of ``names`` that can be pooled, computed as if only the dim ``keep`` had been kept.

    Confidence limits come with their score, unless there are cells to pool.
    """
    weight = scores["weight"].fillna(0)
    cells = [dim for dim in weight.dims if dim != keep]

    def mean(score: xr.DataArray, share: Any = 1) -> xr.DataArray:
        return score.weighted((weight * share).fillna(0)).mean(cells) if cells else score

    is_pooled = all(scores.sizes[dim] == 1 for dim in cells)
    result = {name: scores[name].sum(cells) for name in ("count", "weight")}
    for name in (name for name in names if name in scores):
        if name in BINNED:
            result[name] = scores[name]
        elif is_pooled:
            limited = {name, f"{name}_lower", f"{name}_upper"} & {*scores}
            result |= {key: scores[key].squeeze(cells, drop=True) for key in limited}
        elif name in _SHARES:
            result[name] = mean(scores[name], _SHARES[name](scores))
        elif (score := SCORES[name].pooled(scores, mean)) is not None:
            result[name] = score
    return xr.Dataset(result, attrs=scores.attrs).compute()


def forecasts(
    scores: xr.Dataset, name: str, *, reference: bool = False
) -> Iterator[tuple[xr.Dataset, dict[str, Any]]]:
    """The scores and the look of each forecast that has the score ``name``.

    The climatology is left out where it would say nothing: it is honest by its making.
    """
    labels = scores["forecast"].values
    for position, label in enumerate(labels):
        one = scores.isel(forecast=position)
        if one[name].notnull().any() and (reference or label != REFERENCE or len(labels) == 1):
            yield one, look(label, position)


def forecast_name(scores: xr.Dataset) -> str:
    """The name of the variable that was scored."""
    return _about(scores, "variable") or _about(scores, "forecast_name")


def long_name(scores: xr.Dataset) -> str:
    """What was scored, as `literal` text."""
    return literal(_about(scores, "forecast_long_name") or forecast_name(scores))


def in_units(words: str, scores: xr.Dataset, power: int = 1) -> str:
    """A label with a power of the forecast's units."""
    units = _about(scores, "forecast_units")
    return with_units(words, typeset(units) and ("1", units, f"({units})²")[power])


def _about(scores: xr.Dataset, key: str) -> str:
    return str(scores[key].item() if key in scores.coords else scores.attrs.get(key, ""))
