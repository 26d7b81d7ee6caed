"""The Newton step: a convex quadratic over the simplex, by an active-set method.

    minimise gᵀd + ½ dᵀMd    subject to α + d ≥ 0, Σd = 0

The unknown is the step `d`, so its error shrinks with it and repeated steps refine each other. The
Cholesky factor `RᵀR` of `M` over the free weights is updated as they enter and leave.
"""

import contextlib
import math

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve

from distspace.support.arrays import Array
from distspace.support.compiled import inlined, kernel

MANY_WEIGHTS = 200
RIDGE = 2e-14  # relative to the diagonal: columns may be dependent


def newton_target(hessian: Array, gradient: Array, weights: Array, slack: float) -> Array:
    """The minimiser `α + d`. A weight enters only if its slope is below `−slack`."""
    size = len(weights)
    matrix = make_definite(hessian, gradient, weights)
    step, factor, known = np.zeros(size), np.empty((size, size)), 0
    if size > MANY_WEIGHTS and np.count_nonzero(weights) > MANY_WEIGHTS:
        with contextlib.suppress(LinAlgError):  # the kernel's own factor survives round-off
            step, start = _drop_in_bulk(matrix, gradient, weights)
            known = len(start)
            factor[:known, :known] = start
    free, scratch = np.empty(size, np.intp), np.empty((6, size))
    _active_set(matrix, gradient, weights, slack, step, factor, known, free, scratch)
    return np.maximum(weights + step, 0)


def minimise_form(hessian: Array) -> tuple[Array, float, float]:
    """The minimiser of `½ αᵀHα`, that value, and its gap with the round-off of `H` added."""
    size = len(hessian)
    weights, space = np.zeros(size), np.zeros((2 * size + 8, size))
    return weights, *_minimise_form(hessian, weights, space, np.empty(size, np.intp))


def _drop_in_bulk(matrix: Array, gradient: Array, weights: Array) -> tuple[Array, Array]:
    """A feasible step and its factor, found by dropping all the negative weights at once."""
    free = np.flatnonzero(weights)
    while True:
        step = -weights
        step[free] = 0
        lower, _ = cho_factor(matrix.take(free, 0).take(free, 1).T, lower=True, check_finite=False)
        sides = np.column_stack([(gradient + matrix @ step)[free], np.ones(len(free))])
        slope, ones = cho_solve((lower, True), sides, check_finite=False).T
        step[free] = ones * (slope.sum() - step.sum()) / ones.sum() - slope
        positive = (weights + step)[free] > 0
        if positive.all():
            return step, lower.T
        free = free[positive]


def make_definite(hessian: Array, gradient: Array, weights: Array) -> Array:
    """`H + c·11ᵀ` and a trace of ridge. The `c` changes nothing where `Σd = 0`."""
    matrix = np.empty(hessian.shape)
    _shift(hessian, gradient, weights, matrix)
    return matrix


@kernel
def _shift(hessian: Array, gradient: Array, weights: Array, matrix: Array) -> None:
    typical = steepest = 0.0
    for j in range(len(weights)):
        typical += math.sqrt(hessian[j, j]) * weights[j]
        steepest = max(steepest, -gradient[j])
    shift = typical**2 + 1e-3 * steepest or 1.0
    for i in range(len(weights)):
        for j in range(len(weights)):
            matrix[i, j] = hessian[i, j] + shift
        matrix[i, i] *= 1 + RIDGE


@inlined
def _dot(a: Array, b: Array, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += a[i] * b[i]
    return total


@inlined
def _add(out: Array, factor: float, values: Array, count: int) -> None:
    for i in range(count):
        out[i] += factor * values[i]


@kernel
def _forward(factor: Array, size: int, vector: Array) -> None:
    """`vector ← R⁻ᵀ vector`."""
    for i in range(size):
        vector[i] /= factor[i, i]
        _add(vector[i + 1 :], -vector[i], factor[i, i + 1 :], size - i - 1)


@kernel
def _remove(factor: Array, size: int, place: int, first: Array, second: Array) -> None:
    """Drop a column of `R`, and rotate it and two forward-solved vectors back to a triangle."""
    for i in range(size):
        row = factor[i, max(place, i - 1) : size]
        for j in range(len(row) - 1):
            row[j] = row[j + 1]
    for i in range(place, size - 1):
        upper, lower = factor[i, i : size - 1], factor[i + 1, i : size - 1]
        length = math.hypot(upper[0], lower[0])
        cos, sin = upper[0] / length, lower[0] / length
        for j in range(len(upper)):
            upper[j], lower[j] = cos * upper[j] + sin * lower[j], cos * lower[j] - sin * upper[j]
        for v in (first, second):
            v[i], v[i + 1] = cos * v[i] + sin * v[i + 1], cos * v[i + 1] - sin * v[i]


@kernel
def _active_set(
    matrix: Array,
    gradient: Array,
    weights: Array,
    slack: float,
    step: Array,
    factor: Array,
    factored: int,
    free: Array,
    scratch: Array,
) -> None:
    count = len(weights)
    slope, violation, work = scratch[0], scratch[1], scratch[2]
    solved_slope, solved_ones, norms = scratch[3], scratch[4], scratch[5]
    size, total = factored * 0, 0.0  # Numba would compile each helper again for a literal 0
    for j in range(count):
        slope[j], norms[j] = gradient[j] + _dot(matrix[j], step, count), math.sqrt(matrix[j, j])
        solved_ones[j] = 1
        total += weights[j]
        if weights[j] + step[j] > 0:
            free[size] = j
            size += 1
    _forward(factor, factored, solved_ones)

    # Round-off can make the active set cycle, so limit it; the next Newton step continues.
    for attempt in range(60 + count // 8):
        # Extend the factor to the weights that have just entered.
        for new in range(factored, size):
            row = matrix[free[new]]
            for i in range(new):
                work[i] = row[free[i]]
            _forward(factor, new, work)
            diagonal = row[free[new]]
            factor[new, new] = math.sqrt(max(diagonal - _dot(work, work, new), RIDGE * diagonal))
            for i in range(new):
                factor[i, new] = work[i]
            solved_ones[new] = (1 - _dot(work, solved_ones, new)) / factor[new, new]
        for i in range(size):
            solved_slope[i] = slope[free[i]]
        _forward(factor, size, solved_slope)

        # Walk towards the minimum over the free weights, dropping each one that reaches zero.
        moved = attempt == 0
        while True:
            level = _dot(solved_slope, solved_ones, size) / _dot(solved_ones, solved_ones, size)
            _add(solved_slope, -level, solved_ones, size)
            length, blocking = 1.0, size
            for i in range(size - 1, -1, -1):
                rest = _dot(factor[i, i + 1 :], work[i + 1 :], size - i - 1)
                work[i] = -(solved_slope[i] + rest) / factor[i, i]
                room = max(weights[free[i]] + step[free[i]], 0.0)
                if room < -length * work[i] and size > 1:
                    length, blocking = -room / work[i], i
            for i in range(size):
                step[free[i]] += length * work[i]
                solved_slope[i] *= 1 - length
            if blocking == size:
                break
            moved |= length > 0
            step[free[blocking]] = -weights[free[blocking]]
            _remove(factor, size, blocking, solved_slope, solved_ones)
            size -= 1
            for i in range(blocking, size):
                free[i] = free[i + 1]
        if not moved and size == factored:
            return
        factored = size

        # Let in the weights whose slope g + Md is furthest below that of the free ones.
        noise = level = 0.0
        for j in range(count):
            slope[j] = gradient[j]
        for j in range(count):
            if step[j] != 0:
                _add(slope, step[j], matrix[j], count)
                noise += 4e-16 * abs(step[j]) * norms[j]
        for j in range(count):
            level += slope[j] * (weights[j] + step[j]) / total
        for j in range(count):
            slope[j] -= level
            violation[j] = -(slope[j] + slack) / norms[j] - noise
        for i in range(size):
            violation[free[i]] = 0
        for _ in range(1 + size // 8):
            best = 0
            for j in range(count):
                if violation[j] > violation[best]:
                    best = j
            if not violation[best] > 0:
                break
            free[size], violation[best] = best, 0
            size += 1
        if size == factored:
            return


@kernel
def _minimise_form(
    hessian: Array, weights: Array, space: Array, free: Array
) -> tuple[float, float]:
    size, best, trace = len(weights), 0, 0.0
    gradient, step, scratch = space[0], space[1], space[2:8]
    matrix, factor = space[8 : 8 + size], space[8 + size :]
    for j in range(size):
        trace += hessian[j, j]
        best = j if hessian[j, j] < hessian[best, best] else best
    if not trace < math.inf:
        return math.inf, math.inf
    for j in range(size):
        gradient[j] = hessian[best, j] - hessian[best, best]
    weights[best] = 1
    _shift(hessian, gradient, weights, matrix)
    _active_set(matrix, gradient, weights, 0.0, step, factor, size * 0, free, scratch)
    total, twice, least = 0.0, 0.0, math.inf
    for j in range(size):
        weights[j] = max(weights[j] + step[j], 0.0)
        total += weights[j]
    for j in range(size):
        weights[j] /= total
    for j in range(size):
        slope = _dot(hessian[j], weights, size)
        twice, least = twice + slope * weights[j], min(least, slope)
    return twice / 2, max(twice - least, 0.0) + 1e-14 * trace
