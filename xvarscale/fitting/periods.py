"""The times that a model was trained on, so that none is counted twice."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xvarscale.forecast import Pair
from xvarscale.model.settings import Period


def sample_times(pair: Pair) -> xr.Variable | None:
    """What orders the samples: their start, else their valid time, else a sample dim's labels."""
    for times in (pair.start, pair.valid_time):
        if times is not None and set(times.dims) & set(pair.sample):
            return times
    indexes = pair.forecast.values.xindexes
    labels = [pair.forecast.values[dim].variable for dim in pair.sample if dim in indexes]
    return labels[0] if len(pair.sample) == len(labels) == 1 else None


def start_numbers(pair: Pair) -> xr.Variable:
    """The samples' start times, numbered in order."""
    times = sample_times(pair)
    if times is None:
        dims = pair.sample[:1]
        shape = [pair.forecast.values.sizes[dim] for dim in dims]
        return xr.Variable(dims, np.arange(np.prod(shape, dtype=int)).reshape(shape))
    times = times.isel({dim: 0 for dim in times.dims if dim not in pair.sample})
    numbers, _ = pd.factorize(times.values.ravel(), sort=True)
    return xr.Variable(times.dims, np.maximum(numbers, 0).reshape(times.shape))


def training_periods(pair: Pair) -> tuple[Period, ...]:
    """The times of the forecasts that have an observation, if the samples have times."""
    times = sample_times(pair)
    starts = _span(pair, times)
    if not starts:
        return ()
    return (starts + (() if times is pair.valid_time else _span(pair, pair.valid_time)),)


def _span(pair: Pair, times: xr.Variable | None) -> Period:
    if times is None:
        return ()
    values = times.values
    if pair.has_observation is not None:
        sizes = dict(times.sizes) | dict(pair.has_observation.sizes)
        values = times.set_dims(sizes).values[pair.has_observation.set_dims(sizes).values]
    values = values[~pd.isnull(values)]
    if not values.size or not (values.dtype.kind in "Miuf" or hasattr(values.flat[0], "isoformat")):
        return ()
    return _plain(values.min()), _plain(values.max())


def _plain(time: Any) -> Any:
    if isinstance(time, np.datetime64):
        return str(np.datetime_as_string(time, "s"))
    return time.item() if isinstance(time, np.number) else time.isoformat()


def join_periods(name: str, periods: Iterable[Period]) -> tuple[Period, ...]:
    """The periods in order; an error if two overlap."""
    try:
        ordered = sorted(periods)
        overlap = next(_overlaps(ordered), None)
    except TypeError:
        raise ValueError(
            f"The training times of {name!r} are dates in one fit and numbers in another. "
            "Label both alike."
        ) from None
    if overlap:
        earlier, later = overlap
        raise ValueError(
            f"The training periods of {name!r} overlap: {earlier[0]} to {earlier[1]}, and "
            f"{later[0]} to {later[1]}. Leave out the times that the model has already seen."
        )
    return tuple(ordered)


def _overlaps(ordered: list[Period]) -> Iterator[tuple[Period, Period]]:
    """Periods that share both starts and valid times: a start may verify one lead a day."""
    running: list[Period] = []
    for later in ordered:
        running = [earlier for earlier in running if later[0] <= earlier[1]]
        for earlier in running:
            are_comparable = len(earlier) == len(later) == 4
            if not (are_comparable and (earlier[3] < later[2] or later[3] < earlier[2])):
                yield earlier, later
        running.append(later)
