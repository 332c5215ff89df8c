"""Labels and attribute values as JSON, and back with their types."""

import base64
import datetime
import re
from typing import Any

import numpy as np
import pandas as pd

from xvarscale._compat import cftime_type

# Types whose bytes are the whole value. A file never gets to name any other to NumPy or pandas.
_RAW_DTYPE = re.compile(r"[<|]([biufcSU]\d{1,6}|[Mm]8(\[\d{0,6}[a-zA-Z]{1,2}\])?)")
_NULLABLE_DTYPE = re.compile(r"(U?Int|Float)\d{1,2}|boolean|str|string")
_TIME_ZONE = re.compile(r"UTC[+-]\d\d:\d\d|(?!dateutil)[\w+-]+(/[\w+-]+){0,2}")
_CLOCK_FIELDS = ("year", "month", "day", "hour", "minute", "second", "microsecond")


def to_base64(values: np.ndarray) -> str:
    """The little-endian bytes of an array, in C order, as ASCII."""
    return base64.b64encode(little_endian(values).tobytes()).decode()


def from_base64(text: str, dtype: str) -> np.ndarray:
    """The flat array that `to_base64` wrote."""
    if not _RAW_DTYPE.fullmatch(dtype):
        raise ValueError("unknown data type")
    values = np.frombuffer(bytearray(base64.b64decode(text, validate=True)), dtype)
    if values.dtype.kind == "U" and values.view("<u4").max(initial=0) > 0x10FFFF:
        raise ValueError("invalid text")  # NumPy does not check code points
    return values


def little_endian(values: np.ndarray) -> np.ndarray:
    """The array in the byte order of the format, copied only if need be."""
    return values.astype(values.dtype.newbyteorder("<"), copy=False)


def encode_array(values: Any) -> dict[str, Any]:
    """A NumPy array (flattened), or a pandas array or index, as JSON."""
    dtype = values.dtype
    if isinstance(dtype, pd.DatetimeTZDtype):
        zone = str(dtype.tz) if _TIME_ZONE.fullmatch(str(dtype.tz)) else "UTC"
        utc = pd.DatetimeIndex(values).tz_convert(None)
        return {"type": "zoned", "zone": zone, "utc": encode_array(utc)}
    if isinstance(dtype, pd.CategoricalDtype):
        codes, categories = pd.Categorical(values).codes, dtype.categories
        parts = {"codes": encode_array(codes), "categories": encode_array(categories)}
        return {"type": "category", "ordered": bool(dtype.ordered), **parts}
    if isinstance(dtype, pd.IntervalDtype):
        parts = {"left": encode_array(values.left), "right": encode_array(values.right)}
        return {"type": "interval", "closed": values.closed, **parts}
    if isinstance(dtype, pd.PeriodDtype):
        return {"type": "period", "freq": values.freqstr, "ordinals": encode_array(values.asi8)}
    if not isinstance(dtype, np.dtype) and _NULLABLE_DTYPE.fullmatch(dtype.name):
        items = values.to_numpy(dtype=object, na_value=None)
        return {"type": "nullable", "dtype": dtype.name, "items": encode_array(items)}
    flat = np.asarray(values).ravel()
    if flat.dtype.kind in "OT":
        kind = "object" if flat.dtype.kind == "O" else "text"
        return {"type": kind, "items": [encode_value(item) for item in flat]}
    if not _RAW_DTYPE.fullmatch(stored_as := little_endian(flat).dtype.str):
        raise TypeError(f"values of dtype {dtype}")
    return {"type": "raw", "dtype": stored_as, "base64": to_base64(flat)}


def decode_array(encoded: dict[str, Any]) -> Any:
    """The flat array that `encode_array` described."""
    match encoded:
        case {"type": "raw", "dtype": dtype, "base64": text}:
            return from_base64(text, dtype)
        case {"type": "object" | "text" as kind, "items": list(items)}:
            objects = np.fromiter(map(decode_value, items), object, len(items))
            return objects if kind == "object" else objects.astype(np.dtypes.StringDType())
        case {"type": "zoned", "zone": zone, "utc": utc} if _TIME_ZONE.fullmatch(zone):
            return pd.DatetimeIndex(decode_array(utc), tz="UTC").tz_convert(zone).array
        case {"type": "category", "codes": codes, "categories": categories, "ordered": ordered}:
            return pd.Categorical.from_codes(decode_array(codes), decode_array(categories), ordered)
        case {"type": "interval", "left": left, "right": right, "closed": closed}:
            edges = decode_array(left), decode_array(right)
            return pd.arrays.IntervalArray.from_arrays(*edges, closed)
        case {"type": "period", "freq": freq, "ordinals": ordinals}:
            return pd.PeriodIndex.from_ordinals(decode_array(ordinals), freq=freq).array
        case {"type": "nullable", "dtype": name, "items": items} if _NULLABLE_DTYPE.fullmatch(name):
            return pd.array(decode_array(items), dtype=name)
    raise ValueError("unknown kind of array")


def encode_value(value: Any) -> Any:
    """One label, name or attribute: itself where JSON has its type, else ``[tag, *parts]``."""
    match value:
        case np.ndarray():
            return ["array", encode_array(value), list(value.shape)]
        case None | str():
            return value
        case np.generic():
            return ["scalar", encode_array(np.asarray(value))]
        case bool() | int() | float():
            return value
        case bytes():
            return ["bytes", base64.b64encode(value).decode()]
        case list() | tuple():
            return ["list" if isinstance(value, list) else "tuple", *map(encode_value, value)]
        case dict():
            return ["dict", *map(encode_value, value.items())]
        case pd.Timestamp() | pd.Timedelta() | pd.Period() | pd.Interval():
            return ["pandas", encode_array(pd.Index([value]))]
        case _ if value is pd.NaT or value is pd.NA:
            return ["NaT" if value is pd.NaT else "NA"]
        case datetime.datetime():
            return ["datetime", value.isoformat()]
        case datetime.date():
            return ["date", value.isoformat()]
        case datetime.time():
            return ["time", value.isoformat()]
        case datetime.timedelta():
            return ["timedelta", value.days, value.seconds, value.microseconds]
    import cftime

    if not (isinstance(value, cftime.datetime) and value.calendar):
        raise TypeError(f"values of type {type(value).__name__}")
    clock = [getattr(value, field) for field in _CLOCK_FIELDS]
    return ["cftime", value.calendar, bool(value.has_year_zero), *clock]


def decode_value(encoded: Any) -> Any:
    """The value that `encode_value` described."""
    match encoded:
        case None | str() | bool() | int() | float():
            return encoded
        case ["array", array, shape]:
            return decode_array(array).reshape(shape)
        case ["scalar" | "pandas", array]:
            return decode_array(array)[0]
        case ["bytes", text]:
            return base64.b64decode(text, validate=True)
        case ["list", *items]:
            return list(map(decode_value, items))
        case ["tuple", *items]:
            return tuple(map(decode_value, items))
        case ["dict", *items]:
            return dict(map(decode_value, items))
        case ["NaT" | "NA" as missing]:
            return getattr(pd, missing)
        case ["datetime" | "date" | "time" as kind, text]:
            return getattr(datetime, kind).fromisoformat(text)
        case ["timedelta", days, seconds, microseconds]:
            return datetime.timedelta(days, seconds, microseconds)
        case ["cftime", str(calendar), bool(has_year_zero), *clock]:
            fields = dict(zip(_CLOCK_FIELDS, clock, strict=True))
            return cftime_type(calendar)(**fields, has_year_zero=has_year_zero)
    raise ValueError("unknown kind of value")
