"""A model as a torch layer. It runs the methods' and distributions' own formulas, on tensors."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import xarray as xr

from xvarscale.align.folds import folds_of
from xvarscale.align.predictors import Field
from xvarscale.cases import Cases, Forecast
from xvarscale.conventions.coordinates import spread_over
from xvarscale.distributions import ScaledEnsemble
from xvarscale.estimator.tensors import Array, as_tensor, float_dtype, moments
from xvarscale.model import Fitted
from xvarscale.model.fitted import FOLDS
from xvarscale.verbs.calibration import Calibration, Coefficients, slots_of
from xvarscale.verbs.placing import place

TIMES = {"time": "forecast_reference_time", "valid_time": "time"}  # with their standard names


class Layer(torch.nn.Module):
    """The calibration of one variable, with its numbers as buffers. See `Model.to_torch`."""

    def __init__(self, name: str, fit: Fitted):
        super().__init__()
        self.name, self.fit = name, replace(fit, arrays=None)
        calibration = Calibration(name, fit.method, fit.shape)
        groups = np.arange(fit.shape[0] if fit.settings.groupby else 1)
        each = (*fit.arrays.get(FOLDS, ()), fit.arrays)
        self.fits = torch.nn.ModuleList(_Fit(calibration.coefficients(groups, x)) for x in each)

    def extra_repr(self) -> str:
        return f"{self.name!r}, method={self.fit.settings.method!r}, {self.fit.feature_sizes}"

    def forward(self, forecast: Any, /, **given: Any) -> tuple[torch.Tensor, torch.Tensor]:
        """The calibrated mean and stddev."""
        values, stddev = self._parts(forecast)
        mean, variance, size = moments(values, stddev)
        fit, sizes = self.fit, self.fit.feature_sizes
        if mean.ndim <= len(sizes) or mean.shape[mean.ndim - len(sizes) :] != tuple(sizes.values()):
            raise ValueError(
                f"The forecasts have cases of shape {mean.shape}, but the model has the features "
                f"{sizes}. Pass members of shape (R, N, *features), or a (mean, stddev) pair."
            )
        trained = fit.settings.ensemble_size
        is_resized = stddev is None and trained not in (None, len(values))
        if is_resized and (why := fit.method.refusal(len(values))):
            raise ValueError(f"The model was trained on {trained} members. {why}.")
        fields = {x.name: x for x in fit.method.predictors if isinstance(x, Field)}
        operands = {key: self._predictor(x, given, mean) for key, x in fields.items()}
        labels = {k: x for k, x in given.items() if all(k != f.source for f in fields.values())}
        block = _Block(self.name, mean, variance, size, operands)
        labelled = self._labelled(mean.shape, labels)
        try:
            results = self._calibrated(block, labelled, has_members=stddev is None)
        except (KeyError, ValueError) as error:
            if labels.keys() & TIMES:
                raise
            advice = "A layer takes them by name, as in layer(x, time=starts)."
            raise ValueError(f"{error.args[0]} {advice}") from None
        mean, stddev = (x.tensor.to(float_dtype(values)) for x in results)
        return mean, stddev

    def _parts(self, forecast: Any) -> tuple[torch.Tensor, torch.Tensor | None]:
        """Members and None, or a mean and its stddev."""
        parts = forecast if isinstance(forecast, tuple | list) else [forecast]
        if len(parts) not in (1, 2) or not all(map(torch.is_tensor, parts)):
            raise TypeError("A layer takes a tensor of members, or a (mean, stddev) pair of them.")
        if len(parts) == 2:
            return torch.broadcast_tensors(*parts)
        if not self.fit.settings.deterministic:
            if parts[0].ndim < 2 or len(parts[0]) < 2:
                raise ValueError(
                    "A spread needs at least two members, along axis 0 of (R, N, ...)."
                )
            return parts[0], None
        has_member_axis = parts[0].ndim == 2 + len(self.fit.settings.feature)
        values = parts[0].squeeze(0) if has_member_axis else parts[0]
        return values, torch.zeros_like(values)

    def _predictor(self, field: Field, given: dict[str, Any], mean: Array) -> Array:
        name, coords = field.source, self.fit.coords
        if name in given:
            values = as_tensor(given[name], mean.tensor).to(mean.tensor.dtype)
        elif name in coords:  # such as a station's height
            own = spread_over(coords[name].values, coords[name].dims, self.fit.settings.feature)
            values = as_tensor(own, mean.tensor)
        else:
            raise ValueError(
                f"The model of {self.name!r} needs the predictor {name!r}. Pass it by name, as in "
                f"layer(x, {name}=values); to go without it, pass float('nan')."
            )
        array = Array(values)
        if field.statistic and values.ndim:
            centre, variance, _ = moments(values)
            array = centre if field.statistic == "mean" else np.sqrt(variance)
        has_all_axes = array.ndim == mean.ndim or array.ndim <= len(self.fit.settings.feature)
        pairs = zip(array.shape[::-1], mean.shape[::-1], strict=False)
        if not has_all_axes or any(own not in (1, length) for own, length in pairs):
            raise ValueError(
                f"The predictor {name!r} has shape {tuple(values.shape)}, which does not broadcast "
                f"to the cases' {mean.shape}" + ", after its members." * bool(field.statistic)
            )
        return array

    def _labelled(self, shape: tuple[int, ...], labels: dict[str, Any]) -> Forecast:
        """A forecast without values, from whose labels dates, groups and folds are found."""
        settings = self.fit.settings
        dims = [f"axis {k}" for k in range(len(shape) - len(settings.feature))]
        coords = {k: x.variable for k, x in self.fit.coords.items() if k != settings.group_dim}
        for name, given in labels.items():
            values = given.numpy(force=True) if torch.is_tensor(given) else given
            values = xr.DataArray(values).variable
            if values.shape not in ((), shape[:1]):
                raise ValueError(
                    f"{name}= has shape {values.shape}. It is no predictor of the model, so it "
                    f"must label the {shape[0]} cases along N."
                )
            attrs = {"standard_name": TIMES[name]} if name in TIMES else values.attrs
            coords[name] = xr.Variable(dims[: values.ndim], values.data, attrs)
        empty = np.broadcast_to(0.0, shape)
        return Forecast(
            self.name, xr.DataArray(empty, coords, [*dims, *settings.feature], self.name)
        )

    def _calibrated(self, block: _Block, forecast: Forecast, has_members: bool) -> Any:
        method, settings, values = self.fit.method, self.fit.settings, forecast.values

        def per_case(variable: xr.Variable) -> np.ndarray:
            return spread_over(variable.values, variable.dims, values.dims)

        for predictor in method.predictors:
            if predictor.name not in block.operands:
                found = per_case(predictor.of(Cases(forecast), values.to_dataset()))
                block.operands[predictor.name] = Array(as_tensor(found, block.mean.tensor))
        sizes = tuple(self.fit.feature_sizes.values())
        cell, group, fold = np.arange(math.prod(sizes)).reshape(sizes), None, np.zeros((), int)
        if settings.groupby:
            group = per_case(place(forecast, self.fit, allow_unknown=False).group)  # type: ignore[arg-type]
        if settings.folds:
            fold = per_case(folds_of(forecast, settings))
        results: Any = None
        for k in np.unique(fold):
            own = self.fits[k](method, block, cell, group, has_members)
            results = own if results is None else np.where(fold == k, own, results)
        return results[0], results[1]


class _Fit(torch.nn.Module):
    """The `Coefficients` of one fit."""

    def __init__(self, fit: Coefficients):
        super().__init__()
        self.rest, self.by_slot = fit._replace(by_slot={}, shared={}), set(fit.by_slot)
        for name, values in {**fit.shared, **fit.by_slot}.items():
            self.register_buffer(name, torch.tensor(np.asarray(values, float)))

    def forward(self, method: Any, block: _Block, cell: Any, group: Any, converts: bool) -> Any:
        """The mean and the stddev, stacked. An untrained cell keeps its raw ones."""
        slot, untrained = slots_of(self.rest, cell, group)
        coefficients = {
            name: Array(as_tensor(x[..., slot] if name in self.by_slot else x, block.mean.tensor))
            for name, x in self.named_buffers()
            if converts or name != "trained_size"
        }
        lower, upper = self.rest.bounds
        calibrated = replace(method.predict(coefficients, block), lower=lower, upper=upper)
        raw = ScaledEnsemble(block.mean, np.sqrt(block.variance), lower, upper)
        return np.where(
            np.asarray(untrained), np.stack(raw.moments()), np.stack(calibrated.moments())
        )


@dataclass
class _Block:
    """What a method reads of a `Block`."""

    name: str
    mean: Any
    variance: Any
    size: Any
    operands: dict[str, Any]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.mean.shape

    def get(self, name: str) -> Any:
        return self.operands.get(name)

    __getitem__ = get
