"""The two stages of a fit: learn the pool from a sample of cells, then fit each block of cells."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from xvarscale._compat import cached_property
from xvarscale.align.periods import start_numbers
from xvarscale.cases import Cases
from xvarscale.engine.deferred import later
from xvarscale.kernels.threads import cores, run_in_threads, without_blas_threads
from xvarscale.methods.emos.choosing import Options, fit_sample, learn_pool, pool_of
from xvarscale.methods.emos.climate import Training, usable
from xvarscale.methods.emos.fitting import Fit, Pool
from xvarscale.methods.emos.layout import Layout, even_sample
from xvarscale.methods.emos.terms import Inputs, Rows

BLOCK_CASES = 2**16  # fitted at a time by one thread
THREADED_CASES = 2**14  # in smaller fits, threads would only wait for each other's Python
UNSEEN_CASES = 2**12  # on which the parameters for a cell never seen are fitted


class Pools(NamedTuple):
    """What the sample has taught."""

    groups: list[Pool | None]  # of each group that is fitted; None if no cell has a case
    unseen: Pool | None  # of all cells as one,
    unseen_rows: Rows  # and its parameters


class Result(NamedTuple):
    """The parameters of some cells, for each group that is fitted."""

    cells: np.ndarray
    groups: list[Rows]


def _parameters(plan: Plan, fit: Fit, cells: np.ndarray) -> Rows:
    return fit.parameters()


@dataclass(frozen=True, eq=False)
class Plan:
    """All of a fit that is known before any value is read.

    Its stages take fields over (field, cell, case): the mean, the variance, the observation, any
    weight, and the predictors.
    """

    layout: Layout
    options: Options
    is_weighted: bool
    start: xr.Variable
    phase: xr.Variable
    hour: xr.Variable
    membership: xr.Variable | None  # over the groups that are fitted, and some sample dims
    blend: np.ndarray  # over (group, group that is fitted)
    feature: tuple[str, ...]  # in the model's order
    rows_of: Callable[[Plan, Fit, np.ndarray], Rows] = _parameters  # what is kept of a block

    @classmethod
    def of(cls, cases: Cases, options: Options, phase: xr.Variable, hour: xr.Variable) -> Plan:
        sizes = cases.forecast.values.sizes
        cells, samples = ({d: sizes[d] for d in sorted(ds)} for ds in (cases.feature, cases.sample))
        layout = Layout(cells, samples, 4 + sum(map(len, options.kinds.values())))
        membership, blend = None, np.ones((1, 1))
        if (groups := cases.groups) is not None:
            # Days share most of their windows, so one in each half window is fitted.
            count = len(groups.labels)
            step = max(groups.reach, 1) if count > 12 else 1
            fitted = np.arange(0, count, step)
            membership = groups.membership()[fitted]
            ones = np.eye(fitted.size)
            blend = np.transpose([np.interp(range(count), fitted, x, period=count) for x in ones])
        is_weighted = cases.weight is not None
        return cls(
            layout,
            options,
            is_weighted,
            start_numbers(cases),
            phase,
            hour,
            membership,
            blend,
            cases.feature,
        )

    def core(self, fields: Any) -> Any:
        """The fields that decide whether a case can be used."""
        return fields[: 3 + self.is_weighted]

    @without_blas_threads()
    def learn_pools(
        self, fields: np.ndarray, cells: np.ndarray, bounds: Any, threads: int
    ) -> Pools:
        """Groups share the power and the shape. One without a case here takes the pool of all."""
        if not cells.size:
            return Pools([None] * self.blend.shape[1], None, {})
        cases = self._training(fields, cells, None)
        overall = learn_pool(cases, self.options, bounds)

        def pool_for(some: Training) -> Pool:
            if not some.start.size:
                return overall
            family = overall.family
            return pool_of(fit_sample(some, self.options, [family], reshape=False))

        groups: list[Any] = [overall]
        if self.membership is not None:
            are_large = cells.size * max(map(len, self._members)) >= THREADED_CASES
            groups = run_in_threads(
                lambda group: pool_for(self._training(fields, cells, group)),
                range(len(self.membership)),
                threads if are_large else 1,
            )
        if cells.size > 1:
            cases = cases.as_one_cell(lambda size: even_sample(np.arange(size), UNSEEN_CASES))
        unseen = pool_for(cases) if cells.size > 1 else overall
        return Pools(groups, unseen, unseen.fit(cases).parameters())

    @without_blas_threads()
    def fit_cells(
        self, read: Callable[[np.ndarray], Any], cells: np.ndarray, pools: Pools, threads: int
    ) -> list[Result]:
        """Fit these cells, a block at a time. ``read`` takes positions among them."""

        def fit_block(rows: np.ndarray) -> Result:
            fields, groups = read(rows), []
            for group, pool in enumerate(pools.groups):
                cases = self._training(
                    fields, cells[rows], None if self.membership is None else group
                )
                fit = pool.fit(cases) if pool and cases.start.size else None
                groups.append(self.rows_of(self, fit, cells[rows]) if fit else {})
            return Result(cells[rows], groups)

        # Groups split a block's cases among them, and small blocks are slow.
        blocks = self.layout.blocks(cells.size, BLOCK_CASES * min(len(pools.groups), 8))
        return run_in_threads(fit_block, blocks, threads)

    def _training(self, fields: np.ndarray, cells: np.ndarray, group: int | None) -> Training:
        kept: Any = slice(None) if group is None else self._members[group]
        core, predictors = np.split(fields[..., kept], [3 + self.is_weighted])
        phase, hour = (self.layout.gather(x, cells)[:, kept] for x in (self.phase, self.hour))
        inputs = Inputs(core[0], core[1], phase, hour, list(predictors))
        return Training.of(
            inputs, core[2], core[3] if self.is_weighted else None, self._starts[kept]
        )

    @cached_property
    def _starts(self) -> np.ndarray:
        return self.layout.gather(self.start)[0]

    @cached_property
    def _members(self) -> list[np.ndarray]:
        membership: Any = self.membership
        return [np.flatnonzero(self.layout.gather(group)) for group in membership]

    def arranged(self, values: np.ndarray, is_trained: np.ndarray) -> np.ndarray:
        """From (..., group that is fitted, cell) to the model's dims."""
        if self.membership is None:
            values = values[..., 0, :]
        elif len(self.blend) > len(is_trained):
            weight = self.blend @ is_trained
            blended = self.blend @ np.where(is_trained, values, 0) / np.where(weight, weight, 1)
            values = np.where(weight, blended, values[..., self.blend.argmax(axis=1), :])
        own, dims = values.ndim - 1, list(self.layout.feature)
        values = values.reshape((*values.shape[:-1], *self.layout.feature.values()))
        return values.transpose([*range(own), *(own + dims.index(dim) for dim in self.feature)])

    def run(self, given: list[xr.Variable], bounds: Any, finish: Callable[..., Any]) -> Any:
        """``finish(plan, pools, results)``, which is deferred if any field is lazy."""
        if any(field.chunks is not None for field in given):
            from xvarscale.methods.emos.lazy import fit_lazily

            return fit_lazily(self, given, bounds, finish)
        return later(lambda bounds: finish(self, *self._in_memory(given, bounds)), bounds)

    def _in_memory(self, given: list[xr.Variable], bounds: Any) -> tuple[Pools, list[Result]]:
        layout = self.layout

        def read(cells: np.ndarray) -> np.ndarray:
            block = np.empty((len(given), cells.size, layout.case_count))
            for row, field in zip(block, given, strict=True):
                row[...] = layout.gather(field, cells)
            return block

        keep = usable(*(layout.kept(field) for field in self.core(given)))
        sample = layout.sample_cells(keep.any(axis=tuple(range(len(layout.feature), keep.ndim))))
        pools = self.learn_pools(read(sample), sample, bounds, cores())
        return pools, self.fit_cells(read, np.arange(layout.cell_count), pools, cores())
