"""The estimator's fit as a labelled `Model`, and back."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xvarscale.cases import UNNAMED
from xvarscale.kernels.sums import complete
from xvarscale.methods.method import Arrays, Method
from xvarscale.methods.nll import NLL
from xvarscale.model import Fitted, Model
from xvarscale.model.fitted import from_sums
from xvarscale.model.model import fits_of
from xvarscale.settings import Settings
from xvarscale.storage.dump import feature_dims


def model_of_arrays(
    theta: np.ndarray, columns: pd.Index | None, totals: Arrays | None, ensemble_size: int
) -> Model:
    """A model whose dims are known by position. Without ``totals`` it holds θ alone."""
    shape = theta.squeeze().shape
    dims = tuple(feature_dims(len(shape)))
    settings = Settings(
        NLL.name,
        dims,
        sample=("sample",),
        realization="realization" if ensemble_size else None,
        ensemble_size=ensemble_size or None,
    )
    arrays = {"theta": theta}
    if totals is not None:
        arrays = from_sums(NLL(settings), complete(dict(totals), ensemble_size))
    labels = {} if columns is None or not dims else {dims[0]: columns.to_flat_index().to_numpy()}
    fit = Fitted(
        NLL(settings), xr.Coordinates(labels), shape, _reshaped(arrays, theta.shape, shape)
    )
    return Model({UNNAMED: fit})


def relabelled(
    model: Model, name: str | None, coords: Mapping[str, Any] | None, units: str | None
) -> Model:
    """A one-variable model with whichever of these are given."""
    ((old_name, fit),) = fits_of(model).items()
    if not all(isinstance(text, str | None) for text in (name, units)):
        raise TypeError(f"name and units must be text, not {name!r} and {units!r}.")
    if units is not None:
        fit = replace(fit, method=_with_settings(fit, units=units))
    if coords is not None:
        fit = _on_cells(fit, coords)
    return Model({name or old_name: fit})


def theta_of(model: Model) -> tuple[np.ndarray, pd.Index | None]:
    """A computed model's θ without its axes of length 1, and the labels of a single axis."""
    if len(fits_of(model)) > 1:
        raise ValueError(
            f"The model has the variables {list(model)}, and the estimator holds one. Choose it: "
            f"`VarianceScaling.from_model(model[{model.variables[0]!r}])`."
        )
    if not next(iter(fits_of(model).values())).is_plain:
        raise ValueError(
            f"The model has method={model.method!r} and groupby={model.groupby!r}, and the "
            "estimator holds only auto or nll without groups. Apply it with "
            "`ds.varscale.transform(model)`."
        )
    theta = model.theta.squeeze()
    columns = theta.indexes.get(theta.dims[0]) if theta.ndim == 1 else None
    return np.array(theta, ndmin=1), columns


def _on_cells(fit: Fitted, coords: Mapping[str, Any]) -> Fitted:
    cells = xr.Dataset(coords=coords)
    # An array's coordinates are not listed in the order of its axes, but they know that order.
    own = coords.dims if isinstance(coords, xr.Coordinates) else ()
    listed = [dim for labels in cells.coords.values() for dim in labels.dims]
    dims = tuple(dict.fromkeys(map(str, (*own, *listed) if isinstance(own, tuple) else listed)))
    if unlabelled := [dim for dim in dims if dim not in cells.dims]:
        raise ValueError(f"coords has no labels along {unlabelled}. Add some, with assign_coords.")
    shape = tuple(cells.sizes[dim] for dim in dims)
    old, new = ([length for length in each if length != 1] for each in (fit.shape, shape))
    if math.prod(old) != math.prod(new) or (min(len(old), len(new)) > 1 and old != new):
        raise ValueError(
            f"coords has the dims {dict(zip(dims, shape, strict=True))}, but θ has shape "
            f"{fit.shape}. Give the labels of each feature axis, in order."
        )
    arrays = _reshaped(fit.arrays, fit.shape, shape)
    return Fitted(_with_settings(fit, feature=dims), cells.coords, shape, arrays)


def _with_settings(fit: Fitted, **changes: Any) -> Method:
    return type(fit.method)(replace(fit.settings, **changes))


def _reshaped(arrays: Arrays, old: tuple[int, ...], new: tuple[int, ...]) -> dict[str, np.ndarray]:
    """Copies in the new shape; a scalar stands for every cell, and stays one."""
    return {
        name: np.broadcast_to(values, old).reshape(new).copy() if np.ndim(values) else values
        for name, values in arrays.items()
    }
