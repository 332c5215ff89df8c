"""Many small weighted regressions at once. Cases lie in runs, one for each fold."""

from __future__ import annotations

import math

import numpy as np

from xvarscale.kernels.compiled import driver
from xvarscale.kernels.tiles import at

LANES = 64  # systems solved side by side, as a lone small one only waits for its square roots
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
                first, earlier = rows[row], 0
                for second in range(count):
                    if earlier < row and rows[earlier] == second:  # by symmetry
                        out[fold, cell, row, second] = out[fold, cell, earlier, first]
                        earlier += 1
                        continue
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
                if coefficient != 0:
                    for i in range(edges[fold], edges[fold + 1]):
                        out[cell, i] += coefficient * terms[cell, term, i]


@_vectorised
def solve_ridge(
    matrix: np.ndarray,
    vector: np.ndarray,
    terms: np.ndarray,
    prior: np.ndarray,
    lower: np.ndarray,
    out: np.ndarray,
) -> None:
    """Solve (matrix + diag(1 / prior)) out = vector for some ``terms``, by Cholesky.

    ``prior`` and ``out`` lie over (candidate, term, system), and a variance of 0 gives 0. ``lower``
    is room for the factors, with their diagonal inverted and the vector as a last row.
    """
    size = terms.size
    for first in range(0, len(vector), LANES):
        lanes = min(LANES, len(vector) - first)
        for candidate in range(len(prior)):
            for j in range(size):
                for s in range(lanes):
                    lower[size, j, s] = vector[first + s, terms[j]]
                    for i in range(j, size):
                        lower[i, j, s] = matrix[first + s, terms[i], terms[j]]
                for i in range(j, size + 1):
                    for k in range(j):
                        for s in range(lanes):
                            lower[i, j, s] -= lower[i, k, s] * lower[j, k, s]
                for s in range(lanes):
                    variance = prior[candidate, j, at(first + s)]
                    lower[j, j, s] = math.sqrt(variance / (1 + abs(lower[j, j, s]) * variance))
                for i in range(j + 1, size + 1):
                    for s in range(lanes):
                        lower[i, j, s] *= lower[j, j, s]
            for i in range(size - 1, -1, -1):
                for s in range(lanes):
                    out[candidate, i, at(first + s)] = lower[size, i, s] * lower[i, i, s]
                for k in range(i):
                    for s in range(lanes):
                        lower[size, k, s] -= lower[i, k, s] * out[candidate, i, at(first + s)]


@_vectorised
def add_losses(
    matrix: np.ndarray, vector: np.ndarray, terms: np.ndarray, b: np.ndarray, out: np.ndarray
) -> None:
    """Add b' matrix b − 2 b' vector to ``out[candidate, system]``; b is as `solve_ridge` gives."""
    for s in range(len(vector)):
        for candidate in range(len(b)):
            for i in range(terms.size):
                half = matrix[s, terms[i], terms[i]] * b[candidate, i, s] / 2 - vector[s, terms[i]]
                for j in range(i):
                    half += matrix[s, terms[i], terms[j]] * b[candidate, j, s]
                out[candidate, s] += 2 * half * b[candidate, i, s]
