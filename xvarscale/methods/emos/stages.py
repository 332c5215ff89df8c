"""The two stages of a fit, on fields stacked over (field, cell, case)."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xvarscale.kernels.threads import run_in_threads
from xvarscale.methods.emos.cases import Cases
from xvarscale.methods.emos.layout import Timetable
from xvarscale.methods.emos.limits import Bounds
from xvarscale.methods.emos.pooling import Pool
from xvarscale.methods.emos.tuning import tune

PARAMETERS = ("intercept", "slope", "floor", "theta")
BLOCK_CASES = 2**18  # fitted at a time by one thread


class Pools(NamedTuple):
    """The pool of each group, and the parameters for a cell never seen."""

    groups: list[Pool | None]
    unseen: np.ndarray


def learn_pools(fields: np.ndarray, timetable: Timetable, bounds: Bounds, threads: int) -> Pools:
    """Tune on the sampled cells. A group that has no case in them takes the pool of all cases."""
    starts = timetable.starts
    overall = tune(Cases.of(fields), starts, bounds)

    def tune_group(group: int) -> Pool | None:
        members = timetable.members(group)
        return tune(Cases.of(fields[..., members]), starts[members], bounds) or overall

    groups = [overall]
    if timetable.membership is not None:
        groups = run_in_threads(tune_group, range(timetable.group_count), threads)
    return Pools(groups, overall.unseen if overall else np.full(len(PARAMETERS), np.nan))


def calibrate_cells(
    read: Callable[[np.ndarray], np.ndarray],
    count: int,
    pools: Pools,
    timetable: Timetable,
    threads: int,
) -> np.ndarray:
    """The parameters over (parameter, group, cell), reading a block of cells at a time."""
    parameters = np.full((len(PARAMETERS), timetable.group_count, count), np.nan)

    def calibrate(cells: np.ndarray) -> None:
        fields = read(cells)
        for group, pool in enumerate(pools.groups):
            if pool is not None:
                members = timetable.members(group)
                cases = Cases.of(fields[..., members])
                parameters[:, group, cells] = pool.calibrate(cases, timetable.starts[members])

    # Groups split a block's cases among them, and small blocks are slow.
    size = BLOCK_CASES * min(timetable.group_count, 4)
    run_in_threads(calibrate, timetable.layout.blocks(count, size), threads)
    return parameters
