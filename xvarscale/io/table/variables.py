"""From a table's columns of values to variables."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from xvarscale.io.table.cells import NumberStyle
from xvarscale.io.table.columns import name_and_units
from xvarscale.io.table.layout import ATTRS, Layout

Members = Mapping[str, Mapping[str, int]]  # for each variable, its columns and their numbers


def find_variables(
    frame: pd.DataFrame, members: Members, layout: Layout, figures: NumberStyle
) -> xr.Dataset:
    """The columns of numbers on the table's dims, with members that are columns joined."""
    columns = {}
    for heading in frame:
        if (values := figures.read(frame[heading])) is not None:
            units = name_and_units(heading)[1]
            columns[heading] = layout.arrange(values, {"units": units} if units else {})
    found: dict[Hashable, xr.Variable] = {}
    numbers = sorted({number for group in members.values() for number in group.values()})
    for name, group in members.items():
        if held := {number: columns.pop(h) for h, number in group.items() if h in columns}:
            gap = xr.full_like(next(iter(held.values())), np.nan)
            found[name] = xr.Variable.concat([held.get(n, gap) for n in numbers], "member")
            found["member"] = xr.Variable("member", numbers, ATTRS["member"])
    names = [name_and_units(heading)[0] for heading in columns]
    for name, (heading, variable) in zip(names, columns.items(), strict=True):
        found[name if names.count(name) == 1 and name not in found else heading] = variable
    return xr.Dataset(found, layout.coords())


def wanted_headings(
    headings: Sequence[str], members: Members, wanted: Sequence[str] | None
) -> list[str]:
    """The columns that make up the `wanted` variables, whatever their letter case."""
    owners = {heading: name for name, group in members.items() for heading in group}
    names = [owners.get(heading, name_and_units(heading)[0]) for heading in headings]
    kept = {name.casefold() for name in wanted or names}
    if unknown := [
        name for name in wanted or () if name.casefold() not in map(str.casefold, names)
    ]:
        raise ValueError(f"variables= names {unknown}, but it has {list(dict.fromkeys(names))}")
    return [h for h, name in zip(headings, names, strict=True) if name.casefold() in kept]


def split_by_name(table: xr.Dataset, names: pd.Series, units: pd.Series | None) -> xr.Dataset:
    """A variable for each of the `names` that a column gives to the rows."""
    if len(table.data_vars) != 1:
        raise ValueError(
            f"which of {list(table.data_vars)} holds the values? Call it 'value' with rename="
        )
    (values,) = table.data_vars.values()
    split = values.to_dataset("variable").drop_attrs(deep=False)
    pairs = pd.DataFrame({"name": names, "units": units}).drop_duplicates().dropna()
    for name, unit in pairs.itertuples(index=False):
        if split[name].attrs.setdefault("units", unit) != unit:
            raise ValueError(f"{name!r} is in {split[name].units} and in {unit}; convert one")
    return split


def without_repeats(table: xr.Dataset) -> xr.Dataset:
    """Keep once what is repeated in every member's row, as an observation is."""
    for name, array in table.data_vars.items():
        if array.sizes.get("member", 1) > 1:
            axis = array.get_axis_num("member")
            least, most = (extreme.reduce(array.values, axis) for extreme in (np.fmin, np.fmax))
            # The members of a dry forecast agree too, but on one value everywhere.
            varies = np.fmin.reduce(least, None) < np.fmax.reduce(least, None)
            if (varies or re.search("obs", str(name), re.I)) and not (least < most).any():
                table = table.assign({name: array.isel(member=0, drop=True).copy(data=least)})
    return table
