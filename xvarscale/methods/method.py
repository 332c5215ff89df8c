"""`Method`: from cases to parameters, and from parameters to a distribution."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple

import numpy as np

from xvarscale.align.predictors import Field, Predictor
from xvarscale.cases import Cases
from xvarscale.distributions import Distribution
from xvarscale.engine import Block
from xvarscale.settings import Settings

METHODS: dict[str, type[Method]] = {}

Arrays = Mapping[str, np.ndarray]
NOTHING: Mapping[str, Any] = MappingProxyType({})


class Parameter(NamedTuple):
    """An array that a model keeps."""

    long_name: str
    power: int = 0  # of the forecast's units, by which a sum is converted
    dtype: type = np.float64
    per_cell: bool = True  # if not, all cells and groups share it
    axes: Mapping[str, int] = NOTHING  # its own dims, which come first


class Method:
    """A way to fit one variable. Naming a subclass registers it.

    Most methods `summarise` each case, and `finish` from the weighted sums of each cell. Sums add,
    so chunks, groups, updates and folds need nothing more. Any other method must `learn`.
    """

    name: ClassVar[str]
    options: ClassVar[Mapping[str, Any]] = NOTHING  # its arguments of `fit`, with their defaults
    sums: ClassVar[Mapping[str, Parameter]] = NOTHING  # beside `sums.SUMS`, which every model has
    follows_from_sums: ClassVar[bool] = True
    corrects_mean: ClassVar[bool] = False  # if so, it holds only near the values that trained it
    only_scales: ClassVar[bool] = False  # whether it keeps the mean, and multiplies the stddev
    takes_predictors: ClassVar[bool] = False  # if so, it also takes a deterministic forecast
    is_variance_scaling: ClassVar[bool] = False  # whether netcal could apply its θ

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            METHODS[cls.name] = cls

    def __init__(self, settings: Settings):
        self.settings = settings

    def __reduce__(self) -> tuple[type, tuple[Settings]]:
        return type(self), (self.settings,)  # without what it has cached

    @property
    def parameters(self) -> dict[str, Parameter]:
        """What a fit gives. A cell whose ``theta`` is NaN is untrained."""
        return {"theta": Parameter("factor on the standard deviation")}

    @property
    def predictors(self) -> list[Predictor]:
        """What it reads from a block by name, beside the mean, the variance and the size."""
        return [Field(*stored) for stored in self.settings.predictors]

    def summarise(self, block: Block) -> Arrays:
        """Each case's term of its own `sums`."""
        return {}

    def finish(self, sums: Arrays) -> Arrays:
        """The `parameters`, and a ``count`` if it leaves out cases that are not missing."""
        raise NotImplementedError

    def learn(self, cases: Cases, bounds: Any) -> Any:
        """In place of `finish`, from the cases' moments. Lazy cases give a deferred result."""
        raise NotImplementedError

    def pooled(self, arrays: Arrays, sums: Arrays) -> Arrays:
        """The parameters for a cell that was never seen. ``sums`` are those of all cells."""
        return self.finish(sums)

    def coefficients(self, arrays: Arrays, *, for_members: bool) -> Arrays:
        """What `predict` needs of a model's arrays."""
        return {name: arrays[name] for name in self.parameters}

    def predict(self, coefficients: Arrays, block: Block) -> Distribution:
        """The forecasts of a block, on whose cases the ``coefficients`` now lie."""
        raise NotImplementedError

    def doubt(self) -> str | None:
        """A warning about the settings, if they deserve one."""
        return None

    def refusal(self, ensemble_size: int) -> str | None:
        """Why the fit does not carry to an ensemble of another size, if it does not."""
        return None

    def describe(self, arrays: Arrays) -> dict[str, str]:
        """Lines for the repr. That of ``method`` replaces the name."""
        return {}

    def fallbacks(self, arrays: Arrays) -> dict[str, np.ndarray]:
        """For the repr, masks of the cells that its first choice did not fit, by what did."""
        return {}

    def left_out(self, arrays: Arrays) -> dict[str, np.ndarray]:
        """Per cell, the cases that it did not use, by the reason."""
        return {"missing": arrays["n_missing"]}


def method_named(name: Any) -> type[Method]:
    """A registered method, or an error that lists them."""
    if not isinstance(name, str) or name not in METHODS:
        raise ValueError(f"method must be one of {list(METHODS)}, not {name!r}.")
    return METHODS[name]
