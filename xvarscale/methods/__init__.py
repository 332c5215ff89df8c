"""The ways to fit, a file each."""

# isort: off
from xvarscale.methods import auto, nll, ratio, emos, network  # noqa: F401
from xvarscale.methods.method import METHODS, Method, Parameter

DEFAULT_METHOD = auto.Auto.name

__all__ = ["DEFAULT_METHOD", "METHODS", "Method", "Parameter"]
