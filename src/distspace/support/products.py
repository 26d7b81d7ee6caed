"""Matrix products in which a row's result does not depend on the rows beside it.

BLAS sums in an order that varies with the size of the batch. In float32 that would show in the
sixth digit of a prediction.
"""

import numpy as np

from distspace.support.arrays import Array
from distspace.support.compiled import kernel
from distspace.support.lanes import load, splat, store

LANES = 32  # rows that a kernel takes at once


def padded(features: Array) -> Array:
    """`features` as contiguous float32, with zeros up to a multiple of `LANES` rows."""
    width, rows = features.shape
    if rows % LANES == 0:
        return np.ascontiguousarray(features, np.float32)
    result = np.zeros((width, rows + -rows % LANES), np.float32)
    result[:, :rows] = features
    return result


@kernel
def copy_lanes(source: Array, start: int, target: Array, at: int) -> None:
    """target[k, at : at + LANES] = source[k, start : start + LANES], for every k in both."""
    for k in range(min(len(source), len(target))):
        store(target, k * target.shape[1] + at, load(source, k * source.shape[1] + start, LANES))


@kernel
def multiply(matrix: Array, features: Array, result: Array) -> None:
    """result = matrix @ features, for padded rows."""
    rows, last = features.shape[1], len(matrix) - 1
    for start in range(0, rows, LANES):
        for a in range(0, len(matrix), 2):  # two at a time share the loads
            b = min(a + 1, last)
            first = second = splat(0, LANES)
            for k in range(len(features)):
                values = load(features, k * rows + start, LANES)
                first = first + splat(matrix[np.uint64(a), k], LANES) * values
                second = second + splat(matrix[np.uint64(b), k], LANES) * values
            store(result, a * rows + start, first)
            store(result, b * rows + start, second)
