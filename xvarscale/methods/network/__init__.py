"""A neural network over all cells, which corrects the forecasts of `emos`.

`perceptron` has the formula, `sampling` the cases that train it, and `training` all use of torch.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from xvarscale._compat import cached_property
from xvarscale.distributions import Distribution
from xvarscale.distributions.warped import Warped
from xvarscale.engine import Block
from xvarscale.methods.emos import EMOS
from xvarscale.methods.emos.terms import Terms, is_seasonal
from xvarscale.methods.method import Arrays, Parameter
from xvarscale.methods.network import perceptron
from xvarscale.methods.network.perceptron import (
    CODE,
    HIDDEN,
    LAYERS,
    LIMITS,
    NETWORKS,
    OWN_FEATURES,
    Correction,
)
from xvarscale.settings import Settings

if TYPE_CHECKING:
    from xvarscale.methods.emos.fitting import Fit
    from xvarscale.methods.emos.stages import Plan, Pools, Result

FEATURE_KINDS = ("season", "half-year", "cycle", "predictors", "bounds", "dryness")


class Network(EMOS):
    name = "network"
    options = MappingProxyType({**EMOS.options, "seed": 0, "device": "cpu"})

    def __init__(self, settings: Settings):
        device = {"device": str(settings.options["device"])}  # which may be a `torch.device`
        super().__init__(replace(settings, options=settings.options | device))
        if type(seed := settings.options["seed"]) is not int or seed < 0:
            raise ValueError(f"seed must be a whole number from 0 up, not {seed!r}.")
        self.terms = self.terms or ["anomaly"]  # with any term, a model keeps the cells' climate
        self.features = [*OWN_FEATURES, *(x for k in FEATURE_KINDS for x in self.kinds.get(k, ()))]

    @cached_property
    def _own(self) -> dict[str, Parameter]:
        def shared(text: str, **axes: int) -> Parameter:
            return Parameter(text, dtype=np.float32, per_cell=False, axes=axes)

        count, code = len(self.features), {"network": NETWORKS, "network_code": CODE}
        own = {
            "network_weight": shared("share of the networks' correction that is applied"),
            "network_gain": shared("share of the CRPS that it saved on held-out starts"),
            "cell_code": Parameter("what stands for the cell", dtype=np.float32, axes=code),
        }
        for end in "least", "most":
            text = f"{end} value in training of each of: {', '.join(self.features)}"
            own[f"feature_{end}"] = shared(text, network_feature=count)
        sizes = pairwise((count + CODE, *HIDDEN, len(LIMITS)))
        for layer, (inputs, outputs) in zip(LAYERS, sizes, strict=True):
            before, after = {f"unit{layer - 1}": inputs}, {f"unit{layer}": outputs}
            own[f"weight{layer}"] = shared("a layer's weights", network=NETWORKS, **before, **after)
            own[f"bias{layer}"] = shared("a layer's biases", network=NETWORKS, **after)
        return own

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        return {**EMOS.parameters.func(self), **self._own}  # type: ignore[attr-defined]

    def _plan(self, plan: Plan) -> Plan:
        from xvarscale.methods.network.training import check_device

        check_device(self.settings.options["device"])  # to refuse it before the long read
        return replace(plan, rows_of=self._rows_and_sample)

    def _rows_and_sample(self, plan: Plan, fit: Fit, cells: np.ndarray) -> Any:
        from xvarscale.methods.network.sampling import KEY, Sample

        if fit.lengths.size < NETWORKS:  # too few starts to hold any out
            return fit.parameters()
        return {**fit.parameters(), KEY: Sample.of(self.features, plan, fit, cells)}

    def _arrays(self, plan: Plan, pools: Pools, results: list[Result]) -> Arrays:
        from xvarscale.methods.emos.choosing import A_YEAR
        from xvarscale.methods.network.sampling import Sample, Sites
        from xvarscale.methods.network.training import train

        arrays, sample = super()._arrays(plan, pools, results), Sample.joined(plan, results)
        shape, family = (NETWORKS, CODE, *arrays["theta"].shape), self.family(arrays)
        if sample is None or np.unique(sample.fold).size < NETWORKS:
            return {**arrays, "cell_code": np.zeros(shape, np.float32)}
        if (years := plan.options.years) is not None and years < A_YEAR:
            sample.features[:, list(map(is_seasonal, self.features))] = 0
        sites, options = Sites.of(arrays, self.settings, sample), self.settings.options
        reshapes = self._reshapes(family)
        trained = train(sample, sites, family, reshapes, options["seed"], options["device"])
        own = {
            "network_weight": trained.weight,
            "network_gain": trained.gain,
            "cell_code": trained.codes.mT.reshape(shape),
            "feature_least": sample.features.min(axis=0),
            "feature_most": sample.features.max(axis=0),
        }
        for layer, weight, bias in zip(LAYERS, trained.weights, trained.biases, strict=True):
            own |= {f"weight{layer}": weight, f"bias{layer}": bias}
        return {**arrays, **{name: np.array(x, np.float32, order="C") for name, x in own.items()}}

    def _reshapes(self, family: Distribution) -> bool:
        """A shape that was asked for is kept, and a logarithm cannot bear heavier tails."""
        return "skewed" in self.shapes and family.power > 0

    def pooled(self, arrays: Arrays, sums: Arrays) -> Arrays:
        """The network knows nothing of a cell without a climate."""
        nothing = {"network_weight": np.zeros(()), "cell_code": np.zeros((NETWORKS, CODE))}
        return {**super().pooled(arrays, sums), **nothing}

    def coefficients(self, arrays: Arrays, *, for_members: bool) -> Arrays:
        own = super().coefficients(arrays, for_members=for_members)
        return {
            key: x for key, x in own.items() if arrays["network_weight"] or key not in self._own
        }

    def predict(self, coefficients: Arrays, block: Block) -> Distribution:
        linear = super().predict(coefficients, block)
        if "network_weight" not in coefficients:
            return linear
        inputs = self._inputs(block.mean, block.variance, block.get, np.nan).on_power(linear)
        varies = coefficients["feature_most"] > coefficients["feature_least"]
        self._check_dates([x for k, x in enumerate(self.features) if varies[k]], inputs, block)
        terms = Terms(inputs, coefficients, linear)
        values = perceptron.features(self.features, terms, linear.location, linear.scale)
        weight = coefficients["network_weight"] * perceptron.known_share(self.features, terms)
        correction = Correction.of(weight * perceptron.outputs(values, coefficients, block.shape))
        forecast = linear.at(
            linear.location + linear.scale * correction.shift, linear.scale * correction.stretch
        )
        if not self._reshapes(linear):
            return forecast
        return Warped.of(forecast, correction.skew, correction.tail)

    def describe(self, arrays: Arrays) -> dict[str, str]:
        weight, gain = float(arrays["network_weight"]), float(arrays["network_gain"])
        text = f"weight {weight:g}, for a held-out CRPS {gain:.1%} below the linear model's"
        unused = "weight 0, as it did not beat the linear model on held-out starts"
        return super().describe(arrays) | {"network": text if weight else unused}
