"""Calibrated members."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xvarscale.forecast import Data
from xvarscale.kernels.stretch import stretch
from xvarscale.model import Model
from xvarscale.products.applying import Application, applications, each
from xvarscale.products.guards import never_falling
from xvarscale.products.outputs import flags, float_dtype, label, with_history


def rescale(data: Data, model: Model, *, match: str = "ranks", **options: Any) -> Data:
    """``data`` with its members calibrated. The accessor's ``rescale`` documents the arguments."""
    if match not in ("ranks", "stddev"):
        raise ValueError(f"match must be 'ranks' or 'stddev', not {match!r}.")
    matched = applications(data, model, for_members=match == "ranks", **options)
    outputs: dict[Any, xr.Variable] = {}
    for application, members in zip(matched, each(_stretch, matched), strict=True):
        outputs |= {application.forecast.name: members, **flags(application, [members])}
    if isinstance(data, xr.Dataset):
        return with_history(data.assign(outputs), "rescale", matched)
    members = outputs.pop(matched[0].forecast.name)
    result = xr.DataArray(members, data.coords, name=data.name, attrs=members.attrs)
    result.encoding = members.encoding
    return with_history(result.assign_coords(outputs), "rescale", matched)


def _stretch(application: Application) -> xr.Variable:
    forecast = application.forecast
    if forecast.realization is None:
        raise ValueError(
            f"{forecast.name!r} is a mean and a spread, so it has no members. Use `transform`."
        )
    dtype = float_dtype(forecast.values)
    (members,) = application.run(partial(_stretch_block, dtype), [dtype], per_member=True)
    members = never_falling(members, forecast, application.bounds)
    return label(members, forecast.values, application)


def _stretch_block(dtype: np.dtype, *arguments: Any) -> list[np.ndarray]:
    return [stretch(*arguments, dtype=dtype)]  # type: ignore[misc]
