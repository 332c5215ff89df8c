"""Results as CSV files, with a row for each station and time."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Hashable
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from xvarscale.conventions.coordinates import Labels

MOST_CELLS = 500_000_000  # of one file; its values wait in memory
_ROWS_AT_ONCE = 200_000
# Where a spreadsheet would see a formula begin, whichever separator it expects.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=\s*[-=+@])")


def as_table(results: xr.Dataset) -> xr.Dataset:
    """The variables that make columns, without the bounds and grid mapping."""
    bounds = [(v.attrs | v.encoding).get("bounds") for v in results.variables.values()]
    mappings = [k for k, v in results.variables.items() if "grid_mapping_name" in v.attrs]
    table = results.drop_vars([*bounds, *mappings], errors="ignore")
    if (cells := math.prod(table.sizes.values()) * len(table.data_vars)) > MOST_CELLS:
        raise ValueError(f"{cells:,} values are too many for a CSV file. Write .nc or .zarr.")
    return table


def side_by_side(results: xr.Dataset, rows: Collection[Hashable]) -> xr.Dataset:
    """A variable for each label along the other dims than `rows`, as in ``coverage_0.9``."""
    columns = {}
    for name, array in results.data_vars.items():
        across = [dim for dim in array.dims if dim not in rows]
        for place in np.ndindex(*(array.sizes[dim] for dim in across)):
            where = dict(zip(across, place, strict=True))
            labels = (array[dim].values[at] for dim, at in where.items())
            columns["_".join(map(str, [name, *labels]))] = array.variable[where]
    return results.drop_dims([dim for dim in results.dims if dim not in rows]).assign(columns)


def write_csv(table: xr.Dataset, path: Path) -> None:
    """Write a Dataset in memory: places first, then times and other labels, then values."""
    labels = Labels.of(table, "the result")
    places = {dim for name in labels.coords if labels.tells_place(name) for dim in table[name].dims}
    sizes = dict(sorted(table.sizes.items(), key=lambda item: item[0] not in places))
    order = [*sizes]
    names = sorted(
        {**sizes, **labels.coords},
        key=lambda name: (
            max(map(order.index, table[name].dims), default=math.inf),
            name not in sizes,
        ),
    )
    columns = {name: _cells(table[name].variable) for name in [*names, *table.data_vars]}
    count = math.prod(sizes.values())
    with path.open("w", encoding="utf-8", newline="") as file:
        for first in range(0, count, _ROWS_AT_ONCE):
            rows = np.arange(first, min(first + _ROWS_AT_ONCE, count))
            at = (
                dict(zip(sizes, np.unravel_index(rows, [*sizes.values()]), strict=True))
                if sizes
                else {}
            )
            part = {
                _text(name): c.values[tuple(at[dim] for dim in c.dims)]
                for name, c in columns.items()
            }
            pd.DataFrame(part, rows).to_csv(file, header=not first, index=False)


def _cells(variable: xr.Variable) -> xr.Variable:
    values = variable.values
    if values.dtype.kind in "fiub":
        return xr.Variable(variable.dims, values)
    if values.dtype.kind == "M":
        cells = pd.DatetimeIndex(values.ravel()).strftime("%Y-%m-%d %H:%M:%S").fillna("")
    elif values.dtype.kind == "m":
        hours = values.ravel() / np.timedelta64(1, "h")
        cells = ["" if np.isnan(count) else f"{count:.10g}h" for count in hours]
    else:
        cells = [_text(value) for value in values.flat]
    return xr.Variable(variable.dims, np.array(cells, object).reshape(values.shape))


def _text(value: object) -> str:
    """An apostrophe keeps a spreadsheet from running a name as a formula."""
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return "" if pd.isna(value) else _FORMULA.sub(r"\1'", text)
