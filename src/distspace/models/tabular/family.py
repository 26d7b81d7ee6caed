"""What a family is given, and what it gives back."""

import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from numbers import Real
from typing import ClassVar

import numpy as np

from distspace.losses import Loss
from distspace.models.components import Components
from distspace.models.tabular.products import padded
from distspace.support.arrays import Array


class FamilyComponents(Components):
    """Components over `width` float32 features, with (N, outputs) means."""

    @property
    @abstractmethod
    def width(self) -> int: ...

    @abstractmethod
    def scores(self, weights: Array, features: Array) -> Array:
        """The closed-form mean, feature-major. N is a multiple of `LANES`."""

    @property
    @abstractmethod
    def outputs(self) -> int: ...

    @abstractmethod
    def take(self, indices: Array) -> "FamilyComponents": ...

    def mean(self, weights: Array, X: Array) -> Array:
        if X.ndim != 2 or X.shape[1] != self.width or len(weights) != len(self):
            raise ValueError(f"expected rows of {self.width} features, not shape {X.shape}")
        return self.scores(weights, padded(X.T))[:, : len(X)].T

    def columns(self, X: Array) -> Array:
        singles = (self.take(np.array([index])) for index in range(len(self)))
        return np.stack([single.mean(np.ones(1), X) for single in singles], axis=1)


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
        curvature = self.loss.curvature(self.y, self.prediction(scores))
        if self.loss.of_residual and not self.loss.quadratic:
            # A robust loss is flat on most single rows; its mean curvature is a safe guide.
            curvature = np.full_like(curvature, max(curvature.mean(), 0.5))
        return self._weighted(curvature)

    def unit_curvature(self) -> float:
        """The curvature that one observation has at the start: the unit of every penalty."""
        return float(self.curvature(self.zero_scores()).mean() / self.weights.mean()) + 1e-12

    def residuals(self) -> Array:
        """What the constant leaves unexplained, with a mean square of one a row."""
        residuals = -self.gradient(self.zero_scores()) / self.weights
        square = np.average((residuals**2).sum(axis=0), weights=self.weights)
        return np.asarray(residuals / max(np.sqrt(square), 1e-20), np.float32)


@dataclass
class Deadline:
    """When growth must stop. Moving `at` to zero stops the tasks of this process."""

    at: float = np.inf

    @classmethod
    def after(cls, seconds: float | None) -> "Deadline":
        if seconds is not None and not (isinstance(seconds, Real) and seconds > 0):
            raise ValueError(f"time_limit must be a positive number of seconds, not {seconds!r}")
        return cls(np.inf if seconds is None else time.time() + seconds)

    def passed(self) -> bool:
        return time.time() >= self.at


@dataclass(frozen=True)
class Fold:
    """Rows to grow on, and held-out rows that only say when to stop."""

    features: Array
    targets: Targets
    held_features: Array
    held_targets: Targets
    rng: np.random.Generator
    deadline: Deadline = field(default_factory=Deadline)


@dataclass
class Path(ABC):
    """One fold's growth, as stages from the simplest fit to the richest."""

    held_scores: list[Array]
    finished: bool = field(default=True, kw_only=True)  # before the deadline

    @abstractmethod
    def blend(self, stage_weights: Array) -> tuple[FamilyComponents, Array]:
        """Components `ψ` and coefficients `c ≥ 0` with `Σ c_i ψ_i = Σ stage_weights_s·stage_s`."""


class Family(ABC):
    """A way to grow components of one model."""

    name: ClassVar[str]
    smooth: ClassVar[bool] = True  # wants standardised inputs; otherwise ranks in [0, 1]
    stages_share_components: ClassVar[bool] = True  # so a blend costs no more than one stage

    @abstractmethod
    def grow(self, fold: Fold) -> Path: ...
