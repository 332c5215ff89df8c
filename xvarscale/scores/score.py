"""`Score`: a value for each case, and how the sums of those values become a result."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from xvarscale._compat import cached_property
from xvarscale.distributions import Distribution
from xvarscale.engine import Block, Term
from xvarscale.kernels.sums import quotient
from xvarscale.scores.climatology import Climatology

SCORES: dict[str, type[Score]] = {}

Arrays = Mapping[str, np.ndarray]
Keeps = Literal["cells", "cells and folds", "folds", "nothing"]
Needs = Literal["distribution", "members", "thresholds", "edges", "range", "folds"]


class Output(NamedTuple):
    """A variable of the result."""

    long_name: str
    power: int = 0  # of the forecast's units
    dims: tuple[str, ...] = ("forecast",)  # before those of the cells
    dtype: type = float


class Axis(NamedTuple):
    """A dim that a score adds to the result."""

    long_name: str
    labels: Any
    power: int = 0  # of the forecast's units


_NO_THRESHOLDS = Axis("threshold", ())


@dataclass(frozen=True, eq=False)
class Levels:
    """What the caller and the data settle for all scores."""

    quantiles: np.ndarray
    intervals: np.ndarray
    bins: int
    ensemble_size: int = 0
    folds: Any = ()  # their labels
    confidence: float = 0.95
    thresholds: Axis = _NO_THRESHOLDS


@dataclass(frozen=True, eq=False)
class Scored:
    """One forecast of a slab of cases, with their observations. Scores share what it works out."""

    block: Block
    distribution: Distribution
    rivals: list[Scored]  # all forecasts of these cases: the raw one first, any reference last
    of_members: Any = None  # the distribution that `rescale` gives its members

    @property
    def observed(self) -> np.ndarray:
        return self.block.observed

    @property
    def is_raw(self) -> bool:
        return self is self.rivals[0]

    @property
    def is_reference(self) -> bool:
        return isinstance(self.distribution, Climatology)

    @property
    def size(self) -> np.ndarray:
        """The number of members, or of the climatology's values. 0 for a distribution."""
        if isinstance(self.distribution, Climatology):
            return self.distribution.size
        return self.block.size if self.is_raw else np.zeros(())

    @cached_property
    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the stddev."""
        return self.distribution.moments()

    @cached_property
    def error(self) -> np.ndarray:
        """The observation less the mean."""
        return self.observed - self.moments[0]

    @cached_property
    def pit(self) -> tuple[np.ndarray, np.ndarray]:
        """The probabilities below the observation, and up to it."""
        return self.distribution.pit(self.observed)

    @cached_property
    def crps(self) -> np.ndarray:
        return self.distribution.crps(self.observed)

    def once(self, work_out: Any, *arguments: Any) -> Any:
        """``work_out(self, *arguments)``, for the first score that asks."""
        if (key := (work_out, *arguments)) not in (known := vars(self).setdefault("_known", {})):
            known[key] = work_out(self, *arguments)
        return known[key]


@dataclass(frozen=True, eq=False)
class Score:
    """A measure of forecasts. Naming a subclass registers it.

    One that is the mean of a value per case needs only `value`. Others give several `terms`, and
    `finish` from their sums: roots and ratios come last, so that chunks cannot change them.
    """

    name: ClassVar[str]
    long_name: ClassVar[str]
    power: ClassVar[int] = 0  # of the forecast's units
    is_default: ClassVar[bool] = False
    needs: ClassVar[Needs] = "distribution"
    keeps: ClassVar[Keeps] = "cells"

    levels: Levels

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            SCORES[cls.name] = cls

    @property
    def axes(self) -> dict[str, Axis]:
        """The dim of its levels or bins, if it has any."""
        return {}

    @property
    def outputs(self) -> dict[str, Output]:
        """The variables that `finish` gives."""
        return {self.name: Output(self.long_name, self.power, ("forecast", *self.axes))}

    def value(self, case: Scored) -> Term:
        """The score of each case."""
        raise NotImplementedError

    def terms(self, case: Scored) -> dict[str, Term]:
        """The values to sum, by name. Scores that give the same name share the sum."""
        return {self.name: self.value(case)}

    @classmethod
    def pooled(cls, result: Any, mean: Any) -> Any:
        """From a Dataset of finished scores, that of several cells; None if it cannot be known.

        ``mean`` averages over those cells, by their weights.
        """
        return mean(result[cls.name])

    def finish(self, sums: Arrays) -> Arrays:
        """The result, from sums over (forecast, level, *cells), among which is the ``weight``."""
        mean = quotient(sums[self.name], sums["weight"])
        return {self.name: mean if self.axes else mean[:, 0]}
