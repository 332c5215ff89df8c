"""Scores as a labelled Dataset."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from xvarscale.forecast import Forecast
from xvarscale.inputs.units import squared, units_of
from xvarscale.model.model import stack_variables
from xvarscale.verification.request import NETCAL_SCORES, SCORES, Output, Request
from xvarscale.version import __version__

_OTHERS = {
    "count": Output("cases scored", 0),
    "weight": Output("total weight of the cases scored", 0),
    "binned_spread": Output("root mean forecast variance in the bin", 1),
    "binned_rmse": Output("root mean squared error in the bin", 1),
    "binned_share": Output("share of the cases in the bin", 0),
    "fold_crps": Output("continuous ranked probability score in the fold", 1),
    "fold_weight": Output("total weight of the cases scored in the fold", 0),
}
_ESTIMATES = {
    "crps_gain": "fraction of the raw CRPS that is removed",
    "theta": "factor on the standard deviation",
}
for _name, _words in _ESTIMATES.items():
    _OTHERS[_name] = Output(_words, 0)
    _OTHERS |= {f"{_name}_{e}": Output(f"{e} limit of the {_words}", 0) for e in ("lower", "upper")}
_OUTPUTS = SCORES | NETCAL_SCORES | _OTHERS
_AXES = {
    "forecast": "forecast that is scored",
    "interval": "nominal coverage",
    "quantile": "probability of a lower value",
    "pit": "probability integral transform",
    "rank": "rank of the observation among the members",
    "spread_bin": "bin of rising spread",
    "fold": "fold that was held out",
}
_ABOUT = ("forecast_long_name", "forecast_units")
# These name variables that a result does not hold.
_REFERENCES = ("bounds", "climatology", "formula_terms")


def check_dims(name: str, dims: tuple[str, ...]) -> None:
    """Refuse to keep a dim whose name the result needs for something else."""
    if taken := [dim for dim in dims if dim in _AXES or dim in _OUTPUTS]:
        raise ValueError(f"Scores use the names {taken} themselves. Rename these dims of {name!r}.")


def labelled(
    variables: Mapping[str, xr.Variable],
    forecast: Forecast,
    request: Request,
    cells: xr.Coordinates,
    axes: dict[str, Any],
) -> xr.Dataset:
    """One variable's scores with their metadata. ``axes`` label the dims that the caller adds."""
    attrs, units = forecast.values.attrs, units_of(forecast.values)
    for name, variable in variables.items():
        about = {
            "long_name": _OUTPUTS[name].long_name,
            "units": ("1", units, squared(units))[_OUTPUTS[name].power],
        }
        variable.attrs = {key: value for key, value in about.items() if value is not None}
    axes = axes | {
        "interval": request.intervals,
        "quantile": request.quantiles,
        "pit": (np.arange(request.bins) + 0.5) / request.bins,
        "rank": np.arange(1, (forecast.ensemble_size or 0) + 2),
        "spread_bin": np.arange(1, request.bins + 1),
    }
    scores = xr.Dataset(variables)
    coords = cells.to_dataset().drop_vars([*_AXES, *_OUTPUTS], errors="ignore").copy()
    for coord in coords.variables.values():
        coord.attrs = {key: value for key, value in coord.attrs.items() if key not in _REFERENCES}
    own = {
        dim: (dim, axes[dim], {"long_name": long_name}, {"_FillValue": None})  # as CF requires
        for dim, long_name in _AXES.items()
        if dim in scores.dims
    }
    return (
        scores.assign_coords(own)
        .assign_coords(coords.coords)
        .assign_attrs(
            forecast_name=forecast.name,
            forecast_long_name=str(attrs.get("long_name") or forecast.name),
            forecast_units=units or "",
        )
    )


def _on_common_dims(results: Mapping[str, xr.Dataset]) -> dict[str, xr.Dataset]:
    """Repeat the scores of a variable along the dims that only others have, such as a level."""
    widest = {dim: result[dim] for result in results.values() for dim in result["count"].dims}
    widened = {}
    for name, result in results.items():
        lacking = {dim: labels for dim, labels in widest.items() if dim not in result.dims}
        widened[name] = result = result.drop_vars(lacking, errors="ignore")
        for key in [
            key for key in result.data_vars if lacking and not str(key).startswith("binned")
        ]:
            along = {dim: labels.size for dim, labels in lacking.items()}
            repeated = result.variables[key].set_dims(along | dict(result[key].sizes))
            result[key] = repeated.transpose(..., *widest)
        for dim, labels in lacking.items():
            result.coords.update({dim: labels.variable} if dim in labels.coords else {})
    return widened


def gathered(results: Mapping[str, xr.Dataset], verb: str) -> xr.Dataset:
    """The scores of all variables as one Dataset."""
    first, *others = results.values()
    history = f"xvarscale {__version__} {verb}: {', '.join(results)}"
    if not others:
        return first.assign_attrs(history=history)
    try:
        stacked = stack_variables(_on_common_dims(results))
    except ValueError:
        sizes = {name: dict(result["count"].sizes) for name, result in results.items()}
        raise ValueError(
            f"The scores of {list(results)} cannot be stacked, as their members or cells differ: "
            f"{sizes}. Score one at a time with variables=, or keep only dims that they share."
        ) from None
    for name, variable in stacked.data_vars.variables.items():
        if len({result[name].attrs.get("units") for result in results.values()}) > 1:
            variable.attrs = {"long_name": variable.attrs["long_name"]}
    about = {key: ("variable", [item.attrs[key] for item in results.values()]) for key in _ABOUT}
    stacked.attrs = {key: value for key, value in first.attrs.items() if key not in _ABOUT}
    return stacked.assign_coords(about).assign_attrs(
        forecast_name=", ".join(results), history=history
    )
