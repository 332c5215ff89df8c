"""Reading a result of ``verify`` or ``cross_validate``, and pooling its cells."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator
from typing import Any

import xarray as xr

from xvarscale.plot.style import literal, look, with_units
from xvarscale.scores import SCORES

BINNED = ("binned_spread", "binned_rmse")  # over all cells already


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
        raise KeyError(
            f"The scores of {forecast_name(first)!r} have no {lacking[0]!r}, only "
            f"{list(first.data_vars)}. Ask `verify` for it, with scores=."
        )
    return first


def pooled(scores: xr.Dataset, names: Collection[str], keep: Hashable | None = None) -> xr.Dataset:
    """Those of ``names`` that can be pooled, computed as if only the dim ``keep`` had been kept."""
    weight = scores["weight"].fillna(0)
    cells = [dim for dim in weight.dims if dim != keep]

    def mean(score: xr.DataArray) -> xr.DataArray:
        return score.weighted(weight).mean(cells) if cells else score

    is_pooled = all(scores.sizes[dim] == 1 for dim in cells)
    result = {name: scores[name].sum(cells) for name in ("count", "weight")}
    for name in (name for name in names if name in scores):
        if name in BINNED:
            result[name] = scores[name]
        elif (
            score := mean(scores[name]) if is_pooled else SCORES[name].pooled(scores, mean)
        ) is not None:
            result[name] = score
    return xr.Dataset(result, attrs=scores.attrs).compute()


def forecasts(scores: xr.Dataset) -> Iterator[tuple[xr.Dataset, dict[str, Any]]]:
    """Each forecast's scores, and its look."""
    for position, name in enumerate(scores["forecast"].values):
        yield scores.isel(forecast=position), look(name, position)


def forecast_name(scores: xr.Dataset) -> str:
    """The name of the variable that was scored."""
    return _about(scores, "variable") or _about(scores, "forecast_name")


def long_name(scores: xr.Dataset) -> str:
    """What was scored, as `literal` text."""
    return literal(_about(scores, "forecast_long_name") or forecast_name(scores))


def in_units(words: str, scores: xr.Dataset, power: int = 1) -> str:
    """A label with a power of the forecast's units."""
    units = _about(scores, "forecast_units")
    return with_units(words, units and ("1", units, f"({units})²")[power])


def _about(scores: xr.Dataset, key: str) -> str:
    return str(scores[key].item() if key in scores.coords else scores.attrs.get(key, ""))
