"""Which fold holds each case out, and which folds it may train."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xvarscale.align.case_labels import times_of
from xvarscale.align.groups import find_groups
from xvarscale.align.periods import sample_times, start_numbers
from xvarscale.cases import Cases, Forecast
from xvarscale.conventions import calendars
from xvarscale.conventions.coordinates import flattened, joint_sizes
from xvarscale.conventions.roles import find_time_roles, holds_dates
from xvarscale.settings import HeldOut, Settings


@dataclass(frozen=True, eq=False)
class Folds:
    """The folds of one variable's cases."""

    labels: np.ndarray
    codes: xr.Variable  # each case's position in `labels`
    turns: np.ndarray  # each fold's place in time; all 0 unless training runs forward
    known_from: xr.Variable  # the first turn at which each case may train
    verifies_with: np.ndarray  # over (set, fold): the folds of each set of cases
    sets: xr.Variable  # each case's set, whose observations none of its folds may train on

    def trains(self, fold: int, sets: Any, known_from: Any) -> Any:
        """Whether cases with these ``sets`` and ``known_from`` train the model of a fold."""
        return ~self.verifies_with[sets, fold] & (known_from <= self.turns[fold])


def find_folds(
    cases: Cases, folds: int | str, forward: bool, *, keeps_apart: bool = False
) -> Folds:
    """Split the cases into a number of blocks of start times, or by a label.

    ``keeps_apart`` also leaves out of a fold's training the cases that share a valid time with it.
    """
    labels, codes = _by_label(cases, folds) if isinstance(folds, str) else _blocks(cases, folds)
    sets = np.eye(len(labels), dtype=bool), codes
    if keeps_apart and cases.valid_time is not None:
        sets = _by_valid_time(cases.valid_time, codes, len(labels))
    if not forward:
        return Folds(labels, codes, np.zeros(len(labels), int), xr.Variable((), 0), *sets)
    start, valid = _start_and_valid_times(cases)
    starts, folds_of_starts = flattened(start, codes)
    known = ~pd.isnull(starts)
    first_starts = np.array(
        [starts[known & (folds_of_starts == k)].min() for k in np.unique(codes)]
    )
    openings = np.sort(first_starts)
    verified = xr.Variable(valid.dims, _turn_after(openings, valid.values, "left"))
    issued = xr.Variable(start.dims, _turn_after(openings, start.values, "right"))
    known_from = verified.where(verified > issued, issued)
    if known_from.values.min() == len(labels):
        raise ValueError(
            f"No case of {cases.forecast.name!r} has verified by the start of the last fold. Use "
            "more folds, or forward=False."
        )
    return Folds(labels, codes, np.searchsorted(openings, first_starts), known_from, *sets)


def _by_valid_time(valid: xr.Variable, codes: xr.Variable, count: int) -> tuple[Any, xr.Variable]:
    sizes, (times, folds) = joint_sizes(valid, codes), flattened(valid, codes)
    time, distinct = pd.factorize(times, use_na_sentinel=False)
    has_fold = np.zeros((len(distinct), count), bool)
    has_fold[time, folds] = True
    verifies_with, sets = np.unique(has_fold, axis=0, return_inverse=True)
    return verifies_with, xr.Variable(
        tuple(sizes), sets.ravel()[time].reshape(tuple(sizes.values()))
    )


def held_out(cases: Cases, folds: Folds) -> tuple[HeldOut, ...]:
    """The fold of each start or, where that does not settle it, of each start and valid time."""
    for by_valid_time in False, True:
        if (keys := _keys(cases.forecast, cases.sample, by_valid_time)) is not None:
            rows = pd.DataFrame(dict(enumerate(flattened(*keys, folds.codes)))).dropna()
            if not (rows := rows.drop_duplicates()).duplicated([0, 1]).any():
                return tuple(rows.itertuples(index=False, name=None))
    raise ValueError(
        f"The folds of {cases.forecast.name!r} cannot be found again from its start and valid "
        f"times. Label {list(cases.sample)} with the start times, and choose folds by those."
    )


def folds_of(forecast: Forecast, settings: Settings) -> xr.Variable:
    """Each case's fold in a model from ``cross_fit``; one past the last for a new case."""
    starts, valids, folds = map(np.array, zip(*settings.held_out, strict=True))
    if (keys := _keys(forecast, settings.sample, bool(valids.any()))) is None:
        raise ValueError(
            f"{forecast.name!r} needs its start times, by which a model from `cross_fit` finds "
            "the fit that did not see them. Keep those coordinates."
        )
    sizes, known = joint_sizes(*keys), pd.MultiIndex.from_arrays([starts, valids])
    found = known.get_indexer(pd.MultiIndex.from_arrays(flattened(*keys)))
    return xr.Variable(
        tuple(sizes), np.append(folds, settings.folds or 0)[found].reshape(tuple(sizes.values()))
    )


def _keys(forecast: Forecast, sample: tuple[str, ...], by_valid_time: bool) -> Any:
    """Each case's start, and its valid time or else 0, as numbers; None if they are unknown."""
    start, valid = times_of(forecast)
    labels = [forecast.values.coords.variables.get(dim) for dim in sample[:1]]
    start = next((times for times in (start, valid, *labels) if times is not None), None)
    keys = start, valid if by_valid_time else xr.Variable((), 0.0)
    if any(key is None or not (holds_dates(key) or key.dtype.kind in "iuf") for key in keys):
        return None
    return [_as_floats(key) for key in keys if key is not None]


def _as_floats(times: xr.Variable) -> xr.Variable:
    values = calendars.stamps(times.values) if holds_dates(times) else times.values
    return xr.Variable(times.dims, values.astype(float))


def _turn_after(openings: np.ndarray, times: np.ndarray, side: Any) -> np.ndarray:
    """The first fold that opens at or after each time (``"left"``), or after it (``"right"``)."""
    turns, known = np.full(times.shape, len(openings)), ~pd.isnull(times)
    turns[known] = np.searchsorted(openings, times[known], side)
    return turns


def _by_label(cases: Cases, label: str) -> tuple[np.ndarray, xr.Variable]:
    groups, name = find_groups(cases.forecast.values, label, None), cases.forecast.name
    dims = set(groups.codes.dims)
    if not dims & set(cases.sample) or not dims <= set(cases.forecast.case_dims):
        raise ValueError(
            f"folds={label!r} must vary along the sample dims {list(cases.sample)} of {name!r}, as "
            f"'time.year' does, but it has the dims {list(groups.codes.dims)}."
        )
    if len(groups.labels) < 2:
        raise ValueError(
            f"All cases of {name!r} have {label} = {groups.labels.tolist()}, which is one fold. "
            "Give a number of folds, or a finer label."
        )
    return groups.labels, groups.codes


def _blocks(cases: Cases, count: Any) -> tuple[np.ndarray, xr.Variable]:
    """Blocks with equal numbers of the start times that have observations."""
    if isinstance(count, bool) or not isinstance(count, int | np.integer) or count < 2:
        raise ValueError(
            f"folds must be a whole number from 2, or a label such as 'time.year', not {count!r}."
        )
    numbers = start_numbers(cases)
    observed = xr.Variable((), True) if cases.has_observation is None else cases.has_observation
    starts, is_observed = flattened(numbers, observed)
    starts = np.flatnonzero(np.bincount(starts[is_observed]))
    if len(starts) < count:
        raise ValueError(
            f"{cases.forecast.name!r} has {len(starts)} start times with observations, too few for "
            f"{count} folds. Ask for fewer folds; it takes at least two start times."
        )
    later_blocks = [block[0] for block in np.array_split(starts, count)[1:]]
    codes = np.searchsorted(later_blocks, numbers.values, "right")
    return np.arange(1, count + 1), xr.Variable(numbers.dims, codes)


def _start_and_valid_times(cases: Cases) -> tuple[xr.Variable, xr.Variable]:
    if cases.start is not None and cases.valid_time is not None:
        return cases.start, cases.valid_time
    if find_time_roles(cases.forecast.values).lead is not None:
        raise ValueError(
            f"forward=True needs both the start and the valid times of {cases.forecast.name!r}. "
            "Give it a start-time coordinate, and pass valid_time=."
        )
    times = sample_times(cases)  # without leads, the order of the cases is all there is to know
    times = start_numbers(cases) if times is None else times
    return times, times
