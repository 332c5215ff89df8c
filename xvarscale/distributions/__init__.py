"""The shapes that a calibrated forecast can have, a file each."""

from xvarscale.distributions.distribution import DISTRIBUTIONS, Distribution
from xvarscale.distributions.logistic import Logistic
from xvarscale.distributions.normal import Normal, ScaledEnsemble
from xvarscale.distributions.piecewise import piecewise
from xvarscale.distributions.skewed import Skewed

__all__ = [
    "DISTRIBUTIONS",
    "Distribution",
    "Logistic",
    "Normal",
    "ScaledEnsemble",
    "Skewed",
    "piecewise",
]
