"""Many files as one lazy Dataset.

``formats`` opens each file and ``parts`` notes what it holds. ``axes`` finds where each belongs,
``joining`` builds the variables, and a ``mosaic`` reads their blocks. Where they can,
``netcdf`` (with ``direct``) and ``grib`` give it a ``stored`` array, which fills a block in place.
"""

from xvarscale.io.archive.formats import expand_paths
from xvarscale.io.archive.opening import open_archive

__all__ = ["expand_paths", "open_archive"]
