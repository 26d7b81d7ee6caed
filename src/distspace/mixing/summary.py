"""Fewer rows with the same likelihood, or very nearly."""

import numpy as np

from distspace.fitting.folds import row_keys
from distspace.mixing.named_kernels import NamedKernel
from distspace.support.arrays import Array


def merge_repeats(X: Array, weight: Array) -> tuple[Array, Array]:
    """The distinct rows and their total weights: counts repeat a great deal."""
    _, first, same = np.unique(row_keys(X.T, len(X)), return_index=True, return_inverse=True)
    return X[first], np.bincount(same, weight)


def summarise(kernel: NamedKernel, X: Array, weight: Array) -> tuple[Array, Array]:
    """Rows of like likelihood share a cell, and a few weighted rows stand for a crowded cell."""
    varying = np.flatnonzero(np.ptp(X, axis=0))
    # A cell's side, in standard errors. The error falls as side⁴; more rows get finer cells.
    side = 0.05 if len(varying) == 1 else np.clip(3 * len(X) ** -0.25, 0.1, 0.3)
    x, known = np.hsplit(X, 2)
    with np.errstate(divide="ignore"):
        level = np.round(np.log(known) / side)
        place = np.round(kernel.place(x, known, np.exp(level * side)) / side)
    keys = row_keys([*level.T, *place.T], len(X))
    _, cell, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    crowded = sizes > 3 * len(varying)
    inside = crowded[cell]
    if not (len(varying) and inside.any()):
        return X, weight
    cell = (np.cumsum(crowded) - 1)[cell[inside]]
    rows, weights = _matching_moments(X[inside], weight[inside], cell, varying)
    return np.concatenate([X[~inside], *rows]), np.concatenate([weight[~inside], *weights])


def _matching_moments(
    X: Array, weight: Array, cell: Array, axes: Array
) -> tuple[list[Array], list[Array]]:
    """Two rows an axis for each cell, with its mean and covariance, and its skew along each.

    Gram–Schmidt gives `d` uncorrelated scores `z`. Along each, points at `a` and `−b`, of weights
    in the ratio `b : a`, have the right moments if `ab = d` and `a − b = E z³`.
    """
    totals = np.bincount(cell, weight)
    share = weight / totals[cell]

    def mean(columns: Array) -> Array:
        return np.array([np.bincount(cell, share * column) for column in columns])

    centre = mean(X.T)
    residual, rows, weights = X.T - centre[:, cell], [], []
    for axis in axes:
        spread = np.sqrt(mean(residual[[axis]] ** 2)[0])
        z = residual[axis] / np.where(spread > 0, spread, 1)[cell]
        direction, skew = mean(residual * z), mean(z[None] ** 2 * z)[0]
        residual -= direction[:, cell] * z
        far = np.copysign(np.abs(skew) / 2 + np.sqrt(skew**2 / 4 + len(axes)), skew)
        for score in (far, -len(axes) / far):
            rows.append((centre + score * direction).T)
            weights.append(totals / (len(axes) + score**2))
    return rows, weights
