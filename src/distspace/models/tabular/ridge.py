"""Ridge fits under any loss, for a falling series of penalties.

Each minimises `Σ loss(scores) + λ·h₀·norm²/2`, where `h₀` is a row's mean curvature at the start.
The method is preconditioned conjugate gradients, from the last penalty's solution.
"""

import ctypes
from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address

from distspace.models.tabular.targets import Targets
from distspace.support.arrays import Array

STEPS = 12

# SciPy's own wrapper of this routine holds the GIL, which would make the folds queue.
_strsm = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 11)(
    get_cython_function_address("scipy.linalg.cython_blas", "strsm")
)


def _int(value: int) -> Any:
    return ctypes.byref(ctypes.c_int(value))


class Cholesky:
    """`L`, with `LLᵀ = matrix + ridge·I`; the ridge grows if round-off demands it."""

    def __init__(self, matrix: Array, ridge: float | Array) -> None:
        shifted = matrix.astype(np.float64)
        for _ in range(12):
            shifted.flat[:: len(matrix) + 1] += ridge
            try:
                self.lower = np.ascontiguousarray(np.linalg.cholesky(shifted), np.float32)
                return
            except np.linalg.LinAlgError:
                ridge = 10 * ridge
        raise np.linalg.LinAlgError("the matrix is far from positive definite")

    def divide(self, block: Array, transposed: bool = False) -> Array:
        """`L⁻¹·block`, or `L⁻ᵀ·block`. Overwrites a `block` that is contiguous float32."""
        block = np.ascontiguousarray(block, np.float32)
        size, count = block.shape
        flags = (b"R", b"U", b"T" if transposed else b"N", b"N")  # BLAS sees both transposed
        one = ctypes.byref(ctypes.c_float(1))
        operands = (self.lower.ctypes.data, _int(size), block.ctypes.data, _int(count))
        _strsm(*flags, _int(count), _int(size), one, *operands)
        return block

    def solve(self, block: Array) -> Array:
        return self.divide(self.divide(block.copy()), transposed=True)


def ridge_path(features: Array, targets: Targets, penalties: Iterable[float]) -> Iterator[Array]:
    """Each `B`, (F, outputs), for the scores `Bᵀx` and the norm `‖B‖`."""
    gram, unit, fit = features @ features.T, targets.unit_curvature(), _Fit(targets, len(features))
    exact = targets.loss.quadratic and np.ptp(targets.weights) == 0
    for ridge in np.multiply(list(penalties), unit).tolist():
        curvature = float(targets.curvature(fit.scores).mean())
        factor = Cholesky(gram, ridge / max(curvature, 1e-3 * unit))
        for _ in fit.steps(ridge, 1 if exact else STEPS):
            gradient = features @ targets.gradient(fit.scores).T + ridge * fit.coefficients
            direction = fit.turn(gradient, factor.solve(gradient))
            fit.move(direction.T @ features, direction, fit.coefficients)
        yield fit.coefficients


def kernel_path(matrix: Array, targets: Targets, penalties: Iterable[float]) -> Iterator[Array]:
    """Each `A`, (N, outputs), for the scores `K·A` and the norm `√(AᵀKA)`."""
    unit, fit = targets.unit_curvature(), _Fit(targets, len(matrix))
    for ridge in np.multiply(list(penalties), unit).tolist():
        # Newton's step is −(K + λ/h)⁻¹·(g + λ·A)/h, with the outputs' mean curvature as h.
        curvature = targets.curvature(fit.scores).mean(axis=0)
        curvature = np.maximum(curvature, 0.05 * unit * targets.weights)
        factor = Cholesky(matrix, ridge / curvature)
        for _ in fit.steps(ridge, 1 if targets.loss.quadratic else STEPS):
            pull = targets.gradient(fit.scores).T + ridge * fit.coefficients
            direction = fit.turn(matrix @ pull, factor.solve(pull / curvature[:, None]))
            change = direction.T @ matrix
            fit.move(change, change.T, fit.scores.T)
        yield fit.coefficients


class _Fit:
    """The coefficients so far and their scores. The norm² is `coefficients·M·coefficients`."""

    def __init__(self, targets: Targets, size: int) -> None:
        self.targets, self.scores = targets, targets.zero_scores()
        self.coefficients = np.zeros((size, len(self.scores)), np.float32)
        self.rows, self.norm = float(targets.weights.sum()), 0.0

    def steps(self, ridge: float, most: int) -> Iterator[None]:
        """Start afresh under `ridge`, and go on while the steps gain."""
        self.ridge, self.gaining = ridge, True
        self.objective = self.rows * self.targets.mean_loss(self.scores) + ridge * self.norm / 2
        self.direction, self.gradient = (np.zeros_like(self.coefficients),) * 2
        self.product = np.inf
        return (None for _ in takewhile(lambda _: self.gaining, range(most)))

    def turn(self, gradient: Array, scaled: Array) -> Array:
        """The next direction, by Polak and Ribière's rule, from the preconditioned gradient."""
        momentum = max(0.0, float(np.vdot(scaled, gradient - self.gradient)) / self.product)
        self.direction = momentum * self.direction - scaled
        self.gradient, self.product = gradient, float(np.vdot(scaled, gradient))
        return np.asarray(self.direction)

    def move(self, change: Array, of_direction: Array, of_coefficients: Array) -> None:
        """`change` is the scores' along the direction; the others are `M` times each."""
        self.gaining = False
        cross, square = (
            float(np.vdot(self.direction, own)) for own in (of_coefficients, of_direction)
        )
        bend = np.vdot(self.targets.curvature(self.scores) * change, change) + self.ridge * square
        length = float(-np.vdot(self.gradient, self.direction) / (bend + 1e-30))
        for _ in range(12 * (self.product > 0)):
            moved, norm = (
                self.scores + length * change,
                self.norm + length * (2 * cross + length * square),
            )
            with np.errstate(over="ignore", invalid="ignore"):
                reached = self.rows * self.targets.mean_loss(moved) + self.ridge * norm / 2
            if reached <= self.objective:
                self.gaining = self.objective - reached >= 5e-4 * reached
                self.coefficients = self.coefficients + length * self.direction
                self.objective, self.scores, self.norm = reached, moved, norm
                return
            length /= 2
