"""`open_table`."""

from __future__ import annotations

import contextlib
import csv
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

import pandas as pd
import xarray as xr

from xvarscale.conventions.roles import STATED
from xvarscale.io.archive import Paths, expand_paths
from xvarscale.io.table.cells import DateStyle, NumberStyle, as_text, each
from xvarscale.io.table.columns import (
    LABELS,
    TIMES,
    find_members,
    find_roles,
    role_of,
)
from xvarscale.io.table.files import read_table, with_headings
from xvarscale.io.table.layout import FROM_TABLE, Duplicates, Layout
from xvarscale.io.table.stations import describe_stations, station_labels, with_sites
from xvarscale.io.table.times import DATE, interval_of_dates, lead_units_in, time_labels
from xvarscale.io.table.variables import (
    find_variables,
    split_by_name,
    wanted_headings,
    without_repeats,
)
from xvarscale.io.table.wide import Wide, guess_wide, lengthened


def open_table(
    source: Paths | pd.DataFrame,
    *,
    variables: str | Sequence[str] | None = None,
    rename: Mapping[str, str] | None = None,
    units: Mapping[str, str] | None = None,
    stations: Paths | pd.DataFrame | None = None,
    wide: Wide | None = None,
    name: str = "value",
    dayfirst: bool | None = None,
    date_format: str | None = None,
    timezone: str | None = None,
    interval: str | None = None,
    offset: str | None = None,
    decimal: Literal[".", ","] | None = None,
    missing: Sequence[str | float] = (),
    duplicates: Duplicates = "error",
    encoding: str | None = None,
) -> xr.Dataset:
    """Read observations, forecasts or a list of stations from a table.

    Columns are recognised by their headings, and every other column of numbers is a variable.

    Parameters
    ----------
    source
        A CSV or Parquet file, a glob or a list of them, or a DataFrame.
    variables
        The variables to keep; by default all.
    rename
        New headings, as ``{"Messstelle": "station", "RR": "tp"}``. Other arguments use the new.
    units
        The units of variables or of a numeric lead, where the table does not give them.
    stations
        A second table, with the stations' positions.
    wide
        What the columns run over, where their headings do not show it: ``"station"``,
        ``"member"``, ``"lead"`` or ``"time"``.
    name
        The variable's name, where a wide table does not give it.
    dayfirst, date_format
        Whether 01/02/2024 is in February, or a whole format for `pandas.to_datetime`.
    timezone
        The zone of times that state none, such as ``"Europe/Oslo"``; by default UTC.
    interval
        The time that each value covers, such as ``"24 hours before"`` its stamp. By default a bare
        date names its day.
    offset
        Added to the times: ``"6h"`` for a gauge whose day begins at 06:00 on its date.
    decimal
        The decimal mark, where the numbers do not show it.
    missing
        Further cells that mean "no value", such as ``[-99.9, "M"]``.
    duplicates
        Which of several rows that disagree to keep, ``"first"`` or ``"last"``, or their ``"mean"``.
    encoding
        That of a file that is not Unicode, such as ``"cp1252"``.

    Returns
    -------
    xarray.Dataset
        In memory, on those of ``time`` (or ``start`` and ``lead``), ``member`` and ``station``
        that the table has. Times are UTC, station ids are text, and absent rows are NaN.

    Raises
    ------
    ValueError
        If the table has two readings, or a cell has none. The message names the remedy.
    """
    gaps = [missing] if isinstance(missing, str | int | float) else list(missing)
    figures, dates = NumberStyle(decimal, gaps), DateStyle(dayfirst, date_format, timezone)
    read = functools.partial(_read, rename=rename or {}, figures=figures, encoding=encoding)
    sites = None if stations is None else open_table(read(stations), decimal=decimal)
    stated = {key.casefold(): value for key, value in (units or {}).items()}
    frame = read(source)
    with _naming(source):
        wide = wide or guess_wide(frame, sites)
        if wide not in (None, "member"):
            frame = lengthened(frame, wide, name)
        roles = find_roles(frame.columns)
        lead = roles.get("lead", "")
        lead_units = stated.get("lead") or stated.get(lead.casefold()) or lead_units_in(lead)
        layout = Layout(_labels(frame, roles, dates, figures, lead_units), duplicates)
        places, used = describe_stations(frame, roles, layout, figures)
        headings = [h for h in frame if h not in used and role_of(h) not in LABELS]
        wanted = [variables] if isinstance(variables, str) else variables
        if "variable" in roles:
            values = frame[[roles["value"]] if "value" in roles else headings]
            table = find_variables(values, {}, layout, figures)
            table = split_by_name(table, layout.labels["variable"], frame.get(roles.get("units")))
            table = table[wanted_headings(list(map(str, table)), {}, wanted)]
        else:
            members = {} if "realization" in roles else find_members(headings, wide == "member")
            members = {variable or name: group for variable, group in members.items()}
            values = frame[wanted_headings(headings, members, wanted)]
            table = find_variables(values, members, layout, figures)
    table = without_repeats(table).assign_coords(places)
    if "time" in table.dims:
        interval = interval or interval_of_dates(frame, roles, table.indexes["time"])
        table["time"] = table["time"].copy(data=table.indexes["time"] + pd.Timedelta(offset or 0))
    for key, variable in table.data_vars.variables.items():
        said = {"units": stated.get(str(key).casefold()), STATED: interval}
        variable.attrs |= {attribute: text for attribute, text in said.items() if text}
        variable.encoding[FROM_TABLE] = True
    if lead_units and "lead" in table.dims and table["lead"].dtype.kind != "m":
        table["lead"].attrs["units"] = lead_units
    return table if sites is None else with_sites(table, sites)


@contextlib.contextmanager
def _naming(source: object) -> Iterator[None]:
    try:
        yield
    except (ValueError, csv.Error) as error:
        what = "the table" if isinstance(source, pd.DataFrame) else source
        remedy = '; pass encoding=, such as "cp1252"' if isinstance(error, UnicodeError) else ""
        raise ValueError(f"cannot read {what}: {str(error).strip()}{remedy}") from error


def _read(
    source: Paths | pd.DataFrame,
    rename: Mapping[str, str],
    figures: NumberStyle,
    encoding: str | None,
) -> pd.DataFrame:
    if isinstance(source, pd.DataFrame):
        with _naming(source):
            return _without_clutter(with_headings(source, rename))
    frames: list[pd.DataFrame] = []
    spellings: dict[str, str] = {}  # the first file's, for the others
    for path in expand_paths(source):
        with _naming(path):
            frame = _without_clutter(read_table(path, rename, figures, encoding))
        frames.append(frame.rename(columns={h: spellings.get(h.casefold(), h) for h in frame}))
        spellings = {heading.casefold(): heading for heading in frame} | spellings
    return frames[0] if len(frames) == 1 else pd.concat(frames, ignore_index=True)


def _without_clutter(frame: pd.DataFrame) -> pd.DataFrame:
    """Drop repeated headers and row numbers, and name the dates if nothing else does."""
    for heading in [h for h in frame if role_of(h) in LABELS and frame[h].dtype.kind == "O"][:1]:
        if (is_header := frame[heading] == heading).any():
            frame = frame[~is_header].reset_index(drop=True).astype(object)
    if not any(role_of(heading) in TIMES for heading in frame):
        for heading in frame.columns[:5]:
            first = as_text(frame[heading][:20].dropna())
            if not role_of(heading) and len(first) and first.str.fullmatch(DATE).all():
                frame = frame.rename(columns={heading: "date"})
                break
    return frame.drop(columns=[h for h in frame.columns[:1] if h in ("Unnamed: 0", "index")])


def _labels(
    frame: pd.DataFrame,
    roles: Mapping[str, str],
    dates: DateStyle,
    figures: NumberStyle,
    lead_units: str | None,
) -> dict[str, pd.Series]:
    """Each row's label along each dim."""
    readers = {"variable": ("variable", as_text), "realization": ("member", _numbers_if_all)}
    labels = {dim: each(frame[roles[r]], read) for r, (dim, read) in readers.items() if r in roles}
    labels |= station_labels(frame, roles, figures)
    labels = time_labels(frame, roles, dates, lead_units, labels) | labels
    if not labels:
        raise ValueError(
            f"none of its columns {list(frame.columns[:10])} is a time or a station. Say which is, "
            f"as in rename={{{frame.columns[0]!r}: 'time'}}"
        )
    return labels


def _numbers_if_all(cells: pd.Series) -> pd.Series:
    text = as_text(cells)
    return text.astype(int) if text.str.fullmatch(r"\d+", na=False).all() else text
