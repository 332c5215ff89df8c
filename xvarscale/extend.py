"""The types from which to derive a method, a distribution or a score of your own."""

from xvarscale.align.predictors import Predictor
from xvarscale.distributions import Distribution
from xvarscale.methods import Method, Parameter
from xvarscale.scores import Score

__all__ = ["Distribution", "Method", "Parameter", "Predictor", "Score"]
