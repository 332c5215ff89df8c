"""`Block`: some cases as plain arrays, which can be cut into slabs that fit in the cache."""

from __future__ import annotations

import math
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from xvarscale._compat import cached_property
from xvarscale.kernels.moments import moments, with_nan_for_missing
from xvarscale.kernels.source import Source
from xvarscale.kernels.tiles import TILE

Slab = tuple[slice, ...]

SLAB_CASES = 2**17  # enough that Python's share of the time is small
SLAB_BYTES = 2**25  # of members

# Freeing this teaches glibc to keep arrays of a slab's size, instead of mapping each one anew.
np.empty(SLAB_BYTES - 2**16, np.uint8)


class Block:
    """Forecasts, and operands that match them by position.

    ``block[name]`` is an operand. An array has its own axes first, and then an axis per case axis,
    which may broadcast. Anything else, such as a model's parameters, is the same for all cases.
    """

    def __init__(self, source: Source, operands: Mapping[str, Any]):
        self.source, self.operands = source, operands
        self.name, self.shape = source.name, source.shape

    def __getitem__(self, name: str) -> Any:
        return self.operands[name]

    def get(self, name: str) -> Any:
        """An operand, or None."""
        return self[name] if name in self.operands else None

    @property
    def mean(self) -> np.ndarray:
        """Each case's ensemble mean."""
        return self.moments[0]

    @property
    def variance(self) -> np.ndarray:
        """Each case's ensemble variance, divided by R. NaN for a case that is missing."""
        return self.moments[1]

    @property
    def size(self) -> np.ndarray:
        """Each case's number of members: one number if all agree, and 0 if there never were any."""
        return self.moments[2]

    @cached_property
    def moments(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The one read of the ensemble."""
        return moments(self.source)

    @cached_property
    def observed(self) -> np.ndarray:
        """Each case's observation, or NaN."""
        return with_nan_for_missing(np.broadcast_to(self["observed"], self.shape))

    @cached_property
    def weight(self) -> np.ndarray:
        """The cases' weights, which broadcast; 1 if they have none."""
        weight = self.get("weight")
        if weight is not None and ((weight < 0) | np.isinf(weight)).any():
            raise ValueError("weights must not be negative or infinite. Use 0 to leave a case out.")
        return np.ones(()) if weight is None else weight

    def where(self, mask: np.ndarray) -> Block:
        """The cases at which a mask over all of them is set, along one axis."""
        return _Selection(self, mask)

    def converted(self, factor: float, offset: float) -> Block:
        """With the moments of factor · forecast + offset."""
        if (factor, offset) == (1, 0):
            return self
        block = copy(self)
        block.moments = factor * self.mean + offset, factor**2 * self.variance, self.size
        return block

    def with_unit_spread(self) -> Block:
        """Without reading the members: as if none were missing, with mean 0 and variance 1."""
        block = copy(self)
        block.moments = np.zeros(()), np.ones(()), np.array(self.source.ensemble_size, float)
        return block

    def with_members(self, members: np.ndarray) -> Block:
        """The same cases, whose members, along the last axis, are in another order."""
        block = Block(replace(self.source, values=members), self.operands)
        block.moments = self.moments
        return block

    def slabs(self, kept: tuple[bool, ...] | None = None) -> list[list[Slab]]:
        """The slabs of each region of cells. ``kept`` marks the axes along which cells change.

        A slab has a run of neighbouring cases and then as many samples as it can hold, so that
        the parameters and sums of its cells are visited seldom.
        """
        kept = kept or (False,) * len(self.shape)
        members = self.source.values.nbytes // math.prod(self.shape)
        limit, steps = max(1, min(SLAB_CASES, SLAB_BYTES // members)), [1] * len(self.shape)
        nearest = self._memory_order[::-1]
        for most, axes in (
            (min(TILE, limit), nearest),
            (limit, sorted(nearest, key=kept.__getitem__)),
        ):
            for axis in axes:
                room = most // (math.prod(steps) // steps[axis])
                steps[axis] = min(self.shape[axis], max(steps[axis], room))
        cuts = [_even_cuts(length, step) for length, step in zip(self.shape, steps, strict=True)]
        regions = product(
            *(each if keep else [None] for each, keep in zip(cuts, kept, strict=True))
        )
        return [
            list(product(*([cut] if cut else each for cut, each in zip(region, cuts, strict=True))))
            for region in regions
        ]

    def cut(self, slab: Slab) -> Block:
        """A slab, with its axes in memory order, so that its arrays are contiguous."""
        source = self.source.mapped(lambda array: self.view(array, slab, first=True))
        operands = {
            name: self.view(value, slab) if isinstance(value, np.ndarray) else value
            for name, value in self.operands.items()
        }
        return Block(source, operands)

    def empty(self, dtype: Any, leading: tuple[int, ...] = ()) -> np.ndarray:
        """An array over ``leading`` axes and the cases, which lie as the forecasts do."""
        order = self._memory_order
        array = np.empty((*leading, *(self.shape[axis] for axis in order)), dtype)
        return array.transpose(*range(len(leading)), *(len(leading) + np.argsort(order)))

    def view(self, array: np.ndarray, slab: Slab, *, first: bool = False) -> np.ndarray:
        """An array's share of `cut`. Its case axes are its last, or else its ``first``."""
        before = 0 if first else array.ndim - len(slab)
        lengths = array.shape[before:]
        index = (
            cut if length > 1 else slice(None) for cut, length in zip(slab, lengths, strict=False)
        )
        order = [*range(before), *(before + axis for axis in self._memory_order)]
        return array[(*[slice(None)] * before, *index)].transpose(
            *order, *range(len(order), array.ndim)
        )

    @cached_property
    def _memory_order(self) -> list[int]:
        strides = self.source.values.strides
        return sorted(range(len(self.shape)), key=lambda axis: -(abs(strides[axis]) or math.inf))


class _Selection(Block):
    """Some of a block's cases. Members and operands are copied only if they are asked for."""

    def __init__(self, whole: Block, mask: np.ndarray):
        self._whole, self._mask, self.shape = whole, mask, (int(np.count_nonzero(mask)),)
        self.moments = tuple(x[mask] if x.ndim else x for x in whole.moments)  # type: ignore[assignment]
        self.name, self.operands = whole.name, whole.operands

    def __getitem__(self, name: str) -> Any:
        if not isinstance(value := self._whole[name], np.ndarray):
            return value
        own = value.shape[: value.ndim - self._mask.ndim]
        return np.broadcast_to(value, own + self._mask.shape)[..., self._mask]

    @cached_property
    def source(self) -> Source:  # type: ignore[override]
        cases, mask = self._whole.shape, self._mask
        return self._whole.source.mapped(
            lambda array: np.broadcast_to(array, cases + array.shape[len(cases) :])[mask]
        )


def _even_cuts(length: int, longest: int) -> list[slice]:
    step = math.ceil(length / math.ceil(length / longest))
    return [slice(first, first + step) for first in range(0, length, step)]
