"""The size of the errors, which sets the width of a robust loss.

Every figure is a sum over rows, so it is the same in any order, storage and unit.
"""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
from scipy.sparse import issparse

from distspace.losses import Loss
from distspace.solver.objective import Objective, Shard, mean_target
from distspace.solver.tiles import tile_of
from distspace.support.arrays import Array

Result = TypeVar("Result")

BINS_PER_OCTAVE = 8
REACH = 40 * BINS_PER_OCTAVE  # bins each side of the mean; a smaller error is round-off
MAX_RETRIES = 2
MIN_SHRINK = 0.01  # a retry's unit is at least this share of the last one
EXACT = 1e-9  # of the unit: with errors this small, the width no longer matters


def tune_width(
    loss: Loss,
    unit: float,
    attempt: Callable[[Loss, Result | None], Result],
    error_of: Callable[[Result], float],
) -> Result:
    """`attempt` with the loss in `unit`; then again, while its errors prove far smaller than that.

    A width far above the errors would make the loss a squared one. `attempt` also receives the
    result before, to start from.
    """
    unit = unit if 0 < unit < np.inf else 1.0  # all is zero, or the attempt will name a bad value
    result = attempt(loss.in_unit(unit), None)
    for _ in range(MAX_RETRIES):
        error = error_of(result)
        if not EXACT * unit < error < unit / loss.unit_slack:
            break
        unit = max(error, MIN_SHRINK * unit)
        result = attempt(loss.in_unit(unit), result)
    return result


def first_unit(objective: Objective) -> float:
    """The typical error of the best column, or the targets' mean deviation if that is less."""
    means = objective.total(_column_errors)
    best = means.argmin()
    error = _median(objective, (np.arange(len(means)) == best).astype(np.float64), means[best])
    centre = objective.total(mean_target)[0]
    spread = float(objective.total(_deviation, centre)[0])
    if spread > 1e-12 * np.abs(centre).max():
        return min(error or spread, spread)
    return error or float(means.max())  # the targets are all the same


def typical_error(objective: Objective, weights: Array) -> float:
    """The weighted median of the absolute errors that are not zero, to within 5%; or else zero."""
    return _median(objective, weights, objective.total(_mean_error, weights)[0])


def _median(objective: Objective, weights: Array, mean: float) -> float:
    if not 0 < mean < np.inf:  # the solve reports what is not finite
        return 0.0
    below = np.cumsum(objective.total(_histogram, weights, mean)[1:])
    middle = 1 + np.searchsorted(below, (0.5 - 1e-9) * below[-1])  # round-off must not break a tie
    return float(mean * 2 ** ((middle - REACH) / BINS_PER_OCTAVE))


def _errors(shard: Shard, rows: slice, weights: Array) -> Array:
    """`|Ψα − y|`, (N, outputs)."""
    y, prediction, _ = shard.predict(rows, tile_of(shard.columns, rows), weights)
    return np.asarray(np.abs(prediction - y).reshape(len(y), -1))


def _mean_error(shard: Shard, rows: slice, weights: Array) -> Array:
    return np.asarray((shard.share[rows] @ _errors(shard, rows, weights)).sum(keepdims=True))


def _deviation(shard: Shard, rows: slice, centre: Array) -> Array:
    return np.array([(shard.share[rows] @ np.abs(shard.y[rows] - centre)).mean()])


def _histogram(shard: Shard, rows: slice, weights: Array, mean: float) -> Array:
    """The rows' shares, by the logarithm of their error over `mean`."""
    errors = _errors(shard, rows, weights)
    places = np.log2(errors.ravel() / mean) * BINS_PER_OCTAVE + (REACH + 0.5)
    bins = np.fmin(np.fmax(places, 0), 2 * REACH).astype(np.intp)
    return np.bincount(bins, shard.share[rows].repeat(errors.shape[1]), 2 * REACH + 1)


def _column_errors(shard: Shard, rows: slice) -> Array:
    """`Σ share·|ψ_j − y|` for each column `j`."""
    values, y, share = shard.columns[rows], shard.y[rows], shard.share[rows]
    if issparse(values):  # the errors of a column of zeros, corrected at the stored entries
        row = np.repeat(np.arange(len(y)), np.diff(values.indptr))
        change = share[row] * (np.abs(values.data - y[row]) - np.abs(y[row]))
        return np.asarray(share @ np.abs(y) + np.bincount(values.indices, change, values.shape[1]))
    errors = np.subtract(values, y[:, None])
    sums = share @ np.abs(errors, out=errors).reshape(len(y), -1)
    return np.asarray(sums.reshape(values.shape[1], -1).sum(axis=1))
