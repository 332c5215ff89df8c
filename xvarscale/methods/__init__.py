"""From sums to parameters, one module a method."""

from __future__ import annotations

import numpy as np

from xvarscale.methods import auto, nll, ratio
from xvarscale.methods.sums import Sums

METHODS = ("auto", "nll", "ratio", "emos")

# `emos` is not a function of the sums, but it counts cases and converts θ as `ratio` does.
FORMULAS = {"nll": nll, "ratio": ratio, "emos": ratio}


def parameters(method: str, sums: Sums, ensemble_size: int | None) -> dict[str, np.ndarray]:
    """θ and the cases behind it."""
    if method == "auto":
        return auto.parameters(sums, ensemble_size)
    return {"theta": FORMULAS[method].theta(sums), "count": FORMULAS[method].count(sums)}
