"""Models in the attributes of a Dataset or DataArray."""

from __future__ import annotations

from typing import Any

import xarray as xr

from xvarscale.cases import UNNAMED, Data
from xvarscale.model.model import Model, fits_of, from_records, records_of
from xvarscale.storage.attached import is_model_attribute, models_in, to_attributes
from xvarscale.storage.schema import reading


def attach(data: Data, model: Model) -> Data:
    """A shallow copy of ``data`` with each variable's model in that variable's attributes."""
    fits, tagged = fits_of(model), data.copy(deep=False)
    carriers: dict[Any, xr.Variable] = _variables(tagged)
    wanted: dict[str, Any] = {name: fit.settings.mean or name for name, fit in fits.items()}
    if len(carriers) == len(wanted) == 1 and UNNAMED in (*carriers, *wanted):
        wanted = dict(zip(wanted, carriers, strict=True))
    present = {name: carriers[key] for name, key in wanted.items() if key in carriers}
    if not present:
        raise KeyError(
            f"The model is for {list(wanted.values())}, but the data has {list(carriers)}. "
            "Rename the data's variables to match."
        )
    records = records_of(model)
    for name, variable in present.items():
        variable.attrs = without_model(variable.attrs) | to_attributes(name, records[name])
    return tagged


def has_model(data: xr.Dataset | xr.DataArray) -> bool:
    """Whether a model is attached to any variable."""
    return any(is_model_attribute(key) for item in _variables(data).values() for key in item.attrs)


def attached_model(data: xr.Dataset | xr.DataArray) -> Model:
    """The model in the attributes of ``data``'s variables."""
    variables = _variables(data)
    if not has_model(data):
        raise ValueError(
            f"No model is attached to {list(variables)}. Pass a model, or attach one with "
            "`varscale.attach(model)`. `open_archive` keeps none if its files carry different "
            "models; open those one by one."
        )
    with reading("the attributes"):
        return from_records(models_in(variable.attrs for variable in variables.values()))


def without_model(attrs: dict[Any, Any]) -> dict[Any, Any]:
    """The attributes that are not part of a model."""
    return {key: value for key, value in attrs.items() if not is_model_attribute(key)}


def _variables(data: xr.Dataset | xr.DataArray) -> dict[Any, xr.Variable]:
    if isinstance(data, xr.DataArray):
        return {UNNAMED if data.name is None else data.name: data.variable}
    return {name: data.variables[name] for name in data.data_vars}
