"""Scores as a labelled Dataset."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from xvarscale.cases import Forecast
from xvarscale.conventions.units import squared, units_of
from xvarscale.model.model import stack_variables
from xvarscale.scores import Axis, Output
from xvarscale.verbs.request import REFERENCE, Plan
from xvarscale.verbs.scoring import COUNTS
from xvarscale.version import __version__

_POOLED = ("binned", "pooled")  # over all cells
_ABOUT = ("forecast_long_name", "forecast_units")
# These name variables that a result does not hold.
_REFERENCES = ("bounds", "climatology", "formula_terms")


def check_dims(name: str, plan: Plan, dims: Sequence[str] = (), more: Any = ()) -> None:
    """Refuse to keep a dim whose name the result needs for something else."""
    own = {
        "forecast",
        *COUNTS,
        *more,
        *(key for one in plan.scores for key in (*one.outputs, *one.axes)),
    }
    if taken := [dim for dim in (*plan.by.labels, *plan.by.kept, *dims) if dim in own]:
        raise ValueError(f"Scores use the names {taken} themselves. Rename these dims of {name!r}.")


def labelled(
    variables: Mapping[str, xr.Variable],
    forecast: Forecast,
    plan: Plan,
    cells: xr.Coordinates,
    forecasts: list[str],
    more: Mapping[str, Output] | None = None,
) -> xr.Dataset:
    """One variable's scores with their metadata. ``more`` describes what no score gave."""
    attrs, units = forecast.values.attrs, units_of(forecast.values)
    outputs = {**COUNTS, **(more or {})}
    axes = {
        "forecast": Axis("forecast that is scored", forecasts + [REFERENCE] * bool(plan.record))
    }
    axes |= {dim: Axis(f"{dim} of the cases", labels) for dim, labels in plan.by.labels.items()}
    for measure in plan.scores:
        outputs |= measure.outputs
        axes |= measure.axes
    for name, variable in variables.items():
        about = {
            "long_name": outputs[name].long_name,
            "units": ("1", units, squared(units))[outputs[name].power],
        }
        variable.attrs = {key: value for key, value in about.items() if value is not None}
    coords = cells.to_dataset().drop_vars([*axes, *outputs], errors="ignore").copy()
    for coord in coords.variables.values():
        coord.attrs = {key: value for key, value in coord.attrs.items() if key not in _REFERENCES}
    own: dict[str, Any] = {
        dim: (dim, labels, {"long_name": long_name}, {"_FillValue": None})  # as CF requires
        for dim, (long_name, labels, _) in axes.items()
    }
    for dim in (dim for dim, axis in axes.items() if axis.power and units):
        own[dim][2]["units"] = units
    names = {
        "forecast_name": forecast.name,
        "forecast_long_name": str(attrs.get("long_name") or forecast.name),
        "forecast_units": units or "",
    }
    added = xr.Coordinates(own)  # joined by hand, as aligning them takes longer than small scores
    every = {**coords.variables, **added.variables}, {**coords.xindexes, **added.xindexes}
    return xr.Dataset(variables, xr.Coordinates(*every), names)


def _on_common_dims(results: Mapping[str, xr.Dataset]) -> dict[str, xr.Dataset]:
    """Repeat the scores of a variable along the dims that only others have, such as a level."""
    widest = {dim: result[dim] for result in results.values() for dim in result["count"].dims}
    widened = {}
    for name, result in results.items():
        lacking = {dim: labels for dim, labels in widest.items() if dim not in result.dims}
        widened[name] = result = result.drop_vars(lacking, errors="ignore")
        for key in [
            key for key in result.data_vars if lacking and not str(key).startswith(_POOLED)
        ]:
            along = {dim: labels.size for dim, labels in lacking.items()}
            repeated = result.variables[key].set_dims(along | dict(result[key].sizes))
            result[key] = repeated.transpose(..., *widest)
        for dim, labels in lacking.items():
            result.coords.update({dim: labels.variable} if dim in labels.coords else {})
    return widened


def _on_common_thresholds(results: Mapping[str, xr.Dataset]) -> Mapping[str, xr.Dataset]:
    """A variable's scores are NaN at the thresholds that only others have."""
    if "threshold" not in next(iter(results.values())).dims:
        return results
    every = np.unique(np.concatenate([result["threshold"] for result in results.values()]))
    first, *others = (result["threshold"].attrs for result in results.values())
    shared = {key: x for key, x in first.items() if all(x == other.get(key) for other in others)}
    axis = xr.Variable("threshold", every, shared, {"_FillValue": None})
    return {
        name: result.drop_duplicates("threshold").reindex(threshold=every).assign(threshold=axis)
        for name, result in results.items()
    }


def gathered(results: Mapping[str, xr.Dataset], verb: str) -> xr.Dataset:
    """The scores of all variables as one Dataset."""
    first, *others = results.values()
    history = f"xvarscale {__version__} {verb}: {', '.join(results)}"
    if not others:
        return first.assign_attrs(history=history)
    try:
        stacked = stack_variables(_on_common_dims(_on_common_thresholds(results)))
    except ValueError:
        sizes = {name: dict(result["count"].sizes) for name, result in results.items()}
        raise ValueError(
            f"The scores of {list(results)} cannot be stacked, as their members or cells differ: "
            f"{sizes}. Score one at a time with variables=, or keep only dims that they share."
        ) from None
    for name, variable in stacked.data_vars.variables.items():
        if len({result.variables[name].attrs.get("units") for result in results.values()}) > 1:
            variable.attrs = {"long_name": variable.attrs["long_name"]}
    about = {key: ("variable", [item.attrs[key] for item in results.values()]) for key in _ABOUT}
    stacked.attrs = {key: value for key, value in first.attrs.items() if key not in _ABOUT}
    return stacked.assign_coords(about).assign_attrs(
        forecast_name=", ".join(results), history=history
    )
