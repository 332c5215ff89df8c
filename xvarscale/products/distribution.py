"""Products of the calibrated Gaussian: its moments, quantiles and probabilities."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xvarscale.inputs.labels import align_to
from xvarscale.inputs.units import conversion
from xvarscale.kernels.moments import Source
from xvarscale.kernels.predict import Rule, predict
from xvarscale.model import Model
from xvarscale.model.attaching import Data
from xvarscale.products.applying import Application, applications
from xvarscale.products.outputs import (
    as_array,
    flags,
    float_dtype,
    gather,
    label,
    long_name,
    with_history,
)


def transform(data: xr.Dataset | xr.DataArray, model: Model, **options: Any) -> xr.Dataset:
    """The calibrated mean and stddev. The accessor's ``transform`` documents the arguments."""
    matched = list(applications(data, model, **options))
    outputs: dict[Any, xr.Variable] = {}
    for application in matched:
        moments = _moments(application)
        outputs |= moments | flags(application, moments.values())
    return with_history(gather(data, outputs, matched), "transform", matched)


def _moments(application: Application) -> dict[Any, xr.Variable]:
    forecast, what = application.forecast, long_name(application)
    values, spread, dtype = forecast.values, forecast.spread, float_dtype(forecast.values)
    mean, stddev = application.run(partial(predict, dtype=dtype), [dtype, dtype])
    if spread is None:
        about_stddev = {"long_name": f"calibrated stddev of {what}", "standard_name": None}
        return {
            f"{forecast.name}_mean": label(mean, values, application, long_name=f"mean of {what}"),
            f"{forecast.name}_stddev": label(stddev, values, application, **about_stddev),
        }
    if forecast.spread_is_variance:
        stddev = stddev * stddev
    units = {}
    if "units" in spread.attrs and not forecast.spread_is_variance:
        units = {"units": values.attrs.get("units", spread.attrs["units"])}
    return {
        values.name: label(mean, values, application),
        spread.name: label(stddev, spread, application, **units),
    }


def quantile(data: Data, q: Any, model: Model, **options: Any) -> Data:
    """Calibrated quantiles. The accessor's ``quantile`` documents the arguments."""
    from scipy.special import ndtri

    levels = _levels(q, "quantile", "q")
    if not ((levels.values > 0) & (levels.values < 1)).all():
        raise ValueError(f"q must lie strictly between 0 and 1, as 0.9 does, but is {q!r}.")
    levels.attrs = {"long_name": "probability of a lower value", "units": "1"}
    normal = xr.Variable(levels.dims, ndtri(levels.values))
    matched = list(applications(data, model, **options))
    outputs: dict[Any, xr.Variable] = {}
    for application in matched:
        name, values = application.forecast.name, application.forecast.values
        result = _from_gaussian(_quantile, application, normal)
        title = f"calibrated quantile of {long_name(application)}"
        outputs[name] = label(result, values, application, long_name=title)
        outputs |= flags(application, [outputs[name]])
    return _like(data, gather(data, outputs, matched, {"quantile": levels}), "quantile", matched)


def exceedance(data: Data, threshold: Any, model: Model, **options: Any) -> Data:
    """Probabilities above thresholds. The accessor's ``exceedance`` documents the arguments."""
    matched = list(applications(data, model, **options))
    names = [application.forecast.name for application in matched]
    if not isinstance(threshold, Mapping):
        if len(names) > 1:
            raise ValueError(
                f"Give each of {names} its thresholds, as in {{{names[0]!r}: [0, 1]}}."
            )
        threshold = {names[0]: threshold}
    if not threshold or any(name not in names for name in threshold):
        raise KeyError(f"Thresholds are for {list(threshold)}, but the forecasts are {names}.")
    matched = [item for item in matched if item.forecast.name in threshold]
    outputs: dict[Any, xr.Variable] = {}
    coords = {}
    for application in matched:
        name, values = application.forecast.name, application.forecast.values
        dim = "threshold" if len(matched) == 1 else f"{name}_threshold"
        coords[dim] = levels = _thresholds(threshold[name], dim, values)
        levels.attrs = {key: values.attrs[key] for key in _QUANTITY if key in values.attrs}
        levels.attrs["long_name"] = f"threshold of {long_name(application)}"
        outputs[f"{name}_exceedance"] = result = label(
            _from_gaussian(_exceedance, application, levels),
            values,
            application,
            **{key: None for key in values.attrs if key not in ("grid_mapping", "cell_measures")}
            | {"units": "1", "long_name": f"probability of {long_name(application)} above {dim}"},
        )
        outputs |= flags(application, [result])
    return _like(data, gather(data, outputs, matched, coords), "exceedance", matched)


_QUANTITY = ("units", "standard_name")


def _levels(levels: Any, dim: str, argument: str) -> xr.Variable:
    array = np.asarray(levels)
    if array.dtype.kind not in "iuf" or array.ndim > 1 or not array.size or np.isnan(array).any():
        raise ValueError(f"{argument} must be a number or a list of numbers, not {levels!r}.")
    return xr.Variable((dim,) * array.ndim, array.astype(np.float64))


def _thresholds(threshold: Any, dim: str, values: xr.DataArray) -> xr.Variable:
    """Numbers along ``dim``, or a field such as a climatological tercile, in the data's units."""
    if not isinstance(threshold, xr.DataArray):
        return _levels(threshold, dim, "threshold")
    scale, offset = conversion(threshold.attrs.get("units"), values.attrs.get("units"), "threshold")
    if threshold.dims in ((dim,), ("threshold",)):
        return _levels(threshold, dim, "threshold") * scale + offset
    return align_to(threshold, values, "threshold") * scale + offset


def _from_gaussian(
    function: Callable[..., np.ndarray], application: Application, levels: xr.Variable
) -> xr.Variable:
    """``function(levels, location, scale, lower, upper)``, with any dim of levels first."""
    dtype = float_dtype(application.forecast.values)
    location, scale = application.run(_uncensored, [np.float64, np.float64])
    result = xr.apply_ufunc(
        partial(function, dtype=dtype),
        *(levels.to_base_variable(), location, scale, *application.limits()),
        dask="parallelized",
        output_dtypes=[dtype],
        keep_attrs=False,
    )
    return result.transpose(..., *location.dims)


def _uncensored(source: Source, table: np.ndarray, group: Any, rule: Rule) -> list[np.ndarray]:
    unbounded = rule._replace(lower=-np.inf, upper=np.inf)
    return predict(source, table, group, unbounded, np.dtype(np.float64))


def _quantile(
    normal: np.ndarray, location: np.ndarray, scale: np.ndarray, lower: Any, upper: Any, dtype: Any
) -> np.ndarray:
    return np.clip(location + normal * scale, lower, upper).astype(dtype, copy=False)


def _exceedance(
    level: np.ndarray, location: np.ndarray, scale: np.ndarray, lower: Any, upper: Any, dtype: Any
) -> np.ndarray:
    from scipy.special import ndtr

    with np.errstate(divide="ignore", invalid="ignore"):
        probability = np.where(scale == 0, location > level, ndtr((location - level) / scale))
    censored = np.where(level < lower, 1, np.where(level >= upper, 0, probability))
    return np.where(np.isnan(scale + level), np.nan, censored).astype(dtype, copy=False)


def _like(data: Data, result: xr.Dataset, verb: str, matched: list[Application]) -> Data:
    """The result in the container that the input had."""
    if isinstance(data, xr.Dataset):
        return with_history(result, verb, matched)
    return with_history(as_array(result, next(iter(result.data_vars))), verb, matched)
