"""Models on disk: one checksummed schema, carried by netCDF, attributes or a torch dump."""

from xvarscale.storage.attached import attach_to
from xvarscale.storage.attributes import ATTRIBUTE_PREFIX, from_attributes, to_attributes
from xvarscale.storage.errors import ModelFileError
from xvarscale.storage.files import load, save
from xvarscale.storage.schema import Record

__all__ = [
    "ATTRIBUTE_PREFIX",
    "ModelFileError",
    "Record",
    "attach_to",
    "from_attributes",
    "load",
    "save",
    "to_attributes",
]
