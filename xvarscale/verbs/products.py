"""``transform``, ``rescale``, ``quantile``, ``exceedance``, ``categories``: one distribution."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xvarscale.align.thresholds import (
    Thresholds,
    by_variable,
    find_thresholds,
    numbers,
    thresholds_in,
)
from xvarscale.cases import Data
from xvarscale.conventions.units import is_temperature
from xvarscale.engine import Block
from xvarscale.model import Model
from xvarscale.verbs.applying import Applied, apply_model, each
from xvarscale.verbs.calibration import Calibration
from xvarscale.verbs.outputs import (
    as_array,
    flags,
    float_dtype,
    gather,
    label,
    long_name,
    with_history,
)
from xvarscale.verbs.running_totals import never_falling

_QUANTITY = ("units", "standard_name")
_IDENTITY = ("standard_name", "GRIB_paramId", "GRIB_shortName", "GRIB_name", "GRIB_cfName")


def transform(data: xr.Dataset | xr.DataArray, model: Model, **options: Any) -> xr.Dataset:
    """The calibrated mean and stddev. The accessor's ``transform`` documents the arguments."""
    matched = apply_model(data, model, **options)
    outputs: dict[Any, xr.Variable] = {}
    for applied, moments in zip(matched, each(_moments, matched), strict=True):
        outputs |= moments | flags(applied, moments.values())
    return with_history(gather(data, outputs, matched), "transform", matched)


def _moments(applied: Applied) -> dict[Any, xr.Variable]:
    forecast, what = applied.forecast, long_name(applied)
    values, spread, dtype = forecast.values, forecast.spread, float_dtype(forecast.values)
    mean, stddev = applied.run(_fill_moments, [dtype, dtype])
    mean = never_falling(mean, forecast, applied.bounds)
    as_difference = {}
    if is_temperature(values.attrs.get("units")):
        as_difference = {"units_metadata": "temperature: difference"}
    if spread is None:
        about_stddev = dict.fromkeys(_IDENTITY) | {"long_name": f"calibrated stddev of {what}"}
        about_stddev |= as_difference
        return {
            f"{forecast.name}_mean": label(mean, values, applied, long_name=f"mean of {what}"),
            f"{forecast.name}_stddev": label(stddev, values, applied, **about_stddev),
        }
    if forecast.spread_is_variance:
        stddev = stddev * stddev
    units = {}
    if "units" in spread.attrs and not forecast.spread_is_variance:
        units = {"units": values.attrs.get("units", spread.attrs["units"])}
    return {
        values.name: label(mean, values, applied),
        spread.name: label(stddev, spread, applied, **units | as_difference),
    }


def _fill_moments(calibration: Calibration, slab: Block, mean: Any, stddev: Any) -> None:
    mean[...], stddev[...] = calibration.distribution(slab).moments()


def rescale(data: Data, model: Model, *, match: str = "ranks", **options: Any) -> Data:
    """``data`` with its members calibrated. The accessor's ``rescale`` documents the arguments."""
    if match not in ("ranks", "stddev"):
        raise ValueError(f"match must be 'ranks' or 'stddev', not {match!r}.")
    matched = apply_model(data, model, for_members=match == "ranks", **options)
    outputs: dict[Any, xr.Variable] = {}
    for applied, members in zip(matched, each(_members, matched), strict=True):
        outputs |= {applied.forecast.name: members, **flags(applied, [members])}
    if isinstance(data, xr.Dataset):
        return with_history(data.assign(outputs), "rescale", matched)
    members = outputs.pop(matched[0].forecast.name)
    result = xr.DataArray(members, data.coords, name=data.name, attrs=members.attrs)
    result.encoding = members.encoding
    return with_history(result.assign_coords(outputs), "rescale", matched)


def _members(applied: Applied) -> xr.Variable:
    forecast = applied.forecast
    if forecast.realization is None:
        raise ValueError(
            f"{forecast.name!r} has no members to rescale. Use `transform` or `quantile`."
        )
    dtype = float_dtype(forecast.values)
    (members,) = applied.run(Calibration.write_members, [dtype], per_member=True)
    return label(never_falling(members, forecast, applied.bounds), forecast.values, applied)


def quantile(data: Data, q: Any, model: Model, **options: Any) -> Data:
    """Calibrated quantiles. The accessor's ``quantile`` documents the arguments."""
    levels = numbers(q, "q")
    if not ((levels.values > 0) & (levels.values < 1)).all():
        raise ValueError(f"q must lie strictly between 0 and 1, as 0.9 does, but is {q!r}.")
    axis = _along(levels, levels.values[:, 0], "quantile")
    axis.attrs = {"long_name": "probability of a lower value", "units": "1"}
    matched = apply_model(data, model, **options)
    results = each(partial(_at_levels, levels=levels, product="quantile"), matched)
    outputs: dict[Any, xr.Variable] = {}
    for applied, result in zip(matched, results, strict=True):
        name, values = applied.forecast.name, applied.forecast.values
        title = f"calibrated quantile of {long_name(applied)}"
        outputs[name] = label(_along(levels, result, "quantile"), values, applied, long_name=title)
        outputs |= flags(applied, [outputs[name]])
    return _like(data, gather(data, outputs, matched, {"quantile": axis}), "quantile", matched)


def exceedance(data: Data, threshold: Any, model: Model, **options: Any) -> Data:
    """Probabilities above thresholds. The accessor's ``exceedance`` documents the arguments."""
    matched, found = _with_thresholds(data, threshold, model, "thresholds", options)
    results = each(lambda item: _at_levels(item, found[item][1], product="exceedance"), matched)
    outputs: dict[Any, xr.Variable] = {}
    coords = {}
    for applied, result in zip(matched, results, strict=True):
        (given, levels), forecast = found[applied], applied.forecast
        name = dim = "threshold" if len(matched) == 1 else f"{forecast.name}_threshold"
        if "quantile" in getattr(given, "indexes", ()):
            dim, coords["quantile"] = "quantile", given["quantile"].variable
        elif not levels.is_numbers and not levels.is_single:
            dim = f"{name}_number"
        if levels.time_of_year is None:
            coords[name] = coord = _along(levels, levels.values[:, 0].astype(float), dim)
            attrs = forecast.values.attrs
            coord.attrs = {key: attrs[key] for key in _QUANTITY if key in attrs}
            coord.attrs["long_name"] = f"threshold of {long_name(applied)}"
        probability = _probability(applied, _along(levels, result, dim), f"above {name}")
        outputs[f"{forecast.name}_exceedance"] = probability
        outputs |= flags(applied, [probability])
    return _like(data, gather(data, outputs, matched, coords), "exceedance", matched)


def categories(data: Data, edges: Any, model: Model, **options: Any) -> Data:
    """Probabilities between edges. The accessor's ``categories`` documents the arguments."""
    matched, found = _with_thresholds(data, edges, model, "edges", options)

    def above_edges(applied: Applied) -> xr.Variable:
        return _at_levels(applied, found[applied][1], product="exceedance", key="edges")

    are_alike = len({len(levels) for _, levels in found.values()}) == 1
    outputs: dict[Any, xr.Variable] = {}
    coords = {}
    result: xr.Variable
    for applied, result in zip(matched, each(above_edges, matched), strict=True):
        dim = "category" if are_alike else f"{applied.forecast.name}_category"
        about = {"long_name": "category, from the lowest"}
        coords[dim] = xr.Variable(dim, np.arange(1, len(result) + 2), about)
        above = result.data
        shares = np.concatenate([1 - above[:1], above[:-1] - above[1:], above[-1:]])
        between = xr.Variable((dim, *result.dims[1:]), shares)
        probability = _probability(applied, between, f"in each {dim}")
        outputs[f"{applied.forecast.name}_probability"] = probability
        outputs |= flags(applied, [probability])
    return _like(data, gather(data, outputs, matched, coords), "categories", matched)


def _with_thresholds(
    data: Data, thresholds: Any, model: Model, argument: str, options: dict[str, Any]
) -> tuple[list[Applied], dict[Applied, tuple[Any, Thresholds]]]:
    """The variables that have thresholds, and those as they were given and as they match."""
    matched, found = apply_model(data, model, **options), {}
    given = by_variable(thresholds, [applied.forecast.name for applied in matched], argument)
    for applied in (applied for applied in matched if applied.forecast.name in given):
        own, valid = given[applied.forecast.name], applied.calibration.method.settings.valid_time
        found[applied] = own, find_thresholds(own, applied.forecast, argument[:-1], valid)
    return list(found), found


def _probability(applied: Applied, result: xr.Variable, where: str) -> xr.Variable:
    values = applied.forecast.values
    attrs = {key: None for key in values.attrs if key not in ("grid_mapping", "cell_measures")}
    about = {"units": "1", "long_name": f"probability of {long_name(applied)} {where}"}
    return label(result, values, applied, **attrs | about)


def _along(levels: Thresholds, result: xr.Variable, dim: str) -> xr.Variable:
    """With the levels along ``dim``, unless there was only one and no list."""
    return result[0] if levels.is_single else xr.Variable((dim, *result.dims[1:]), result.data)


def _at_levels(
    applied: Applied, levels: Thresholds, *, product: str, key: str = "levels"
) -> xr.Variable:
    """A product along the levels, and then the dims of the cases."""
    forecast, operands = applied.forecast, levels.operands(key)
    fill, leading = partial(_fill_levels, product, key), {operands[key].dims[0]: len(levels)}
    (result,) = applied.run(fill, [float_dtype(forecast.values)], operands, leading=leading)
    return never_falling(result, forecast, applied.bounds) if levels.is_numbers else result


def _fill_levels(product: str, key: str, calibration: Calibration, slab: Block, out: Any) -> None:
    at_level = getattr(calibration.distribution(slab), product)
    for row, level in zip(out, thresholds_in(slab, key).astype(float), strict=True):
        row[...] = at_level(level.item() if level.size == 1 else level)


def _like(data: Data, result: xr.Dataset, verb: str, matched: list[Applied]) -> Data:
    """The result in the container that the input had."""
    if isinstance(data, xr.Dataset):
        return with_history(result, verb, matched)
    return with_history(as_array(result, next(iter(result.data_vars))), verb, matched)
