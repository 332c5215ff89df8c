"""The fitted object."""

from xvarscale.model.fitted import Fitted
from xvarscale.model.model import Model, load

__all__ = ["Fitted", "Model", "load"]
