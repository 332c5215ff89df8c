"""The attributes and encoding of a variable that comes from several files."""

import re
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from xvarscale.conventions.units import conversion, units_of
from xvarscale.io.archive.parts import Part, same_entry
from xvarscale.io.decoding import RANGE_KEYS

STEP_RANGES = "GRIB_stepRanges"  # the hours that each value covers, as in "0-3 0-6 6-9"
GRIB_PARAMETER = "grib_parameter"  # in the encoding: "t2m", for t2m_mean and t2m_stddev too
ATTACHED_MODEL = "varscale_model"  # how the attributes that hold a model begin
PACKING = ("dtype", "scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")
LAYOUT = (
    *("chunks", "chunksizes", "contiguous", "original_shape", "preferred_chunks", "shards"),
    *("coordinates", "source"),
)
# Whole seconds are exact in a double, which unlike int64 every version of CF allows.
COMMON_TIME_UNITS = dict.fromkeys("MO", "seconds since 1970-01-01") | {"m": "seconds"}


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
    joined.attrs = {**agreed(each.attrs for each in variables), **common_meaning(name, sources)}
    model = {key for each in variables for key in each.attrs if str(key).startswith(ATTACHED_MODEL)}
    if model - joined.attrs.keys():  # the files carry different models
        _drop(joined.attrs, model)
    joined.encoding = agreed(each.encoding for each in variables)
    encoding, stored_kind = joined.encoding, getattr(first.encoding.get("dtype"), "kind", None)
    if joined.sizes != first.sizes:
        _drop(encoding, LAYOUT)

    if joined.dtype.kind in COMMON_TIME_UNITS and "units" in first.encoding:
        if has_gaps or _disagree(variables, ("units", *PACKING)):
            _drop(encoding, PACKING)
            encoding.update(units=COMMON_TIME_UNITS[joined.dtype.kind], dtype="float64")
    elif _disagree(variables, PACKING) or (has_gaps and stored_kind in ("i", "u")):
        # One file's packing would wrap another's values around.
        _drop(encoding, PACKING)
        if any(each.encoding.keys() & {"scale_factor", "add_offset"} for each in variables):
            _drop(joined.attrs, RANGE_KEYS)  # which are in stored numbers
    markers = encoding.get("_FillValue"), encoding.get("missing_value")
    if "_FillValue" in encoding and not same_entry(*markers):
        _drop(encoding, ["missing_value"])  # xarray reads two different markers, but writes one
    return joined


def common_meaning(name: Hashable, sources: Mapping[Part, xr.Variable]) -> dict[str, Any]:
    """What says which quantity it is, however each file spells it. Mixed quantities are refused."""
    meaning = _common_grib_meaning(name, sources)
    units = {units_of(variable): part for part, variable in sources.items()}
    units.pop(None, None)
    if (usual := next(iter(units), None)) is not None:
        what = f"{name!r} in {' and '.join(part.path for part in units.values())}"
        if any(conversion(other, usual, what) != (1, 0) for other in units):
            raise _mixed(name, "units", units)
        meaning["units"] = sources[units[usual]].attrs["units"]
    if len(names := _stated("standard_name", sources)) > 1:
        raise _mixed(name, "standard_name", names)
    if methods := _stated("cell_methods", sources):
        parsed = [_methods_by_dim(text) for text in methods]
        if len(agreed(parsed)) < len(set().union(*parsed)):
            raise _mixed(name, "cell_methods", methods)
        meaning["cell_methods"] = max(methods, key=len)
    return meaning


def _methods_by_dim(cell_methods: str) -> dict[str, list[str]]:
    methods: dict[str, list[str]] = {}
    for dims, method in re.findall(r"((?:\w+: *)+)(\w+)", re.sub(r"\(.*?\)", "", cell_methods)):
        for dim in re.findall(r"\w+", dims):
            methods.setdefault(dim, []).append(method)
    return methods


def _common_grib_meaning(name: Hashable, sources: Mapping[Part, xr.Variable]) -> dict[str, Any]:
    """One type of level and of step, and every window."""
    meaning = {}
    # At the start itself, a total or an extreme is often marked as instantaneous.
    later = {part: variable for part, variable in sources.items() if not _is_at_start(part)}
    for key, among in (("typeOfLevel", sources), ("stepType", later)):
        if len(found := _stated(f"GRIB_{key}", among)) > 1:
            raise _mixed(name, key, found, _filtering(key, next(iter(found))))
        meaning.update({f"GRIB_{key}": value for value in found})
    windows: dict[float, dict[str, Part]] = {}
    for text, part in _stated(STEP_RANGES, sources).items():
        for window in text.split():
            windows.setdefault(float(window.rpartition("-")[2]), {})[window] = part
    for rivals in windows.values():
        if len(rivals) > 1:
            raise _mixed(name, "stepRange", rivals, _filtering("stepRange", [min(rivals)]))
    if windows:
        meaning[STEP_RANGES] = " ".join(min(windows[end]) for end in sorted(windows))
    return meaning


def _is_at_start(part: Part) -> bool:
    lead = part.metadata.get(part.times.lead)
    return lead is not None and lead.dtype.kind == "m" and not np.any(lead.values)


def _filtering(key: str, value: Any) -> str:
    return f"choose, as in grib_options={{'filter_by_keys': {{{key!r}: {value!r}}}}}"


def _stated(key: str, sources: Mapping[Part, xr.Variable]) -> dict[str, Part]:
    """The values of an attribute, each with a file that gives it."""
    return {str(each.attrs[key]): part for part, each in sources.items() if key in each.attrs}


def check_all_state_units(name: Hashable, sources: Mapping[Part, xr.Variable]) -> None:
    """Refuse to lend one file's units to another that gives none."""
    units = {units_of(variable): part for part, variable in sources.items()}
    if len(units) > 1 and None in units:
        raise _mixed(name, "units", units)


def _mixed(
    name: Hashable,
    key: str,
    examples: Mapping[Any, Part],
    remedy: str = "open them separately, or convert with preprocess=",
) -> ValueError:
    found = " but ".join(f"{value!r} in {part.path}" for value, part in examples.items())
    return ValueError(f"{name!r} has the {key} {found}; {remedy}")


def _disagree(variables: list[xr.Variable], keys: Iterable[str]) -> bool:
    first = variables[0].encoding
    return any(
        not same_entry(first.get(key), each.encoding.get(key)) for key in keys for each in variables
    )


def _drop(mapping: dict[Any, Any], keys: Iterable[str]) -> None:
    for key in keys:
        mapping.pop(key, None)
