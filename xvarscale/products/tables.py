"""A model's parameters as the table that kernels apply, on the cells of a new forecast."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xvarscale.inputs.gather import are_in_order
from xvarscale.kernels.calibration import TABLE_DEFAULTS, TABLE_ROWS
from xvarscale.methods import FORMULAS
from xvarscale.methods.sums import SUMS
from xvarscale.model.fitted import Arrays, bounds_in_force
from xvarscale.model.settings import Settings, bounds_array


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

    @cached_property
    def is_same_grid(self) -> bool:
        """Whether the forecast has the model's cells, in the model's order."""
        shape = self.model_shape[len(self.model_shape) - len(self.cells) :]
        return shape == self.cell_shape and are_in_order(self.cells, shape)


def build_table(plan: TablePlan, arrays: Arrays) -> dict[str, np.ndarray]:
    """The ``table``, the ``bounds`` in the forecast's units, and which cells are ``untrained``."""
    table = np.empty(plan.shape)
    for row, values in zip(table, _parameters(plan, arrays), strict=True):
        row[...] = _on_new_cells(plan, values)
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


def _parameters(plan: TablePlan, arrays: Arrays, prefix: str = "") -> list[np.ndarray]:
    """The table's rows, on the model's cells."""
    method, formulas, theta = plan.settings.method, FORMULAS[plan.formula], arrays[f"{prefix}theta"]
    if plan.formula != method:
        theta = _patched(formulas.theta(arrays), np.isnan(theta), np.nan)
    size = np.array(np.nan)
    if plan.settings.ensemble_size is not None and "sum_weight" in arrays:
        size = formulas.trained_size(arrays)
        size = _patched(size, np.isnan(size), plan.settings.ensemble_size)  # all spreads were 0
    others = TABLE_ROWS[2:] if method == "emos" else ()
    return [theta, size, *(arrays[prefix + name] for name in others)]


def _on_new_cells(plan: TablePlan, values: np.ndarray) -> np.ndarray:
    values = np.broadcast_to(values, plan.model_shape)
    values = values[plan.groups] if plan.settings.groupby else values[None]
    return values if plan.is_same_grid else values[(slice(None), *plan.cells)]  # type: ignore[arg-type]


def _patched(values: np.ndarray, where: np.ndarray, patch: float) -> np.ndarray:
    return np.where(where, patch, values) if where.any() else values


def _fallback(plan: TablePlan, arrays: Arrays) -> list[float]:
    """The table's rows for a cell that has no parameters."""
    if plan.fallback is None:
        return [np.nan] * len(TABLE_ROWS)
    if plan.fallback == "raw":
        return list(TABLE_DEFAULTS)
    pooled = {name: np.broadcast_to(arrays[name], plan.model_shape).sum() for name in SUMS}
    pooled["pooled_theta"] = FORMULAS[plan.settings.method].theta(pooled)
    pooled |= {name: value for name, value in arrays.items() if name.startswith("pooled_")}
    return [float(value) for value in _parameters(plan, pooled, "pooled_")]
