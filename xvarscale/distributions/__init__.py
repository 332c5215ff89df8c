"""The shapes that a calibrated forecast can have, a file each."""

from xvarscale.distributions.distribution import DISTRIBUTIONS, Distribution
from xvarscale.distributions.normal import Normal, ScaledEnsemble
from xvarscale.distributions.piecewise import piecewise

__all__ = ["DISTRIBUTIONS", "Distribution", "Normal", "ScaledEnsemble", "piecewise"]
