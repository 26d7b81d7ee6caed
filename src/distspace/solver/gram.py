"""Least squares over a few columns, where one Gram matrix gives both the answer and its gap."""

import math

import numpy as np
from scipy.sparse import issparse

from distspace.solver.penalty import Penalty
from distspace.solver.quadratic import least_form
from distspace.solver.rows import Rows, Shard, hessian
from distspace.support.arrays import Array

_ZEROS, _RESIDUALS = np.zeros(3), np.array([-1.0, 0.0, 1024.0])


def is_small_least_squares(rows: Rows, penalty: Penalty) -> bool:
    """Whether the loss is `c·(p − y)²`, over so few columns that choosing among them cannot pay."""
    loss, shape = rows.loss, rows.shape
    few = shape[1] <= 64 or (shape[1] <= 160 and shape[0] * shape[1] ** 2 <= 3e8)
    if not (few and loss.quadratic and loss.of_residual) or penalty.entropy or len(shape) > 2:
        return False
    left, middle, right = loss.value(_ZEROS, _RESIDUALS).tolist()
    return bool(middle == 0 and right == 1024**2 * left)


def from_gram(rows: Rows, penalty: Penalty) -> tuple[Array | None, float, float]:
    """The weights, or None if the data are sparse or not finite; the loss `½ αᵀHα`; and the gap."""
    count = rows.shape[1]
    matrix = rows.total(_residual_gram, width=count)
    if penalty.l2:  # α − π = (I − π1ᵀ)α on the simplex
        away = np.eye(count) - penalty.prior
        matrix += 2 * penalty.l2 * (away @ away.T)
    weights, value, gap = least_form(matrix)
    return weights if math.isfinite(gap) else None, value, gap


def _residual_gram(shard: Shard, rows: slice) -> Array:
    """`H` of `Ψ − y`. Sparse rows are never centred, so their `H` knows nothing of `y`."""
    count = shard.columns.shape[1]
    if issparse(shard.columns):
        return np.full((count, count), np.nan)
    return hessian(shard, rows, np.empty(0), np.arange(count), 0, 0.0)
