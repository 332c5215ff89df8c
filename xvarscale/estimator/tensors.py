"""NumPy's notation on tensors, so that each formula is written once and still has a gradient."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from xvarscale.estimator.arrays import block_moments, widest_float
from xvarscale.kernels.moments import has_zero_spread, is_present

# Their derivatives are not finite at a zero spread, on a dry day, or for a missing case.
SINGULAR = ("sqrt", "power", "divide", "multiply", "log", "square")
TORCH_NAMES = {"power": "pow", "equal": "eq", "invert": "bitwise_not"}


class Array(np.lib.mixins.NDArrayOperatorsMixin):
    """A tensor that NumPy's functions accept. It is never changed in place: ``out=`` is ignored."""

    def __init__(self, tensor: torch.Tensor):
        self.tensor, self.shape, self.ndim = tensor, tuple(tensor.shape), tensor.ndim

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None) -> Any:
        name = TORCH_NAMES.get(ufunc.__name__, ufunc.__name__)
        function = getattr(torch, name, None) or getattr(torch.special, name, None)
        if method != "__call__" or function is None:
            return NotImplemented
        tensors = map(self._tensor, inputs)
        return Array(function(*map(_guarded, tensors) if ufunc.__name__ in SINGULAR else tensors))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        first, *rest = args
        match name := function.__name__:
            case "shape" | "ndim":
                return getattr(self, name)
            case "any" | "all" | "broadcast_to" | "moveaxis" | "nan_to_num":
                return Array(getattr(torch, name)(self.tensor, *rest, **kwargs))
            case "stack" | "concatenate":
                return Array(getattr(torch, name)(list(map(self._tensor, first)), *rest, **kwargs))
            case "array_split":
                return list(map(Array, self.tensor.chunk(*rest)))
            case "where" | "clip" | "interp":
                return Array(getattr(torch, name, _interp)(*map(self._tensor, args)))
        return NotImplemented

    def __getitem__(self, index: Any) -> Array:
        return Array(self.tensor[index])

    def __iter__(self) -> Iterator[Array]:
        return map(Array, self.tensor)

    def __len__(self) -> int:
        return len(self.tensor)

    def __bool__(self) -> bool:
        return bool(self.tensor)

    def __int__(self) -> int:
        return int(self.tensor)

    def __float__(self) -> float:
        return float(self.tensor)

    def __getattr__(self, name: str) -> Callable[..., Array]:
        if name not in ("any", "all", "clip", "mean", "reshape", "swapaxes"):
            raise AttributeError(name)
        return lambda *args, **kwargs: Array(getattr(self.tensor, name)(*args, **kwargs))

    def _tensor(self, value: Any) -> torch.Tensor:
        return value.tensor if isinstance(value, Array) else as_tensor(value, self.tensor)


def as_tensor(value: Any, beside: torch.Tensor) -> torch.Tensor:
    """On the device of another, and in the widest float unless it is a mask."""
    is_mask = getattr(value, "dtype", None) in (np.bool, torch.bool)
    value = value if torch.is_tensor(value) else np.array(value, bool if is_mask else float)
    dtype = torch.bool if is_mask else widest_float(beside)
    return torch.as_tensor(value, dtype=dtype, device=beside.device)


def moments(values: torch.Tensor, stddev: torch.Tensor | None = None) -> list[Array]:
    """The mean, variance and size of members, or of a mean with a stddev, as a `Block` has them."""
    epsilon = torch.finfo(float_dtype(values)).eps
    if stddev is None:
        mean, variance, size = block_moments(values)
    elif (stddev < 0).any():
        raise ValueError("The stddev has negative values. Pass (mean, stddev) in that order.")
    else:
        mean, stddev = (as_tensor(x, values) for x in (values, stddev))
        mean, stddev = (x.where(is_present.py_func(x), torch.nan) for x in (mean, stddev))
        variance = _guarded(stddev).square().where(~mean.isnan(), torch.nan)
        size = mean.new_zeros(())
    variance = variance.where(~has_zero_spread.py_func(mean, variance, epsilon), 0)
    return [Array(x) for x in (mean, variance, size)]


def float_dtype(tensor: torch.Tensor) -> torch.dtype:
    """The dtype of a result."""
    return tensor.dtype if tensor.is_floating_point() else widest_float(tensor)


def _guarded(tensor: torch.Tensor) -> torch.Tensor:
    """The same values, to which a gradient that is not finite comes back as 0."""
    if tensor.requires_grad and (tensor := tensor.view_as(tensor)).requires_grad:
        tensor.register_hook(lambda grad: grad if grad is None else grad.nan_to_num(0, 0, 0))
    return tensor


def _interp(x: torch.Tensor, grid: torch.Tensor, table: torch.Tensor) -> torch.Tensor:
    x = x.clamp(grid[0], grid[-1])
    below = (torch.bucketize(x.detach().contiguous(), grid) - 1).clamp(0, len(grid) - 2)
    return table[below] + (x - grid[below]) * (table.diff() / grid.diff())[below]
