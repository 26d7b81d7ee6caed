"""Distribution functions that are linear between knots. Equal knots make a jump.

`places` and `sums` are (N, knots): each row's knots in order, and its function there.
"""

import numpy as np

from distspace.support.arrays import Array
from distspace.support.compiled import inlined, kernel


@inlined
def _between(edges: Array, sums: Array, after: int, x: float) -> float:
    """The function at `x`, which lies between `edges[after − 1]` and `edges[after]`."""
    if after == 0 or after == len(edges):
        return float(sums[max(after - 1, 0)])
    span = edges[after] - edges[after - 1]
    part = (x - edges[after - 1]) / span if span > 0 else 0.0
    return float(sums[after - 1] + part * (sums[after] - sums[after - 1]))


@kernel
def pool(first: Array, first_sums: Array, second: Array, second_sums: Array) -> tuple[Array, Array]:
    """The sum of two functions. The `first` has knots for each row; the `second` one set."""
    count = first.shape[1] + len(second)
    places, sums = np.empty((len(first), count)), np.empty((len(first), count))
    for row in range(len(first)):
        own, own_sums, other_sums = first[row], first_sums[row], second_sums[row]
        i, j, last, total = 0, 0, 0.0, own_sums[-1] + other_sums[-1]
        for k in range(count):
            if j == len(second) or (i < len(own) and own[i] <= second[j]):
                x, value = own[i], own_sums[i] + _between(second, other_sums, j, own[i])
                i += 1
            else:
                x, value = second[j], other_sums[j] + _between(own, own_sums, i, second[j])
                j += 1
            last = max(last, value / total)  # round-off must not make it fall
            places[row, k], sums[row, k] = x, last
    return places, sums


@kernel
def interpolate(knots: Array, values: Array, points: Array, right: bool) -> tuple[Array, Array]:
    """Each row's function at its `points`, (N, k), and its slope there.

    At a jump it takes the value on the `right`, or else that on the left. With the roles of
    `places` and `sums` exchanged, and the left value, it gives quantiles.
    """
    result, slopes = np.empty(points.shape), np.zeros(points.shape)
    for row in range(len(points)):
        edges, sums, after = knots[row], values[row], 0
        for k in range(points.shape[1]):
            x = points[row, k]
            after = after if k and x >= points[row, k - 1] else 0  # ordered points need one pass
            while after < len(edges) and (edges[after] < x or (right and edges[after] == x)):
                after += 1
            found = _between(edges, sums, after, x)
            if 0 < after < len(edges):
                slopes[row, k] = (sums[after] - sums[after - 1]) / (edges[after] - edges[after - 1])
                found = min(found, sums[after])
            result[row, k] = found
    return result, slopes
