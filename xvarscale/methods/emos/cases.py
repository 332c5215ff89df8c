"""Training cases held cell by cell, and their CRPS under a calibration."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from xvarscale.kernels.emos import SUM_COUNT, crps_sums
from xvarscale.kernels.moments import NEVER_WRITTEN


class Calibration(NamedTuple):
    """Each cell's parameters, in a form that keeps its digits far from zero.

    The mean m moves by ``bias + tilt * (m - centre)``; the variance v becomes
    ``floor + gain * v``. Each field is a number or an array over the cells.
    """

    centre: Any = 0.0
    bias: Any = 0.0
    tilt: Any = 0.0
    floor: Any = 0.0
    gain: Any = 1.0

    def published(self) -> np.ndarray:
        """Intercept, slope, floor and θ, stacked."""
        intercept = self.bias - self.tilt * self.centre
        parameters = intercept, 1 + self.tilt, self.floor, np.sqrt(self.gain)
        return np.stack(np.broadcast_arrays(*parameters))


class Sums(NamedTuple):
    """Weighted means over each cell's cases.

    A suffix names extra factors: x is m − centre, e is y − m, and f is the floor's share of the
    variance.
    """

    crps: np.ndarray
    miss: np.ndarray  # the absolute error of the corrected mean
    pull: np.ndarray  # the weight under which least squares has the gradient of the CRPS
    pull_x: np.ndarray
    pull_xx: np.ndarray
    pull_e: np.ndarray
    pull_xe: np.ndarray
    stddev: np.ndarray
    stddev_f: np.ndarray
    stddev_ff: np.ndarray
    slope: np.ndarray  # of the CRPS against log stddev
    slope_f: np.ndarray


@dataclass(frozen=True)
class Cases:
    """Finite float64 arrays whose last axis runs over a cell's cases."""

    mean: np.ndarray
    variance: np.ndarray
    error: np.ndarray
    weight: np.ndarray  # adds up to 1 in each cell that has cases
    mass: np.ndarray  # each cell's total weight, as given
    count: np.ndarray  # the number of equally weighted cases that would say as much

    @classmethod
    def of(cls, fields: np.ndarray) -> Cases:
        """From stacked mean, variance, observation and, if there is one, weight."""
        fields = np.ascontiguousarray(fields)  # the one layout the kernel is compiled for
        keep = usable(*fields)
        mean, variance, observed, *weight = np.where(keep, fields, np.float64(0))
        return cls._weighted(mean, variance, observed - mean, weight[0] if weight else keep)

    @classmethod
    def _weighted(
        cls, mean: np.ndarray, variance: np.ndarray, error: np.ndarray, weight: np.ndarray
    ) -> Cases:
        mass = weight.sum(-1, dtype=float)
        weight = weight * divide(1, mass)[..., None]
        return cls(mean, variance, error, weight, mass, divide(1, np.vecdot(weight, weight)))

    def take(self, positions: np.ndarray) -> Cases:
        """The cases at ``positions``, where -1 is no case. Its rows become a leading axis."""
        mean, variance, error, weight = (
            np.ascontiguousarray(np.moveaxis(field.take(positions, axis=-1), 0, -2))
            for field in (self.mean, self.variance, self.error, self.weight)
        )
        weight *= (positions >= 0)[..., None, :] * self.mass[:, None]
        return self._weighted(mean, variance, error, weight)

    def average(self, values: np.ndarray) -> np.ndarray:
        """Each cell's weighted mean."""
        return np.vecdot(self.weight, values)

    def sums(self, calibration: Calibration) -> Sums:
        """One pass over the cases."""
        cells = self.mass.shape
        parameters = np.empty((len(calibration), *cells))
        for row, values in zip(parameters, calibration, strict=True):
            row[...] = values
        out = np.empty((SUM_COUNT, self.mass.size))
        fields = self.mean, self.variance, self.error, self.weight
        crps_sums(
            *(field.reshape(self.mass.size, field.shape[-1]) for field in fields),
            parameters.reshape(len(calibration), self.mass.size),
            out,
        )
        return Sums(*out.reshape(SUM_COUNT, *cells))


def usable(
    mean: np.ndarray, variance: np.ndarray, observed: np.ndarray, weight: np.ndarray | None = None
) -> np.ndarray:
    """Which cases have a forecast, an observation and some weight."""
    keep = np.isfinite(mean) & np.isfinite(variance) & np.isfinite(observed)
    keep &= observed != np.float64(NEVER_WRITTEN)  # a Python float would overflow float16
    return keep if weight is None else keep & (weight > 0)


def divide(above: Any, below: Any) -> np.ndarray:
    """A quotient that is 0 where there is nothing to divide by, as in a cell without cases."""
    return above / np.where(below > 0, below, np.inf)
