"""What each column of a table holds, judging by its heading."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Iterable
from pathlib import Path

from xvarscale.conventions.roles import GEOGRAPHIC, TABLE, TIME_ROLES

WORDS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
CALENDAR = ("year", "month", "day", "hour", "minute")
TIMES = (*TIME_ROLES, "date", "time", *CALENDAR)
# Read as text, each spelling once: that keeps leading zeros, and is what makes long tables quick.
LABELS = (*TIMES, "station", "station_name", "realization", "variable", "units")

_UNITS = re.compile(r"(.+?)\s*[(\[](.*)[)\]]")
_MEMBER = re.compile(
    rf"(?:(.+?)[ _.-])??(?:{'|'.join(WORDS['members']['words'])})[ _.-]?(\d+)", re.I
)
_NUMBERED = re.compile(r"(.*?)[ _.-]?(\d+)")
_CONTROL = re.compile(rf"(?:(.+)[ _.-])?(?:{'|'.join(WORDS['members']['control'])})", re.I)


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


_SPELLINGS = [(role, name) for role, names in WORDS["roles"].items() for name in names] + [
    (role, name)
    for role in ("realization", "station", *TIME_ROLES, *GEOGRAPHIC)
    for name in TABLE["meanings"][role]["names"]
    if len(name) > 1
]
_ROLES = {_key(name): (rank, role) for rank, (role, name) in reversed([*enumerate(_SPELLINGS)])}


def name_and_units(heading: str) -> tuple[str, str | None]:
    """``"Rain (mm)"`` as ``("Rain", "mm")``."""
    if found := _UNITS.fullmatch(heading) or re.fullmatch(r"(.+)[ _](UTC|GMT)", heading, re.I):
        return found[1], found[2].strip()
    return heading, None


def role_of(heading: str) -> str | None:
    """The role that a heading names, or None for a column of values."""
    return _ROLES.get(_key(name_and_units(heading)[0]), (0, None))[1]


def find_roles(headings: Iterable[str]) -> dict[str, str]:
    """The heading of the column that best fills each role."""
    known = sorted(filter(role_of, headings), key=lambda h: _ROLES[_key(name_and_units(h)[0])])
    roles: dict[str, str] = {}
    for heading in known:
        role = str(role_of(heading))
        roles.setdefault("station_name" if role == "station" and role in roles else role, heading)
    if "station" not in roles and "station_name" in roles:
        roles["station"] = roles.pop("station_name")
    return roles


def find_members(headings: Iterable[str], any_numbered: bool) -> dict[str, dict[str, int]]:
    """For each variable whose members are columns, their headings and numbers.

    The variable is ``""`` where the headings do not name it. A control run is member 0.
    """
    names = {heading: name_and_units(heading)[0] for heading in headings}
    found: dict[str, dict[str, int]] = {}
    for heading, name in names.items():
        if parts := _MEMBER.fullmatch(name) or (any_numbered and _NUMBERED.fullmatch(name)):
            found.setdefault(parts[1] or "", {})[heading] = int(parts[2])
    # Members count up with few gaps, which percentiles such as p10 and p90 do not.
    found = {
        variable: numbers
        for variable, numbers in found.items()
        if len(numbers) > 1 and (any_numbered or max(numbers.values()) <= 2 * len(numbers))
    }
    if any_numbered and not found:
        return {"": {heading: number for number, heading in enumerate(names)}}
    for heading, name in names.items():
        variable = (control[1] or "") if (control := _CONTROL.fullmatch(name)) else name
        if variable in found and 0 not in found[variable].values():
            found[variable][heading] = 0
    return found
