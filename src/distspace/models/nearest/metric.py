"""A linear map under which near rows have like targets: neighbourhood components, by Adam.

    J = ½ Σ_i w_i·‖Σ_j p_ij·y_j − y_i‖²,   p_ij ∝ w_j·exp(−‖M(x_i − x_j)‖)

The rows `i` and `j` of a step are two samples with no row in common.
"""

import numpy as np

from distspace.models.tabular.adam import Adam
from distspace.support.arrays import Array

QUERIES, CANDIDATES, RATE, SPREAD = 128, 2048, 0.15, 6.0
f32 = np.float32


def gradient(metric: Array, features: Array, signals: Array, weights: Array, count: int) -> Array:
    """Of `J`, where the first `count` rows are the `i`."""
    points = metric @ features
    asked, others = points[:, :count], points[:, count:]
    squares = (asked**2).sum(axis=0)[:, None] + (others**2).sum(axis=0) - 2 * asked.T @ others
    distances = np.sqrt(np.maximum(squares, f32(1e-3)))
    chances = np.exp(np.maximum(distances.min(axis=1)[:, None] - distances, f32(-30)))
    chances *= weights[count:]
    chances /= chances.sum(axis=1)[:, None]
    predicted = chances @ signals[:, count:].T
    errors = (predicted - signals[:, :count].T) * weights[:count, None]
    # The derivative by half of each squared distance.
    pulls = (errors * predicted).sum(axis=1)[:, None] - np.dot(errors, signals[:, count:])
    pulls *= chances / distances
    by_point = (
        asked * pulls.sum(axis=1) - others @ pulls.T,
        others * pulls.sum(axis=0) - asked @ pulls,
    )
    return np.asarray(np.hstack(by_point) @ features.T)


def learn_metric(
    features: Array,
    signals: Array,
    weights: Array,
    dimensions: int,
    steps: int,
    rng: np.random.Generator,
) -> Array:
    """From a start that half whitens the features."""
    rows = features.shape[1]
    sizes, directions = np.linalg.eigh(np.atleast_2d(np.cov(features[:, :5000], bias=True)))
    sizes = sizes.clip(0)[::-1][:dimensions] + 1e-3 * sizes[-1] + 1e-12
    start = (directions[:, ::-1][:, :dimensions] / sizes**0.25).T
    metric, adam = (start * SPREAD / np.sqrt(np.sqrt(sizes).sum())).astype(f32), Adam(steps)
    unit = RATE * np.sqrt(np.mean(metric**2))
    for _ in range(steps * (rows > 1)):
        some = rng.choice(rows, min(rows, QUERIES + CANDIDATES), replace=False)
        given = features.take(some, axis=1), signals.take(some, axis=1), weights[some]
        metric -= unit * adam.step(gradient(metric, *given, min(QUERIES, -(-rows // 4))))
    return np.asarray(metric)
