"""The fitted distribution `ρ = Σ α_i φ_i`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from distspace.models.components import Components, Union
from distspace.support.arrays import Array, Seed, require_array
from distspace.support.stored import stored


@stored("mixture")
@dataclass(frozen=True, eq=False, repr=False)
class Mixture:
    """A distribution over a model's parameters.

    Attributes:
        components: The model, and the distributions `φ_i` over its parameters.
        weights: `α`, non-negative and summing to one.
        loss: The objective that the weights reached, where they were solved for.
        gap: A bound on how far `loss` is above the optimum over the columns that were solved, as
            computed. It says nothing of components outside them.
    """

    components: Components
    weights: Array
    loss: float | None = None
    gap: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.components, Components):
            raise ValueError("a mixture needs a set of components")
        require_array("weights", self.weights, np.float64, (len(self.components),))
        if (self.weights < 0).any() or abs(self.weights.sum() - 1) > 1e-9:
            raise ValueError("weights must be non-negative and sum to one")

    @classmethod
    def of(cls, mixtures: Sequence["Mixture"], weights: Array) -> Self:
        """The mixture of `mixtures`, which is a mixture too."""
        joined = [share * mix.weights for share, mix in zip(weights, mixtures, strict=True)]
        return cls(Union(tuple(mix.components for mix in mixtures)), np.concatenate(joined))

    def __len__(self) -> int:
        return len(self.weights)

    def __repr__(self) -> str:
        solved = "" if self.gap is None else f", loss {self.loss:.6g}, gap {self.gap:.2g}"
        return f"<Mixture of {np.count_nonzero(self.weights)} weighted components{solved}>"

    @cached_property
    def _support(self) -> tuple[Components, Array]:
        used = np.flatnonzero(self.weights)
        if len(used) == len(self):
            return self.components, self.weights
        return self.components.take(used), self.weights[used]

    def pruned(self) -> Self:
        """The same distribution, without the components of zero weight."""
        components, weights = self._support
        return replace(self, components=components, weights=weights)

    def sample(self, count: int, random_state: Seed = None) -> Any:
        """`count` parameter vectors: draw `i ~ α`, then `w ~ φ_i`."""
        rng = np.random.default_rng(random_state)
        return self.components.sample(self._draw_indices(count, rng), rng)

    def predict(self, X: Any, draws: int | None = None, random_state: Seed = None) -> Array:
        """`E_{w~ρ} u_w(x)` for each row, or its Monte Carlo estimate from `draws` draws."""
        if draws is None:
            components, weights = self._support
            return components.mean(weights, X)
        rng = np.random.default_rng(random_state)
        return self.components.sum_of_draws(self._draw_indices(draws, rng), X, rng) / draws

    def _draw_indices(self, count: int, rng: np.random.Generator) -> Array:
        if not isinstance(count, int | np.integer) or count < 1:
            raise ValueError(f"the number of draws must be a positive integer, not {count!r}")
        return rng.choice(len(self), size=count, p=self.weights)
