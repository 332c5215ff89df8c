"""Matching a model with new forecasts, by label."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xvarscale.forecast import Forecast, check_raw
from xvarscale.inputs.forecasts import find_forecasts, with_labels
from xvarscale.inputs.units import conversion_between
from xvarscale.kernels.calibration import BY_CELL, Rule
from xvarscale.kernels.source import Source
from xvarscale.kernels.threads import Result
from xvarscale.methods import FORMULAS, nll
from xvarscale.model import Fitted, Model
from xvarscale.model.model import fits_of
from xvarscale.model.selecting import variables_in
from xvarscale.products.guards import on_trained_scale
from xvarscale.products.placing import Placement, place
from xvarscale.products.tables import TablePlan, build_table
from xvarscale.reduce.blocks import Operands, side_by_side
from xvarscale.reduce.cases import map_cases
from xvarscale.reduce.deferred import after, is_lazy, later, pick

FALLBACKS = (None, "raw", "pooled")
_PARAMETER, _GROUP, _BOUND = "varscale_parameter", "varscale_group", "varscale_bound"


@dataclass(frozen=True, eq=False)
class Application:
    """One variable's calibration, on the cells of its forecast."""

    forecast: Forecast
    method: str
    rule: Rule  # without its bounds, which may not be known yet
    table: xr.Variable
    bounds: xr.Variable
    placement: Placement
    untrained: xr.Variable | None  # over the groups and cells; None if all are known to be trained

    @property
    def group(self) -> xr.Variable | None:
        """Each case's position along the table's groups."""
        return self.placement.group

    def run(
        self,
        kernel: Callable[..., Any],
        dtypes: list[Any],
        more: Operands | None = None,
        **options: Any,
    ) -> list[xr.Variable]:
        """Map ``kernel(source, table, group, rule, **more)`` over the cases."""
        function = partial(_run_block, kernel, self.rule)
        operands = {"table": self.table, "bounds": self.bounds, "group": self.group, **(more or {})}
        return map_cases(function, self.forecast, operands, dtypes, **options)

    def fallback_flag(self) -> xr.Variable | None:
        """Where the fallback was used."""
        if self.untrained is None:
            return None
        flag = self.untrained.astype(np.int8)
        if self.group is not None and self.forecast.values.chunks is not None:
            flag = flag.chunk()  # by group, it has a value per case
        return flag.isel({_GROUP: 0 if self.group is None else self.group})


def _run_block(
    kernel: Callable[..., Any],
    rule: Rule,
    source: Source,
    table: np.ndarray,
    bounds: np.ndarray,
    group: np.ndarray | None = None,
    **more: np.ndarray,
) -> Any:
    lower, upper = map(float, bounds.ravel())
    return kernel(source, table, group, rule._replace(lower=lower, upper=upper), **more)


def applications(
    data: xr.Dataset | xr.DataArray, model: Model, **options: Any
) -> list[Application]:
    """Match each of the model's variables that ``data`` holds. ``options`` go to `apply_to`."""
    data, matched, placement = with_labels(data), [], None
    for name, roles in variables_in(data, model).items():
        (forecast,) = find_forecasts(data, **roles)
        matched.append(apply_to(forecast, fits_of(model)[name], known=placement, **options))
        placement = matched[-1].placement
    return matched


def each(function: Callable[[Application], Result], matched: list[Application]) -> list[Result]:
    """``function`` of each variable's application."""
    return side_by_side(function, matched, [application.forecast for application in matched])


def apply_to(
    forecast: Forecast,
    fit: Fitted,
    *,
    fallback: str | None = None,
    convert: bool = True,
    for_members: bool = False,
    known: Placement | None = None,
) -> Application:
    """Match one fit with one forecast.

    ``for_members`` takes the finite-ensemble stretch. A ``known`` placement is used if it suits.
    """
    settings, values = fit.settings, forecast.values
    _check(forecast, fit, fallback)
    formula = settings.method
    if for_members and formula in ("auto", "nll") and settings.ensemble_size is not None:
        formula = "ratio"  # which, unlike nll, does not assume Gaussian members
    placement = known
    if placement is None or not placement.suits(forecast, fit):
        placement = place(forecast, fit, allow_unknown=fallback is not None)
    dims = tuple(placement.sizes)
    plan = TablePlan(
        settings,
        fit.shape,
        formula,
        placement.groups,
        cells=placement.cells,
        cell_shape=tuple(placement.sizes.values()),
        units=conversion_between(values.attrs, {"units": settings.units}, forecast.name),
        fallback=fallback,
    )
    built = later(partial(build_table, plan), fit.arrays)
    untrained = None
    if fallback is not None or _may_fall_back(fit, placement):
        untrained = xr.Variable((_GROUP, *dims), pick(built, "untrained", plan.shape[1:], bool))
    forecast = _read_again(forecast, built) if is_lazy(built) else forecast
    return Application(
        on_trained_scale(forecast, fit, plan.units),
        settings.method,
        Rule(_lost_degrees(forecast, fit, formula) if convert else 0, finite_ensemble=for_members),
        xr.Variable((_PARAMETER, _GROUP, *dims), pick(built, "table", plan.shape)),
        xr.Variable(_BOUND, pick(built, "bounds", (2,))),
        placement,
        untrained,
    )


def _may_fall_back(fit: Fitted, placement: Placement) -> bool:
    if is_lazy(fit.arrays) or any((at < 0).any() for at in (placement.groups, *placement.cells)):
        return True
    return bool(np.isnan(fit.arrays["theta"]).any())


def _check(forecast: Forecast, fit: Fitted, fallback: str | None) -> None:
    if fallback not in FALLBACKS:
        raise ValueError(f"fallback must be 'raw' or 'pooled', not {fallback!r}.")
    if fallback == "pooled" and "sum_weight" not in fit.names:
        raise ValueError("This model holds only θ, so nothing can be pooled. Use fallback='raw'.")
    check_raw(forecast)


def _lost_degrees(forecast: Forecast, fit: Fitted, formula: str) -> int:
    """The p with which θ is converted to each case's ensemble size; 0 if it is not."""
    trained, size = fit.settings.ensemble_size, forecast.ensemble_size
    if trained is None or size is None:
        return 0
    if formula == "auto":
        return BY_CELL
    if formula == "nll" and min(trained, size) <= nll.LOST_DEGREES:
        if trained == size:
            return 0
        raise ValueError(
            f"{forecast.name!r} has {size} members and its model was trained on {trained}. An nll "
            "θ cannot be converted to or from three members or fewer: fit with method='ratio', or "
            "pass convert=False."
        )
    return int(FORMULAS[formula].LOST_DEGREES)


def _read_again(forecast: Forecast, model: Any) -> Forecast:
    """The forecast, read only once a lazy model is known."""
    arrays = {"values": forecast.values, "spread": forecast.spread}
    waiting: dict[str, Any] = {
        key: array.copy(deep=False, data=after(array.data, model))
        for key, array in arrays.items()
        if array is not None and array.chunks is not None
    }
    return replace(forecast, **waiting)
