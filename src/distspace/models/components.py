"""What a mixture asks of its components, and the union of several sets of them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from distspace.support.arrays import Array, blocks
from distspace.support.stored import stored


class Components(ABC):
    """A model `u_w` with distributions `φ_1 .. φ_n` over its parameters `w`."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def columns(self, X: Any) -> Array:
        """`ψ_i(x) = E_{w~φ_i} u_w(x)`, of shape (N, n) or (N, n, outputs)."""

    @abstractmethod
    def sample(self, indices: Array, rng: np.random.Generator) -> Any:
        """One draw `w ~ φ_i` for each `i` of `indices`: as a rule, an array of shape (k, p)."""

    @abstractmethod
    def evaluate(self, draws: Any, X: Any) -> Array:
        """`u_w(x)` for draws from `sample`, of shape (N, k) or (N, k, outputs)."""

    @abstractmethod
    def take(self, indices: Array) -> "Components":
        """The components at `indices`, which are increasing."""

    def mean(self, weights: Array, X: Any) -> Array:
        """`Σ_i weights_i·ψ_i(x)`. Override this where it is cheaper than forming the columns."""
        return np.concatenate(
            [
                np.tensordot(self.columns(X[rows]), weights, axes=(1, 0))
                for rows in blocks(len(X), len(self))
            ]
        )

    def sum_of_draws(self, indices: Array, X: Any, rng: np.random.Generator) -> Array:
        """`Σ u_w(x)` over one fresh draw for each of `indices`, in bounded memory."""
        return np.asarray(
            sum(
                self.evaluate(self.sample(indices[block], rng), X).sum(axis=1, dtype=np.float64)
                for block in blocks(len(indices), max(len(X), 4096))
            )
        )


class PartDraw(NamedTuple):
    """A draw from a `Union`: which part it came from, and that part's parameters."""

    part: int
    parameters: Any


@stored("union")
@dataclass(frozen=True, eq=False)
class Union(Components):
    """The components of several parts, end to end. The parts' models may differ."""

    parts: tuple[Components, ...]

    def __post_init__(self) -> None:
        if not self.parts or not all(isinstance(part, Components) for part in self.parts):
            raise ValueError("a union needs one or more sets of components")

    @cached_property
    def _starts(self) -> Array:
        return np.cumsum([0, *map(len, self.parts)])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def _by_part(self, indices: Array) -> list[tuple[int, Array, Array]]:
        """For each part that is hit: its number, the places in `indices`, and its own indices."""
        owners = np.searchsorted(self._starts, indices, side="right") - 1
        return [
            (
                int(part),
                np.flatnonzero(owners == part),
                indices[owners == part] - self._starts[part],
            )
            for part in np.unique(owners)
        ]

    def columns(self, X: Any) -> Array:
        return np.concatenate([part.columns(X) for part in self.parts], axis=1)

    def sample(self, indices: Array, rng: np.random.Generator) -> list[PartDraw]:
        draws = {
            int(place): PartDraw(part, parameters)
            for part, places, own in self._by_part(indices)
            for place, parameters in zip(places, self.parts[part].sample(own, rng), strict=True)
        }
        return [draws[place] for place in range(len(indices))]

    def evaluate(self, draws: list[PartDraw], X: Any) -> Array:
        values = [self.parts[part].evaluate([parameters], X) for part, parameters in draws]
        return np.concatenate(values, axis=1)

    def take(self, indices: Array) -> Components:
        return Union(tuple(self.parts[part].take(own) for part, _, own in self._by_part(indices)))

    def mean(self, weights: Array, X: Any) -> Array:
        spans = zip(self.parts, self._starts, self._starts[1:], strict=False)
        return np.asarray(sum(part.mean(weights[start:stop], X) for part, start, stop in spans))

    def sum_of_draws(self, indices: Array, X: Any, rng: np.random.Generator) -> Array:
        hit = self._by_part(indices)
        return np.asarray(sum(self.parts[part].sum_of_draws(own, X, rng) for part, _, own in hit))
