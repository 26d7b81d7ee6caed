"""Nodes for integration: Gauss rules of any measure on a line, and scrambled Sobol points."""

from functools import lru_cache

import numpy as np

from distspace.support.arrays import Array, blocks


def gauss_rule(z: Array, mass: Array, order: int) -> tuple[Array, Array]:
    """For each row's discrete measure, `order` nodes and weights exact to degree `2·order − 1`.

    The three-term recurrence of the measure's orthonormal polynomials gives a tridiagonal matrix,
    whose eigenvalues are the nodes (Golub and Welsch).
    """
    jacobi = np.zeros((len(z), order + 1, order + 1))
    polynomials = [np.sqrt(mass)]
    for k in range(order):
        following = z * polynomials[k]
        jacobi[:, k, k] = (following * polynomials[k]).sum(axis=1)
        for earlier in polynomials[:-3:-1]:
            following -= (following * earlier).sum(axis=1, keepdims=True) * earlier
        jacobi[:, k + 1, k] = norm = np.linalg.norm(following, axis=1)
        polynomials.append(following / np.where(norm > 0, norm, 1)[:, None])
    nodes, vectors = np.linalg.eigh(jacobi[:, :order, :order])
    return nodes, vectors[:, 0] ** 2


@lru_cache(maxsize=8)
def sobol_points(count: int, dimensions: int, seed: int) -> Array:
    """`count` scrambled Sobol points in the unit cube, read-only."""
    from scipy.stats import qmc

    rng = np.random.default_rng(seed)
    points = np.empty((count, dimensions))
    for axes in blocks(dimensions, 1, qmc.Sobol.MAXDIM):
        engine = qmc.Sobol(axes.stop - axes.start, rng=rng)
        points[:, axes] = rng.permutation(engine.random_base2((count - 1).bit_length())[:count])
    points.flags.writeable = False
    return points
