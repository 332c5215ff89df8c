"""From rows with labels to arrays with dims."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
import xarray as xr

Duplicates = Literal["error", "first", "last", "mean"]
FROM_TABLE = "varscale_from_table"  # in the encoding of a column

# A variable may be this large however few the rows, and larger if they fill a share of it.
MOST_CELLS = 2**27
LEAST_FILLED = 0.02
ATTRS = {
    "time": {"standard_name": "time"},
    "start": {"standard_name": "forecast_reference_time"},
    "lead": {"standard_name": "forecast_period"},
    "member": {"standard_name": "realization"},
    "station": {"cf_role": "timeseries_id", "long_name": "station"},
}


class Layout:
    """Where each row belongs. `labels` holds, for each dim, a categorical with a label per row."""

    def __init__(self, labels: Mapping[str, pd.Series], duplicates: Duplicates) -> None:
        if duplicates not in get_args(Duplicates):
            raise ValueError(f"duplicates={duplicates!r} is not one of {get_args(Duplicates)}")
        self.given, self.duplicates = labels, duplicates
        unlabelled = np.logical_or.reduce([column.isna() for column in labels.values()])
        self.unlabelled = np.flatnonzero(unlabelled)
        if self.unlabelled.size:  # a footnote names no station
            labels = {
                k: v.mask(unlabelled).cat.remove_unused_categories() for k, v in labels.items()
            }
        self.labels = labels
        self.shape = tuple(len(column.cat.categories) for column in labels.values())
        size, rows = math.prod(self.shape), len(next(iter(labels.values())))
        if not size:
            raise ValueError("it has no rows with all of " + ", ".join(labels))
        if size > max(MOST_CELLS, rows / LEAST_FILLED):
            raise ValueError(
                f"its {rows:,} rows would spread over {size:,} cells along {list(labels)}. "
                "Round the times so that stations share them, or open a part of the table"
            )
        self.cells = np.zeros(rows, np.int64)
        for column, length in zip(labels.values(), self.shape, strict=True):
            self.cells *= length
            self.cells += column.cat.codes.to_numpy()
        self.cells[self.unlabelled] = size  # a spare cell past the end
        taken = np.zeros(size + 1, bool)
        taken[self.cells] = True
        self.has_repeats = np.count_nonzero(taken[:size]) < rows - self.unlabelled.size

    def coords(self) -> dict[Hashable, xr.Variable]:
        """The labels along each dim."""
        return {
            dim: xr.Variable(dim, _plain(column.cat.categories), ATTRS.get(dim))
            for dim, column in self.labels.items()
        }

    def arrange(self, column: pd.Series, attrs: Mapping[str, Any]) -> xr.Variable:
        """A column of floats on the dims, with NaN where no row has a value."""
        values, cells = column.to_numpy(), self.cells
        for row in self.unlabelled[~np.isnan(values[self.unlabelled])][:1]:
            raise ValueError(
                f"the row with {column.name} = {values[row]:g} lacks a label ({self._show(row)}). "
                "Fill it in, or delete the row"
            )
        if self.has_repeats:
            (rows,) = np.nonzero(~np.isnan(values))
            values, cells = values[rows], cells[rows]
            if self.duplicates != "error":
                kept = pd.Series(values).groupby(cells).agg(self.duplicates)
                values, cells = kept.to_numpy(), kept.index.to_numpy()
        array = np.full(math.prod(self.shape) + 1, np.nan, values.dtype)
        array[cells] = values
        for at in np.flatnonzero(array[cells] != values)[:1] if self.has_repeats else ():
            raise ValueError(
                f"duplicate rows for {self._show(rows[at])} conflict: {column.name} is "
                f'{values[at]:g} and {array[cells[at]]:g}. Pass duplicates="first", "last" or '
                '"mean"; or, if a column tells them apart, give it its role with rename='
            )
        return xr.Variable(tuple(self.labels), array[:-1].reshape(self.shape), dict(attrs))

    def _show(self, row: int) -> str:
        labels = {dim: column.iloc[row] for dim, column in self.given.items()}
        return ", ".join(f"no {dim}" if pd.isna(x) else f"{dim} {x}" for dim, x in labels.items())


def _plain(labels: pd.Index) -> np.ndarray:
    return labels.to_numpy(str if labels.dtype.kind == "O" else None)
