"""The attributes and encoding of a variable that comes from several files."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import xarray as xr

from xvarscale.inputs.archive.parts import Part, same_entry
from xvarscale.inputs.decoding import RANGE_KEYS
from xvarscale.inputs.targets import extreme_of
from xvarscale.inputs.units import conversion, units_of

PACKING = ("dtype", "scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")
LAYOUT = (
    *("chunks", "chunksizes", "contiguous", "original_shape", "preferred_chunks", "shards"),
    *("coordinates", "source"),
)
# Whole seconds are exact in a double, which unlike int64 every version of CF allows.
COMMON_TIME_UNITS = {
    "M": "seconds since 1970-01-01",
    "O": "seconds since 1970-01-01",
    "m": "seconds",
}


def agreed(mappings: Iterable[Mapping[Any, Any]]) -> dict[Any, Any]:
    """The entries that no two of ``mappings`` disagree on."""
    entries: dict[Any, Any] = {}
    disputed = set()
    for mapping in mappings:
        for key, value in mapping.items():
            if not same_entry(entries.setdefault(key, value), value):
                disputed.add(key)
    return {key: value for key, value in entries.items() if key not in disputed}


def described(
    joined: xr.Variable, name: Hashable, sources: Mapping[Part, xr.Variable], has_gaps: bool
) -> xr.Variable:
    """Give ``joined`` what its sources agree on, such that it can be written back without loss."""
    variables = list({id(variable): variable for variable in sources.values()}.values())
    first = variables[0]
    joined.attrs = {**agreed(each.attrs for each in variables), **_common_meaning(name, sources)}
    joined.encoding = agreed(each.encoding for each in variables)
    encoding = joined.encoding
    if joined.sizes != first.sizes:
        _drop(encoding, LAYOUT)

    if joined.dtype.kind in COMMON_TIME_UNITS and "units" in first.encoding:
        if has_gaps or _disagree(variables, ("units", *PACKING)):
            _drop(encoding, PACKING)
            encoding.update(units=COMMON_TIME_UNITS[joined.dtype.kind], dtype="float64")
    elif _disagree(variables, PACKING) or (has_gaps and _is_stored_as_integers(first)):
        # One file's packing would wrap another's values around.
        _drop(encoding, PACKING)
        if any(each.encoding.keys() & {"scale_factor", "add_offset"} for each in variables):
            _drop(joined.attrs, RANGE_KEYS)  # which are in stored numbers
    if "_FillValue" in encoding and not same_entry(
        encoding["_FillValue"], encoding.get("missing_value")
    ):
        _drop(encoding, ["missing_value"])  # xarray reads two different markers, but writes one
    return joined


def _common_meaning(name: Hashable, sources: Mapping[Part, xr.Variable]) -> dict[str, Any]:
    """The units, however each file spells them. Files that hold another quantity are refused."""
    units = {units_of(variable): part for part, variable in sources.items()}
    units.pop(None, None)
    names = {variable.attrs.get("standard_name"): part for part, variable in sources.items()}
    names.pop(None, None)
    usual = next(iter(units), None)
    what = f"{name!r} in {' and '.join(part.path for part in units.values())}"
    if any(conversion(other, usual, what) != (1, 0) for other in units):
        raise _mixed(name, "units", units)
    if len(names) > 1:
        raise _mixed(name, "standard_name", names)
    extremes = {extreme_of(variable.attrs): part for part, variable in sources.items()}
    if len(extremes.keys() - {None}) > 1:
        raise _mixed(name, "cell_methods", extremes)
    return {} if usual is None else {"units": sources[units[usual]].attrs["units"]}


def check_all_state_units(name: Hashable, sources: Mapping[Part, xr.Variable]) -> None:
    """Refuse to lend one file's units to another that gives none."""
    units = {units_of(variable): part for part, variable in sources.items()}
    if len(units) > 1 and None in units:
        raise _mixed(name, "units", units)


def _mixed(name: Hashable, key: str, examples: Mapping[Any, Part]) -> ValueError:
    found = " but ".join(f"{value!r} in {part.path}" for value, part in examples.items())
    return ValueError(
        f"{name!r} has the {key} {found}; open them separately, or convert with preprocess="
    )


def _disagree(variables: list[xr.Variable], keys: Iterable[str]) -> bool:
    first = variables[0].encoding
    return any(
        not same_entry(first.get(key), each.encoding.get(key)) for key in keys for each in variables
    )


def _is_stored_as_integers(variable: xr.Variable) -> bool:
    return getattr(variable.encoding.get("dtype"), "kind", None) in ("i", "u")


def _drop(mapping: dict[Any, Any], keys: Iterable[str]) -> None:
    for key in keys:
        mapping.pop(key, None)
