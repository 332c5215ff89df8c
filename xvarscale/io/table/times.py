"""When each row of a table is valid, or when its forecast starts and how far it looks ahead."""

from __future__ import annotations

import dataclasses
import functools
import re
import zoneinfo
from collections.abc import Mapping

import pandas as pd

from xvarscale.conventions import calendars
from xvarscale.conventions.units import SECONDS_IN, time_unit
from xvarscale.io.table.cells import DateStyle, as_categories, as_text, each, joined
from xvarscale.io.table.columns import CALENDAR, name_and_units

_CLOCK = r"\d\d?:\d\d.*|\d{1,4}"
DATE = (
    r"\d{4}[./-]\d\d?[./-]\d\d?\b.*|\d\d?[./-]\d\d?[./-]\d{4}\b.*|(19|20)\d\d[01]\d[0-3]\d(\d\d)*"
)


def time_labels(
    frame: pd.DataFrame,
    roles: Mapping[str, str],
    style: DateStyle,
    lead_units: str | None,
    others: Mapping[str, pd.Series],
) -> dict[str, pd.Series]:
    """Each row's ``time``, or its ``start`` and ``lead``; nothing for a list of stations.

    `others` are the rows' labels along the other dims.
    """
    columns = {role: frame[roles[role]] for role in ("start", "valid") if role in roles}
    for plain in _plain_times(frame, roles, alone=not columns):
        # As in a Dataset, a time that does not say which it is starts the forecast beside it.
        is_start = "start" not in columns and ("lead" in roles or "valid" in columns)
        columns.setdefault("start" if is_start else "valid", plain)
    others = {**others, **{role: frame[roles[role]] for role in ("start", "lead") if role in roles}}
    times = {role: _zoned(style, cells).read(cells, others) for role, cells in columns.items()}
    if len(times) == 2:
        lead = _plain(times["valid"]) - _plain(times["start"])
        if "lead" not in roles or time_unit(lead_units) in (None, *SECONDS_IN):
            return {"start": times["start"], "lead": lead.astype("category")}
    if "lead" not in roles or not times:
        return dict(zip(["time"], times.values(), strict=False))
    lead = each(frame[roles["lead"]], functools.partial(_leads, units=lead_units))
    if "start" in times:
        return {"start": times["start"], "lead": lead}
    if lead.cat.categories.dtype.kind != "m":
        return {"time": times["valid"], "lead": lead}
    return {"start": (_plain(times["valid"]) - _plain(lead)).astype("category"), "lead": lead}


def interval_of_dates(frame: pd.DataFrame, roles: Mapping[str, str], times: pd.Index) -> str | None:
    """What the rows cover if they have dates but no clock: a date names its day."""
    if not roles.keys().isdisjoint({"valid", "hour"}) or roles.keys() >= {"date", "time"}:
        return None
    for role in roles.keys() & {"date", "time"}:
        cells = pd.Series(as_categories(frame[roles[role]]).cat.categories)
        if cells.dtype.kind == "M":
            if cells.dt.tz is not None or (cells != cells.dt.normalize()).any():
                return None
        elif as_text(cells).str.contains(r"\d:\d|\dT\d|\d{10}|[ T]\d\dZ?$").any():
            return None
    # Weekly and monthly values have dates too, and pairing tells those by their spacing.
    steps = pd.Series(times).diff().dt.round("D").dt.days.dropna()
    return None if len(steps) and ((steps >= 28).all() or (steps % 7 == 0).all()) else "1 day after"


def lead_units_in(heading: str) -> str | None:
    """The unit that a lead's heading states, as ``lead (h)`` and ``forecast_hour`` do."""
    name, units = name_and_units(heading)
    found = re.search(r"(hour|day|month|(?<=_)h)s?$", name, re.I)
    return units or (found[1].lower() if found else None)


def _plain(labels: pd.Series) -> pd.Series:
    return labels.astype(labels.cat.categories.dtype)


def _plain_times(frame: pd.DataFrame, roles: Mapping[str, str], alone: bool) -> list[pd.Series]:
    """Columns called date or time, with a clock or calendar that is spread over several joined."""
    parts = {role: frame[roles[role]] for role in ("date", "time", *CALENDAR) if role in roles}
    has_both = "time" in parts and parts.keys() & {"date", "day"}
    if has_both and as_text(parts["time"].dropna()[:100]).str.fullmatch(_CLOCK).all():
        parts["hour"] = parts.pop("time")
        parts.pop("minute", None)
    dated = [parts[role] for role in ("date", "time") if role in parts]
    if "day" in parts and "year" not in parts and not dated and alone:
        dated = [parts["day"]]
    if len(dated) == 2 and alone and "lead" not in roles:
        dated = dated[1:]  # the date only repeats the time's
    clock = [parts[role] for role in ("hour", "minute") if role in parts]
    if not dated and "year" in parts and alone:
        dated = [joined([parts[role] for role in CALENDAR[:3] if role in parts], "-")]
    if clock and dated and not as_text(dated[0].dropna()[:100]).str.contains(r"[ T]\d\d?:").any():
        hours = joined(clock, ":") if len(clock) > 1 else each(clock[0], _as_clock)
        dated[0] = joined([dated[0], hours], " ")
    return dated


def _as_clock(cells: pd.Series) -> pd.Series:
    """Hours, written as 6, 600 or 6:00, with a colon."""
    text = as_text(cells)
    if not text.str.fullmatch(r"\d+").all():
        return text
    text = text.str.zfill(4) if (text.str.len() > 2).any() else text.str.zfill(2) + "00"
    return text.str[:2] + ":" + text.str[2:]


def _zoned(style: DateStyle, cells: pd.Series) -> DateStyle:
    """The style with the zone that a heading gives, as ``time (CET)`` does."""
    zone = name_and_units(str(cells.name))[1] or ""
    if style.timezone or not zone:
        return style
    if offset := re.fullmatch(r"(?:UTC|GMT)([-+])(\d\d?):?(\d\d)?", zone):
        return dataclasses.replace(
            style, timezone=f"{offset[1]}{offset[2]:0>2}:{offset[3] or '00'}"
        )
    if zone in zoneinfo.available_timezones():
        return dataclasses.replace(style, timezone=zone)
    if re.fullmatch(r"local.*|(?!UTC)[A-Z]{2,4}[TZ]", zone):
        raise ValueError(f"the times of {cells.name!r} are local; name the zone with timezone=")
    return style


def _leads(cells: pd.Series, units: str | None) -> pd.Series:
    """Durations. Months, and numbers of no known unit, stay numbers."""
    amounts = pd.to_numeric(as_text(cells), errors="coerce")
    if amounts.isna().any():
        return pd.to_timedelta(as_text(cells).str.lower().str.replace(r"d$", "D", regex=True))
    if (unit := time_unit(units)) in SECONDS_IN:
        return pd.Series(calendars.duration(amounts.to_numpy(), str(unit)))
    return amounts
