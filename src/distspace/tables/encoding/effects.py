"""Effects that are learned from the targets, with each row's value from the other inner folds."""

from typing import Any

import numpy as np

from distspace.support.arrays import Array

INNER_FOLDS = 8
LEAST_EVIDENCE = 3.0  # standard errors
ROWS_TO_PIN = 50  # for each number learned; with so many, one row hardly moves it
MOST_DIRECTIONS = 4  # of a target with many outputs
MOST_STEPS, PATIENCE = 64, 6  # of conjugate gradients
f32 = np.float32


def inner_folds(groups: Array, rng: np.random.Generator) -> Array:
    """Each row's inner fold. The rows of a group share one."""
    members = np.unique(groups, return_inverse=True)[1]
    return np.asarray(rng.permutation(members.max() + 1)[members] % INNER_FOLDS)


def main_directions(residuals: Array) -> Array:
    if len(residuals) == 1:
        return residuals
    directions = np.linalg.eigh(residuals @ residuals.T)[1][:, ::-1][:, :MOST_DIRECTIONS]
    return np.asarray(directions.T @ residuals)


def predicts(values: Array, residual: Array, weights: Array) -> bool:
    """Whether the weighted covariance is positive by `LEAST_EVIDENCE` standard errors."""
    shares = weights / weights.sum(dtype=float)
    values, residual = values - shares @ values, residual - shares @ residual
    error = np.sqrt(((shares * values) ** 2).sum() * (shares @ residual**2))
    return bool(shares @ (values * residual) > LEAST_EVIDENCE * error + 1e-6)


def level_effects(
    codes: Array, size: int, residual: Array, weights: Array, inner: Array
) -> tuple[Array, Array]:
    """Each level's mean residual, shrunk by empirical Bayes; and each row's, from other folds."""
    residual = residual - np.average(residual, weights=weights)
    places, shape = inner * size + codes, (INNER_FOLDS, size)
    masses = np.bincount(places, weights, INNER_FOLDS * size).reshape(shape)
    sums = np.bincount(places, weights * residual, INNER_FOLDS * size).reshape(shape)
    mass, total = masses.sum(axis=0), sums.sum(axis=0)
    # prior = (variance within levels) / (variance between them), by the method of moments
    noise = np.average(residual**2, weights=weights) + 1e-12
    between = ((total**2 / (mass + 1e-12)).sum() - noise * np.count_nonzero(mass)) / mass.sum()
    prior = np.clip(noise / max(between, 1e-12) - 1, 1, 50)
    table = total / (mass + prior)

    masses, sums = mass - masses, total - sums  # of the other inner folds, as is the mean
    means = sums.sum(axis=1, keepdims=True) / (masses.sum(axis=1, keepdims=True) + 1e-12)
    return table, ((sums - means * masses) / (masses + prior)).ravel()[places]


def is_pinned(codes: Array, weights: Array) -> Array:
    """Marks the rows of large levels. `(Σw)²/Σw²` is the number of rows that a level is worth."""
    mass, squares = np.bincount(codes, weights), np.bincount(codes, weights**2)
    return np.asarray((mass**2 > ROWS_TO_PIN * squares)[codes])


def least_squares(
    values: Any, residual: Array, weights: Array, inner: Array
) -> tuple[Array, Array]:
    """The slopes of a fit to every row, and each row's prediction by the other inner folds.

    All the fits take steps of conjugate gradients together, and stop where those predictions are
    best. That shrinks them as a ridge penalty would, and needs no choice among the columns.
    `values` is a matrix or a linear operator, (features, rows).
    """
    # One row for the fit without each inner fold; the last fit leaves nothing out.
    shares = weights * (inner != np.arange(INNER_FOLDS + 1)[:, None])
    shares /= shares.sum(axis=1, keepdims=True) + f32(1e-30)
    own = inner * len(inner) + np.arange(len(inner))
    unexplained = residual - (shares @ residual)[:, None]
    slopes = np.zeros((len(shares), values.shape[0]), f32)
    direction, last = slopes.copy(), np.ones((len(shares), 1), f32)
    start = unexplained.take(own)  # predictions leave out the means, which hold only an imprint
    best, best_step, found = np.inf, 0, (slopes[-1], np.zeros_like(residual))
    for step in range(min(MOST_STEPS, 2 * values.shape[0])):
        gradient = (shares * unexplained) @ values.T
        norm = (gradient**2).sum(axis=1, keepdims=True)
        if step > best_step + PATIENCE or norm.max() < 1e-10:
            break
        direction, last = gradient + norm / last * direction, norm + f32(1e-20)
        change = direction @ values
        change -= np.einsum("fn,fn->f", shares, change)[:, None]
        length = norm / (np.einsum("fn,fn,fn->f", shares, change, change)[:, None] + f32(1e-14))
        slopes = slopes + length * direction
        unexplained -= length * change
        errors = unexplained.take(own)
        if (error := shares[-1] @ errors**2) < best * (1 - 1e-4):
            best, best_step, found = error, step, (slopes[-1], start - errors)
    return found
