"""A model as the attributes of one variable.

Only ASCII text, one small integer and flat float64 are used: what every netCDF format, engine and
zarr return as written.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from xvarscale.storage import labels, schema
from xvarscale.storage.errors import reading, require, require_within
from xvarscale.storage.schema import Record

ATTRIBUTE_PREFIX = "varscale_model"
DESCRIPTION = ATTRIBUTE_PREFIX
VERSION = f"{ATTRIBUTE_PREFIX}_version"
ARRAYS = f"{ATTRIBUTE_PREFIX}_arrays"
CHECKSUM = f"{ATTRIBUTE_PREFIX}_checksum"
READABLE_THETA = f"{ATTRIBUTE_PREFIX}_theta"

MAX_ATTACHED_BYTES = 512 * 2**20  # of arrays; a file's attributes are read whole when it is opened
MAX_ATTACHED_TEXT = MAX_ATTACHED_BYTES * 3 // 2  # the same, in base64
MAX_READABLE_CELLS = 1000


def to_attributes(name: str, record: Record) -> dict[str, Any]:
    """The attributes that hold a model. Every name starts with `ATTRIBUTE_PREFIX`."""
    packed = schema.pack(name, record)
    if (size := sum(array.nbytes for array in packed.arrays.values())) > MAX_ATTACHED_BYTES:
        raise ValueError(
            f"The model of {name!r} takes {size >> 20} MiB, and attributes hold at most "
            f"{MAX_ATTACHED_BYTES >> 20} MiB. Write it to a file of its own with `save`."
        )
    arrays = {
        key: [labels.little_endian(array).dtype.str, array.shape, labels.to_base64(array)]
        for key, array in packed.arrays.items()
    }
    attributes: dict[str, Any] = {
        VERSION: np.int32(schema.FORMAT_VERSION),
        DESCRIPTION: packed.description,
        ARRAYS: json.dumps(arrays, separators=(",", ":")),
        CHECKSUM: packed.checksum,
    }
    theta = packed.arrays["theta"]
    if theta.size <= MAX_READABLE_CELLS and np.isfinite(theta).all():  # JSON has no NaN
        attributes[READABLE_THETA] = theta.flatten()
    return attributes


def from_attributes(attrs: Mapping[Any, Any]) -> tuple[str, Record] | None:
    """The name and record of the model in these attributes, or None if they hold none.

    Raises
    ------
    ModelFileError
        If the model is damaged, incomplete or of a newer format.
    """
    with reading("the attributes"):
        return parse(attrs)


def parse(attrs: Mapping[Any, Any]) -> tuple[str, Record] | None:
    """As `from_attributes`, for a caller that reports errors under its own source's name."""
    if not any(map(is_model_attribute, attrs)):
        return None
    schema.check_version(attrs.get(VERSION))
    for key in (DESCRIPTION, ARRAYS, CHECKSUM):
        require(isinstance(attrs.get(key), str), f"no text attribute {key}")
    require_within(len(attrs[ARRAYS]), MAX_ATTACHED_TEXT, "characters of parameters")
    arrays = {
        key: labels.from_base64(text, dtype).reshape(shape)
        for key, (dtype, shape, text) in json.loads(attrs[ARRAYS]).items()
    }
    name, record = schema.unpack(schema.Packed(attrs[DESCRIPTION], arrays, attrs[CHECKSUM]))
    if READABLE_THETA in attrs:
        agrees = np.array_equal(np.ravel(attrs[READABLE_THETA]), arrays["theta"].ravel())
        require(agrees, f"{READABLE_THETA} was changed")
    return name, record


def is_model_attribute(key: Any) -> bool:
    """Whether an attribute of this name is part of a model."""
    return str(key).startswith(ATTRIBUTE_PREFIX)
