"""Components over bounded parameters, whose columns are found by quadrature."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from distspace.basis import Axes, Basis, Space
from distspace.models.bounded.parametric import Parametric
from distspace.models.bounded.sliding import slide_components
from distspace.models.components import Components, Union
from distspace.models.rows import Weighed
from distspace.models.search import Reweigh
from distspace.models.wrapped import Wrapped
from distspace.support.arrays import (
    BLOCK_ENTRIES,
    Array,
    blocks,
    distinct_rows,
    require_count,
    root_mean_square,
    unmasked,
)
from distspace.support.stored import stored

NODES_BY_AXES = {0: 1, 1: 16, 2: 64, 3: 125}
SOBOL_NODES = 256
ERROR_ROWS = 512  # on which the integration error is measured
MOST_NODES = 1 << 20
ATOM_WIDTH = 0.01  # a point mass is shown as a hat this wide, as a share of its axis


class Integrated(Components):
    """Components of a `Parametric` model, whose columns are sums over fixed nodes."""

    model: Parametric
    basis: Any
    nodes: int | None

    @abstractmethod
    def fresh_columns(self, X: Array) -> Array:
        """The columns again, from other and more nodes."""

    @abstractmethod
    def marginal(self, weights: Array, points: Array, axes: Sequence[int]) -> Array:
        """The density of `Σ weights_i·φ_i` over `axes`, at `points` of shape (k, len(axes))."""

    @property
    def parameter_bounds(self) -> Array:
        return np.asarray(self.basis.bounds)

    @property
    def space(self) -> Space:
        return Space(self.parameter_bounds, self.model.space.names, self.basis.log)

    def checked_inputs(self, X: Any) -> Array:
        return self.model.checked_inputs(X)

    def input_width(self, X: Any) -> int:
        return math.prod(np.shape(X)[1:])

    def density(self, weights: Array, w: Array, axes: Axes) -> Array:
        return self.marginal(weights, *self.checked_points(w, axes))

    def checked_points(self, w: Array, axes: Axes) -> tuple[Array, list[int]]:
        """`w` as (k, len(axes)), and the numbers of the axes."""
        chosen = self.space.find(axes)
        flat = w.ndim < 2 and (len(chosen) == 1 or not w.size)
        points = w.reshape(-1, len(chosen)) if flat else np.atleast_2d(w)
        if points.shape[1:] != (len(chosen),):
            raise ValueError(f"w has shape {w.shape}; expected (points, {len(chosen)})")
        return points, chosen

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
        X = self.checked_inputs(X)
        X = X[:: math.ceil(len(X) / ERROR_ROWS)]
        change = np.tensordot(self.fresh_columns(X) - self.columns(X), weights, axes=(1, 0))
        return root_mean_square(change)

    def require_consistent(self) -> None:
        """Refuse a model, or a number of nodes, that does not suit the basis."""
        if not isinstance(self.model, Parametric):
            raise ValueError(f"a {type(self.model).__name__} has no bounded parameters")
        space = self.model.space
        bounds, own = self.basis.bounds, space.bounds
        if bounds.shape != own.shape or ((bounds - own) * [-1, 1] > 0).any():
            raise ValueError(
                f"the basis has bounds {bounds.tolist()}, which do not lie within the model's, "
                f"{own.tolist()}; build it from model.bounds"
            )
        if self.basis.log != space.log:
            raise ValueError(
                f"the basis is logarithmic along axes {list(self.basis.log)}, and the model along "
                f"{list(space.log)}; build it from model.bounds"
            )
        require_nodes(self.nodes)


def space_of(components: Components) -> Space | None:
    """The parameters over which the components have a density, if they have one."""
    if isinstance(components, Integrated):
        return components.space
    if isinstance(components, Wrapped):
        return space_of(components.inner)
    if (bounds := components.parameter_bounds) is None:
        return None
    return space_of(components.parts[0]) if isinstance(components, Union) else Space(bounds)


def require_nodes(nodes: int | None) -> None:
    if nodes is not None:
        require_count("nodes", nodes, MOST_NODES)


def mixture_density(basis: Basis, weights: Array, points: Array, axes: Sequence[int]) -> Array:
    """`Σ weights_i·φ_i(points)` over `axes`, for weights (n,) or (n, sets).

    A point mass has no density, so it is widened.
    """
    width = ATOM_WIDTH * basis.space.span
    basis = replace(basis, scales=np.where(basis.scales > 0, basis.scales, width))
    parts = blocks(len(points), len(basis) * len(axes))
    densities = (basis.density(points[part], axes) @ weights for part in parts)
    return np.concatenate([weights[:0], *densities])


@stored("basis-components")
@dataclass(frozen=True, eq=False)
class BasisComponents(Integrated):
    """A `BoundedModel` under a `Basis`. The same quadrature nodes serve fitting and prediction.

    Where the mean has a closed form, subclass it with `columns`, and return that from `paired`.

    Parameters
    ----------
    model : BoundedModel
        The function.
    basis : Basis
        The components, within the model's bounds.
    nodes : int, optional
        The most values of `w` at which one component is integrated; by default, by dimension.

    Examples
    --------
    >>> square = ds.FunctionModel(lambda w, X: X * w.T**2, bounds=[(0, 3)])
    >>> basis = ds.Basis.grid(square.bounds, 1, "uniform")
    >>> ds.BasisComponents(square, basis).columns([1.0]).round(6)
    array([[3.]])
    """

    model: Parametric
    basis: Basis
    nodes: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.basis, Basis):
            raise ValueError(f"the basis must be a Basis, not a {type(self.basis).__name__}")
        self.require_consistent()

    def __len__(self) -> int:
        return len(self.basis)

    @property
    def movable(self) -> Array:
        """Which centres and which scales may slide, of shape (2, n, p)."""
        return np.stack([np.ones_like(self.basis.scales, dtype=bool), self.basis.scales > 0])

    def columns(self, X: Any) -> Array:
        return self._integrate(self.model.checked_inputs(X), fresh=False)

    def fresh_columns(self, X: Array) -> Array:
        return self._integrate(X, fresh=True)

    def _integrate(self, X: Array, fresh: bool) -> Array:
        if not self.basis.scales.any():
            return self.model.at(self.basis.centres, X)
        result = None
        for members, points, weights in (not fresh and self._cached_rules) or self._rules(fresh):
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
    def _cached_rules(self) -> list[tuple[Array, Array, Array]] | None:
        """The rules, if they are small: on a few rows, making them costs more than using them."""
        small = self.basis.scales.size * (self.nodes or SOBOL_NODES) <= BLOCK_ENTRIES
        return list(self._rules(False)) if small else None

    def sample(self, indices: Array, rng: np.random.Generator) -> Array:
        return self.basis.sample(indices, rng)

    def take(self, indices: Array) -> Self:
        return replace(self, basis=self.basis.take(indices))

    def point_masses(self, axes: Sequence[int]) -> Array | None:
        return None if self.basis.scales[:, axes].any() else self.basis.centres[:, axes]

    def slide(
        self, current: Weighed, reweigh: Reweigh, rng: np.random.Generator, steps: int
    ) -> Weighed:
        return slide_components(current, reweigh, rng, steps)

    def marginal(self, weights: Array, points: Array, axes: Sequence[int]) -> Array:
        return mixture_density(self.basis, weights, points, axes)

    def with_scan(self, count: int) -> Self:
        """These components, and then `count` points from all over the bounds."""
        return replace(self, basis=self.basis | Basis.sobol(self.space.written, count, "point"))

    def mass_within(self, low: Any, high: Any, axes: Axes) -> Array:
        """Each component's probability of `low ≤ w ≤ high` along `axes`, of shape (n,)."""
        chosen = self.space.find(axes)
        lows, highs = (np.atleast_1d(unmasked(end, np.float64)) for end in (low, high))
        if not lows.shape == highs.shape == (len(chosen),):
            raise ValueError(
                f"give a low and a high for each of {len(chosen)} parameters, or choose with axes"
            )
        if not (lows <= highs).all():
            raise ValueError(f"low must be at most high, not {low} and {high}")
        masses = map(self.basis.mass_within, lows, highs, chosen)
        return np.asarray(np.prod(list(masses), axis=0))
