"""Many least-squares problems over the same nearly dependent columns, with weights `v ≥ 0`.

Blurred copies of a curve are so alike that a Gram matrix would lose what tells them apart, so
these work on the columns themselves, in the few dimensions that they span.
"""

import numpy as np
from scipy.optimize import nnls

from distspace.support.arrays import Array

RANK_TOLERANCE = 1e-8
ENTERING = 24  # columns that join the working set at once


def find_span(columns: Array) -> Array:
    """Orthonormal vectors, (N, r), that span the columns but for a share `RANK_TOLERANCE`.

    Random combinations of the columns span them as soon as there are more than their rank.
    """
    rng, sketch = np.random.default_rng(0), columns[:, :0]
    while True:
        more = rng.standard_normal((columns.shape[1], max(40, sketch.shape[1])))
        sketch = np.hstack([sketch, columns @ more])[:, : min(columns.shape)]
        vectors, triangle = np.linalg.qr(sketch)
        sizes = np.abs(triangle.diagonal())
        rank = 1 + np.flatnonzero(sizes >= RANK_TOLERANCE * sizes[0])[-1]
        if rank + 4 <= len(sizes) or len(sizes) == min(columns.shape):
            return np.asarray(vectors[:, :rank])


def solve_nonnegative(columns: Array, target: Array, start: Array, gain: float = 0) -> Array:
    """The `v ≥ 0` that minimises `‖columns·v − target‖²`, trying the columns at `start` first.

    It stops early once a round of new columns lowers that by no more than `gain`.
    """
    norms = np.sqrt(np.einsum("ij,ij->j", columns, columns)) + 1e-300
    working, least, size = start, np.inf, np.linalg.norm(target)
    while True:
        block = columns[:, working] / norms[working]
        found, miss = nnls(block, target, maxiter=100 * len(working))
        pull = (target - block @ found) @ columns / norms
        pull[working] = 0
        wanted = np.flatnonzero(pull > 1e-14 * size + 1e-9 * miss)
        if not len(wanted) or miss**2 >= least**2 - gain:
            return np.asarray(np.bincount(working, found, len(norms)) / norms)
        # The steepest columns are neighbours and nearly alike, so take local peaks first.
        own, most = pull[wanted], max(ENTERING, len(working) // 2)
        peaks = (own >= pull[wanted - 1]) & (own >= pull[(wanted + 1) % len(pull)])
        entering = wanted[np.argsort(-own - size * peaks)[:most]]
        working, least = np.append(working[found > 0], entering), miss
