"""How θ depends on the number of members R: θ² = (a + 1/R) · R/(R − p).

The truth scatters about the members' centre with a times their variance. The degrees of freedom p
that an estimate loses are its method's.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from xvarscale.methods.method import Arrays

SAME_SIZE = 1e-6  # a trained size is a quotient of sums


def convertible(theta: np.ndarray, trained_size: np.ndarray, lost_degrees: Any) -> Arrays:
    """The coefficients that `squared_theta` reads. Without ``trained_size`` θ is used as it is."""
    if np.ptp(trained_size) < SAME_SIZE:
        trained_size = np.array(trained_size.flat[0])
    return {"theta": theta, "trained_size": trained_size, "lost_degrees": np.asarray(lost_degrees)}


def squared_theta(coefficients: Arrays, size: np.ndarray) -> np.ndarray:
    """θ² at each case's size: solve for a, not below 0, at the trained size, and then change R."""
    fitted, trained = np.square(coefficients["theta"]), coefficients.get("trained_size")
    if trained is None or not (differs := abs(size - trained) > SAME_SIZE).any():
        return fitted
    lost = coefficients["lost_degrees"]
    scatter = np.maximum((fitted * (trained - lost) - 1) / trained, 0)
    lost = np.where(size > lost, lost, 1)  # with too few members, only `ratio` has a finite θ
    return np.where(differs, (scatter * size + 1) / (size - lost), fitted)


def share_of_members(size: np.ndarray) -> np.ndarray:
    """The share of the calibrated variance at which an observation looks like one more member."""
    return (size - 1) / (size + 1)
