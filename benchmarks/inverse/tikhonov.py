"""The field's standard: non-negative least squares with a Tikhonov penalty, chosen by GCV."""

import numpy as np
from scipy.optimize import nnls

from benchmarks.inverse.problems import EDGES, KINDS

POINTS = 100


def tikhonov(problem, order):
    """The mass between each pair of EDGES. The penalty is on differences of this `order`."""
    function, _, x, offset = KINDS[problem.kind]
    places = (np.arange(POINTS) + 0.5) / POINTS
    columns = function(problem.parameter(places)[:, None], x[:, None])
    # The distribution is taken to be zero beyond the bounds, as in CONTIN.
    penalty = np.diff(np.pad(np.eye(POINTS), ((order, order), (0, 0))), order, axis=0)
    weights = by_gcv(columns, problem.y, 3**order * penalty, offset)
    density = np.interp((EDGES[1:] + EDGES[:-1]) / 2, places, weights)
    return density / density.sum()


def by_gcv(columns, y, penalty, offset, count=25):
    """The weights at the best of `count` strengths, which span six decades."""
    if offset:
        columns, y = columns - columns.mean(axis=0), y - y.mean()
    # Compressed by the SVD first, as is usual, so that each solve is small.
    left, values, right = np.linalg.svd(columns, full_matrices=False)
    kept = values > 1e-8 * values[0]
    small, target = values[kept, None] * right[kept], y @ left[:, kept]
    rest = y @ y - target @ target
    padded = np.append(target, np.zeros(len(penalty)))

    def scored(strength):
        system = np.vstack([small, strength * penalty])
        weights = nnls(system, padded, maxiter=50 * len(penalty))[0]
        freedom = (np.linalg.qr(system[:, weights > 0])[0][: len(small)] ** 2).sum() + offset
        squares = ((small @ weights - target) ** 2).sum() + rest
        return squares / (len(y) - freedom) ** 2, weights

    strengths = np.linalg.norm(columns, axis=0).max() * np.logspace(-5, 1, count)
    return min(map(scored, strengths), key=lambda pair: pair[0])[1]
