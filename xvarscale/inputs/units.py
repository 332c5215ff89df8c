"""Converting between the units that two files give."""

from __future__ import annotations

import functools
import math
import re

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
    "m of water equivalent": "m",
    "(0 - 1)": "1",
    "fraction": "1",
    "unitless": "1",
    "dimensionless": "1",
    "psu": "1e-3",
    "PSU": "1e-3",
}
# UDUNITS would take "degrees K" for an angle times a temperature.
_DEGREES = re.compile(r"deg(?:rees?)?[ _.]*(c|f|k)(?:elsius|entigrade|ahrenheit|elvin)?", re.I)


def _for_udunits(units: str) -> str:
    degrees = _DEGREES.fullmatch(units)
    return f"deg{degrees[1].upper()}" if degrees else _SPELLINGS.get(units, units)


def units_of(array: xr.DataArray | xr.Variable) -> str | None:
    """The units an array states, or None."""
    return _stated(array.attrs.get("units"))


def _stated(units: object) -> str | None:
    text = str(units).strip()
    return None if text.lower() in _UNSTATED else text


def time_unit(units: object) -> str | None:
    """The key of `MONTHS_IN` or `SECONDS_IN` that `units` spells, if any."""
    text = str(units).strip().lower()
    text = text.removesuffix("s") if len(text) > 2 else text
    return text if text in MONTHS_IN or text in SECONDS_IN else None


def squared(units: str | None) -> str | None:
    """The units of a variance."""
    return None if units is None else f"({_for_udunits(units)})^2"


def conversion(source: str | None, target: str | None, what: str) -> tuple[float, float]:
    """The scale and offset that turn a value in `source` units into `target` units.

    They are (1, 0) if either is absent. `what` names the data in the error.

    Raises
    ------
    ValueError
        If the units cannot be converted.
    """
    source, target = _stated(source), _stated(target)
    if source is None or target is None or source == target:
        return 1.0, 0.0
    try:
        return _linear_map(_for_udunits(source), _for_udunits(target))
    except ValueError as error:
        raise ValueError(
            f"{what}: cannot convert units {source!r} to {target!r}. Check that these are the "
            "same quantity; if so, convert the values or correct the `units` attribute"
        ) from error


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
