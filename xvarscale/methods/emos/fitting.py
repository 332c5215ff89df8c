"""Ensemble model output statistics, with each cell drawn toward the others as its data require.

`local` fits each cell alone, `pooling` blends that with a fit through all cells, and `tuning`
chooses the blend on start times that were left out. `stages` runs these over blocks of cells.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import xarray as xr

from xvarscale.kernels.threads import cores
from xvarscale.methods.emos.cases import usable
from xvarscale.methods.emos.layout import Layout, Timetable, unravel
from xvarscale.methods.emos.limits import Bounds
from xvarscale.methods.emos.stages import PARAMETERS, calibrate_cells, learn_pools

__all__ = ["fit"]


def fit(
    mean: xr.Variable,
    variance: xr.Variable,
    observed: xr.Variable,
    weight: xr.Variable | None,
    *,
    sample: tuple[str, ...],
    feature: tuple[str, ...],
    start: xr.Variable,
    membership: xr.Variable | None,
    bounds: Bounds,
) -> dict[str, Any]:
    """Fit ``mean = intercept + slope * m`` and ``stddev = sqrt(floor + theta**2 * v)``.

    Parameters
    ----------
    mean, variance, observed
        Each case's ensemble moments and observation, over the sample and feature dims.
    weight
        Relative weights over some of those dims. Zero or NaN leaves a case out.
    sample, feature
        The dims to fit over, and those whose cells get their own parameters.
    start
        Numbers the start times in order, over some of the sample dims.
    membership
        Over a group dim and some sample dims: the cases that train each group.
    bounds
        Physical limits. An ensemble wholly at one gets its observed chance of leaving it.

    Returns
    -------
    dict
        The four parameters over ``([group,] *feature)``, NaN for a cell without usable cases, and
        under ``pooled_<name>`` those for a cell never seen. Dask arrays if any input is one.
    """
    cells, cases = ({dim: mean.sizes[dim] for dim in sorted(dims)} for dims in (feature, sample))
    timetable = Timetable(Layout(cells, cases), start, membership)
    given = [field for field in (mean, variance, observed, weight) if field is not None]
    parameters: Any
    unseen: Any
    if any(field.chunks is not None for field in given):
        from xvarscale.methods.emos.lazy import fit_lazily

        parameters, unseen = fit_lazily(given, timetable, bounds)
    else:
        fields = [field.set_dims(cells | cases).values for field in given]
        parameters, unseen = _fit_in_memory(fields, timetable, bounds)
    parameters = parameters.transpose(0, 1, *(2 + list(cells).index(dim) for dim in feature))
    fitted = {}
    for index, name in enumerate(PARAMETERS):
        fitted[name] = parameters[index, 0, ...] if membership is None else parameters[index]
        fitted[f"pooled_{name}"] = unseen[index, ...]
    return fitted


def _fit_in_memory(
    fields: list[np.ndarray], timetable: Timetable, bounds: Bounds
) -> tuple[np.ndarray, np.ndarray]:
    layout = timetable.layout

    def read(cells: np.ndarray) -> np.ndarray:
        index = unravel(cells, layout.feature)
        block = np.empty((len(fields), cells.size, layout.case_count))
        for row, field in zip(block, fields, strict=True):
            row[...] = field[index].reshape(row.shape)
        return block

    if layout.stride > 1:
        kept: Any = (..., *layout.case_index)
        fields = [field[kept] for field in fields]
    has_cases = usable(*fields).any(axis=tuple(range(len(layout.feature), fields[0].ndim))).ravel()
    pools = learn_pools(read(layout.tuning_cells(has_cases)), timetable, bounds, cores())
    parameters = calibrate_cells(read, layout.cell_count, pools, timetable, cores())
    return parameters.reshape(*parameters.shape[:2], *layout.feature.values()), pools.unseen
