"""``transform``, ``rescale``, ``quantile`` and ``exceedance``: views of one distribution."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xvarscale.align.labels import align_to
from xvarscale.cases import Data, Forecast
from xvarscale.conventions.units import conversion_between, is_temperature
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
_LEVEL = "varscale_level"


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
    levels = _levels(q, "quantile", "q")
    if not ((levels.values > 0) & (levels.values < 1)).all():
        raise ValueError(f"q must lie strictly between 0 and 1, as 0.9 does, but is {q!r}.")
    levels.attrs = {"long_name": "probability of a lower value", "units": "1"}
    matched = apply_model(data, model, **options)
    results = each(partial(_at_levels, levels=levels, product="quantile"), matched)
    outputs: dict[Any, xr.Variable] = {}
    for applied, result in zip(matched, results, strict=True):
        name, values = applied.forecast.name, applied.forecast.values
        title = f"calibrated quantile of {long_name(applied)}"
        outputs[name] = label(result, values, applied, long_name=title)
        outputs |= flags(applied, [outputs[name]])
    return _like(data, gather(data, outputs, matched, {"quantile": levels}), "quantile", matched)


def exceedance(data: Data, threshold: Any, model: Model, **options: Any) -> Data:
    """Probabilities above thresholds. The accessor's ``exceedance`` documents the arguments."""
    matched = apply_model(data, model, **options)
    names = [applied.forecast.name for applied in matched]
    if not isinstance(threshold, Mapping):
        if len(names) > 1:
            raise ValueError(
                f"Give each of {names} its thresholds, as in {{{names[0]!r}: [0, 1]}}."
            )
        threshold = {names[0]: threshold}
    if not threshold or any(name not in names for name in threshold):
        raise KeyError(f"Thresholds are for {list(threshold)}, but the forecasts are {names}.")
    matched = [item for item in matched if item.forecast.name in threshold]
    is_alone = len(matched) == 1
    dims = {one: "threshold" if is_alone else f"{one.forecast.name}_threshold" for one in matched}
    coords = {}
    for applied, dim in dims.items():
        given, values = threshold[applied.forecast.name], applied.forecast.values
        coords[dim] = levels = _thresholds(given, dim, applied.forecast)
        levels.attrs = {key: values.attrs[key] for key in _QUANTITY if key in values.attrs}
        levels.attrs["long_name"] = f"threshold of {long_name(applied)}"
        if "quantile" in getattr(given, "indexes", ()):
            coords["quantile"] = given["quantile"].variable
    results = each(lambda item: _at_levels(item, coords[dims[item]], product="exceedance"), matched)
    outputs: dict[Any, xr.Variable] = {}
    for (applied, dim), result in zip(dims.items(), results, strict=True):
        values = applied.forecast.values
        attrs = {key: None for key in values.attrs if key not in ("grid_mapping", "cell_measures")}
        about = {"units": "1", "long_name": f"probability of {long_name(applied)} above {dim}"}
        probability = label(result, values, applied, **attrs | about)
        outputs[f"{applied.forecast.name}_exceedance"] = probability
        outputs |= flags(applied, [probability])
    return _like(data, gather(data, outputs, matched, coords), "exceedance", matched)


def _levels(levels: Any, dim: str, argument: str) -> xr.Variable:
    array = np.asarray(levels)
    if array.dtype.kind not in "iuf" or array.ndim > 1 or not array.size or np.isnan(array).any():
        raise ValueError(f"{argument} must be a number or a list of numbers, not {levels!r}.")
    return xr.Variable((dim,) * array.ndim, array.astype(np.float64))


def _thresholds(threshold: Any, dim: str, forecast: Forecast) -> xr.Variable:
    """Numbers along ``dim``, or a field such as a climatological tercile, in the data's units."""
    if not isinstance(threshold, xr.DataArray):
        return _levels(threshold, dim, "threshold")
    values = forecast.values
    scale, offset = conversion_between(threshold.attrs, values.attrs, "threshold")
    if threshold.sizes.get(member := forecast.realization) == 1:
        threshold = threshold.isel({member: 0}, drop=True)
    elif member in threshold.coords and member not in threshold.dims:
        threshold = threshold.drop_vars(str(member))
    if threshold.dims in ((dim,), ("threshold",)):
        return _levels(threshold, dim, "threshold") * scale + offset
    if "quantile" in threshold.dims and "quantile" not in values.dims:  # several fields at once
        fields = [_thresholds(one, dim, forecast) for one in threshold.transpose("quantile", ...)]
        return xr.Variable.concat(fields, "quantile")
    field = align_to(threshold, values, "threshold")
    if forecast.realization in field.dims:
        raise ValueError(f"A threshold cannot vary along the member dim {forecast.realization!r}.")
    return field * scale + offset


def _at_levels(applied: Applied, levels: xr.Variable, *, product: str) -> xr.Variable:
    """A product at one level, at a field of levels, or along their own dim, which comes first."""
    forecast = applied.forecast
    dtype, has_own_dim = float_dtype(forecast.values), {*levels.dims} - {*forecast.case_dims}
    levels = levels if has_own_dim else levels.set_dims((_LEVEL, *levels.dims))
    leading = {str(levels.dims[0]): levels.shape[0]}
    (result,) = applied.run(
        partial(_fill_levels, product), [dtype], {"levels": levels}, leading=leading
    )
    if not {*levels.dims} & {*forecast.case_dims}:
        result = never_falling(result, forecast, applied.bounds)
    return result if has_own_dim else result[0]


def _fill_levels(product: str, calibration: Calibration, slab: Block, out: np.ndarray) -> None:
    at_level = getattr(calibration.distribution(slab), product)
    for row, level in zip(out, slab["levels"], strict=True):
        row[...] = at_level(level.item() if level.size == 1 else level)


def _like(data: Data, result: xr.Dataset, verb: str, matched: list[Applied]) -> Data:
    """The result in the container that the input had."""
    if isinstance(data, xr.Dataset):
        return with_history(result, verb, matched)
    return with_history(as_array(result, next(iter(result.data_vars))), verb, matched)
