"""From sums to parameters, one module a method."""

from __future__ import annotations

from xvarscale.methods import nll, ratio

METHODS = ("nll", "ratio", "emos")

# `emos` is not a function of the sums, but it counts cases and converts θ as `ratio` does.
FORMULAS = {"nll": nll, "ratio": ratio, "emos": ratio}
