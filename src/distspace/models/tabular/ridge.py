"""Ridge fits of a linear model under any loss, for a falling series of penalties."""

import ctypes
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address

from distspace.models.tabular.targets import Targets
from distspace.support.arrays import Array

# SciPy's own wrapper of this routine holds the GIL, which would make the folds queue.
_strsm = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 11)(
    get_cython_function_address("scipy.linalg.cython_blas", "strsm")
)


def _int(value: int) -> Any:
    return ctypes.byref(ctypes.c_int(value))


class Cholesky:
    """`L`, with `LLᵀ = matrix + ridge·I`; the ridge grows if round-off demands it."""

    def __init__(self, matrix: Array, ridge: float) -> None:
        shifted = matrix.astype(np.float64)
        for _ in range(12):
            shifted.flat[:: len(matrix) + 1] += ridge
            try:
                self.lower = np.ascontiguousarray(np.linalg.cholesky(shifted), np.float32)
                return
            except np.linalg.LinAlgError:
                ridge *= 10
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


def ridge_path(
    features: Array, targets: Targets, penalties: Iterable[float], steps: int = 12
) -> Iterator[Array]:
    """For each penalty λ, the `B` (F, outputs) that minimises `Σ loss(Bᵀx) + λ·h₀·‖B‖²/2`.

    `h₀` is a row's mean curvature at the start. The method is conjugate gradients, with the Gram
    matrix as preconditioner, from the last `B`; one step is exact for unweighted squared loss.
    """
    scores = targets.zero_scores()
    coefficients = np.zeros((len(features), len(scores)), np.float32)
    gram = features @ features.T
    unit = targets.unit_curvature()
    rows = float(targets.weights.sum())
    exact = targets.loss.quadratic and np.ptp(targets.weights) == 0
    for penalty in penalties:
        ridge = penalty * unit
        curvature = targets.curvature(scores)
        factor = Cholesky(gram, ridge / max(float(curvature.mean()), 1e-3 * unit))
        objective = (
            rows * targets.mean_loss(scores) + ridge * np.vdot(coefficients, coefficients) / 2
        )
        direction = np.zeros(coefficients.shape, np.float32)  # float64 would copy the features
        last_gradient, last_product = 0.0, np.inf
        for _ in range(1 if exact else steps):
            gradient = features @ targets.gradient(scores).T + ridge * coefficients
            scaled = factor.solve(gradient)
            momentum = max(0.0, float(np.vdot(scaled, gradient - last_gradient)) / last_product)
            direction = momentum * direction - scaled
            last_gradient, last_product = gradient, float(np.vdot(scaled, gradient))
            if last_product <= 0:
                break
            change = direction.T @ features
            bend = np.vdot(curvature * change, change) + ridge * np.vdot(direction, direction)
            length = -np.vdot(gradient, direction) / (bend + 1e-30)
            for _ in range(12):
                trial, moved = coefficients + length * direction, scores + length * change
                with np.errstate(over="ignore", invalid="ignore"):
                    reached = rows * targets.mean_loss(moved) + ridge * np.vdot(trial, trial) / 2
                if reached <= objective:
                    break
                length /= 2
            else:
                break
            gain, objective, coefficients, scores = objective - reached, reached, trial, moved
            if gain < 5e-4 * objective:
                break
            curvature = targets.curvature(scores)
        yield coefficients
