"""Converting between the units that two files give."""

import functools
import math
import re
from collections.abc import Mapping
from typing import Any

import xarray as xr

MONTHS_IN = {"month": 1, "season": 3, "year": 12, "yr": 12}
SECONDS_IN = {
    **dict.fromkeys(("s", "sec", "second"), 1),
    **dict.fromkeys(("min", "minute"), 60),
    **dict.fromkeys(("h", "hr", "hour"), 3600),
    **dict.fromkeys(("d", "day"), 86400),
    "pentad": 5 * 86400,
    "week": 7 * 86400,
}
_UNSTATED = {"", "unknown", "none", "n/a", "-", "~", "?"}
# Usual in forecast files, but unknown to UDUNITS or read as something else (C is a coulomb).
_SPELLINGS = {
    "C": "degC",
    "F": "degF",
    "mb": "hPa",
    "hpa": "hPa",
    "mph": "mile/hour",
    "gpm": "m",
    "gpdm": "dam",
    "(0 - 1)": "1",
    "fraction": "1",
    "unitless": "1",
    "dimensionless": "1",
    "psu": "1e-3",
    "PSU": "1e-3",
}
# UDUNITS would take "degrees K" for an angle times a temperature.
_DEGREES = re.compile(r"deg(?:rees?)?[ _.]*(c|f|k)(?:elsius|entigrade|ahrenheit|elvin)?", re.I)
_TEMPERATURE = re.compile(r"\W*(deg(rees?)?[\W_]*)?(k|c|f|kelvin|celsius|fahrenheit)\W*", re.I)
_OF_WATER = re.compile(r" (?:of )?(?:(?:liquid )?water(?: equivalent)?|w\.?e\.?|lwe)(?!\w)", re.I)
_MELTED = re.compile(r"lwe_|water.equiv|\bswe\b")
_WATER = re.compile("unknown|precip|rain|runoff|evapo|water_vapor|moisture")  # standard names
_WATER_DENSITY = "(1000 kg m-3)"
# Sea water is near 35 in each of these. To UDUNITS, ppt is parts per trillion.
_SALINITY_SCALES = {"psu", "pss", "pss-78", "pss78"}
_SALINITY_UNITS = _SALINITY_SCALES | {"1", "ppt", "unitless", "dimensionless"}
_DIFFERENCE = re.compile("difference|anomal|depression|standard_error|change_over_time")
_ANGLE = re.compile(r"°|deg(rees?)?([ _.]*\(?(true|t|from).*)?|rad(ians?)?|arc_degrees?", re.I)
_DIRECTION = re.compile(
    r"dir(ection)?s?\d*\b|\b(10|100)?(m?wd|dd|drct)\d*m?\b|azimuth|bearing|heading"
)
_SURELY_DIRECTION = re.compile(r"(from|to|wind|wave|swell) ?dir(ection)?\b|\b(10)?wdir\b|\bmwd\b")


def for_udunits(units: str) -> str:
    """Units as CF spells them."""
    units = _OF_WATER.sub("", units)
    degrees = _DEGREES.fullmatch(units)
    return f"deg{degrees[1].upper()}" if degrees else _SPELLINGS.get(units, units)


def units_of(array: xr.DataArray | xr.Variable) -> str | None:
    """The units an array states, or None."""
    return _stated(array.attrs.get("units"))


def _stated(units: object) -> str | None:
    text = str(units).strip()
    return None if text.lower() in _UNSTATED else text


def is_temperature(units: object) -> bool:
    """Whether these are units of temperature, whose 0 is no limit that data could show."""
    return bool(_TEMPERATURE.fullmatch(str(units)))


def time_unit(units: object) -> str | None:
    """The key of `MONTHS_IN` or `SECONDS_IN` that `units` spells, if any."""
    text = str(units).strip().lower()
    text = text.removesuffix("s") if len(text) > 2 else text
    return text if text in MONTHS_IN or text in SECONDS_IN else None


def squared(units: str | None) -> str | None:
    """The units of a variance."""
    return None if units is None else f"({for_udunits(units)})^2"


def conversion(source: str | None, target: str | None, what: str) -> tuple[float, float]:
    """The scale and offset from `source` to `target` units; (1, 0) if either is absent.

    `what` names the data in the ValueError for units that cannot be converted.
    """
    source, target = _stated(source), _stated(target)
    if source is None or target is None or source == target:
        return 1.0, 0.0
    try:
        return _linear_map(for_udunits(source), for_udunits(target))
    except ValueError as error:
        raise ValueError(
            f"{what}: cannot convert units {source!r} to {target!r}. Check that these are the "
            "same quantity; if so, convert the values or correct the `units` attribute"
        ) from error


def conversion_between(
    source: Mapping[Any, Any], target: Mapping[Any, Any], what: str
) -> tuple[float, float]:
    """As `conversion`, between two variables whose attributes also say what is measured.

    A temperature difference takes no offset, salinity is near 35 in psu and in "1" alike, and a
    millimetre of water is a kilogram per square metre.
    """
    ours, theirs = _stated(source.get("units")), _stated(target.get("units"))
    if ours is None or theirs is None or ours == theirs:
        return 1.0, 0.0
    names = f"{_names(source)} {_names(target)}"
    if "salinity" in names or {ours.lower(), theirs.lower()} & _SALINITY_SCALES:
        ours, theirs = ("1e-3" if u.lower() in _SALINITY_UNITS else u for u in (ours, theirs))
    for depth, other, units, power in ((source, target, theirs, 1), (target, source, ours, -1)):
        as_mass = f"({for_udunits(str(depth['units']).strip())}) {_WATER_DENSITY}"
        if not any(_converts(as_mass, mass) for mass in ("kg m-2", "kg m-2 s-1")):
            continue
        is_mass = _converts(as_mass, units)
        is_unlike = "snow" in _names(depth) and _is_melted(other)
        if (is_mass or is_unlike) and not _is_water(depth, names):
            raise ValueError(
                f"{what}: cannot convert {ours!r} to {theirs!r}, as only liquid water has a known "
                f"density. If it is water, set `units` to '{depth['units']} of water equivalent'"
            )
        if is_mass:
            return conversion(as_mass, units, what)[0] ** power, 0.0
    scale, offset = conversion(ours, theirs, what)
    return scale, 0.0 if is_difference(source) or is_difference(target) else offset


def is_difference(attrs: Mapping[Any, Any]) -> bool:
    """Whether values are differences, which a change of units scales but does not shift."""
    stated = str(attrs.get("units_metadata", ""))
    return "on_scale" not in stated and bool(_DIFFERENCE.search(f"{stated} {_names(attrs)}"))


def is_direction(name: str, attrs: Mapping[Any, Any]) -> bool:
    """Whether values are compass directions, which wrap around at north."""
    words, units = f"{name.lower()} {_names(attrs)}".replace("_", " "), _stated(attrs.get("units"))
    if units is None:
        return bool(_SURELY_DIRECTION.search(words))
    return bool(_ANGLE.fullmatch(units) and _DIRECTION.search(words))


def _names(attrs: Mapping[Any, Any]) -> str:
    return f"{attrs.get('standard_name', '')} {attrs.get('long_name', '')}".lower()


def _is_melted(attrs: Mapping[Any, Any]) -> bool:
    return bool(_OF_WATER.search(str(attrs["units"])) or _MELTED.search(_names(attrs)))


def _is_water(depth: Mapping[Any, Any], both_names: str) -> bool:
    """Whether a depth is of liquid water. Beside snow it must say so."""
    is_snow = "snow" in both_names and "precip" not in both_names
    standard = str(depth.get("standard_name") or "unknown")
    return _is_melted(depth) or (not is_snow and bool(_WATER.search(standard)))


def _converts(source: str, target: str) -> bool:
    try:
        conversion(source, target, "")
    except ValueError:
        return False
    return True


@functools.lru_cache(maxsize=256)
def _linear_map(source: str, target: str) -> tuple[float, float]:
    if source == target:
        return 1.0, 0.0
    import cf_units

    with cf_units.suppress_errors():
        convert = functools.partial(cf_units.Unit(source).convert, other=cf_units.Unit(target))
        # A long baseline keeps the offset's rounding out of the scale.
        baseline = 2.0**40
        offset, unit, far = convert(0.0), convert(1.0), convert(baseline)
    scale = float(f"{(far - offset) / baseline:.15g}")
    if not math.isfinite(offset) or not math.isclose(unit, offset + scale, rel_tol=1e-9):
        raise ValueError("the conversion is not linear")  # reciprocal or logarithmic units
    return scale, float(f"{offset:.15g}")
