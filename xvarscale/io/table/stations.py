"""Which station each row of a table belongs to, and where the stations are."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd
import xarray as xr

from xvarscale.conventions.roles import GEOGRAPHIC
from xvarscale.io.table.cells import NumberStyle, as_categories, as_text, each, joined, station_key
from xvarscale.io.table.columns import name_and_units
from xvarscale.io.table.layout import Layout

SAME_PLACE_DEGREES = 0.02  # positions of one station may differ by their rounding
_PLACES = {
    "latitude": {"standard_name": "latitude", "units": "degrees_north"},
    "longitude": {"standard_name": "longitude", "units": "degrees_east"},
    "elevation": {"standard_name": "surface_altitude", "units": "m"},
    "x": {},
    "y": {},
}


def station_labels(
    frame: pd.DataFrame, roles: Mapping[str, str], figures: NumberStyle
) -> dict[str, pd.Series]:
    """Each row's station: its id, or else its position as text."""
    if "station" in roles:
        column = as_categories(frame[roles["station"]])
        ids = as_text(pd.Series(column.cat.categories))
        # Of one station's spellings, such as 3002 and 03002, the fullest.
        ids = ids.dropna().sort_values().sort_values(key=lambda ids: ids.str.len(), kind="stable")
        spelling = dict(zip(station_key(ids), ids, strict=True))
        return {"station": each(column, station_key).cat.rename_categories(spelling)}
    if not roles.keys() >= set(GEOGRAPHIC):
        return {}
    position = [_numbers(frame[roles[role]], figures) for role in GEOGRAPHIC]
    return {"station": each(joined(position, " "), as_text)}


def _numbers(column: pd.Series, figures: NumberStyle) -> pd.Series:
    if (values := figures.read(column)) is None:
        raise ValueError(
            f"column {column.name!r} holds text such as {column.dropna().iloc[0]!r}; give "
            "positions as plain numbers, with south and west negative"
        )
    return values


def describe_stations(
    frame: pd.DataFrame, roles: Mapping[str, str], layout: Layout, figures: NumberStyle
) -> tuple[dict[Hashable, xr.Variable], list[str]]:
    """The stations' positions and names as coordinates, and the headings that gave them."""
    coords: dict[Hashable, xr.Variable] = {}
    if (stations := layout.labels.get("station")) is None:
        return coords, []
    codes, ids = stations.cat.codes.to_numpy(), stations.cat.categories
    for role in [role for role in _PLACES if role in roles]:
        values = _numbers(frame[roles[role]], figures).to_numpy(float)
        each_one = _per_station(values, codes, len(ids), layout.duplicates == "first")
        (rows,) = np.nonzero(values != each_one.take(codes))
        rows = rows[np.abs(values[rows] - each_one[codes[rows]]) > SAME_PLACE_DEGREES]
        rows = rows[codes[rows] >= 0]
        if rows.size and roles[role].lower().startswith(("height", "x", "y")):
            continue  # a variable, such as the height of waves
        if rows.size and role in GEOGRAPHIC and layout.duplicates == "error":
            code = codes[rows[0]]
            raise ValueError(
                f"station {ids[code]} has the {role}s {values[rows[0]]:g} and "
                f'{each_one[code]:g}. Correct one, or keep the later with duplicates="last"'
            )
        units = role not in GEOGRAPHIC and name_and_units(roles[role])[1]
        attrs = _PLACES[role] | ({"units": units} if units else {})
        coords[role] = xr.Variable("station", each_one[:-1], attrs)
    if "station_name" in roles:
        names = each(frame[roles["station_name"]], as_text).cat
        picks = np.where(names.codes < 0, np.nan, names.codes)
        picks = np.nan_to_num(_per_station(picks, codes, len(ids), False)[:-1], nan=-1).astype(int)
        coords["station_name"] = xr.Variable("station", np.array([*names.categories, ""])[picks])
    return coords, [roles[str(role)] for role in coords]


def _per_station(values: np.ndarray, codes: np.ndarray, count: int, first: bool) -> np.ndarray:
    """Each station's last or first value, and a spare for rows without a station."""
    if (gaps := np.isnan(values)).any():
        values, codes = values[~gaps], codes[~gaps]
    step, kept = -1 if first else 1, np.full(count + 1, np.nan)
    kept[codes[::step]] = values[::step]
    return kept


def keys_of(table: xr.Dataset) -> pd.Index:
    """The `station_key` of each station of a table."""
    if "station" not in table.dims:
        raise ValueError("stations= needs a column of station ids in both tables")
    return pd.Index(station_key(pd.Series(table["station"].values)))


def with_sites(table: xr.Dataset, sites: xr.Dataset) -> xr.Dataset:
    """A table with what a list of stations says of each of its own."""
    rows = keys_of(sites).get_indexer(keys_of(table))
    if (rows < 0).any():
        raise ValueError(
            f"stations= lacks {(rows < 0).sum()} of the table's stations, such as "
            f"{table['station'].values[rows < 0][0]}; add them, with or without a position"
        )
    known = {k: v for k, v in sites.coords.variables.items() if v.dims == ("station",)}
    return table.assign_coords({k: v[rows] for k, v in known.items() if k != "station"})
