"""The array estimator: netcal's interface on the accessor's kernels."""

from xvarscale.estimator.scaling import VarianceScaling

__all__ = ["VarianceScaling"]
