"""The fit of one variable: its settings, its cells and its numbers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from xvarscale.methods import parameters as parameters_of
from xvarscale.methods.sums import COUNTS, SUMS, Sums
from xvarscale.model import ledger
from xvarscale.model.settings import Settings
from xvarscale.model.survey import EXCESS, SURVEY
from xvarscale.reduce.deferred import is_lazy, pick
from xvarscale.storage import ModelFileError, Record

Arrays = Mapping[str, np.ndarray]

_THETA = {"theta": "factor on the standard deviation"}
_COUNT = {"count": "cases used"}
_CHOICE = {"uses_ratio": "1 where the method is ratio, 0 where it is nll"}
_EMOS = {
    "intercept": "calibrated mean of a forecast of 0",
    "slope": "factor on the mean",
    "floor": "calibrated variance of a forecast without spread",
}
_POOLED_EMOS = {f"pooled_{name}": f"{name} for an untrained cell" for name in (*_THETA, *_EMOS)}
_LONG_NAMES = _THETA | _COUNT | _CHOICE | _EMOS | _POOLED_EMOS | SURVEY | SUMS
_INTEGERS = COUNTS | _COUNT | _CHOICE
_SCALARS = _POOLED_EMOS | SURVEY

LEDGER = "ledger"  # among the arrays, though it is none: the cases used, if their labels tell


@dataclass(eq=False)
class Fitted:
    """One variable's fit. Only ``arrays`` ever changes, from deferred to computed."""

    settings: Settings
    coords: xr.Coordinates
    shape: tuple[int, ...]  # along `settings.dims`
    arrays: Any  # `Arrays` that broadcast to `shape`; may be deferred

    @property
    def names(self) -> list[str]:
        """The parameters and sums that this fit has."""
        if is_lazy(self.arrays):
            return _all_names(self.settings)
        return [name for name in self.arrays if name != LEDGER]

    def variable(self, name: str) -> xr.Variable:
        """One parameter or sum."""
        dims, shape = ((), ()) if name in _SCALARS else (self.settings.dims, self.shape)
        dtype = np.int64 if name in _INTEGERS else np.float64
        attrs = {"long_name": _LONG_NAMES[name]} | ({"units": "1"} if name in _THETA else {})
        return xr.Variable(dims, pick(self.arrays, name, shape, dtype), attrs)

    def dataset(self, names: list[str] | None = None) -> xr.Dataset:
        """Parameters with their labels; by default all."""
        return xr.Dataset({name: self.variable(name) for name in names or self.names}, self.coords)

    @property
    def feature_sizes(self) -> dict[str, int]:
        """The shape of the cells, without the groups."""
        sizes = dict(zip(self.settings.dims, self.shape, strict=True))
        return {dim: sizes[dim] for dim in self.settings.feature}

    def to_record(self) -> Record:
        """For storage. The fit must be computed."""
        used = {LEDGER: ledger.to_stored(self.arrays[LEDGER])} if LEDGER in self.arrays else {}
        return Record(self.settings.to_stored() | used, self.dataset())

    @classmethod
    def from_record(cls, name: str, record: Record) -> Fitted:
        """From storage, which has checked the file but not what a model needs."""
        try:
            stored = dict(record.settings)
            used = {LEDGER: ledger.from_stored(stored.pop(LEDGER))} if LEDGER in stored else {}
            settings = Settings.from_stored(stored)
            arrays: Any = _stored_arrays(settings, record.parameters) | used
        except (TypeError, ValueError) as error:
            raise ModelFileError(
                f"The model of {name!r} is damaged: {error}. Restore it from a copy, or fit again."
            ) from None
        return cls(settings, record.parameters.coords, arrays["theta"].shape, arrays)


def from_sums(settings: Settings, sums: Sums) -> dict[str, np.ndarray]:
    """θ and its count, with the sums that they come from."""
    counts = {name: sums[name].astype(np.int64) for name in COUNTS}
    sums = dict(sums) | counts
    return parameters_of(settings.method, sums, settings.ensemble_size) | sums


def check_labels(name: str, settings: Settings, coords: xr.Coordinates) -> None:
    """Refuse a dim or coordinate whose name the model needs for a parameter."""
    if taken := [key for key in _all_names(settings) if key in coords or key in settings.dims]:
        raise ValueError(f"A model uses the names {taken} itself. Rename these labels of {name!r}.")


def _all_names(settings: Settings) -> list[str]:
    emos = [*_EMOS, *_POOLED_EMOS] if settings.method == "emos" else []
    choice = _CHOICE if settings.method == "auto" else ()
    return [*_THETA, *_COUNT, *choice, *SUMS, *emos, *survey_names(settings)]


def survey_names(settings: Settings) -> list[str]:
    """The sums over all observations that a model keeps."""
    return list(SURVEY if settings.surveyed else EXCESS if settings.bounds_inferred else ())


def _stored_arrays(settings: Settings, parameters: xr.Dataset) -> dict[str, np.ndarray]:
    names = _all_names(settings)
    if set(parameters) == {"theta"} and len(names) == 2 + len(SUMS):
        names = ["theta"]  # as netcal saves it
    if set(parameters) != set(names):
        raise ValueError("its parameters are not those of its method")
    if settings.group_dim is not None and settings.group_dim not in parameters.indexes:
        raise ValueError("its groups have no labels")
    for name in names:
        variable = parameters.variables[name]
        if variable.dims != (() if name in _SCALARS else settings.dims):
            raise ValueError(f"{name!r} is not on the model's dims")
        if variable.dtype != (np.int64 if name in _INTEGERS else np.float64):
            raise ValueError(f"{name!r} has the wrong type")
    return {name: parameters.variables[name].values for name in names}
