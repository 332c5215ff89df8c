"""What the network reads and how it corrects a forecast, on arrays (``xp=np``) or on tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from xvarscale.methods.emos.terms import Terms
from xvarscale.methods.method import Arrays

NETWORKS = 10  # whose outputs are averaged: one for each fold of the linear fit
HIDDEN = (48, 32)  # units
LAYERS = range(1, len(HIDDEN) + 2)
CODE = 4  # numbers that stand for a cell
LIMITS = (4.0, 2.0, 2.0, 0.4)  # of the shift, the log stretch, the skew and the log tail weight
FARTHEST = 5.0  # of a feature, whose usual size is 1
OWN_FEATURES = ("location", "scale", "mean", "spread")
CASES_AT_A_TIME = 2**9  # whose hidden units fit in the cache


class Correction(NamedTuple):
    """Z becomes shift + stretch · warp(Z, skew, tail)."""

    shift: Any
    stretch: Any
    skew: Any
    tail: Any

    @classmethod
    def of(cls, outputs: Any, xp: Any = np) -> Correction:
        """From the four outputs, of which zeros correct nothing."""
        shift, stretch, skew, tail = (
            limit * xp.tanh(output / limit) for output, limit in zip(outputs, LIMITS, strict=True)
        )
        return cls(shift, xp.exp(stretch), skew, xp.exp(tail))


def silu(x: Any) -> Any:
    """The activation of a hidden unit."""
    return x / (1 + np.exp(-x))


def forward(inputs: Any, weights: Sequence[Any], biases: Sequence[Any], silu: Any = silu) -> Any:
    """From (network, case, input) to (network, case, output)."""
    for depth, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
        inputs = (silu(inputs) if depth else inputs) @ weight + bias[:, None]
    return inputs


def outputs(values: list[Any], coefficients: Arrays, shape: tuple[int, ...]) -> np.ndarray:
    """The mean of trained networks over (output, *cases), from the values of the `features`."""
    table = np.stack([np.broadcast_to(x, shape) for x in values], -1).reshape(-1, len(values))
    least, most = coefficients["feature_least"], coefficients["feature_most"]
    table = np.clip(np.nan_to_num(table), least, most)
    codes = np.moveaxis(coefficients["cell_code"], (0, 1), (-2, -1))
    codes = np.broadcast_to(codes, (*shape, NETWORKS, CODE)).reshape(-1, NETWORKS, CODE)
    layers = [[coefficients[f"{x}{layer}"] for layer in LAYERS] for x in ("weight", "bias")]

    def mean(some: np.ndarray, code: np.ndarray) -> np.ndarray:
        parts = [np.broadcast_to(some, (NETWORKS, *some.shape)), code.swapaxes(0, 1)]
        return forward(np.concatenate(parts, -1), *layers).mean(0)

    pieces = (np.array_split(x, 1 + len(table) // CASES_AT_A_TIME) for x in (table, codes))
    return np.concatenate(list(map(mean, *pieces))).swapaxes(0, 1).reshape(len(LIMITS), *shape)


def features(names: Sequence[str], terms: Terms, location: Any, scale: Any) -> list[Any]:
    """The linear model's forecast beside its cell's climate, and the linear model's terms."""
    centre, unit = terms.cell["centre"], terms.cell["unit"]
    terms["location"] = 2 * np.tanh((location - centre) / unit / 2)
    terms["scale"] = np.log(scale / unit + 0.01) + 1
    return [terms[name] for name in names]


def known_share(names: Sequence[str], terms: Terms) -> Any:
    """The share of its predictors that each case has, to which its correction is scaled."""
    gaps = [terms.gaps(name) for name in names if name.startswith("x")]
    return 1 - sum(gap / len(gaps) for gap in gaps)
