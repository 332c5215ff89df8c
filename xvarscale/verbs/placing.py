"""Where a forecast's cells and groups lie among those of its model."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import xarray as xr

from xvarscale.align.groups import case_labels, cycle_length
from xvarscale.align.labels import locate
from xvarscale.cases import UNNAMED, Forecast
from xvarscale.conventions.coordinates import Labels, label_identity, same_labels, spread_over
from xvarscale.model import Fitted


class Placement(NamedTuple):
    """It follows from the labels alone, so variables can share it."""

    forecast: Forecast
    fit: Fitted
    cell: xr.Variable  # each case's among the model's, counted in C order; −1 for an unknown one
    groups: np.ndarray  # the model's groups that the forecast needs
    group: xr.Variable | None  # each case's among the model's; −1 likewise

    def suits(self, forecast: Forecast, fit: Fitted) -> bool:
        """Whether another variable and its fit have the same labels."""
        return (
            forecast.realization == self.forecast.realization
            and label_identity(forecast.values) == label_identity(self.forecast.values)
            and _layout(fit) == _layout(self.fit)
            and same_labels(_cells(fit), _cells(self.fit))
        )


def place(forecast: Forecast, fit: Fitted, *, allow_unknown: bool) -> Placement:
    """Match by label. An unknown group, and with ``allow_unknown`` an unknown cell, is at -1."""
    values = forecast.values
    labels = Labels.of(values, f"forecast {values.name or UNNAMED!r}")
    positions = locate(fit.coords, fit.feature_sizes, labels, allow_unknown=allow_unknown)
    found = [positions[dim] for dim in fit.settings.feature]
    dims = [dim for dim in forecast.case_dims if any(dim in position.dims for position in found)]
    along = [spread_over(position.values, position.dims, dims) for position in found]
    cell = np.zeros([values.sizes[dim] for dim in dims], np.int64)
    for position, size in zip(along, fit.feature_sizes.values(), strict=True):
        cell *= size
        cell += position
    for position in (position for position in along if (position < 0).any()):
        np.copyto(cell, -1, where=position < 0)
    return Placement(forecast, fit, xr.Variable(dims, cell), *_locate_groups(forecast, fit))


def _locate_groups(forecast: Forecast, fit: Fitted) -> tuple[np.ndarray, xr.Variable | None]:
    """The model's groups that the forecast needs, and each case's."""
    settings = fit.settings
    if settings.groupby is None:
        return np.zeros(1, int), None
    labels = case_labels(forecast.values, settings.groupby)
    if (cycle_length(forecast.values, settings.groupby) == 360) != (settings.cycle == 360):
        raise ValueError(
            f"Only one of {forecast.name!r} and its model has a 360-day calendar, so their days "
            "of the year differ. Use `convert_calendar` on the forecast."
        )
    if settings.cycle == 365:  # trained without leap years
        labels = labels.clip(max=365)
    known = fit.coords.indexes[settings.group_dim]
    positions = known.get_indexer(labels.values.ravel()).reshape(labels.shape)
    return np.unique(positions), xr.Variable(labels.dims, positions)


def _layout(fit: Fitted) -> tuple[object, ...]:
    return fit.settings.dims, fit.shape, fit.settings.groupby, fit.settings.cycle


def _cells(fit: Fitted) -> Labels:
    return Labels("the model", {}, fit.coords.variables)
