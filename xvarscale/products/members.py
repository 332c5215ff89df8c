"""Calibrated members."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xvarscale.kernels.stretch import stretch
from xvarscale.model import Model
from xvarscale.model.attaching import Data
from xvarscale.products.applying import Application, applications
from xvarscale.products.outputs import flags, float_dtype, label, with_history


def rescale(data: Data, model: Model, *, match: str = "ranks", **options: Any) -> Data:
    """``data`` with its members calibrated. The accessor's ``rescale`` documents the arguments."""
    if match not in ("ranks", "stddev"):
        raise ValueError(f"match must be 'ranks' or 'stddev', not {match!r}.")
    matched = list(applications(data, model, for_members=match == "ranks", **options))
    result = data
    for application in matched:
        members = _stretch(application)
        flag = flags(application, [members])
        if isinstance(result, xr.Dataset):
            result = result.assign({application.forecast.name: members, **flag})
        else:
            result = xr.DataArray(members, result.coords, name=result.name, attrs=members.attrs)
            result.encoding = members.encoding
            result = result.assign_coords(flag)
    return with_history(result, "rescale", matched)


def _stretch(application: Application) -> xr.Variable:
    forecast = application.forecast
    if forecast.realization is None:
        raise ValueError(
            f"{forecast.name!r} is a mean and a spread, so it has no members. Use `transform`."
        )
    dtype = float_dtype(forecast.values)
    (members,) = application.run(partial(_stretch_block, dtype), [dtype], per_member=True)
    return label(members, forecast.values, application)


def _stretch_block(dtype: np.dtype, *arguments: Any) -> list[np.ndarray]:
    return [stretch(*arguments, dtype=dtype)]  # type: ignore[misc]
