"""Opening what the command line names, lazily."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
import xarray as xr

from xvarscale.align.forecasts import variable_of
from xvarscale.align.intervals import STATED, with_bounds
from xvarscale.align.times import valid_time_from_lead
from xvarscale.cli.parsing import Field
from xvarscale.conventions.roles import find_time_roles, with_labels
from xvarscale.io.archive import GRIB_SUFFIXES, Paths, expand_paths, open_archive
from xvarscale.io.archive.parts import field_names
from xvarscale.io.table.files import is_table
from xvarscale.io.table.opening import open_table
from xvarscale.model import Model, load
from xvarscale.storage import NETCDF_SUFFIXES
from xvarscale.storage.atomic import is_zarr
from xvarscale.verbs.update import merge

Options = Mapping[str, Any]
_ARCHIVE_SUFFIXES = (*NETCDF_SUFFIXES, *GRIB_SUFFIXES, ".zarr")
_WITH_FIELDS = ("threshold", "thresholds", "edges", "by")
_TABLE_STYLE = (
    "rename",
    "dayfirst",
    "date_format",
    "timezone",
    "decimal",
    "missing",
    "duplicates",
    "encoding",
)
_TABLE_CONTENT = ("units", "stations", "wide", "name")  # of --obs, if that is a table


def named_files(*given: Any) -> list[Path]:
    """Every file behind these paths, globs and fields, however they are nested.

    Text may be a glob, and a `Path` is one file.
    """
    found = []
    for item in given:
        if isinstance(item, Field):
            found += named_files(item.path)
        elif isinstance(item, Path):
            found.append(item.expanduser())
        elif isinstance(item, str):
            found += _files(item)
        elif isinstance(item, tuple | Mapping):
            found += named_files(*(item.values() if isinstance(item, Mapping) else item))
    return found


def input_files(forecast: Paths, *sections: Options) -> list[Path]:
    """The forecasts, and the files that the options name."""
    keys = ("obs", "weights", "valid_time", "at", "stations", "apply_to", *_WITH_FIELDS)
    given = [section.get(key) for section in sections for key in keys if key != "by"]
    regions = [x for section in sections for x in section.get("by", ()) if isinstance(x, Field)]
    return named_files(forecast, *given, *regions)


def _files(paths: Paths) -> list[Path]:
    """As `expand_paths`, where a folder that is no zarr store stands for the forecasts in it."""
    found = []
    for path in expand_paths(paths):
        is_folder = path.is_dir() and not is_zarr(path)
        inside = sorted(path.glob("[!.]*")) if is_folder else []
        found += [file for file in inside if file.suffix.lower() in _ARCHIVE_SUFFIXES] or [path]
    return found


def load_model(path: str, variables: Sequence[str] | None) -> Model:
    """A saved model, or some of its variables."""
    model = load(path)
    return model if variables is None else merge(model[name] for name in dict.fromkeys(variables))


def open_forecasts(paths: Paths, opening: Options, obs: Paths = ()) -> xr.Dataset:
    """The forecasts, prepared as the options ask. `obs` are the files of their observations."""
    for option, needs in {
        "at_method": "at",
        "how": "aggregate",
        "period_offset": "aggregate",
    }.items():
        if option in opening and needs not in opening:
            raise click.UsageError(f"--{option.replace('_', '-')} needs --{needs}.")
    style = {key: value for key, value in opening.items() if key not in _TABLE_CONTENT}
    observed = _files(obs) if obs else []
    data = open_files(paths, style if any(map(is_table, observed)) else opening)
    if points := opening.get("at"):
        given = opening if _files(points) == observed or not obs else style
        places = _table(points, given) if is_table(points) else open_archive(_files(points))
        data = data.varscale.at(places, opening.get("at_method", "nearest"))
    if opening["deaccumulate"] or opening.keys() & {"totals", "reset"}:
        data = data.varscale.deaccumulate(opening.get("totals"), opening.get("reset"))
    if period := opening.get("aggregate"):
        data = data.varscale.aggregate(period, opening.get("how"), opening.get("period_offset"))
    return data.varscale.lagged(opening["lagged"]) if "lagged" in opening else data


def _table(paths: Paths, opening: Options, variables: Sequence[str] | None = None) -> xr.Dataset:
    given = {key: opening[key] for key in (*_TABLE_STYLE, *_TABLE_CONTENT) if key in opening}
    return open_table(paths, variables=variables, offset=opening.get("date_offset"), **given)


def open_files(paths: Paths, opening: Options, prefix: str = "") -> xr.Dataset:
    """An archive or a table, and a selection, with the options that start with ``prefix``."""
    files, variables = _files(paths), opening.get(f"{prefix}open_variables")
    if all(map(is_table, files)):
        data = _table(files if len(files) > 1 else files[0], opening, variables)
    else:
        data = open_archive(
            files,
            realization=opening.get(f"{prefix}realization"),
            variables=variables,
            along=opening.get(f"{prefix}along", ()),
            **{key: opening.get(prefix + key) for key in ("chunks", "preprocess", "grib_options")},
        )
    if interval := opening.get(f"{prefix}interval"):
        for name in field_names(data):
            data.variables[name].attrs[STATED] = interval
    for dim, labels in opening.get(f"{prefix}sel", {}).items():
        data = _select(data, dim, labels)
    return data


def open_training(
    forecast: Paths, pairing: Options, opening: Options
) -> tuple[xr.Dataset, dict[str, Any]]:
    """The forecasts, and the arguments that pair them with their observations."""
    arguments = dict(pairing)
    obs, target = arguments.pop("obs"), arguments.get("target")
    lead = {key: arguments.pop(key) for key in ("lead_unit", "offset") if key in arguments}
    if not obs and target is None:
        raise click.UsageError("Name the observations with --obs FILES or --target NAME.")
    if not obs and (unused := [key for key in opening if key.startswith("obs_")]):
        raise click.UsageError(f"--{unused[0].replace('_', '-')} needs --obs.")
    if lead and "valid_time" in arguments:
        raise click.UsageError("Give either --valid-time, or --lead-unit and --offset.")

    data = open_forecasts(forecast, {"realization": pairing.get("realization"), **opening}, obs)
    if obs:
        arguments["target"] = _observed(open_files(obs, opening, prefix="obs_"), target)
    if "weights" in arguments:
        arguments["weights"] = open_field(arguments["weights"], data, "--weights")
    if lead:
        arguments["valid_time"] = valid_time_from_lead(data, **lead)
    elif times := arguments.get("valid_time"):  # a model remembers a name, but not an array
        arguments["valid_time"] = (
            open_field(times, data, "--valid-time") if times.path else times.name
        )
    return data, arguments


def open_field(field: Field, forecasts: xr.Dataset, option: str) -> xr.DataArray:
    """The array that an option points to."""
    data = forecasts if field.path is None else open_archive(field.path)
    if field.name is None:
        names = field_names(data)
        if len(names) != 1:
            raise ValueError(f"{option}: {field.path} holds {names}. Name one, as in FILE:NAME.")
        return data[names[0]]
    if field.name not in data.variables:
        where = field.path or "the forecasts, and no file of that name"
        raise KeyError(
            f"{option}: there is no {field.name!r} in {where}. Choose from {list(data.variables)}."
        )
    return data[field.name]


def with_fields(arguments: Options, forecasts: xr.Dataset) -> dict[str, Any]:
    """The arguments, with arrays in place of the fields among thresholds, edges and regions."""

    def opened(given: Any, option: str) -> Any:
        if isinstance(given, Mapping):
            return {name: opened(each, option) for name, each in given.items()}
        if isinstance(given, list):
            return [opened(each, option) for each in given]
        return open_field(given, forecasts, f"--{option}") if isinstance(given, Field) else given

    return {key: opened(x, key) if key in _WITH_FIELDS else x for key, x in arguments.items()}


def times_found(data: xr.Dataset, pairing: Options) -> dict[str, str]:
    """The coordinates that place the forecasts in time, as a line of the summary."""
    roles = asdict(find_time_roles(with_labels(data)))
    if times := pairing.get("valid_time"):
        roles["valid"] = times.name or times.path
    found = [f"{role}: {roles[role]}" for role in ("start", "lead", "valid") if roles[role]]
    found += [f"{key}: {pairing[key]}" for key in ("lead_unit", "offset") if key in pairing]
    return {"times": ", ".join(found)} if found else {}


def _observed(observations: xr.Dataset, target: str | Mapping[str, str] | None) -> Any:
    if target is None:
        return observations
    observations = with_labels(observations)

    def named(name: str) -> xr.DataArray:
        return with_bounds(variable_of(observations, name, "--target"), observations)

    return named(target) if isinstance(target, str) else {k: named(v) for k, v in target.items()}


def _select(data: xr.Dataset, dim: str, text: str) -> xr.Dataset:
    """Select ``a``, ``a,b`` or ``a..b``. A dim stays, even with one label left."""
    if dim not in data.indexes:
        raise KeyError(f"Cannot select along {dim!r}. Choose from {list(data.indexes)}.")
    index = data.indexes[dim]
    positions = xr.DataArray(np.arange(len(index)), {dim: index}, dim).sortby(dim)
    kept = np.zeros(len(index), bool)
    for item in text.split(","):
        try:
            ends = [_as_label(end.strip(), index) for end in item.split("..", 1)]
            found = positions.sel({dim: slice(*ends) if len(ends) == 2 else ends[0]}).values
        except (KeyError, ValueError, TypeError):
            found = np.empty(0, int)
        if not found.size:
            raise ValueError(f"{dim}={item} selects nothing from {index[0]} to {index[-1]}.")
        kept[found] = True
    return data.isel({dim: np.flatnonzero(kept)})


def _as_label(text: str, index: pd.Index) -> Any:
    if not text:
        return None
    if index.dtype.kind in "fiu":  # in a float32 index, 0.1 is not the double 0.1
        return index.dtype.type(text)
    if index.dtype.kind == "m":
        return pd.Timedelta(text)
    return text.encode() if isinstance(index[0], bytes) else text  # xarray parses dates itself
