"""The times that a model was trained on, so that none is counted twice."""

import operator
from collections.abc import Iterable
from datetime import timedelta
from functools import reduce
from itertools import pairwise, product
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xvarscale.cases import Cases
from xvarscale.conventions.coordinates import flattened
from xvarscale.settings import Period

LONG_BREAK = timedelta(days=45)  # monthly starts are still one period


def sample_times(cases: Cases, *, or_lone: bool = False) -> xr.Variable | None:
    """What orders the samples: their start, else their valid time, else a sample dim's labels.

    With ``or_lone``, a scalar time counts too. Its samples are places, which it dates.
    """
    for times in (cases.start, cases.valid_time):
        if times is not None and (set(times.dims) & set(cases.sample) if times.ndim else or_lone):
            return times
    indexes = cases.forecast.values.xindexes
    labels = [cases.forecast.values[dim].variable for dim in cases.sample if dim in indexes]
    return labels[0] if len(cases.sample) == len(labels) == 1 else None


def start_numbers(cases: Cases) -> xr.Variable:
    """The samples' start times, numbered in order."""
    times = sample_times(cases)
    if times is None:
        dims = cases.sample[:1]
        shape = [cases.forecast.values.sizes[dim] for dim in dims]
        return xr.Variable(dims, np.arange(np.prod(shape, dtype=int)).reshape(shape))
    times = times.isel({dim: 0 for dim in times.dims if dim not in cases.sample})
    flat = pd.Index(times.values.ravel())
    is_in_order = flat.is_monotonic_increasing and flat.is_unique  # which spares the hashing
    numbers = np.arange(len(flat)) if is_in_order else flat.factorize(sort=True)[0]
    return xr.Variable(times.dims, np.maximum(numbers, 0).reshape(times.shape))


def training_periods(cases: Cases) -> tuple[Period, ...]:
    """The times of the forecasts that have an observation, if the samples have times."""
    times = sample_times(cases, or_lone=True)
    if times is None:
        return ()
    valid = cases.valid_time
    both = [times] if valid is None or valid is times else [times, valid]
    columns = _observed_only(both, cases.has_observation)
    are_orderable = (c.dtype.kind in "Miuf" or hasattr(c[0], "isoformat") for c in columns)
    if not columns[0].size or not all(are_orderable):
        return ()
    runs = ([column[run] for column in columns] for run in _runs(columns[0]))
    return tuple(tuple(end for times in run for end in _ends(times)) for run in runs)


def _observed_only(times: list[xr.Variable], is_observed: xr.Variable | None) -> list[np.ndarray]:
    """The times side by side, flat, where all are known and have an observation."""
    columns = flattened(*times) if is_observed is None else flattened(*times, is_observed)
    masks = [] if is_observed is None else [columns.pop()]
    keep = reduce(operator.and_, [*masks, *map(pd.notna, columns)])
    return columns if keep.all() else [column[keep] for column in columns]


def _runs(starts: np.ndarray) -> list[Any]:
    """Indices of the starts between long breaks, such as those of one date's reforecasts."""
    if starts.dtype.kind not in "MO":
        return [slice(None)]
    ticks = _ticks(starts)
    if (ticks[1:] < ticks[:-1]).any():
        order = np.argsort(ticks, kind="stable")
        return [order[run] for run in _runs(starts[order])]
    longest: Any = LONG_BREAK
    steps = ticks[1:] - ticks[:-1]
    if starts.dtype.kind == "M":  # unsigned, as centuries of nanoseconds overflow
        tick = np.timedelta64(1, np.datetime_data(starts.dtype))  # type: ignore[arg-type]
        steps, longest = steps.view(np.uint64), int(np.timedelta64(LONG_BREAK) // tick)
    edges = [0, *1 + np.flatnonzero(steps > longest), len(starts)]
    return [slice(*ends) for ends in pairwise(edges)]


def _ticks(times: np.ndarray) -> np.ndarray:
    """datetime64 as integers, which NumPy compares several times faster."""
    return times.view(np.int64) if times.dtype.kind == "M" else times


def _ends(times: np.ndarray) -> list[Any]:
    """The first and the last, as plain numbers or ISO dates."""
    ends = times[[_ticks(times).argmin(), _ticks(times).argmax()]]
    if ends.dtype.kind == "O":
        return [end.isoformat() for end in ends]
    return (np.datetime_as_string(ends, "s") if ends.dtype.kind == "M" else ends).tolist()


def join_periods(name: str, periods: Iterable[Period]) -> tuple[Period, ...]:
    """The distinct periods, in order."""
    try:
        return tuple(sorted(set(periods)))
    except TypeError:
        raise ValueError(
            f"The training times of {name!r} are dates in one fit and numbers in another. "
            "Label both alike."
        ) from None


def share_times(ours: Iterable[Period], theirs: Iterable[Period]) -> bool:
    """Whether two periods share both starts and valid times: a start may verify one lead a day."""
    return any(
        all(a[i] <= b[i + 1] and b[i] <= a[i + 1] for i in range(0, min(len(a), len(b)), 2))
        for a, b in product(ours, theirs)
        if (type(a[0]) is str) == (type(b[0]) is str)
    )
