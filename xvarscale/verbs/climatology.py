"""``climatology``: observed quantiles, for each place and time of year."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xvarscale.align.groups import find_groups, usual_window
from xvarscale.align.intervals import central_times, with_bounds
from xvarscale.align.record import time_dims
from xvarscale.align.thresholds import OF_START, TIMES_OF_YEAR, numbers
from xvarscale.align.times import decoded, observed_times
from xvarscale.cases import Data
from xvarscale.conventions.calendars import calendar_of
from xvarscale.conventions.coordinates import Labels
from xvarscale.conventions.roles import with_labels
from xvarscale.engine.deferred import is_lazy
from xvarscale.io.decoding import readable
from xvarscale.verbs.outputs import float_dtype

_KEPT_ATTRS = ("units", "standard_name", "long_name")


def climatology(obs: Data, q: Any, groupby: str | None = None, window: int | None = None) -> Data:
    """Quantiles of the observations over time, to serve as thresholds or category edges.

    Parameters
    ----------
    obs
        Observations along time, or paired with forecasts along start and lead. Each lead then
        keeps its own quantiles. Gaps are skipped.
    q
        One probability, or a list that becomes the ``quantile`` dim.
    groupby
        ``"time.month"``, ``"time.season"`` or ``"time.dayofyear"``, of the date of the observation.
        Where a lead has no unit, it is that of the start, along a dim such as ``start_month``.
    window
        With days of the year or months: each takes all within ``window // 2``. Days have a window
        of 31 by default.

    Examples
    --------
    >>> import xvarscale
    >>> obs = xvarscale.tutorial.ensemble().obs
    >>> xvarscale.climatology(obs, [1 / 3, 2 / 3], groupby="time.month").dims
    ('quantile', 'month', 'step', 'lat', 'lon')
    """
    if not isinstance(obs, xr.Dataset | xr.DataArray):
        raise TypeError(f"obs must be a DataArray or a Dataset, not {type(obs).__name__}.")
    levels = numbers(q, "q").values.values[:, 0]
    if ((levels < 0) | (levels > 1)).any():
        raise ValueError(f"q must lie between 0 and 1, as 1/3 does, but is {q!r}.")
    field = None if groupby is None else str(groupby).rpartition(".")[2]
    if field not in TIMES_OF_YEAR and (groupby, window) != (None, None):
        choices = [f"time.{name}" for name in TIMES_OF_YEAR]
        raise ValueError(f"groupby must be one of {choices}, not {groupby!r}.")
    labelled, of_one = with_labels(obs), partial(_of_array, levels, field, window)
    if isinstance(labelled, xr.Dataset):
        dims = set(_times(labelled)[1])
        fields = {
            name: of_one(with_bounds(array, labelled))
            for name, array in labelled.data_vars.items()
            if dims <= set(array.dims) and array.dtype.kind in "fiu"
        }
        result: Any = xr.Dataset(fields)
    else:
        result = of_one(labelled)
    result = result if np.ndim(q) else result.squeeze("quantile")
    return result if is_lazy(obs) else result.compute()


def _times(obs: xr.Dataset | xr.DataArray) -> tuple[xr.Variable, tuple[Any, ...], str]:
    """The observations' times, the dims that run through the years, and a prefix for starts."""
    labels = Labels.of(obs, "the observations")
    times, prefix = observed_times(labels, labels), ""
    if times is None and labels.roles.start in labels.coords:
        times, prefix = decoded(labels.coords[labels.roles.start]), OF_START
    if times is None or not times.ndim:
        raise ValueError(
            f"None of the dims {list(obs.sizes)} of the observations has times. Give them a "
            "coordinate `time`, or use their own `quantile`."
        )
    return times, time_dims(labels, times), prefix


def _of_array(
    levels: np.ndarray, field: str | None, window: int | None, obs: xr.DataArray
) -> xr.DataArray:
    times, dims, prefix = _times(obs)
    coords: dict[str, Any] = {"quantile": levels}
    belongs = xr.Variable("varscale_group", [True]) & times.notnull()
    if field:
        if not calendar_of(times.values):
            raise ValueError(f"A climatology by {field} needs dates, but {obs.name!r} has numbers.")
        times = times if prefix else central_times(obs, times)
        known = pd.notna(times.values)
        dates = xr.DataArray(times.values[known], {"time": times.values[known]})
        groups = find_groups(dates, f"time.{field}", usual_window(f"time.{field}", window))
        table = np.zeros((len(groups.labels), *times.shape), bool)
        field = prefix + field
        table[:, known], coords[field] = groups.membership().values, groups.labels
        belongs = xr.Variable(("varscale_group", *times.dims), table)
    values = readable(obs, None, f"the observations {obs.name!r}")
    if values.chunks is not None:
        values = values.chunk({dim: -1 if dim in dims else "auto" for dim in values.dims})
    result = xr.apply_ufunc(
        partial(_quantiles, levels, len(dims), float_dtype(values)),
        values,
        belongs,
        input_core_dims=[dims, ["varscale_group", *dims]],
        output_core_dims=[["quantile", "varscale_group"]],
        dask="parallelized",
        output_dtypes=[float_dtype(values)],
        dask_gufunc_kwargs={"output_sizes": {"quantile": len(levels)}},
    ).transpose("quantile", "varscale_group", ...)
    result = result.rename(varscale_group=field) if field else result.squeeze("varscale_group")
    result.attrs = {key: values.attrs[key] for key in _KEPT_ATTRS if key in values.attrs}
    return result.assign_coords(coords).rename(obs.name)


def _quantiles(
    levels: np.ndarray, ndim: int, dtype: Any, values: np.ndarray, belongs: np.ndarray
) -> np.ndarray:
    """As `np.nanquantile` gives them, which loops over the cells in Python."""
    values, belongs = (x.reshape(*x.shape[:-ndim], -1) for x in (values, belongs))
    result = np.full((*values.shape[:-1], len(levels), belongs.shape[-2]), np.nan, dtype)
    for group, inside in enumerate(np.moveaxis(belongs, -2, 0)):
        if not (used := inside.reshape(-1, inside.shape[-1]).any(0)).any():
            continue
        sample = values[..., used]
        sample = np.sort(np.where(inside[..., used] & np.isfinite(sample), sample, np.nan))
        position = levels * np.maximum(np.isfinite(sample).sum(-1, keepdims=True) - 1, 0)
        low, high = (
            np.take_along_axis(sample, end(position).astype(int), -1) for end in (np.floor, np.ceil)
        )
        result[..., group] = low + position % 1 * (high - low)
    return result
