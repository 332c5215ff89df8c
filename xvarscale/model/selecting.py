"""Which of a model's variables some data holds."""

from __future__ import annotations

from typing import Any

import xarray as xr

from xvarscale.align.forecasts import find_forecasts
from xvarscale.cases import UNNAMED
from xvarscale.conventions.roles import with_labels
from xvarscale.model.model import Model, fits_of
from xvarscale.settings import Settings


def variables_in(data: xr.Dataset | xr.DataArray, model: Model) -> dict[str, dict[str, Any]]:
    """For each of the model's variables in ``data``, the roles that find its forecast there."""
    fits = fits_of(model)
    is_array = isinstance(data, xr.DataArray)
    held = [UNNAMED if data.name is None else data.name] if is_array else list(data.data_vars)
    found: dict[str, dict[str, Any]] = {}
    for name, fit in fits.items():
        settings = fit.settings
        if settings.mean in held and settings.spread in held:
            kind = "variance" if settings.spread_is_variance else "stddev"
            found[name] = {"mean": settings.mean, kind: settings.spread}
        elif name in held or f"{name}_mean" in held:
            found[name] = _member_dim(data, settings) | ({} if is_array else {"variables": [name]})
    if not found and len(fits) == 1 and UNNAMED in (*fits, *(held if is_array else ())):
        ((name, fit),) = fits.items()
        roles = _member_dim(data, fit.settings)
        if len(forecasts := find_forecasts(with_labels(data), **roles)) == 1:
            found[name] = roles | ({} if is_array else {"variables": [forecasts[0].name]})
    if not found:
        raise KeyError(
            f"The model is for {list(fits)}, but the data has {held}. Rename the data's "
            "variables to match."
        )
    return found


def _member_dim(data: xr.Dataset | xr.DataArray, settings: Settings) -> dict[str, Any]:
    if settings.deterministic:
        return {"deterministic": True}
    return {"realization": settings.realization} if settings.realization in data.dims else {}
