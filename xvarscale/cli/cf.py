"""What the CF conventions ask of a result, where its input did not supply it."""

from __future__ import annotations

import xarray as xr

from xvarscale.conventions.coordinates import Labels
from xvarscale.conventions.roles import GEOGRAPHIC, TABLE
from xvarscale.conventions.units import for_udunits, units_of

CONVENTIONS = "CF-1.11"  # 64-bit integers, in which xarray counts time, need 1.9


def with_cf_metadata(result: xr.Dataset) -> xr.Dataset:
    """Name the conventions and every variable, respell units, and keep fill values off the axes."""
    result = result.copy(deep=False)
    others = str(result.attrs.get("Conventions", "")).replace(",", " ").split()
    result.attrs["Conventions"] = " ".join([CONVENTIONS, *(c for c in others if c[:2] != "CF")])
    labels = Labels.of(result, "the result")
    times = {getattr(labels.roles, role): role for role in ("start", "lead", "valid")}
    bounds = [(v.attrs | v.encoding).get("bounds") for v in result.variables.values()]
    for name, variable in result.variables.items():
        attrs = variable.attrs
        if name in bounds or name in result.dims:
            variable.encoding["_FillValue"] = None
            variable.encoding.pop("missing_value", None)
        if name in bounds:
            continue
        if units := units_of(variable):
            attrs["units"] = for_udunits(units)
        if attrs.get("standard_name") in ("altitude", "height"):
            attrs.setdefault("positive", "up")
        if attrs.get("standard_name") == "unknown":  # as cfgrib writes
            del attrs["standard_name"]
        meant = times.get(name) or labels.meanings.get(name)
        is_marked = variable.dtype.kind in "mM" if name in times else meant in GEOGRAPHIC
        if is_marked and meant in TABLE["meanings"]:
            marks = TABLE["meanings"][meant]
            attrs.setdefault("standard_name", marks["standard_names"][0])
            if "units" in marks:
                attrs.setdefault("units", marks["units"][0])
        if "standard_name" not in attrs:
            attrs.setdefault("long_name", str(name).replace("_", " "))
    return result
