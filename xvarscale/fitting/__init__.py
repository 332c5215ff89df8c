"""From data to a Model."""

from xvarscale.fitting.fit import fit
from xvarscale.fitting.merging import merge, update

__all__ = ["fit", "merge", "update"]
