"""A model's parameters as the table that kernels apply, on the cells of a new forecast."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from xvarscale.inputs.gather import are_in_order
from xvarscale.kernels.calibration import TABLE_DEFAULTS, TABLE_ROWS
from xvarscale.kernels.threads import cores, run_in_threads
from xvarscale.methods import FORMULAS, auto, parameters
from xvarscale.methods.sums import SUMS
from xvarscale.model.fitted import Arrays
from xvarscale.model.settings import Settings, bounds_array
from xvarscale.model.survey import bounds_in_force

SLAB = 2**16  # values


@dataclass(frozen=True, eq=False)
class TablePlan:
    """What is known of a table before the model is computed."""

    settings: Settings
    model_shape: tuple[int, ...]
    formula: str  # the method whose θ and trained size are wanted
    groups: np.ndarray  # the model's groups that are needed; -1 for an unknown one
    cells: tuple[np.ndarray, ...]  # positions along each feature dim, which broadcast; -1 likewise
    cell_shape: tuple[int, ...]
    units: tuple[float, float]  # scale and offset from the forecast's units to the model's
    fallback: str | None

    @property
    def shape(self) -> tuple[int, ...]:
        """Parameters, groups, then the forecast's cells."""
        rows = len(TABLE_ROWS) if self.settings.method == "emos" else 2
        return (rows, len(self.groups), *self.cell_shape)

    @property
    def trained_shape(self) -> tuple[int, ...]:
        """The model's cells."""
        return self.model_shape[len(self.model_shape) - len(self.cells) :]


def build_table(plan: TablePlan, arrays: Arrays) -> dict[str, np.ndarray]:
    """The ``table``, the ``bounds`` in the forecast's units, and which cells are ``untrained``."""
    table = _on_trained_cells(plan, arrays)
    if plan.trained_shape != plan.cell_shape or not are_in_order(plan.cells, plan.cell_shape):
        moved = table[(slice(None), slice(None), *plan.cells)]  # type: ignore[arg-type]
        table = np.array(np.broadcast_to(moved, plan.shape), order="C")
    untrained = np.isnan(table[0])
    for positions in (plan.groups.reshape((-1,) + (1,) * len(plan.cell_shape)), *plan.cells):
        if (positions < 0).any():
            untrained |= positions < 0
    if untrained.any():
        table[:, untrained] = np.reshape(_fallback(plan, arrays)[: len(table)], (-1, 1))
    scale, offset = plan.units
    if plan.settings.method == "emos" and plan.units != (1, 0):
        intercept, slope, floor = table[2:]
        intercept[...] = (intercept + (slope - 1) * offset) / scale
        floor /= scale**2
    bounds = bounds_array(bounds_in_force(plan.settings, arrays))
    return {"table": table, "bounds": (bounds - offset) / scale, "untrained": untrained}


def _on_trained_cells(plan: TablePlan, arrays: Arrays) -> np.ndarray:
    """The table for the groups that are needed, worked out a cache-sized slab at a time."""
    table = np.empty((*plan.shape[:2], *plan.trained_shape))
    groups = (plan.groups,) if plan.settings.groupby else ()

    def fill(slab: tuple[slice, ...]) -> None:
        part = _Part(arrays, (*groups, *slab), len(plan.model_shape))
        for row, values in zip(table, _parameters(plan, part), strict=True):
            row[(slice(None), *slab)] = values

    slabs: list[tuple[slice, ...]] = [()]
    if table[0].size > SLAB and plan.trained_shape:
        step = max(1, SLAB // table[0, :, 0].size)
        slabs = [(slice(first, first + step),) for first in range(0, table.shape[2], step)]
    run_in_threads(fill, slabs, cores())
    return table


class _Part(Mapping[str, np.ndarray]):
    """Some of a model's cells. Only the arrays that a formula asks for are indexed."""

    def __init__(self, arrays: Arrays, index: tuple[Any, ...], ndim: int):
        self.arrays, self.index, self.ndim = arrays, index, ndim

    def __getitem__(self, name: str) -> np.ndarray:
        values = np.array(self.arrays[name], copy=None, ndmin=self.ndim)
        along = zip(self.index, values.shape, strict=False)
        return values[(*(index if length > 1 else slice(None) for index, length in along), ...)]

    def __iter__(self) -> Iterator[str]:
        return iter(self.arrays)

    def __len__(self) -> int:
        return len(self.arrays)


def _parameters(plan: TablePlan, arrays: Arrays, prefix: str = "") -> list[np.ndarray]:
    """The table's rows, on the model's cells."""
    method, theta = plan.settings.method, arrays[f"{prefix}theta"]
    formulas: Any = auto if plan.formula == "auto" else FORMULAS[plan.formula]
    if plan.formula != method:
        theta = _patched(formulas.theta(arrays), np.isnan(theta), np.nan)
    size = np.array(np.nan)
    if plan.settings.ensemble_size is not None and "sum_weight" in arrays:
        size = formulas.trained_size(arrays)
        size = _patched(size, np.isnan(size), plan.settings.ensemble_size)  # all spreads were 0
    others = TABLE_ROWS[2:] if method == "emos" else ()
    return [theta, size, *(arrays[prefix + name] for name in others)]


def _patched(values: np.ndarray, where: np.ndarray, patch: float) -> np.ndarray:
    return np.where(where, patch, values) if where.any() else values


def _fallback(plan: TablePlan, arrays: Arrays) -> list[float]:
    """The table's rows for a cell that has no parameters."""
    if plan.fallback != "pooled":
        return list(TABLE_DEFAULTS)
    pooled = {name: np.broadcast_to(arrays[name], plan.model_shape).sum() for name in SUMS}
    pooled |= parameters(plan.settings.method, pooled, plan.settings.ensemble_size)
    pooled["pooled_theta"] = pooled["theta"]
    pooled |= {name: value for name, value in arrays.items() if name.startswith("pooled_")}
    return [float(value) for value in _parameters(plan, pooled, "pooled_")]
