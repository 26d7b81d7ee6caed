"""The scaling that makes a neuron's parameters free of units."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from distspace.models.neuron.interpolation import FARTHEST
from distspace.models.rows import Rows
from distspace.support.arrays import Array, require_array
from distspace.support.stored import stored


@stored("neuron-units")
@dataclass(frozen=True, eq=False)
class Units:
    """Where the inputs and the targets lie."""

    centre: Array  # (d,), the middle of each input's range
    radius: Array  # (d,), half of each range
    level: Array  # () or (outputs,), the prediction of a neuron that is off
    size: float  # the spread of the targets about `level`

    def __post_init__(self) -> None:
        require_array("centre", self.centre, np.float64, (None,))
        require_array("radius", self.radius, np.float64, self.centre.shape)
        require_array("level", self.level, np.float64, (None,) * min(np.ndim(self.level), 1))
        if not ((self.radius > 0).all() and self.size > 0):
            raise ValueError("a neuron's units must be positive")

    @classmethod
    def of(cls, rows: Rows, outputs: tuple[int, ...]) -> Self:
        # A few far outliers must not squeeze all the other rows into one point.
        halves = rows.X / 2
        first, last = np.quantile(
            halves[:: len(rows) // 10_000 + 1], [0.02, 0.98], axis=0, method="nearest"
        )
        fence = np.where(last > first, last - first, np.inf)
        low = np.maximum(halves.min(axis=0), first - fence)
        high = np.minimum(halves.max(axis=0), last + fence)
        level, size = np.zeros(outputs), 1.0
        if rows.loss.response(np.zeros((1, 2))).any():  # logits or log-rates, which have no unit
            if not rows.loss.takes_labels:
                level = rows.loss.start(rows.y, rows.weights, outputs)
        else:
            level = rows.shares @ rows.y
            size = float(np.sqrt(np.mean(rows.shares @ (rows.y - level) ** 2))) or 1.0
        radius = np.where(high > low, high - low, np.maximum(np.abs(high), 1))
        return cls(low + high, radius, np.asarray(level, dtype=np.float64), size)

    def standard(self, X: Array) -> Array:
        """`x̃`, transposed in memory so that NumPy's inner loops are long."""
        standard = np.subtract(X.T, self.centre[:, None], order="C")
        standard /= self.radius[:, None]
        return np.asarray(np.clip(standard, -FARTHEST, FARTHEST, out=standard).T)

    def split(self, w: Array) -> tuple[Array, Array, Array]:
        """`a`, (k, outputs); `ω`, (k, d); and `b`, (k,)."""
        return w[:, : self.level.size], w[:, self.level.size : -1], w[:, -1]

    def outputs(self, activity: Array, a: Array, amplitude: float | None) -> Array:
        """`level + amplitude·a·activity`. It may overwrite `activity`, (N, k)."""
        count, level = len(a), self.level
        if level.ndim:  # flat, so that NumPy's inner loops are long
            activity, level = activity.repeat(level.size, axis=1), np.tile(level, count)
        activity *= amplitude * a.ravel()
        activity += level
        return activity.reshape(len(activity), count, *self.level.shape)
