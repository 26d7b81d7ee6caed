"""Components that are others, with their inputs converted or their outputs reshaped."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from distspace.models.components import Components
from distspace.support.arrays import Array
from distspace.support.stored import stored


@dataclass(frozen=True, eq=False)
class Wrapped(Components):
    """The distributions of `inner`, which is given `convert(X)`."""

    inner: Components

    def convert(self, X: Any) -> Any:
        return X

    def reshape(self, values: Array, leading: int) -> Array:
        """`values`, whose axes after the `leading` ones are those of one prediction."""
        return values

    def __len__(self) -> int:
        return len(self.inner)

    def columns(self, X: Any) -> Array:
        return self.reshape(self.inner.columns(self.convert(X)), 2)

    def mean(self, weights: Array, X: Any) -> Array:
        return self.reshape(self.inner.mean(weights, self.convert(X)), 1)

    def sample(self, indices: Array, rng: np.random.Generator) -> Any:
        return self.inner.sample(indices, rng)

    def evaluate(self, draws: Any, X: Any) -> Array:
        return self.reshape(self.inner.evaluate(draws, self.convert(X)), 2)

    def sum_of_draws(self, indices: Array, X: Any, rng: np.random.Generator) -> Array:
        return self.reshape(self.inner.sum_of_draws(indices, self.convert(X), rng), 1)

    def take(self, indices: Array) -> Self:
        return replace(self, inner=self.inner.take(indices))

    @property
    def parameter_bounds(self) -> Array | None:
        return self.inner.parameter_bounds

    def density(self, weights: Array, w: Array, axes: int | Sequence[int] | None) -> Array:
        return self.inner.density(weights, w, axes)

    def point_masses(self, axes: Sequence[int]) -> Array | None:
        return self.inner.point_masses(axes)

    def to_torch(self, weights: Array) -> Any:
        return self.inner.to_torch(weights)


@stored("reshaped")
@dataclass(frozen=True, eq=False)
class Reshaped(Wrapped):
    """For a model that predicts (N, 1) where its blend predicts (N,), or the reverse."""

    outputs: tuple[int, ...]

    def reshape(self, values: Array, leading: int) -> Array:
        return values.reshape(*values.shape[:leading], *self.outputs)
