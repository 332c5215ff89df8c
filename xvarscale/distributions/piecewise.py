"""One distribution from those of separate sets of cases, such as folds or untrained cells."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from xvarscale.distributions.distribution import Distribution

if TYPE_CHECKING:
    from xvarscale.engine import Block

Piece = tuple[np.ndarray, Distribution]  # a mask over all cases, and the forecasts where it is set


def piecewise(pieces: Sequence[Piece]) -> Distribution:
    """Join pieces whose masks share out the cases."""
    masks, parts = zip(*pieces, strict=True)
    if len(set(map(_form, parts))) > 1:
        location, scale = (_scatter(masks, [vars(part)[key] for part in parts]) for key in _ALWAYS)
        return Piecewise(location, scale, pieces=pieces)
    joined: dict[str, Any] = {}
    for field in fields(parts[0]):
        values = [getattr(part, field.name) for part in parts]
        if any(np.ndim(value) or value != values[0] for value in values):
            joined[field.name] = _scatter(masks, values)
    return replace(parts[0], **joined)


_ALWAYS = ("location", "scale")


def _form(part: Distribution) -> Any:
    """What must be equal for pieces to differ only in parameters that can vary by case."""
    kind = part if isinstance(part, Piecewise) else type(part)
    shape = (getattr(part, name) for name in part.shape_limits)
    return (
        kind,
        getattr(part, "base", None),
        part.lower,
        part.upper,
        part.power,
        part.origin,
        *shape,
    )


def _scatter(masks: Sequence[np.ndarray], values: Sequence[Any]) -> np.ndarray:
    joined = np.empty(masks[0].shape)
    for mask, part in zip(masks, values, strict=True):
        joined[mask] = part
    return joined


@dataclass(frozen=True, eq=False)
class Piecewise(Distribution):
    """Pieces of unlike form, each of which answers for its own cases."""

    pieces: Sequence[Piece] = ()

    def cdf(self, x: Any) -> np.ndarray:
        return self._each("cdf", x)

    def exceedance(self, x: Any) -> np.ndarray:
        return self._each("exceedance", x)

    def quantile(self, probability: Any) -> np.ndarray:
        return self._each("quantile", probability)

    def width(self, coverage: float) -> np.ndarray:
        return self._each("width", coverage)

    def pit(self, observed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._each("pit", observed)

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        return self._each("moments")

    def crps(self, observed: np.ndarray) -> np.ndarray:
        return self._each("crps", observed)

    def log_likelihood(self, observed: np.ndarray) -> np.ndarray:
        return self._each("log_likelihood", observed)

    def members(self, block: Block, out: np.ndarray, *, exchangeable: bool) -> None:
        for mask, part in self.pieces:
            members = np.empty((out.shape[-1], np.count_nonzero(mask)), out.dtype).T
            part.members(block.where(mask), members, exchangeable=exchangeable)
            out[mask] = members

    def _each(self, name: str, *arguments: Any) -> Any:
        masks, results = [mask for mask, _ in self.pieces], []
        for mask, part in self.pieces:
            own = (np.broadcast_to(x, mask.shape)[mask] if np.ndim(x) else x for x in arguments)
            results.append(getattr(part, name)(*own))
        if isinstance(results[0], tuple):
            return tuple(_scatter(masks, each) for each in zip(*results, strict=True))
        return _scatter(masks, results)
