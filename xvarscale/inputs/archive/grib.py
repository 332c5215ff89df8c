"""GRIB through cfgrib, with every message accounted for."""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import xarray as xr

HORIZONTAL_DIMS = ("latitude", "longitude", "x", "y", "values")  # as cfgrib names them
FIELD_KEYS = ("paramId", "md5GridSection")


def open_grib(path: Path, options: Mapping[str, Any]) -> list[xr.Dataset]:
    """A Dataset per parameter and kind of message, such as control and perturbed members."""
    from eccodes import CodesInternalError

    def is_not_about_the_index(record: logging.LogRecord) -> bool:
        return folder not in record.getMessage()

    log = logging.getLogger("cfgrib.messages")
    # An index spares cfgrib a scan of the file for each Dataset, but must not lie beside the data.
    with tempfile.TemporaryDirectory() as folder:
        options = {**options, "indexpath": f"{folder}/{{short_hash}}.idx", "errors": "raise"}
        wanted = options.pop("filter_by_keys", {})
        log.addFilter(is_not_about_the_index)  # for a damaged file it logs what it then raises
        try:
            return [
                dataset
                for field in _fields(path, wanted, options)
                for dataset in _hypercubes(path, {**wanted, **field}, options)
            ]
        except CodesInternalError as error:
            raise ValueError(f"ecCodes reports: {error}") from error
        finally:
            log.removeFilter(is_not_about_the_index)


def _fields(path: Path, wanted: Mapping[str, Any], options: Mapping[str, Any]) -> list[dict]:
    """Filters for each parameter and grid in a file.

    Left alone, cfgrib gives all messages the first one's grid, and drops repeated ones silently.
    """
    from cfgrib import FileStream
    from cfgrib.dataset import compute_index_keys, open_fileindex

    keys = [*compute_index_keys(options.get("time_dims", ("time", "step"))), *FIELD_KEYS]
    stream = FileStream(str(path), errors="raise")
    index = open_fileindex(stream, options["indexpath"], keys, filter_by_keys=wanted)
    fields = []
    for header, messages in index.field_ids_index:
        fields.append(tuple(header[index.index_keys.index(key)] for key in FIELD_KEYS))
        if len(messages) > 1:
            raise ValueError(
                f"{len(messages)} of its messages hold parameter {fields[-1][0]} for the same "
                "member, time and level; remove the duplicates, or choose among them with "
                "grib_options={'filter_by_keys': ...}"
            )
    return [dict(zip(FIELD_KEYS, field, strict=True)) for field in dict.fromkeys(fields)]


def _hypercubes(
    path: Path, wanted: Mapping[str, Any], options: Mapping[str, Any]
) -> list[xr.Dataset]:
    from cfgrib import DatasetBuildError

    try:
        dataset = xr.open_dataset(
            path,
            engine="cfgrib",
            cache=False,
            filter_by_keys=wanted,
            **options,
        )
    except DatasetBuildError as error:
        splits = error.args[2]  # the filters that separate what does not fit together
        return [each for split in splits for each in _hypercubes(path, split, options)]
    for field in dataset.data_vars.values():
        # A message is one horizontal field, and can only be decoded whole.
        message = {dim: size if dim in HORIZONTAL_DIMS else 1 for dim, size in field.sizes.items()}
        field.encoding["preferred_chunks"] = message
    return [dataset]
