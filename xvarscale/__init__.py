"""Correct the spread of probabilistic forecasts.

Importing the package registers ``.varscale`` on `xarray.Dataset` and `xarray.DataArray`.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from xvarscale.accessor import VarScaleAccessor
from xvarscale.version import __version__

if TYPE_CHECKING:
    from xvarscale import plot, tutorial
    from xvarscale.align.times import valid_time_from_lead
    from xvarscale.estimator import VarianceScaling
    from xvarscale.io.archive import open_archive
    from xvarscale.io.table.opening import open_table
    from xvarscale.model import Model, load
    from xvarscale.verbs.climatology import climatology
    from xvarscale.verbs.update import merge

__all__ = [
    "Model",
    "VarScaleAccessor",
    "VarianceScaling",
    "__version__",
    "climatology",
    "load",
    "merge",
    "open_archive",
    "open_table",
    "plot",
    "tutorial",
    "valid_time_from_lead",
]

# Imported on first use, so that the package adds next to nothing to xarray's import.
_HOMES = {
    "Model": "model",
    "VarianceScaling": "estimator",
    "climatology": "verbs.climatology",
    "load": "model",
    "merge": "verbs.update",
    "open_archive": "io.archive",
    "open_table": "io.table.opening",
    "valid_time_from_lead": "align.times",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
