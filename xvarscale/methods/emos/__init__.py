"""Ensemble model output statistics: mean = intercept + slope · m, variance = floor + θ² v."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from xvarscale.align.periods import start_numbers
from xvarscale.cases import Cases
from xvarscale.distributions import Distribution, ScaledEnsemble
from xvarscale.engine import Block
from xvarscale.engine.deferred import later
from xvarscale.methods import ratio
from xvarscale.methods.ensemble_size import convertible, squared_theta
from xvarscale.methods.method import Arrays, Method, Parameter

_OWN = {
    "intercept": Parameter("calibrated mean of a forecast of 0"),
    "slope": Parameter("factor on the mean"),
    "floor": Parameter("calibrated variance of a forecast without spread"),
}
_NAMES = ("theta", *_OWN)


class EMOS(Method):
    name, follows_from_sums, corrects_mean = "emos", False, True

    @property
    def parameters(self) -> dict[str, Parameter]:
        pooled = {
            f"pooled_{name}": Parameter(f"{name} for an untrained cell", per_cell=False)
            for name in _NAMES
        }
        return super().parameters | _OWN | pooled

    def learn(self, cases: Cases, bounds: Any) -> Any:
        from xvarscale.methods.emos.fitting import fit

        moments: Any = cases.forecast
        fitted = fit(
            moments.values.variable,
            moments.spread.variable,
            cases.observed,
            cases.weight,
            sample=cases.sample,
            feature=cases.feature,
            start=start_numbers(cases),
            membership=None if cases.groups is None else cases.groups.membership(),
            bounds=self.settings.bounds if self.settings.bounds_named else None,
        )
        return later(partial(_named, list(fitted)), *fitted.values())

    def pooled(self, arrays: Arrays, sums: Arrays) -> Arrays:
        return {name: arrays[f"pooled_{name}"] for name in _NAMES}

    def coefficients(self, arrays: Arrays, *, for_members: bool) -> Arrays:
        own = {name: arrays[name] for name in _NAMES}
        if (size := self.settings.ensemble_size) is None:
            return own
        trained = np.nan_to_num(ratio.trained_size(arrays), nan=size)  # where all spreads were 0
        return {**own, **convertible(arrays["theta"], trained, ratio.LOST_DEGREES)}

    def predict(self, coefficients: Arrays, block: Block) -> Distribution:
        location = coefficients["intercept"] + coefficients["slope"] * block.mean
        variance = coefficients["floor"] + squared_theta(coefficients, block.size) * block.variance
        return ScaledEnsemble(location, np.sqrt(variance))


def _named(names: list[str], *values: Any) -> Arrays:
    return dict(zip(names, map(np.asarray, values), strict=True))
