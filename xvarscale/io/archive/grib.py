"""GRIB, with every message accounted for: ecCodes reads it, and cfgrib lays it out."""

import inspect
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import cfgrib
import eccodes
import numpy as np
import xarray as xr
from cfgrib.cfmessage import from_grib_step
from cfgrib.dataset import DATA_ATTRIBUTES_KEYS, GLOBAL_ATTRIBUTES_KEYS
from cfgrib.messages import MISSING_VAUE_INDICATOR

from xvarscale._compat import grib_messages, lazily_indexed
from xvarscale.conventions.roles import TABLE
from xvarscale.io.archive.attributes import GRIB_PARAMETER, STEP_RANGES
from xvarscale.io.archive.mosaic import Box, StoredArray

Header = dict[str, Any]

# What identifies a parameter that ecCodes has no name for, in edition 2 and in edition 1.
PARAMETER_KEYS = (
    *("discipline", "parameterCategory", "parameterNumber"),
    *("table2Version", "indicatorOfParameter"),
)
# Messages of one Dataset agree in these. Left alone, cfgrib gives all the first one's grid.
KIND_KEYS = (
    *(*GLOBAL_ATTRIBUTES_KEYS, *DATA_ATTRIBUTES_KEYS, *PARAMETER_KEYS),
    *("derivedForecast", "md5GridSection"),
)
# Statistics of an ensemble, by ECMWF's data type and by code table 4.7 of edition 2.
MOMENTS = {
    **dict.fromkeys(["em", "taem", 0, 1], "mean"),
    **dict.fromkeys(["es", "taes", 2, 4], "stddev"),
}
COMPUTED_KEYS = {
    **cfgrib.COMPUTED_KEYS,
    "windowStart": (partial(from_grib_step, step_key="startStep:int"), None),
}
UNDEFINED = "undef"  # cfgrib's value for a key that a message lacks

# Whether ecCodes looks for several fields in a message is a switch for the whole process.
_FILE_LOCK = threading.Lock()


def open_grib(path: Path, options: Mapping[str, Any]) -> list[xr.Dataset]:
    """A Dataset per parameter and kind of message, such as control and perturbed members.

    cfgrib would drop a repeated message. Here it goes to a further Dataset, for joining to refuse.
    """
    options = {**options, "errors": "raise"}
    options.pop("indexpath", None)
    wanted, ignored = options.pop("filter_by_keys", {}), options.pop("ignore_keys", ())
    wanted = {key: v if isinstance(v, list | tuple) else [v] for key, v in wanted.items()}
    keys = cfgrib.compute_index_keys(options.get("time_dims", ("time", "step")))
    keys = [key for key in dict.fromkeys([*keys, *KIND_KEYS]) if key not in ignored]
    stream = cfgrib.FileStream(str(path), errors="raise")
    kinds, copies = defaultdict(list), Counter[tuple[Any, ...]]()
    scanned = list(dict.fromkeys([*keys, "windowStart", "forecastMonth"]))
    own_keys = ["number", *wanted, *options.get("extra_coords", ())]
    try:
        with _FILE_LOCK:
            for offset, header in _scan(stream, scanned, own_keys):
                if all(header[key] in values for key, values in wanted.items()):
                    copies[place := tuple(map(header.get, keys))] += 1
                    kinds[(*map(header.get, KIND_KEYS), copies[place])].append((offset, header))
            return [_laid_out(stream, messages, options) for messages in kinds.values()]
    except eccodes.CodesInternalError as error:
        raise ValueError(f"ecCodes reports: {error}") from error


def _scan(
    stream: cfgrib.FileStream, keys: Sequence[str], own_keys: Sequence[str]
) -> Iterator[tuple[Any, Header]]:
    """Each message's place in the file, and its keys.

    Working out keys is most of the cost, so members whose headers are otherwise equal share them.
    """
    shared: dict[str, Header] = {}
    for offset, message in stream.items():
        own = _read_keys(message, own_keys)
        if own["number"] not in (UNDEFINED, 0):
            with suppress(KeyError):
                message["number"] = 1
        if (digest := message["md5Headers"]) not in shared:
            shared[digest] = _read_keys(message, keys)
        yield offset, shared[digest] | own


def _read_keys(message: cfgrib.Message, keys: Sequence[str]) -> Header:
    ((values, _),) = cfgrib.FieldsetIndex.from_fieldset([message], keys, COMPUTED_KEYS).iter_index()
    return dict(zip(keys, values, strict=True))


def _laid_out(
    stream: cfgrib.FileStream, messages: Sequence[tuple[Any, Header]], options: Mapping[str, Any]
) -> xr.Dataset:
    """Messages of one kind as an unread Dataset."""
    first = messages[0][1]
    is_seasonal = first.get("dataType") in TABLE["statistics"]["GRIB_dataType"]
    if is_seasonal and all(header["forecastMonth"] not in (UNDEFINED, 0) for _, header in messages):
        options = {"time_dims": ("time", "forecastMonth"), **options}  # steps vary with the month
    rows = [(tuple(header.values()), [offset]) for offset, header in messages]
    index = cfgrib.FieldsetIndex(stream, list(first), field_ids_index=rows)
    decoding = options.keys() & inspect.signature(xr.decode_cf).parameters
    layout = cfgrib.open_from_index(index, **{k: options[k] for k in options.keys() - decoding})

    coords = {
        name: xr.Variable(variable.dimensions, variable.data, variable.attributes)
        for name, variable in layout.variables.items()
        if isinstance(variable.data, np.ndarray | np.generic)
    }
    ((name, field),) = (item for item in layout.variables.items() if item[0] not in coords)
    attrs = {key: value for key, value in field.attributes.items() if key != "coordinates"}
    if "step" in coords and first.get("stepType", UNDEFINED) not in ("instant", UNDEFINED):
        windows = sorted({(header["step"], header["windowStart"]) for _, header in messages})
        attrs[STEP_RANGES] = " ".join(f"{start:.10g}-{end:.10g}" for end, start in windows)
    if name in ("unknown", "~"):
        numbers = (first[key] for key in PARAMETER_KEYS if first[key] != UNDEFINED)
        name = "_".join(["parameter", *map(str, numbers)])
    parameter, derived = name, first["derivedForecast"]
    if (moment := MOMENTS.get(first.get("dataType"))) or derived != UNDEFINED:
        name = f"{name}_{moment or MOMENTS.get(derived, f'derived{derived}')}"
        if "number" not in field.dimensions:
            coords.pop("number", None)

    array = GribArray(Path(stream.path), field.data)
    chunks = dict(zip(field.dimensions, array.message_shape, strict=True))
    encoding = {"preferred_chunks": chunks, GRIB_PARAMETER: parameter}
    dataset = xr.Dataset(coords=xr.Coordinates(coords, indexes={}), attrs=layout.attributes)
    dataset = xr.decode_cf(dataset, **{key: options[key] for key in decoding})
    dataset[name] = xr.Variable(field.dimensions, lazily_indexed(array), attrs, encoding)
    return dataset


class GribArray(StoredArray):
    """One variable of one file. Each message is a horizontal field, and is decoded whole."""

    def __init__(self, path: Path, unread: Any) -> None:
        super().__init__(path, unread.shape, np.dtype(unread.dtype))
        self.outer, self.offsets = grib_messages(unread)
        self.message_shape = (1,) * self.outer + self.shape[self.outer :]

    def fill(self, box: Box, out: np.ndarray) -> None:
        stream = cfgrib.FileStream(str(self.path))
        for place in np.ndindex(out.shape[: self.outer]):
            offset = self.offsets.get(tuple(at + box[i].start for i, at in enumerate(place)))
            if offset is None:
                out[place] = np.nan
                continue
            try:
                with _FILE_LOCK:
                    message = stream[offset]
                values = eccodes.codes_get_values(message.codes_id)
            except eccodes.CodesInternalError as error:
                raise OSError(f"ecCodes reports: {error}") from error
            values = values.reshape(self.shape[self.outer :])
            if values.ndim == 2 and message.get("alternativeRowScanning"):
                values[1::2] = values[1::2, ::-1]
            out[place] = values[box[self.outer :]]
        np.copyto(out, np.nan, where=out == MISSING_VAUE_INDICATOR)
