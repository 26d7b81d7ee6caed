"""A function of bounded parameters, evaluated in blocks that fit the cache."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from distspace.basis import Space, as_space
from distspace.support.arrays import Array, blocks, unmasked

CALL_ENTRIES = 1 << 16  # values asked of the function at once
CALL_ROWS = 4096


def calls(rows: int, count: int, nodes: int = 1) -> Iterator[tuple[slice, slice]]:
    """Blocks of rows, and of `count` sets of `nodes` parameter vectors, to evaluate at once."""
    for part in blocks(rows, min(count * nodes, CALL_ENTRIES // CALL_ROWS), CALL_ENTRIES):
        for own in blocks(count, (part.stop - part.start) * nodes, CALL_ENTRIES):
            yield part, own


class Parametric(ABC):
    """A function `u_w(x)` of parameters in a box."""

    # The most points at which a component is integrated; None chooses by dimension.
    nodes: int | None = None
    shape: Any = "point"  # the envelope of components that are grown

    @property
    @abstractmethod
    def bounds(self) -> Any:
        """One (low, high) or (low, high, "log") a parameter, in an array, a list or a dict."""

    @property
    def space(self) -> Space:
        """The bounds, checked."""
        return as_space(self.bounds)

    @abstractmethod
    def evaluate(self, w: Array, X: Array) -> Array:
        """`u_w(x)` for `w`, (k, p), and `X`, (N, d): of shape (N, k) or (N, k, outputs)."""

    def checked_inputs(self, X: Any) -> Array:
        """`X` as an array of shape (N, d). A vector is one column."""
        matrix = unmasked(X, np.float64)
        if matrix.ndim not in (1, 2) or not matrix.size:
            raise ValueError(f"X has shape {matrix.shape}; expected (rows, inputs), not empty")
        return matrix.reshape(len(matrix), -1)

    def averages(self, points: Array, weights: Array, X: Array) -> Array:
        """`Σ_m weights[i, m]·u(points[i, m], x)` for each row and each `i`, in small blocks."""
        result = None
        count, nodes = weights.shape
        for rows, own in calls(len(X), count, nodes):
            parts = blocks(nodes, rows.stop - rows.start, CALL_ENTRIES)
            sums = (
                self._weighted_sum(points[own, part], weights[own, part], X[rows]) for part in parts
            )
            total = sum(sums, start=next(sums))
            if result is None:
                result = np.empty((len(X), count, *total.shape[2:]))
            result[rows, own] = total
        assert result is not None
        return result

    def _weighted_sum(self, points: Array, weights: Array, X: Array) -> Array:
        values = self.evaluate(points.reshape(-1, points.shape[2]), X)
        if weights.shape[1] == 1 and (weights == 1).all():
            return values
        values = values.reshape(len(X), *weights.shape, *values.shape[2:])
        if values.ndim == 4:
            return np.asarray((weights[:, None] @ values)[:, :, 0])
        return np.asarray((values.swapaxes(0, 1) @ weights[:, :, None])[..., 0].T)

    def at(self, w: Array, X: Array) -> Array:
        """`evaluate`, in small blocks."""
        return self.averages(w[:, None], np.ones((len(w), 1)), X)
