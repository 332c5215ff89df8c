"""``by=``: the dims that scores keep, and the labels that split them further."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xvarscale.align.case_labels import label_cells
from xvarscale.align.groups import case_labels
from xvarscale.align.labels import align_to
from xvarscale.align.thresholds import valid_dates
from xvarscale.cases import Cases
from xvarscale.conventions.coordinates import Labels

_OF_VALID_DATE = ("season", "month", "year")


@dataclass(frozen=True, eq=False)
class Breakdown:
    """Where one variable's cases are scored."""

    kept: tuple[str, ...]
    cells: xr.Coordinates  # of the kept dims
    labels: dict[str, np.ndarray]  # along each new dim
    codes: xr.Variable  # each case's position along those together, in C order; −1 for none

    def of(self, cases: Cases) -> Cases:
        """The cases with these dims as features, and no weight where they have no label."""
        weight = cases.weight
        if (self.codes < 0).any():
            weight = (self.codes >= 0) * (1.0 if weight is None else weight)
        return replace(cases, feature=self.kept, weight=weight)


def find_breakdown(cases: Cases, by: Any) -> Breakdown:
    """By default, the feature dims."""
    forecast, by = cases.forecast, cases.feature if by is None else by
    is_one = isinstance(by, str | xr.DataArray) or not isinstance(by, Iterable)
    dims, labels, codes = [], dict[str, np.ndarray](), xr.Variable((), 0)
    known = Labels.of(forecast.values, forecast.name).without([forecast.realization])
    for item in [by] if is_one else by:
        if isinstance(item, str) and item == "lead" and item not in known.meanings:
            item = known.roles.lead or item
            item = next(iter(known.dims_of(item)), item) if _is_own_dim(known, item) else item
        if isinstance(item, str) and item in forecast.case_dims:
            dims.append(item)
            continue
        name, found, own = _split(cases, item, known)
        while name in labels or name in forecast.values.dims or _clashes(cases, name, found):
            name += "_scored"
        labels[name] = found
        codes = (codes * len(found) + own).where((codes >= 0) & (own >= 0), -1)
    kept = tuple(dim for dim in forecast.case_dims if dim in dims)
    cells = cases.cells
    if kept != cases.feature:
        pooled = [dim for dim in cases.sample if dim not in kept]
        cells = label_cells(forecast.values, known, pooled, kept)
    return Breakdown(kept, cells, labels, codes)


def _is_own_dim(known: Labels, lead: str) -> bool:
    """Whether a coordinate has a label of its own for each step along one dim."""
    coord = known.coords.get(lead)
    return coord is not None and coord.ndim == 1 and pd.Index(coord.values).is_unique


def _clashes(cases: Cases, name: str, labels: np.ndarray) -> bool:
    groups = cases.groups
    return groups is not None and groups.dim == name and not np.array_equal(groups.labels, labels)


def _split(cases: Cases, item: Any, known: Labels) -> tuple[str, np.ndarray, xr.Variable]:
    """The name of a dim, its labels, and each case's."""
    forecast = cases.forecast
    if isinstance(item, xr.DataArray):
        name, labels = item.name or "region", align_to(item.compute(), forecast.values, "by")
    elif not isinstance(item, str):
        raise TypeError(f"by= takes names or a DataArray of regions, not {type(item).__name__}.")
    elif item in _OF_VALID_DATE and item not in known.coords:
        dates = valid_dates(forecast, cases.valid_time, item)
        name, labels = item, getattr(dates.dt, item).variable.where(dates.variable.notnull())
    elif item in known.coords or "." in item:
        found = case_labels(forecast.values, item)
        name, labels = found.name, found.variable
    else:
        raise ValueError(
            f"by={item!r} is not a dim of {forecast.name!r}: choose from "
            f"{list(forecast.case_dims)}, a coordinate, 'lead', {str(_OF_VALID_DATE)[1:-1]}, a "
            "label such as 'time.month', or a DataArray of regions."
        )
    codes, values = pd.factorize(labels.values.ravel(), sort=True)
    if forecast.realization in labels.dims or not len(values):
        raise ValueError(f"by={name!r} must label some cases, and all their members alike.")
    if values.dtype.kind == "f" and (values % 1 == 0).all():
        values = values.astype(np.int64)  # a gap made them floats
    return str(name), values, xr.Variable(labels.dims, codes.reshape(labels.shape))
