"""Solve the weights of components on rows, with or without a limit on how many are used."""

from collections.abc import Callable
from typing import Any

import numpy as np

from distspace.models.components import Components
from distspace.models.rows import Rows, Weighed
from distspace.models.scaling import ScaledWeighed, combine, weigh_with
from distspace.models.search import Reweigh
from distspace.solver import LikelihoodError, Solution, solve_quietly
from distspace.support.arrays import Array

SWAP_ROUNDS = 3
INNER_STEPS = 100  # Newton steps; a search can go on from a solve that has not converged


def solve_on(rows: Rows, columns: Any, init: Any = None, **options: Any) -> Solution:
    """`solve`, for the targets, weights and loss of `rows`."""
    y = rows.y if rows.loss.needs_targets else None
    return solve_quietly(
        columns, y, loss=rows.loss, sample_weight=rows.weights, init=init, **options
    )


def weigh(components: Components, rows: Rows, columns: Array, init: Array | None) -> Weighed:
    """The best weights for `components`, whose columns on `rows` are `columns`."""
    return weigh_with(_solve_briefly, components, rows, columns, init)


def _solve_briefly(rows: Rows, columns: Array, init: Any) -> tuple[Array, float, float]:
    solution = solve_on(rows, columns, init, max_steps=INNER_STEPS)
    return solution.weights, solution.loss, solution.gap


def _try_weigh(components: Components, rows: Rows, columns: Array, init: Array) -> Weighed:
    """`weigh`, with an infinite loss where some row is left without any likelihood."""
    try:
        return weigh(components, rows, columns, init)
    except LikelihoodError:
        return Weighed(components, rows, columns, init, np.inf, np.inf)


def make_reweigh(rows: Rows) -> Reweigh:
    """The function through which a search tries other components on `rows`."""
    return lambda components, init: _try_weigh(components, rows, components.columns(rows.X), init)


def limit_components(full: Weighed, limit: int) -> Weighed:
    """At most `limit` of the components. The best subset is hard to find, so this one is greedy.

    Drop the components that the others replace best; then try a few rounds of exchanges.
    """

    def solve_subset(indices: Array, weights: Array) -> tuple[Array, Weighed]:
        taken, init = full.components.take(indices), weights / weights.sum()
        trial = _try_weigh(taken, full.rows, full.columns[:, indices], init)
        return indices[trial.weights > 0], trial.pruned()

    used = np.flatnonzero(full.weights)
    if len(used) <= limit:
        return full.pruned()
    kept, best = _drop_to_limit(used, full.pruned(), limit, solve_subset)
    for _ in range(SWAP_ROUNDS):
        if not np.isfinite(best.loss):
            raise ValueError(f"{limit} components leave some row without likelihood; allow more")
        weights = np.zeros(len(full.weights))
        weights[kept] = best.weights
        wider = np.union1d(kept, np.argsort(best.gradient(full.columns))[: max(2, limit // 2)])
        indices, trial = _drop_to_limit(*solve_subset(wider, weights[wider]), limit, solve_subset)
        if not trial.loss < best.loss:
            break
        kept, best = indices, trial
    return best


def _drop_to_limit(
    indices: Array,
    current: Weighed,
    limit: int,
    solve_subset: Callable[[Array, Array], tuple[Array, Weighed]],
) -> tuple[Array, Weighed]:
    while len(indices) > limit and current.loss != np.inf:
        kept = _hardest_to_replace(current, len(indices) - max(1, (len(indices) - limit) // 2))
        indices, current = solve_subset(indices[kept], current.weights[kept])
    return indices, current


def _hardest_to_replace(current: Weighed, count: int) -> Array:
    """`count` components, after dropping one at a time whichever costs least to second order.

    Dropping `k` costs `α_k²/2P_kk`, with `P` the inverse Hessian over steps that sum to zero.
    """
    steps = current.columns - combine(current.columns, current.weights[:, None])
    whitened = current.rows.whitened(current.prediction, steps)
    if isinstance(current, ScaledWeighed):  # the total and the baseline make up for some of a step
        free = np.linalg.qr(current.rows.whitened(current.prediction, current.free_directions))[0]
        whitened -= free @ (free.T @ whitened)
    hessian = whitened.T @ whitened
    size = np.trace(hessian) / len(hessian) or 1.0
    inverse = np.linalg.inv(hessian / size + 1 + 1e-12 * np.eye(len(hessian)))
    sums = inverse.sum(axis=1)
    inverse -= np.outer(sums, sums) / sums.sum()
    weights, alive = current.weights.copy(), np.ones(len(hessian), dtype=bool)
    while alive.sum() > count:
        diagonal = np.maximum(np.diag(inverse), 1e-12)
        drop = np.where(alive, weights**2 / diagonal, np.inf).argmin()
        change = inverse[drop] / diagonal[drop]
        weights -= weights[drop] * change
        inverse -= np.outer(change, inverse[drop])
        alive[drop] = False
    return np.flatnonzero(alive)
