"""Least squares over a few columns, where one Gram matrix gives both the answer and its gap."""

from typing import Any

import numpy as np
from scipy.sparse import issparse

from distspace.losses import Squared
from distspace.solver.objective import Objective, Shard
from distspace.solver.penalty import Penalty
from distspace.solver.tiles import flatten, tile_of
from distspace.support.arrays import Array

FEW_COLUMNS = 64  # up to here, choosing among them costs more than taking them all
TINY_ENTRIES = 1 << 15


def gram_matrix(objective: Objective, penalty: Penalty) -> Array | None:
    """`H`, if the objective is `½ αᵀHα` on the simplex and its columns are few."""
    height, count, *outputs = objective.shape
    few = count <= FEW_COLUMNS or (count <= 160 and height * count**2 <= 3e8 and not outputs)
    if not few or penalty.entropy or type(objective.loss) is not Squared:
        return None
    matrix = 2 * objective.total(_residual_gram, width=count)
    if penalty.l2:  # α − π = (I − π1ᵀ)α on the simplex
        away = np.eye(count) - penalty.prior
        matrix += 2 * penalty.l2 * (away @ away.T)
    return matrix


def _residual_gram(shard: Shard, rows: slice) -> Array:
    columns, part = shard.columns, rows
    if issparse(columns):  # a sparse tile is never centred
        columns, part = columns[rows].toarray(), slice(0, None)
    every, scale = np.arange(columns.shape[1]), np.sqrt(shard.share[rows])
    block = flatten(tile_of(columns, part).scaled(every, shard.y[rows].copy(), scale))
    return np.asarray(block.T @ block)


def is_tiny(columns: Any, y: Any) -> bool:
    """Whether these are plain arrays, so small that setting up a pass would be most of the work."""
    return (
        type(columns) is type(y) is np.ndarray
        and columns.dtype == y.dtype == np.float64
        and columns.ndim == 2
        and y.shape == columns.shape[:1]
        and 0 < columns.size <= TINY_ENTRIES
        and columns.shape[1] <= FEW_COLUMNS
    )


@np.errstate(all="ignore")  # the solver checks the result
def tiny_gram_matrix(columns: Array, y: Array) -> Array:
    """`H` for the mean squared error."""
    residuals = columns - y[:, None]
    matrix: Array = np.dot(residuals.T, residuals)
    matrix *= 2 / len(y)
    return matrix
