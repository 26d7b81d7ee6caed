"""A factorised distribution: independent blocks of parameters, each block a mixture."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from distspace.basis import ProductBasis
from distspace.basis.nodes import sobol_points
from distspace.models.bounded.components import Integrated, mixture_density
from distspace.models.bounded.parametric import Parametric
from distspace.support.arrays import Array, blocks, distinct_rows, require_simplex
from distspace.support.stored import stored

PRODUCT_NODES = 1024
EVALUATIONS_PER_BLOCK = 1 << 13


@stored("product-components")
@dataclass(frozen=True, eq=False)
class Product(Integrated):
    """One component, `Π_j Σ_i factors[j][i]·φ_ji(w_j)`, integrated on scrambled Sobol nodes."""

    model: Parametric
    basis: ProductBasis
    # The weights of each block; of a tied basis, the one set that all blocks share.
    factors: tuple[Array, ...]
    nodes: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.basis, ProductBasis):
            raise ValueError("a factorised distribution needs a basis from Basis.product")
        self.require_consistent()
        if len(self.factors) != (1 if self.basis.tied else len(self.basis.layout)):
            raise ValueError("give one set of weights a block, or one in all if they are tied")
        for block, weights in zip(self.basis.blocks, self._weights, strict=True):
            require_simplex("each block's weights", weights, len(block))

    def __len__(self) -> int:
        return 1

    @property
    def _weights(self) -> tuple[Array, ...]:
        return self.factors * len(self.basis.layout) if self.basis.tied else self.factors

    @cached_property
    def _spans(self) -> list[slice]:
        ends = np.cumsum([len(block.bounds) for block in self.basis.blocks]).tolist()
        return [slice(start, stop) for start, stop in zip([0, *ends], ends, strict=False)]

    @property
    def _dimensions(self) -> int:
        return len(self._spans) + int(self._spans[-1].stop)

    def _levels(self, fresh: bool = False) -> Array:
        nodes = (self.nodes or PRODUCT_NODES) * (4 if fresh else 1)
        return sobol_points(nodes, self._dimensions, int(fresh))

    def _points(self, levels: Array) -> Array:
        """Parameters from uniform `levels`: one picks each block's component, the rest draw."""
        within, parts = levels[:, len(self._spans) :], []
        for j, (block, weights) in enumerate(zip(self.basis.blocks, self._weights, strict=True)):
            totals = np.cumsum(weights)
            picked = np.searchsorted(totals / totals[-1], levels[:, j], side="right")
            parts.append(block.quantiles(picked, within[:, self._spans[j]]))
        return np.concatenate(parts, axis=1)

    def _rule(self, fresh: bool) -> tuple[Array, Array]:
        """Nodes and weights, as for one component. Repeated nodes are evaluated once."""
        points = self._points(self._levels(fresh))
        distinct, owner = distinct_rows(points)
        return points[None, distinct], np.bincount(owner)[None] / len(points)

    @cached_property
    def _cached_rule(self) -> tuple[Array, Array]:
        return self._rule(fresh=False)

    def columns(self, X: Any) -> Array:
        return self.model.averages(*self._cached_rule, self.model.checked_inputs(X))

    def fresh_columns(self, X: Array) -> Array:
        return self.model.averages(*self._rule(fresh=True), X)

    def linearise(self, factor: int, seed: int, X: Any) -> Array:
        """Columns whose mean under any `factors[factor]` is the prediction, to first order."""
        X = self.model.checked_inputs(X)
        columns = self._derivative(factor, np.random.default_rng(seed), X)
        mean = np.tensordot(columns, self.factors[factor], axes=(1, 0))
        columns += self.columns(X) - mean[:, None]
        return columns

    def _derivative(self, factor: int, rng: np.random.Generator, X: Array) -> Array:
        """The derivative of the prediction in `factors[factor]`, up to one function of `x`.

        It is the mean of `u_w` with one block drawn from each component in turn, summed over the
        blocks that have these weights. A large block uses only some of the nodes.
        """
        sharing = rng.permutation(len(self._spans)) if self.basis.tied else [factor]
        size = len(self.factors[factor])
        levels = self._levels()
        count = min(len(levels), max(4, EVALUATIONS_PER_BLOCK // size))
        if count < len(levels):
            levels = sobol_points(count, self._dimensions, 2)
        base, within = self._points(levels), levels[:, len(self._spans) :]
        parts = []
        for part in blocks(size, base.size):
            own = np.arange(size)[part]
            points = np.repeat(base[None], len(own), axis=0)
            for turn, j in enumerate(sharing[:count]):
                nodes, span = slice(turn, None, len(sharing)), self._spans[j]
                own_levels = within[nodes, span]
                drawn = self.basis.blocks[j].quantiles(
                    own.repeat(len(own_levels)), np.tile(own_levels, (len(own), 1))
                )
                points[:, nodes, span] = drawn.reshape(len(own), *own_levels.shape)
            shares = np.full(points.shape[:2], len(sharing) / count)
            parts.append(self.model.averages(points, shares, X))
        return np.concatenate(parts, axis=1)

    def sample(self, indices: Array, rng: np.random.Generator) -> Array:
        return self._points(rng.random((len(indices), self._dimensions)))

    def take(self, indices: Array) -> Self:
        return self

    def marginal(self, weights: Array, points: Array, axes: Sequence[int]) -> Array:
        result = np.full(len(points), weights[0])
        for block, factor, span in zip(self.basis.blocks, self._weights, self._spans, strict=True):
            if places := [k for k, axis in enumerate(axes) if span.start <= axis < span.stop]:
                own = [axes[k] - span.start for k in places]
                result *= mixture_density(block, factor, points[:, places], own)
        return result
