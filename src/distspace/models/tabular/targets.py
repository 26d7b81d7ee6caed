"""A loss on some rows, as a function of feature-major scores."""

from dataclasses import dataclass

import numpy as np

from distspace.losses import Loss
from distspace.support.arrays import Array


@dataclass(frozen=True)
class Targets:
    """The loss on a set of rows, as a function of scores that are added to `offset`."""

    loss: Loss
    y: Array
    weights: Array  # they add up to the number of observations
    offset: Array  # the best constant prediction, of shape () or (outputs,)

    @classmethod
    def of(cls, loss: Loss, y: Array, weights: Array, offset: Array) -> "Targets":
        """With float32 weights, none so small that it would round to zero."""
        return cls(loss, y, np.maximum(weights, 1e-12).astype(np.float32), offset)

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Array | slice) -> "Targets":
        return Targets(self.loss, self.y[rows], self.weights[rows], self.offset)

    def zero_scores(self) -> Array:
        return np.zeros((self.offset.size, len(self)), np.float32)

    def prediction(self, scores: Array) -> Array:
        return np.asarray((scores.T if self.offset.ndim else scores[0]) + self.offset)

    def _weighted(self, values: Array) -> Array:
        weighted = np.multiply(values.T, self.weights, dtype=np.float32, order="C")
        return weighted.reshape(-1, len(self))

    def mean_loss(self, scores: Array) -> float:
        values = self.loss.value(self.y, self.prediction(scores))
        return float((values * self.weights).sum(dtype=float) / self.weights.sum(dtype=float))

    def gradient(self, scores: Array) -> Array:
        """The gradient of the weighted sum of the losses."""
        return self._weighted(self.loss.gradient(self.y, self.prediction(scores)))

    def curvature(self, scores: Array) -> Array:
        """The weighted diagonal curvature that Newton steps divide by."""
        return self._weighted(self.loss.step_curvature(self.y, self.prediction(scores)))

    def unit_curvature(self) -> float:
        """The curvature that one observation has at the start: the unit of every penalty."""
        return float(self.curvature(self.zero_scores()).mean() / self.weights.mean()) + 1e-12

    def residuals(self) -> Array:
        """What the constant leaves unexplained, with a mean square of one a row."""
        residuals = -self.gradient(self.zero_scores()) / self.weights
        square = np.average((residuals**2).sum(axis=0), weights=self.weights)
        return np.asarray(residuals / max(np.sqrt(square), 1e-20), np.float32)
