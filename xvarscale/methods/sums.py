"""The sums that every model keeps per cell, with e the error, v the variance and w the weight."""

from __future__ import annotations

import numpy as np

from xvarscale.methods.method import Parameter

COUNTS = {
    name: Parameter(long_name, dtype=np.int64)
    for name, long_name in {
        "n_cases": "cases seen",
        "n_missing": "cases left out for a missing observation, weight or forecast",
        "n_zero_spread": "other cases that nll leaves out for zero spread",
        "n_few_members": "other cases that nll leaves out for having under four members",
    }.items()
}
SUMS = COUNTS | {
    "sum_weight": Parameter("sum of w"),
    "sum_error": Parameter("sum of w e", 1),
    "sum_squared_error": Parameter("sum of w e^2", 2),
    "sum_variance": Parameter("sum of w v", 2),
    "sum_size_term": Parameter("sum of w v / (R - 1)", 2),
    "nll_sum_weight": Parameter("sum of w over the cases that nll uses"),
    "nll_sum_squared_z": Parameter("sum of w e^2 / v over the cases that nll uses"),
    "nll_sum_size_term": Parameter("sum of w / (R - 3) over the cases that nll uses"),
}
