"""The logistic distribution, whose tails are a little heavier than the normal's."""

from __future__ import annotations

from typing import Any

import numpy as np

from xvarscale.distributions.distribution import Distribution

_STDDEV = np.pi / np.sqrt(3)


class Logistic(Distribution):
    """Z is logistic, with variance 1."""

    name = "logistic"

    def standard_cdf(self, z: np.ndarray) -> np.ndarray:
        return 1 / (1 + np.exp(np.minimum(-_STDDEV * z, 700)))

    def standard_survival(self, z: np.ndarray) -> np.ndarray:
        return self.standard_cdf(-z)

    def standard_quantile(self, probability: Any) -> np.ndarray:
        from scipy.special import logit

        return logit(probability) / _STDDEV

    def standard_log_cdf(self, z: np.ndarray) -> np.ndarray:
        return -np.logaddexp(0, -_STDDEV * z)

    def standard_log_survival(self, z: np.ndarray) -> np.ndarray:
        return self.standard_log_cdf(-z)

    def standard_log_density(self, z: np.ndarray) -> np.ndarray:
        return np.log(_STDDEV) + self.standard_log_cdf(z) + self.standard_log_cdf(-z)
