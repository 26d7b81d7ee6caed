"""Components over a fold's features."""

from abc import abstractmethod

import numpy as np

from distspace.models.components import Components
from distspace.support.arrays import Array
from distspace.support.products import padded


class FeatureComponents(Components):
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
    def take(self, indices: Array) -> "FeatureComponents": ...

    def mean(self, weights: Array, X: Array) -> Array:
        if X.ndim != 2 or X.shape[1] != self.width or len(weights) != len(self):
            raise ValueError(f"expected rows of {self.width} features, not shape {X.shape}")
        return self.scores(weights, padded(X.T))[:, : len(X)].T

    def columns(self, X: Array) -> Array:
        singles = (self.take(np.array([index])) for index in range(len(self)))
        return np.stack([single.mean(np.ones(1), X) for single in singles], axis=1)
