"""Torch tensors for the estimator. Imported only when it is given one."""

from __future__ import annotations

import numpy as np
import torch

from xvarscale.kernels.moments import NEVER_WRITTEN

VALUES_PER_BLOCK = 2**24  # bounds the float64 temporaries on the device


def is_on_host(tensor: torch.Tensor) -> bool:
    """Whether the kernels can read a tensor's memory."""
    return tensor.device.type == "cpu"


def to_numpy(tensor: torch.Tensor) -> np.ndarray:
    """A tensor's values, shared with it if it is on the host."""
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def like(values: np.ndarray, tensor: torch.Tensor) -> torch.Tensor:
    """``values`` on a tensor's device, and in its dtype if that is floating-point."""
    dtype = tensor.dtype if tensor.is_floating_point() else _widest_float(tensor)
    return torch.from_numpy(values).to(dtype).to(tensor.device)


def epsilon(tensor: torch.Tensor) -> float:
    """The relative rounding of a tensor's values."""
    return torch.finfo(tensor.dtype if tensor.is_floating_point() else torch.float64).eps


def member_moments(members: torch.Tensor) -> torch.Tensor:
    """The mean, variance and member count over axis 0, stacked, on the tensor's own device.

    This mirrors `kernels.moments.read_moments`, which cannot reach a GPU's memory.
    """
    cases = max(1, VALUES_PER_BLOCK // members[:, 0].numel())
    return torch.cat([_block_moments(block) for block in members.detach().split(cases, 1)], 1)


def _block_moments(members: torch.Tensor) -> torch.Tensor:
    members = members.to(_widest_float(members))
    present = members.isfinite() & (members != NEVER_WRITTEN)
    size = present.sum(0).to(members.dtype)
    # Distances from one member give identical members a variance of exactly 0.
    shift = members.where(present, -torch.inf).amax(0)
    distance = (members - shift).where(present, 0)
    offset = distance.sum(0) / size
    variance = (distance - offset).where(present, 0).square().sum(0) / size
    return torch.stack([shift + offset, variance.where(size > 1, torch.nan), size])


def _widest_float(tensor: torch.Tensor) -> torch.dtype:
    return torch.float32 if tensor.device.type == "mps" else torch.float64  # Apple's has no float64
