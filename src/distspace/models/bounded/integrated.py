"""A function of bounded parameters, paired with a basis: columns by fixed quadrature."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from distspace.basis import Basis
from distspace.models.components import Components
from distspace.support.arrays import BLOCK_ENTRIES, Array, blocks, require_count, unmasked
from distspace.support.stored import stored

NODES_BY_AXES = {0: 1, 1: 16, 2: 64, 3: 125}
SOBOL_NODES = 256
CALL_ENTRIES = 1 << 16  # values asked of the function at once: they stay in the cache
CALL_ROWS = 4096
MOST_NODES = 1 << 20
ATOM_WIDTH = 0.01


def calls(rows: int, count: int, nodes: int = 1) -> Iterator[tuple[slice, slice]]:
    """Blocks of rows, and of `count` sets of `nodes` parameter vectors, to evaluate at once."""
    for part in blocks(rows, min(count * nodes, CALL_ENTRIES // CALL_ROWS), CALL_ENTRIES):
        for own in blocks(count, (part.stop - part.start) * nodes, CALL_ENTRIES):
            yield part, own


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
        matrix = unmasked(X, np.float64)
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
        for rows, own in calls(len(X), count, nodes):
            parts = blocks(nodes, rows.stop - rows.start, CALL_ENTRIES)
            sums = (self._summed(points[own, part], weights[own, part], X[rows]) for part in parts)
            total = sum(sums, start=next(sums))
            if result is None:
                result = np.empty((len(X), count, *total.shape[2:]))
            result[rows, own] = total
        assert result is not None
        return result

    def _summed(self, points: Array, weights: Array, X: Array) -> Array:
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
    if nodes is not None:
        require_count("nodes", nodes, MOST_NODES)


def require_width(X: Any, inputs: int | None) -> None:
    """Refuse rows of another width than `inputs`, where that is known: they might broadcast."""
    if inputs is not None and (given := math.prod(np.shape(X)[1:])) != inputs:
        raise ValueError(f"X has {given} columns; expected {inputs}")


def distinct_rows(rows: Array) -> tuple[Array, Array]:
    """The place of one of each distinct row, and each row's number among those."""
    keys = np.ascontiguousarray(rows).view(f"V{rows[0].nbytes}").ravel()  # far faster than axis=0
    _, places, owner = np.unique(keys, return_index=True, return_inverse=True)
    return places, owner


def root_mean_square(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))


def mixture_density(basis: Basis, weights: Array, points: Array, axes: Sequence[int]) -> Array:
    """`Σ weights_i·φ_i(points)` over `axes`. A point mass has no density, so it is widened."""
    width = ATOM_WIDTH * np.ptp(basis.bounds, axis=1)
    basis = replace(basis, scales=np.where(basis.scales > 0, basis.scales, width))
    parts = blocks(len(points), len(basis) * len(axes))
    return np.concatenate([[], *(basis.density(points[part], axes) @ weights for part in parts)])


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
        if not self.basis.scales.any():
            return self.model.at(self.basis.centres, X)
        result = None
        for members, points, weights in (not fresh and self._kept_rules) or self._rules(fresh):
            for part in blocks(len(members), len(X)):
                values = self.model.averages(points[part], weights[part], X)
                if result is None:
                    result = np.empty((len(X), len(self), *values.shape[2:]))
                result[:, members[part]] = values
        assert result is not None
        return result

    def _rules(self, fresh: bool) -> Iterator[tuple[Array, Array, Array]]:
        """Blocks of components that spread along the same axes, with their nodes and weights."""
        distinct, owner = distinct_rows(self.basis.scales > 0)
        for group, axes in enumerate(np.count_nonzero(self.basis.scales[distinct], axis=1)):
            nodes = (self.nodes or NODES_BY_AXES.get(axes, SOBOL_NODES)) * (8 if fresh else 1)
            members = np.flatnonzero(owner == group)
            for part in blocks(len(members), nodes * len(self.basis.bounds)):
                yield members[part], *self.basis.rule(members[part], nodes, int(fresh))

    @cached_property
    def _kept_rules(self) -> list[tuple[Array, Array, Array]] | None:
        """The rules, if they are small: on a few rows, making them costs more than using them."""
        small = self.basis.scales.size * (self.nodes or SOBOL_NODES) <= BLOCK_ENTRIES
        return list(self._rules(False)) if small else None

    def sample(self, indices: Array, rng: np.random.Generator) -> Array:
        return self.basis.sample(indices, rng)

    def take(self, indices: Array) -> Self:
        return replace(self, basis=self.basis.take(indices))

    def density(self, weights: Array, points: Array, axes: Sequence[int]) -> Array:
        return mixture_density(self.basis, weights, points, axes)
