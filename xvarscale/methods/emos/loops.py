"""Many small weighted regressions at once. Cases lie in runs, one for each fold."""

from __future__ import annotations

import math

import numpy as np

from xvarscale.kernels.compiled import driver

_vectorised = driver(fastmath={"reassoc", "contract", "nsz"})


@_vectorised
def cross_products(
    terms: np.ndarray,
    weight: np.ndarray,
    response: np.ndarray,
    rows: np.ndarray,
    edges: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill ``out[fold, cell]`` with some ``rows`` of X'WX, and X' ``response`` as a last column."""
    count = terms.shape[1]
    for cell in range(terms.shape[0]):
        for fold in range(edges.size - 1):
            cases = range(edges[fold], edges[fold + 1])
            for row in range(rows.size):
                first = rows[row]
                for second in range(count):
                    total = 0.0
                    for i in cases:
                        total += weight[cell, i] * terms[cell, first, i] * terms[cell, second, i]
                    out[fold, cell, row, second] = total
                total = 0.0
                for i in cases:
                    total += response[cell, i] * terms[cell, first, i]
                out[fold, cell, row, count] = total


@_vectorised
def add_terms(
    terms: np.ndarray, coefficients: np.ndarray, edges: np.ndarray, out: np.ndarray
) -> None:
    """Add X b to ``out[cell, case]``, where b is ``coefficients[fold, cell]``."""
    for cell in range(terms.shape[0]):
        for term in range(terms.shape[1]):
            for fold in range(edges.size - 1):
                coefficient = coefficients[fold, cell, term]
                for i in range(edges[fold], edges[fold + 1]):
                    out[cell, i] += coefficient * terms[cell, term, i]


@_vectorised
def solve_ridge(
    matrix: np.ndarray, vector: np.ndarray, prior: np.ndarray, lower: np.ndarray, out: np.ndarray
) -> None:
    """Solve (matrix + diag(1 / prior)) out = vector for each prior, by Cholesky.

    The priors run round the equations, and a variance of 0 gives a coefficient of 0. ``lower`` is
    room for a factor, with its diagonal inverted. LAPACK takes longer to call than these to solve.
    """
    size = vector.shape[1]
    for system in range(len(prior)):
        own = system % len(vector)
        for i in range(size):
            for j in range(i + 1):
                rest = matrix[own, i, j]
                for k in range(j):
                    rest -= lower[i, k] * lower[j, k]
                if j < i:
                    lower[i, j] = rest * lower[j, j]
                else:
                    lower[i, i] = math.sqrt(prior[system, i] / (1 + abs(rest) * prior[system, i]))
            rest = vector[own, i]
            for k in range(i):
                rest -= lower[i, k] * out[system, k]
            out[system, i] = rest * lower[i, i]
        for i in range(size - 1, -1, -1):
            out[system, i] *= lower[i, i]
            for k in range(i):
                out[system, k] -= lower[i, k] * out[system, i]
