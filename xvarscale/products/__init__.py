"""From a Model and new forecasts to calibrated forecasts."""

from xvarscale.products.distribution import exceedance, quantile, transform
from xvarscale.products.members import rescale

__all__ = ["exceedance", "quantile", "rescale", "transform"]
