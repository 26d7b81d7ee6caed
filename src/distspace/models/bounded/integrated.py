"""A function of bounded parameters, paired with a basis: columns by fixed quadrature."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from distspace.basis import Basis
from distspace.models.components import Components
from distspace.support.arrays import Array, blocks
from distspace.support.stored import stored

NODES_BY_AXES = {0: 1, 1: 16, 2: 64, 3: 125}
SOBOL_NODES = 256
CALL_ENTRIES = 1 << 16  # values asked of the function at once: they stay in the cache
CALL_ROWS = 4096
MOST_NODES = 1 << 20
ATOM_WIDTH = 0.01


class Parametric(ABC):
    """A function `u_w(x)` of parameters in a box.

    Attributes:
        nodes: The most points at which a component is integrated; None chooses by dimension.
        shape: The envelope of components that are grown.
    """

    nodes: int | None = None
    shape: Any = "point"

    @property
    @abstractmethod
    def bounds(self) -> Array:
        """One (low, high) a parameter."""

    @abstractmethod
    def evaluate(self, w: Array, X: Array) -> Array:
        """`u_w(x)` for `w`, (k, p), and `X`, (N, d): of shape (N, k) or (N, k, outputs)."""

    def checked_inputs(self, X: Any) -> Array:
        """`X` as an array of shape (N, d). A vector is one column."""
        matrix = np.asarray(X, dtype=np.float64)
        if matrix.ndim not in (1, 2) or not matrix.size:
            raise ValueError(f"X has shape {matrix.shape}; expected (rows, inputs), not empty")
        return matrix.reshape(len(matrix), -1)

    def paired(self, basis: Basis) -> "BasisComponents":
        """This model under `basis`. Return a subclass where the columns have a closed form."""
        return BasisComponents(self, basis, self.nodes)

    def averages(self, points: Array, weights: Array, X: Array) -> Array:
        """`Σ_m weights[i, m]·u(points[i, m], x)` for each row and each `i`, in small blocks."""
        result = None
        count, nodes = weights.shape
        for rows in blocks(len(X), 1, CALL_ROWS):
            height = rows.stop - rows.start
            for own in blocks(count, height * nodes, CALL_ENTRIES):
                total = None
                for part in blocks(nodes, height, CALL_ENTRIES):
                    w = points[own, part]
                    values = self.evaluate(w.reshape(-1, w.shape[2]), X[rows])
                    if nodes > 1:
                        values = values.reshape(height, *w.shape[:2], *values.shape[2:])
                        values = np.einsum("nkm...,km->nk...", values, weights[own, part])
                    total = values if total is None else total + values
                assert total is not None
                if result is None:
                    result = np.empty((len(X), count, *total.shape[2:]))
                result[rows, own] = total
        assert result is not None
        return result

    def at(self, w: Array, X: Array) -> Array:
        """`evaluate`, in small blocks."""
        return self.averages(w[:, None], np.ones((len(w), 1)), X)


class Integrated(Components):
    """Components of a `Parametric` model, whose columns are sums over fixed nodes."""

    model: Parametric
    nodes: int | None

    @abstractmethod
    def fresh_columns(self, X: Array) -> Array:
        """The columns again, from other and more nodes."""

    @abstractmethod
    def density(self, weights: Array, points: Array, axes: Sequence[int]) -> Array:
        """The marginal density of `Σ weights_i·φ_i` over `axes`, at `points`."""

    def evaluate(self, draws: Array, X: Any) -> Array:
        return self.model.at(np.asarray(draws), self.model.checked_inputs(X))

    def mean(self, weights: Array, X: Any) -> Array:
        return super().mean(weights, self.model.checked_inputs(X))

    def sum_of_draws(self, indices: Array, X: Any, rng: np.random.Generator) -> Array:
        X, total = self.model.checked_inputs(X), np.zeros(())
        for block in blocks(len(indices), len(self.model.bounds)):
            w = self.sample(indices[block], rng)
            total = total + self.model.averages(w[None], np.ones((1, len(w))), X)[:, 0]
        return total

    def integration_error(self, weights: Array, X: Any) -> float:
        """The root mean square change of the prediction when it is integrated afresh."""
        X = self.model.checked_inputs(X)
        change = np.tensordot(self.fresh_columns(X) - self.columns(X), weights, axes=(1, 0))
        return root_mean_square(change)

    def require_consistent(self, bounds: Array) -> None:
        """Refuse a model, or a number of nodes, that does not suit a basis over `bounds`."""
        if not isinstance(self.model, Parametric):
            raise ValueError(f"a {type(self.model).__name__} has no bounded parameters")
        own = self.model.bounds
        if bounds.shape != own.shape or ((bounds - own) * [-1, 1] > 0).any():
            raise ValueError(
                f"the basis has bounds {bounds.tolist()}, which do not lie within the model's, "
                f"{own.tolist()}; build it from model.bounds"
            )
        require_nodes(self.nodes)


def require_nodes(nodes: int | None) -> None:
    if nodes is not None and not (isinstance(nodes, int) and 1 <= nodes <= MOST_NODES):
        raise ValueError(f"nodes must be an integer from 1 to {MOST_NODES}, not {nodes!r}")


def root_mean_square(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))


def mixture_density(basis: Basis, weights: Array, points: Array, axes: Sequence[int]) -> Array:
    """`Σ weights_i·φ_i(points)` over `axes`. A point mass has no density, so it is widened."""
    width = ATOM_WIDTH * np.ptp(basis.bounds, axis=1)
    basis = replace(basis, scales=np.where(basis.scales > 0, basis.scales, width))
    parts = blocks(len(points), len(basis) * len(axes))
    return np.concatenate([basis.density(points[part], axes) @ weights for part in parts])


@stored("basis-components")
@dataclass(frozen=True, eq=False)
class BasisComponents(Integrated):
    """One component for each of a `Basis`. The same nodes serve fitting and prediction."""

    model: Parametric
    basis: Basis
    nodes: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.basis, Basis):
            raise ValueError(f"the basis must be a Basis, not a {type(self.basis).__name__}")
        self.require_consistent(self.basis.bounds)

    def __len__(self) -> int:
        return len(self.basis)

    @property
    def movable(self) -> Array:
        """Which centres and which scales may slide, of shape (2, n, p)."""
        return np.stack([np.ones_like(self.basis.scales, dtype=bool), self.basis.scales > 0])

    def columns(self, X: Any) -> Array:
        return self._integrated(self.model.checked_inputs(X), fresh=False)

    def fresh_columns(self, X: Array) -> Array:
        return self._integrated(X, fresh=True)

    def _integrated(self, X: Array, fresh: bool) -> Array:
        basis, result = self.basis, None
        if not basis.scales.any():
            return self.model.at(basis.centres, X)
        patterns, owner = np.unique(basis.scales > 0, axis=0, return_inverse=True)
        for group, axes in enumerate(patterns.sum(axis=1).tolist()):
            nodes = (self.nodes or NODES_BY_AXES.get(axes, SOBOL_NODES)) * (8 if fresh else 1)
            members = np.flatnonzero(owner.ravel() == group)
            for part in blocks(len(members), max(nodes * len(basis.bounds), len(X))):
                values = self.model.averages(*basis.rule(members[part], nodes, int(fresh)), X)
                if result is None:
                    result = np.empty((len(X), len(basis), *values.shape[2:]))
                result[:, members[part]] = values
        assert result is not None
        return result

    def sample(self, indices: Array, rng: np.random.Generator) -> Array:
        return self.basis.sample(indices, rng)

    def take(self, indices: Array) -> Self:
        return replace(self, basis=self.basis.take(indices))

    def density(self, weights: Array, points: Array, axes: Sequence[int]) -> Array:
        return mixture_density(self.basis, weights, points, axes)
