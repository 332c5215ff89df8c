"""Results with a value per case or per member."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xvarscale.cases import Cases, EnsembleMoments
from xvarscale.engine.block import Block, Slab
from xvarscale.engine.running import Blocks, Operands, flatten
from xvarscale.kernels.threads import run_in_threads

Fill = Callable[..., None]  # (slab, *outputs), which writes the slab's results into the outputs


def map_cases(
    fill: Fill,
    cases: Cases,
    operands: Operands,
    dtypes: Sequence[Any],
    *,
    per_member: bool = False,
    leading: Mapping[str, int] | None = None,
    cell_dims: Sequence[Any] = (),
) -> list[xr.Variable]:
    """An output of each of ``dtypes``, over any ``leading`` dims and then the forecast's.

    They have the member dim only with ``per_member``. An operand must have the leading dims too.
    ``cell_dims`` are those along which any parameters change.
    """
    forecast, leading = cases.forecast, leading or {}
    sizes: dict[Any, int] = dict(leading) | dict(forecast.values.sizes)
    dims = tuple(dim for dim in sizes if per_member or dim != forecast.realization)
    if 0 in sizes.values():
        return [xr.Variable(dims, np.empty([sizes[dim] for dim in dims], kind)) for kind in dtypes]
    kept = tuple(dim in cell_dims for dim in forecast.case_dims)
    lengths = tuple(leading.values())
    function = partial(
        map_block, fill, dtypes=dtypes, per_member=per_member, leading=lengths, kept=kept
    )
    return _gather(function, Blocks(cases, operands), dims, dtypes)


def map_block(
    fill: Fill,
    block: Block,
    dtypes: Sequence[Any],
    *,
    per_member: bool = False,
    leading: tuple[int, ...] = (),
    kept: tuple[bool, ...] = (),
) -> tuple[np.ndarray, ...]:
    """`map_cases` on plain arrays, whose members are last. Outputs are laid out as the input is."""
    if per_member:
        outputs = [np.empty_like(block.source.values, dtype, subok=False) for dtype in dtypes]
    else:
        outputs = [block.empty(dtype, leading) for dtype in dtypes]

    def fill_slab(slab: Slab) -> None:
        with np.errstate(all="ignore"):
            fill(block.cut(slab), *(block.view(out, slab, first=per_member) for out in outputs))

    # Members go in memory order, so that each new page is filled while it is in the cache.
    run_in_threads(
        fill_slab, flatten(block.slabs(() if per_member else kept)), block.source.threads
    )
    return tuple(outputs)


def as_moments(cases: Cases) -> Cases:
    """The cases with float64 moments for members, for work that visits each more than once."""
    forecast = cases.forecast
    if isinstance(forecast, EnsembleMoments):
        return cases
    mean, variance, size = map_cases(_fill_moments, Cases(forecast), {}, (float, float, np.int32))
    moments = EnsembleMoments(
        forecast.name,
        xr.DataArray(mean),
        spread=xr.DataArray(variance),
        spread_is_variance=True,
        size=size,
        members=forecast.ensemble_size,
    )
    return replace(cases, forecast=moments)


def _fill_moments(slab: Block, *outputs: np.ndarray) -> None:
    for out, values in zip(outputs, slab.moments, strict=True):
        out[...] = values


def _gather(
    function: Callable[[Block], Any], blocks: Blocks, dims: tuple[Any, ...], dtypes: Sequence[Any]
) -> list[xr.Variable]:
    member, is_lone_case = blocks.forecast.realization, not blocks.forecast.case_dims
    member_axis = dims.index(member) if member in dims else None
    takers = [partial(_take, index, member_axis, is_lone_case) for index in range(len(dtypes))]
    if not blocks.is_lazy:
        results = blocks.run_now(function)
        return [xr.Variable(dims, take(results)) for take in takers]
    import dask.array as da

    results, result_dims = blocks.run_lazily(function, "cases")
    metas = [np.empty((0,) * len(dims), dtype) for dtype in dtypes]
    return [
        xr.Variable(dims, da.blockwise(take, dims, results, result_dims, meta=meta))
        for take, meta in zip(takers, metas, strict=True)
    ]


def _take(index: int, member_axis: int | None, is_lone_case: bool, results: Any) -> np.ndarray:
    """One result of a block, with the axes that the forecast has."""
    result = flatten(results)[0][index]
    if is_lone_case:  # it was given an axis
        result = result.squeeze(-1 if member_axis is None else 0)
    return result if member_axis is None else np.moveaxis(result, -1, member_axis)
