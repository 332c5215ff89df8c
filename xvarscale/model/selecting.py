"""Which of a model's variables some data holds, and their cases."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import xarray as xr

from xvarscale.align.forecasts import as_names, find_forecasts
from xvarscale.align.pairing import pair
from xvarscale.cases import UNNAMED, Cases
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


def pair_modelled(
    data: xr.Dataset | xr.DataArray, target: Any, model: Model, roles: dict[str, Any], *, keep: str
) -> dict[str, Cases]:
    """The cases of each of the model's variables. Those with the same roles share label work.

    Unless ``roles`` say otherwise, its valid time holds, as do the dims that ``keep`` names:
    ``"sample"`` or ``"feature"``.
    """
    fits, given = fits_of(model), {key: value for key, value in roles.items() if value is not None}
    by_name = target if isinstance(target, Mapping) and not isinstance(target, xr.Dataset) else {}
    if "variables" in given and {*as_names(given["variables"], "variables")} <= {*fits}:
        model = Model({name: fits[name] for name in as_names(given.pop("variables"), "variables")})
    elif by_name and {*by_name} <= {*fits}:
        model = Model({name: fits[name] for name in by_name})
    is_renamed = given.keys() & {"variables", "mean", "stddev", "variance"}
    too_many = KeyError(f"The model is for {list(model)}. Name some of them in variables=.")
    if is_renamed and len(model) > 1:
        raise too_many
    selections = {name: {} for name in model} if is_renamed else variables_in(data, model)
    alike: dict[Hashable, list[str]] = {}
    for name, selection in selections.items():
        settings = fits[name].settings
        settings.check_valid_time(name, given)
        kind: Hashable = name
        if selection.get("variables") == [name] and name in data:
            kind = data[name].dims, settings.realization, settings.valid_time, vars(settings)[keep]
        alike.setdefault(kind, []).append(name)
    paired: dict[str, Cases] = {}
    for names in alike.values():
        settings, options = fits[names[0]].settings, dict(selections[names[0]])
        options |= {"variables": names} if len(names) > 1 else {}
        if isinstance(settings.valid_time, str):
            options["valid_time"] = settings.valid_time
        dims = getattr(settings, keep)
        if "sample" not in given and all(dim in data.dims or dim in data.coords for dim in dims):
            options[keep] = [dim for dim in dims if keep == "sample" or dim in data.dims]
        own = {name: by_name[name] for name in names} if {*names} <= {*by_name} else target
        found = pair(data, own, **options | given)
        if len(found) > len(names):
            raise too_many
        paired |= zip(names, found, strict=True)
    return {name: paired[name] for name in selections}
