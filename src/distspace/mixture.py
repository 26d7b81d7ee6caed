"""The fitted distribution `ρ = Σ α_i φ_i`."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from distspace.losses import Squared
from distspace.models.bounded.integrated import (
    BasisComponents,
    Integrated,
    require_width,
    root_mean_square,
)
from distspace.models.bounded.sliding import slid
from distspace.models.components import Components, Union
from distspace.models.rows import Rows, Weighed
from distspace.models.weighing import limited, reweigher
from distspace.support.arrays import Array, Seed, require_array, require_count, unmasked
from distspace.support.partitions import first_row, in_blocks, is_lazy, map_partitions
from distspace.support.stored import stored

ERROR_ROWS = 512


@stored("history")
@dataclass(frozen=True, eq=False)
class History:
    """One entry a step of `fit`. Algorithm 1's losses and gaps are mini-batch estimates."""

    seconds: Array
    loss: Array
    gap: Array
    components: Array
    held_out_loss: Array | None = None

    def __post_init__(self) -> None:
        require_array("history", self.seconds, np.float64, (None,))
        for values in (self.loss, self.gap, self.components, self.held_out_loss):
            if values is not None and np.shape(values) != self.seconds.shape:
                raise ValueError("a history has one entry of each kind for each step")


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
        estimated_gap: For a grown basis, the gap over every `w` that a local search found. It is
            an estimate: a better search could only raise it.
        integration_error: How far predictions move (root mean square) on fresh nodes.
        compression_error: How far `compress` moved the predictions (root mean square).
        stopped: Why `fit` ended.
        history: Its progress, step by step.
        inputs: The number of columns that a NumPy model was fitted on.
        rows: The data that the weights were solved on. A model file does not hold them.
    """

    components: Components
    weights: Array
    loss: float | None = None
    gap: float | None = None
    estimated_gap: float | None = None
    integration_error: float | None = None
    compression_error: float | None = None
    stopped: str | None = None
    history: History | None = None
    inputs: int | None = None
    rows: Rows | None = field(default=None, metadata={"stored": False})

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
        inputs = next((mix.inputs for mix in mixtures if mix.inputs is not None), None)
        parts = tuple(mix.components for mix in mixtures)
        return cls(Union(parts), np.concatenate(joined), inputs=inputs)

    @classmethod
    def from_weighed(cls, solved: Weighed, **reports: Any) -> Self:
        """The mixture that a solve found, with its integration error measured."""
        mixture = cls(solved.components, solved.weights, solved.loss, solved.gap, **reports)
        return mixture.measured_on(solved.rows)

    def measured_on(self, rows: Rows) -> Self:
        """The same, remembering `rows`, and with the integration error on a spread of them."""
        components, weights = self._support
        error = inputs = None
        if isinstance(components, Integrated):
            inputs = rows.X.shape[1]
            error = components.integration_error(weights, rows.X[:: -(-len(rows) // ERROR_ROWS)])
        return replace(self, integration_error=error, inputs=inputs, rows=rows)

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

    def predict(self, X: Any, draws: int | None = None, random_state: Seed = None) -> Any:
        """`E_{w~ρ} u_w(x)` for each row, or its Monte Carlo estimate from `draws` draws.

        A Dask array or frame gives a lazy Dask array. Every row gets the same draws.
        """
        require_width(X, self.inputs)
        if draws is None:
            answer = partial(self._support[0].mean, self._support[1])
        else:
            rng = np.random.default_rng(random_state)
            if isinstance(random_state, np.random.Generator):  # it may move on before a lazy answer
                rng = np.random.default_rng(rng.integers(1 << 63))
            answer = partial(_mean_of_draws, self.components, self._draw_indices(draws, rng), rng)
        if is_lazy(X):
            row = first_row(X) if self.rows is None else self.rows.X[np.arange(1)]
            return map_partitions(answer, X, answer(row))
        return in_blocks(answer, X) if isinstance(X, np.memmap) and len(X) else answer(X)

    def density(self, w: ArrayLike, axes: int | Sequence[int] | None = None) -> Array:
        """`ρ` at the points `w`, (k, p); or its marginal over the parameters numbered in `axes`.

        A point mass has no density, so it is shown as a hat over ±1% of each axis.
        """
        return _density(*self._support, unmasked(w, np.float64), axes)

    def compress(self, count: int, X: Any = None) -> Self:
        """A mixture of at most `count` components. Its `compression_error` says what was lost.

        With no `X`, it keeps the loss on the training rows low, and reports that `loss` too. With
        `X`, it keeps the predictions there close; a mixture that was loaded needs `X`.
        """
        require_count("the number of components", count)
        components, weights = self._support
        if len(weights) <= count:
            return replace(self.pruned(), compression_error=0.0)
        if X is None and self.rows is None:
            raise ValueError("this mixture holds no training rows; call compress(count, X)")
        if isinstance(components, Integrated) and X is not None:
            require_width(X, self.inputs)
            X = components.model.checked_inputs(X)
        rows = self.rows if X is None else None
        columns = components.columns(X if rows is None else rows.X)
        before = np.tensordot(columns, weights, axes=(1, 0))
        rows = rows or Rows(X, before, np.ones(len(before)), Squared())
        small = limited(Weighed(components, rows, columns, weights, np.nan, np.nan), count)
        if isinstance(components, BasisComponents):
            small = slid(small, reweigher(rows), np.random.default_rng(0), steps=20)
        error = root_mean_square(small.prediction - before)
        result = self.from_weighed(small, compression_error=error)
        return result if X is None else replace(result, loss=None, gap=None, rows=None)

    def to_torch(self) -> Any:
        """An ordinary `torch.nn.Module` that predicts the same, for a mixture of a `TorchModel`."""
        components, weights = self._support
        if not hasattr(components, "to_torch"):
            raise TypeError("only a mixture over a TorchModel converts to PyTorch")
        return components.to_torch(weights)

    def _draw_indices(self, count: int, rng: np.random.Generator) -> Array:
        require_count("the number of draws", count)
        return rng.choice(len(self), size=count, p=self.weights)


def _mean_of_draws(
    components: Components, indices: Array, rng: np.random.Generator, X: Any
) -> Array:
    """The generator is copied, so that each partition of the rows gets the same draws."""
    return components.sum_of_draws(indices, X, copy.deepcopy(rng)) / len(indices)


def _density(
    components: Components, weights: Array, w: Array, axes: int | Sequence[int] | None
) -> Array:
    if isinstance(components, Union):
        shares = np.split(weights, np.cumsum([len(part) for part in components.parts]))
        pairs = zip(components.parts, shares, strict=False)
        return np.asarray(sum(_density(part, share, w, axes) for part, share in pairs))
    if not isinstance(components, Integrated):
        raise TypeError("only a mixture over a Basis has a density; use sample instead")
    every = range(len(components.model.bounds))
    chosen = list(every) if axes is None else np.atleast_1d(axes).tolist()
    if not chosen or len(set(chosen) & set(every)) != len(chosen):
        raise ValueError(f"axes must be distinct numbers from 0 to {every[-1]}, not {axes!r}")
    flat = w.ndim < 2 and (len(chosen) == 1 or not w.size)
    points = w.reshape(-1, len(chosen)) if flat else np.atleast_2d(w)
    if points.shape[1:] != (len(chosen),):
        raise ValueError(f"w has shape {w.shape}; expected (points, {len(chosen)})")
    return components.density(weights, points, chosen)
