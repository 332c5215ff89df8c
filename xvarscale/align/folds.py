"""Which fold holds each case out, and which folds it may train."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xvarscale.align.groups import find_groups
from xvarscale.align.periods import sample_times, start_numbers
from xvarscale.cases import Cases
from xvarscale.conventions.coordinates import flattened
from xvarscale.conventions.roles import find_time_roles


@dataclass(frozen=True, eq=False)
class Folds:
    """The folds of one variable's cases."""

    labels: np.ndarray
    codes: xr.Variable  # each case's position in `labels`
    turns: np.ndarray  # each fold's place in time; all 0 unless training runs forward
    known_from: xr.Variable  # the first turn at which each case may train

    def trains(self, fold: int, codes: Any, known_from: Any) -> Any:
        """Whether cases with these ``codes`` and ``known_from`` train the model of a fold."""
        return (codes != fold) & (known_from <= self.turns[fold])


def find_folds(cases: Cases, folds: int | str, forward: bool) -> Folds:
    """Split the cases into a number of blocks of start times, or by a label."""
    labels, codes = _by_label(cases, folds) if isinstance(folds, str) else _blocks(cases, folds)
    if not forward:
        return Folds(labels, codes, np.zeros(len(labels), int), xr.Variable((), 0))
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
    return Folds(labels, codes, np.searchsorted(openings, first_starts), known_from)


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
