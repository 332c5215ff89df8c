"""The loops that touch members before a fit: to stations, to periods, and to values per step.

Each takes a value past `limit` as missing, since netCDF leaves such in cells never written.
"""

from __future__ import annotations

import numpy as np

from xvarscale.kernels.compiled import driver


@driver
def weigh_corners(
    fields: np.ndarray,
    corners: np.ndarray,
    weights: np.ndarray,
    points: np.ndarray,
    limit: float,
    out: np.ndarray,
) -> None:
    """Weighted sums, from (field, cell) to (field, point). Row i of `corners` is for points[i]."""
    for field in range(len(fields)):
        values, sums = fields[field], out[field]
        for row in range(len(corners)):
            total = 0.0
            for corner in range(corners.shape[1]):
                value = values[corners[row, corner]]
                total += weights[row, corner] * (value if value < limit else np.nan)
            sums[points[row]] = total


@driver
def reduce_runs(
    records: np.ndarray,
    edges: np.ndarray,
    weights: np.ndarray,
    adds: bool,
    limit: float,
    out: np.ndarray,
) -> None:
    """The sum, or else the maximum, of each run of weighted records, on (record, cell)."""
    for run in range(len(out)):
        result = out[run]
        for i in range(len(result)):
            result[i] = 0.0 if adds else -np.inf
        for record in range(edges[run, 0], edges[run, 1]):
            weight, values = weights[record], records[record]
            for i in range(len(result)):
                value = weight * values[i] if abs(values[i]) < limit else np.nan
                result[i] = result[i] + value if adds else np.maximum(result[i], value)


@driver
def subtract_earlier(
    totals: np.ndarray,
    lent: np.ndarray,
    shares: np.ndarray,
    floor: float,
    limit: float,
    out: np.ndarray,
) -> None:
    """A share of each total less a share of the one before, on (outer, step, inner).

    `lent` holds the totals before the first step.
    """
    for outer in range(len(out)):
        for step in range(out.shape[1]):
            share, earlier = shares[step, 0], shares[step, 1]
            now, amounts = totals[outer, step], out[outer, step]
            before = now if not earlier else totals[outer, step - 1] if step else lent[outer, 0]
            for i in range(len(amounts)):
                amount = share * now[i] - earlier * before[i]
                amount = floor if amount < floor else amount
                amounts[i] = amount if (now[i] < limit) & (before[i] < limit) else np.nan
