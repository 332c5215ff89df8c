"""What a user must hear about a fit, as soon as its sums are known."""

from __future__ import annotations

from functools import cache

import numpy as np

from xvarscale.engine.deferred import warn
from xvarscale.kernels.sums import quotient
from xvarscale.methods.method import Arrays, Method

OFFSET_IN_SPREADS = 10
OFFSET_SHARE = 0.9  # of the squared error
CASES_FOR_A_CELL_MEAN = 10


def review(name: str, method: Method, arrays: Arrays) -> Arrays:
    """Refuse a fit without a usable case, and report an offset that θ should not absorb."""
    cells = arrays["sum_variance"].size

    @cache
    def total(key: str) -> float:
        return float(arrays[key].sum()) * cells / arrays[key].size

    if not np.any(arrays["count"]):
        raise ValueError(
            f"{name!r} has no usable case. Of {total('n_cases'):,.0f}, {total('n_missing'):,.0f} "
            f"lack an observation, a weight or two members, {total('n_zero_spread'):,.0f} have "
            f"zero spread and {total('n_few_members'):,.0f} have under four members (which "
            "method='ratio' can use). Check the target, and that the members differ."
        )
    threshold = max(
        OFFSET_SHARE * total("sum_squared_error"), OFFSET_IN_SPREADS**2 * total("sum_variance")
    )
    if method.corrects_mean or total("sum_squared_error") <= threshold:
        return arrays
    weight = total("sum_weight")
    offset_squares = total("sum_error") ** 2 / weight
    if np.max(arrays["count"]) >= CASES_FOR_A_CELL_MEAN:  # a climatology differs by cell
        offset_squares = np.nansum(quotient(arrays["sum_error"] ** 2, arrays["sum_weight"]))
    if offset_squares > threshold:
        warn(
            f"The mean error of {name!r} is {np.sqrt(offset_squares / weight):.4g}, against a "
            f"spread of {np.sqrt(total('sum_variance') / weight):.3g}, and explains "
            f"{offset_squares / total('sum_squared_error'):.0%} of the squared error, so θ mostly "
            "measures that offset. If one side is an anomaly, or in other units, convert it; to "
            "correct a real bias, use method='emos'."
        )
    return arrays
