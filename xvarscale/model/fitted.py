"""The fit of one variable: its settings, its cells and its numbers."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from xvarscale.engine.deferred import is_lazy, pick
from xvarscale.methods import METHODS, Method, Parameter
from xvarscale.methods.method import Arrays
from xvarscale.methods.sums import COUNTS, SUMS
from xvarscale.model import ledger
from xvarscale.model.bounds import EXCESS, SURVEY
from xvarscale.settings import Settings
from xvarscale.storage.schema import ModelFileError, Record

# Among the arrays, though they are none:
LEDGER = "ledger"  # the cases used, if their labels tell
FOLDS = "varscale_fold"  # after `cross_fit`, the arrays of each fold


@dataclass(eq=False)
class Fitted:
    """One variable's fit. Only ``arrays`` ever changes, from deferred to computed."""

    method: Method
    coords: xr.Coordinates
    shape: tuple[int, ...]  # along `settings.dims`
    arrays: Any  # `Arrays` that broadcast to `shape`; may be deferred

    @property
    def settings(self) -> Settings:
        return self.method.settings

    @property
    def is_plain(self) -> bool:
        """Whether it is what netcal holds: a factor on the stddev for each cell."""
        return self.method.is_variance_scaling and self.settings.groupby is None

    @property
    def names(self) -> list[str]:
        """The parameters and sums that this fit has."""
        if is_lazy(self.arrays):
            return list(contents(self.method))
        return [name for name in self.arrays if name not in (LEDGER, FOLDS)]

    def variable(self, name: str) -> xr.Variable:
        """One parameter or sum."""
        kind = contents(self.method)[name]
        dims, shape = _layout(kind, self.settings, self.shape)
        attrs = {"long_name": kind.long_name} | ({"units": "1"} if name == "theta" else {})
        return xr.Variable(dims, pick(self.arrays, name, shape, kind.dtype), attrs)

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
        parameters = self.dataset()
        folds = [replace(self, arrays=arrays) for arrays in self.arrays.get(FOLDS, ())]
        for name in self.names if folds else ():
            parameters[f"fold_{name}"] = xr.Variable.concat(
                [fit.variable(name) for fit in folds], FOLDS
            )
        return Record(self.settings.to_stored() | used, parameters, is_plain=self.is_plain)

    @classmethod
    def from_record(cls, name: str, record: Record) -> Fitted:
        """From storage, which has checked the file but not what a model needs."""
        try:
            stored = dict(record.settings)
            used = {LEDGER: ledger.from_stored(stored.pop(LEDGER))} if LEDGER in stored else {}
            method = _stored_method(Settings.from_stored(stored))
            arrays: Any = _stored_with_folds(method, record.parameters) | used
        except (TypeError, ValueError) as error:
            raise ModelFileError(
                f"The model of {name!r} is damaged: {error}. Restore it from a copy, or fit again."
            ) from None
        return cls(method, record.parameters.coords, arrays["theta"].shape, arrays)


def contents(method: Method) -> dict[str, Parameter]:
    """The arrays that a model of this method keeps."""
    own, count = method.parameters, Parameter("cases used", dtype=np.int64)
    survey = {key: Parameter(SURVEY[key], per_cell=False) for key in survey_names(method.settings)}
    return {"theta": own["theta"], "count": count, **own, **SUMS, **method.sums, **survey}


def survey_names(settings: Settings) -> list[str]:
    """The sums over all observations that a model keeps."""
    return list(SURVEY if settings.surveyed else EXCESS if settings.bounds_inferred else ())


def from_sums(method: Method, sums: Arrays, learnt: Arrays | None = None) -> dict[str, np.ndarray]:
    """The parameters and the count of their cases, with the sums that they come from."""
    counts = {name: sums[name].astype(np.int64) for name in COUNTS}
    sums = {name: sums[name] for name in (*SUMS, *method.sums)} | counts
    own = dict(method.finish(sums) if learnt is None else learnt)
    if "count" not in own:
        own["count"] = (sums["n_cases"] - sums["n_missing"]) * ~np.isnan(own["theta"])
    return {name: np.asarray(own[name]) for name in ("theta", "count", *own)} | sums


def check_labels(name: str, method: Method, coords: xr.Coordinates) -> None:
    """Refuse a dim or coordinate whose name the model needs for a parameter."""
    kinds = contents(method)
    names = dict.fromkeys((*kinds, *(dim for kind in kinds.values() for dim in kind.axes)))
    if taken := [key for key in names if key in coords or key in method.settings.dims]:
        raise ValueError(f"A model uses the names {taken} itself. Rename these labels of {name!r}.")


def _layout(kind: Parameter, settings: Settings, shape: tuple[int, ...]) -> tuple[Any, Any]:
    dims, shape = (settings.dims, shape) if kind.per_cell else ((), ())
    return (*kind.axes, *dims), (*kind.axes.values(), *shape)


def _stored_method(settings: Settings) -> Method:
    if settings.method not in METHODS:
        raise ValueError(f"its method is none of {list(METHODS)}; import any that is your own")
    if settings.options.keys() != METHODS[settings.method].options.keys():
        raise ValueError("its options are not those of its method")
    return METHODS[settings.method](settings)


def _stored_with_folds(method: Method, parameters: xr.Dataset) -> dict[str, Any]:
    if parameters.sizes.get(FOLDS) != method.settings.folds:
        raise ValueError("its folds are not valid")
    if not method.settings.folds:
        return _stored_arrays(method, parameters)
    names = {
        key: str(key).removeprefix("fold_") for key, x in parameters.items() if FOLDS in x.dims
    }
    by_fold = parameters[list(names)].rename(names)
    each = [_stored_arrays(method, by_fold.isel({FOLDS: k})) for k in range(method.settings.folds)]
    return _stored_arrays(method, parameters.drop_dims(FOLDS)) | {FOLDS: tuple(each)}


def _stored_arrays(method: Method, parameters: xr.Dataset) -> dict[str, np.ndarray]:
    settings, kinds = method.settings, contents(method)
    is_bare = method.is_variance_scaling and not settings.ensemble_size
    if set(parameters) == {"theta"} and is_bare and len(kinds) == 2 + len(SUMS):
        kinds = {"theta": kinds["theta"]}  # as netcal saves it
    if set(parameters) != set(kinds):
        raise ValueError("its parameters are not those of its method")
    if settings.group_dim is not None and settings.group_dim not in parameters.indexes:
        raise ValueError("its groups have no labels")
    for name, kind in kinds.items():
        variable = parameters.variables[name]
        if (variable.dims, variable.shape) != _layout(kind, settings, parameters["theta"].shape):
            raise ValueError(f"{name!r} is not on the model's dims")
        if variable.dtype != kind.dtype:
            raise ValueError(f"{name!r} has the wrong type")
    return {name: parameters.variables[name].values for name in kinds}
