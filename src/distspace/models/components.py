"""What a mixture asks of its components, and the union of several sets of them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from distspace.support.arrays import Array, blocks
from distspace.support.stored import stored

if TYPE_CHECKING:
    from distspace.models.rows import Weighed
    from distspace.models.search import Reweigh


class Components(ABC):
    """A model `u_w` with distributions `φ_1 .. φ_n` over its parameters `w`.

    Subclass it with `__len__`, `columns`, `sample`, `evaluate` and `take`. The other methods have
    defaults. In all of them, `weights` has shape (n,) and `X` has N rows.

    Examples
    --------
    >>> class Slopes(ds.Components):
    ...     def __init__(self, slopes): self.slopes = slopes
    ...     def __len__(self): return len(self.slopes)
    ...     def columns(self, X): return np.outer(X, self.slopes)
    ...     def sample(self, indices, rng): return self.slopes[indices]
    ...     def evaluate(self, draws, X): return np.outer(X, draws)
    ...     def take(self, indices): return Slopes(self.slopes[indices])
    >>> ds.Mixture(Slopes(np.array([1.0, 3.0])), np.array([0.5, 0.5])).predict([10.0])
    array([20.])
    """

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

    def checked_inputs(self, X: Any) -> Any:
        """`X`, checked and converted once for many calls. By default, as it is."""
        return X

    def input_width(self, X: Any) -> int | None:
        """The number of columns that later inputs must have, after a fit on `X`; None for any."""
        return None

    def integration_error(self, weights: Array, X: Any) -> float | None:
        """The RMS change of `mean` on other quadrature nodes; None if no nodes are used."""
        return None

    @property
    def parameter_bounds(self) -> Array | None:
        """The box, of shape (p, 2), over which there is a `density`; None if there is none."""
        return None

    def density(self, weights: Array, w: Array, axes: int | Sequence[int] | None) -> Array:
        """`Σ_i weights_i·φ_i(w)`, of shape (k,), for `w` and `axes` as in `Mixture.density`."""
        raise TypeError("only a mixture over a Basis has a density; use sample instead")

    def point_masses(self, axes: Sequence[int]) -> Array | None:
        """Where the components lie, (n, len(axes)), if each is a point along `axes`."""
        return None

    def slide(
        self, current: "Weighed", reweigh: "Reweigh", rng: np.random.Generator, steps: int
    ) -> "Weighed":
        """Move the components of `current`, which are these, to lower its loss, if possible."""
        return current

    def to_torch(self, weights: Array) -> Any:
        """`mean` as a `torch.nn.Module`. A `Union` joins its parts' modules with `+`."""
        raise TypeError("only a mixture over a TorchModel converts to PyTorch")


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
        places = {int(part): np.flatnonzero(owners == part) for part in np.unique(owners)}
        return [(part, own, indices[own] - self._starts[part]) for part, own in places.items()]

    def split(self, weights: Array) -> Iterator[tuple[Components, Array]]:
        return zip(self.parts, np.split(weights, self._starts[1:-1]), strict=True)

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
        return np.asarray(sum(part.mean(own, X) for part, own in self.split(weights)))

    def sum_of_draws(self, indices: Array, X: Any, rng: np.random.Generator) -> Array:
        hit = self._by_part(indices)
        return np.asarray(sum(self.parts[part].sum_of_draws(own, X, rng) for part, _, own in hit))

    def input_width(self, X: Any) -> int | None:
        return next(filter(None, (part.input_width(X) for part in self.parts)), None)

    def integration_error(self, weights: Array, X: Any) -> float | None:
        """The sum of the parts' errors, which bounds that of the whole."""
        errors = [part.integration_error(own, X) for part, own in self.split(weights)]
        return None if set(errors) == {None} else sum(error or 0.0 for error in errors)

    @property
    def parameter_bounds(self) -> Array | None:
        boxes: list[Any] = [part.parameter_bounds for part in self.parts]
        return boxes[0] if all(np.array_equal(box, boxes[0]) for box in boxes) else None

    def density(self, weights: Array, w: Array, axes: int | Sequence[int] | None) -> Array:
        return np.asarray(sum(part.density(own, w, axes) for part, own in self.split(weights)))

    def point_masses(self, axes: Sequence[int]) -> Array | None:
        points = [own for part in self.parts if (own := part.point_masses(axes)) is not None]
        return np.concatenate(points) if len(points) == len(self.parts) else None

    def to_torch(self, weights: Array) -> Any:
        return reduce(add, (part.to_torch(own) for part, own in self.split(weights)))
