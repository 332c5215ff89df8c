"""The fitted object."""

from xvarscale.model.fitted import Fitted
from xvarscale.model.model import Model, load
from xvarscale.model.settings import Settings

__all__ = ["Fitted", "Model", "Settings", "load"]
