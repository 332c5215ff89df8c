"""Sums, means and extremes over runs of records, in memory or a block at a time."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple

import numpy as np
import xarray as xr

from xvarscale.io.chunking import TARGET_BYTES, block_shape
from xvarscale.io.decoding import converted

RECORD = "__record__"
REDUCERS = {"sum": np.add, "mean": np.add, "maximum": np.maximum, "minimum": np.minimum}

Chunks = Mapping[Hashable, tuple[int, ...]]


class Windows(NamedTuple):
    """Runs of records, each from `first` up to `last`, and the run that each case takes."""

    which: xr.Variable  # negative: none
    first: np.ndarray
    last: np.ndarray
    dates: np.ndarray  # the records' time stamps
    lengths: np.ndarray  # and their weights in a mean
    statistic: str

    @property
    def present(self) -> xr.Variable | None:
        """Which cases have a window; None if all do."""
        return self.which >= 0 if self.which.values.min() < 0 else None


def reduced(
    windows: Windows,
    read: Callable[[np.ndarray, Chunks], xr.Variable],
    cells: Mapping[Hashable, int],
    is_lazy: bool,
) -> tuple[xr.Variable, xr.Variable]:
    """Each window's statistic along `RECORD`, and the position there of each case's.

    ``read(dates, chunks)`` gives the records of these dates, over `RECORD` and `cells`. A window
    that holds a NaN is NaN.
    """
    order = np.argsort(windows.first, kind="stable")
    first, last = windows.first[order], windows.last[order]
    # Windows that begin near each other share a block, so that a record is read twice at most.
    per_record = 8 * math.prod(cells.values()) * max(first.size / (last.max() - first[0]), 1)
    reach = max((last - first).max(), TARGET_BYTES / per_record) if is_lazy else np.inf
    groups = np.split(np.arange(first.size), np.flatnonzero(np.diff(first // reach)) + 1)
    rows, runs = [], []
    for group in groups:
        marks = np.zeros(last[group].max() - first[group[0]] + 1, int)
        np.add.at(marks, first[group] - first[group[0]], 1)
        np.add.at(marks, last[group] - first[group[0]], -1)
        rows.append(first[group[0]] + np.flatnonzero(np.cumsum(marks)))
        edges = rows[-1].searchsorted(np.stack([first[group], last[group]], axis=1))
        runs.append((edges, windows.lengths[rows[-1]]))

    chunks: dict[Hashable, tuple[int, ...]] = {}
    if is_lazy:
        from dask.array.core import normalize_chunks

        tallest = max(map(len, [*rows, *groups]))
        block = block_shape({RECORD: tallest, **cells}, 8, {}, RECORD)
        chunks = {dim: normalize_chunks(block[dim], (size,))[0] for dim, size in cells.items()}
        chunks[RECORD] = tuple(map(len, rows))
    records = read(windows.dates[np.concatenate(rows)], chunks)
    records = converted(records, 1, 0).transpose(RECORD, *cells)
    if is_lazy:
        data = records.chunk(chunks).data
        data = data.map_blocks(
            functools.partial(_reduce_block, runs, windows.statistic),
            chunks=(tuple(map(len, groups)), *data.chunks[1:]),
            meta=data._meta,
        )
    else:
        data = _reduce_block(runs, windows.statistic, records.values)
    position = np.append(np.argsort(order), -1)[windows.which.values]
    return xr.Variable(records.dims, data), xr.Variable(windows.which.dims, position)


def _reduce_block(
    runs: list[tuple[np.ndarray, np.ndarray]],
    statistic: str,
    block: np.ndarray,
    block_id: tuple[int, ...] = (0,),
) -> np.ndarray:
    edges, lengths = runs[block_id[0]]
    # With time last, each run is contiguous. reduceat needs one place past the last run's end.
    series = np.zeros((*block.shape[1:], len(block) + 1))
    series[..., :-1] = np.moveaxis(block, 0, -1)
    weights = np.append(lengths / lengths.min(), 0)
    if statistic == "mean":
        series *= weights
    values = REDUCERS[statistic].reduceat(series, edges.ravel(), axis=-1)[..., ::2]
    if statistic == "mean":
        values = values / np.add.reduceat(weights, edges.ravel())[::2]
    return np.ascontiguousarray(np.moveaxis(values, -1, 0))
