"""Tables with a column for each station, lead or time."""

from __future__ import annotations

from typing import Literal, get_args

import numpy as np
import pandas as pd
import xarray as xr

from xvarscale.conventions.roles import GEOGRAPHIC
from xvarscale.io.table.cells import station_key
from xvarscale.io.table.columns import TIMES, find_roles, name_and_units, role_of
from xvarscale.io.table.stations import keys_of
from xvarscale.io.table.times import DATE

Wide = Literal["station", "member", "lead", "time"]


def _value_headings(frame: pd.DataFrame) -> dict[str, str]:
    return {h: name_and_units(h)[0] for h in frame if role_of(h) in (None, "value")}


def guess_wide(frame: pd.DataFrame, sites: xr.Dataset | None) -> Wide | None:
    """What the columns run over, if their headings are labels and not names of variables."""
    roles = find_roles(frame.columns)
    names = pd.Series(list(_value_headings(frame).values()), dtype=object)
    has_stations = "station" in roles or roles.keys() >= set(GEOGRAPHIC)
    if sites is not None and not has_stations and station_key(names).isin(keys_of(sites)).any():
        return "station"
    if names.empty:
        return None
    if names.str.fullmatch(DATE).all() and roles.keys().isdisjoint(TIMES):
        return "time"
    numbers = names[names.str.fullmatch(r"\d+")]
    if len(numbers) < min(2, len(names)):
        return None
    are_counted = max(map(int, numbers)) <= len(numbers)
    is_forecast = not roles.keys().isdisjoint({"start", "lead"})
    if are_counted and ("lead" in roles or roles.keys() >= {"start", "valid"}):
        return "member"
    if not (has_stations or are_counted or (is_forecast and "lead" not in roles)):
        return "station"
    raise ValueError(
        f"the columns {', '.join(numbers[:3])}, ... may be stations, members or leads; "
        'pass wide="station", "member" or "lead"'
    )


def lengthened(frame: pd.DataFrame, wide: Wide, name: str) -> pd.DataFrame:
    """The table with a row for each value, and the headings in a column called `wide`."""
    if wide not in get_args(Wide):
        raise ValueError(f"wide={wide!r} is not one of {get_args(Wide)}")
    if wide in find_roles(frame.columns):
        raise ValueError(f"wide={wide!r}, but a column already gives the {wide}; leave wide= out")
    labels = _value_headings(frame)
    units = {name_and_units(heading)[1] for heading in labels}
    if wide != "station" and len(units) > 1:
        raise ValueError(f"its columns are in different units, {units}; convert them to one")
    heading = f"{name} ({units.pop()})" if len(units) == 1 and None not in units else name
    rows = np.tile(np.arange(len(frame)), len(labels))
    # In a station's heading, brackets that differ from the next one's hold no units.
    spelled = list(labels.values() if len(units) <= 1 else labels)
    return (
        frame.drop(columns=list(labels)).astype("category").take(rows).reset_index(drop=True)
    ).assign(
        **{
            wide: pd.Categorical(spelled).repeat(len(frame)),
            heading: pd.concat([frame[column] for column in labels], ignore_index=True),
        }
    )
