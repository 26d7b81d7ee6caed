"""The fitted distribution `ρ = Σ α_i φ_i`."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from distspace.losses import Squared
from distspace.models.components import Components, Union
from distspace.models.rows import Rows, Weighed
from distspace.models.weighing import limit_components, make_reweigh
from distspace.support.arrays import (
    Array,
    Seed,
    require_array,
    require_count,
    require_simplex,
    require_width,
    root_mean_square,
    unmasked,
)
from distspace.support.partitions import first_row, in_blocks, is_lazy, map_partitions
from distspace.support.stored import stored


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
    """A distribution over a model's parameters, as `fit` returns it.

    Attributes
    ----------
    components : Components
        The model, and the distributions `φ_i` over its parameters.
    weights : ndarray of shape (n,)
        `α`, non-negative and summing to one.
    loss : float or None
        The objective that the weights reached, where they were solved for.
    gap : float or None
        A bound on how far `loss` is above the optimum over the columns that were solved, as
        computed. It says nothing of components outside them.
    estimated_gap : float or None
        For a grown basis, the gap over every `w` that a local search found. It is an estimate: a
        better search could only raise it.
    integration_error : float or None
        How far predictions move (root mean square) on fresh nodes.
    compression_error : float or None
        How far `compress` moved the predictions (root mean square).
    stopped : str or None
        Why `fit` ended.
    history : History or None
        The `seconds`, `loss`, `gap`, `components` and `held_out_loss` of each step.
    inputs : int or None
        The number of columns that a NumPy model was fitted on.
    rows : Rows or None
        The data that the weights were solved on. A model file does not hold them.

    Examples
    --------
    >>> decay = ds.FunctionModel(lambda w, X: np.exp(-X * w.T), bounds=[(0.1, 5)])
    >>> t = np.linspace(0, 4, 50)
    >>> mix = ds.fit(decay, t, np.exp(-2 * t), basis=ds.Basis.at(decay.bounds, [1, 2, 3]))
    >>> mix.weights.round(3), mix.predict([0.0, 1.0]).round(3)
    (array([0., 1., 0.]), array([1.   , 0.135]))
    >>> mix.sample(2), len(mix.compress(1))
    (array([[2.],
           [2.]]), 1)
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
        require_simplex("weights", self.weights, len(self.components))

    @classmethod
    def of(cls, mixtures: Sequence["Mixture"], weights: Array) -> Self:
        """The mixture of `mixtures`, which is a mixture too.

        Parameters
        ----------
        mixtures : sequence of Mixture
            Their models may differ, but must take the same `X`.
        weights : ndarray of shape (len(mixtures),)
            Non-negative, and summing to one.

        Returns
        -------
        Mixture
        """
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
        """A copy that holds `rows`, with their width and the integration error measured on them."""
        components, weights = self._support
        error, inputs = (
            components.integration_error(weights, rows.X),
            components.input_width(rows.X),
        )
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
        """Draw parameters: `i ~ α`, then `w ~ φ_i`.

        Parameters
        ----------
        count : int
        random_state : int, numpy.random.Generator or None, default None

        Returns
        -------
        ndarray of shape (count, p), or list
            A `TorchModel` gives state dicts, and a mixture of mixtures pairs `(part, parameters)`.
        """
        rng = np.random.default_rng(random_state)
        return self.components.sample(self._draw_indices(count, rng), rng)

    def predict(self, X: Any, draws: int | None = None, random_state: Seed = None) -> Any:
        """`E_{w~ρ} u_w(x)` for each row.

        Parameters
        ----------
        X : array-like of shape (N, d)
            In any form that the model takes. A Dask array or frame gives a lazy Dask array.
        draws : int, optional
            Estimate the mean from this many draws of `w`, the same for every row.
        random_state : int, numpy.random.Generator or None, default None

        Returns
        -------
        ndarray of shape (N,) or (N, outputs)
            As the loss takes it: logits or log-rates, for a loss of those.
        """
        require_width(X, self.inputs)
        if draws is None:
            answer = partial(self._support[0].mean, self._support[1])
        else:
            rng = np.random.default_rng(random_state)
            if isinstance(
                random_state, np.random.Generator
            ):  # its state may change before Dask runs
                rng = np.random.default_rng(rng.integers(1 << 63))
            answer = partial(_mean_of_draws, self.components, self._draw_indices(draws, rng), rng)
        if is_lazy(X):
            row = first_row(X) if self.rows is None else self.rows.X[np.arange(1)]
            return map_partitions(answer, X, answer(row))
        return in_blocks(answer, X) if isinstance(X, np.memmap) and len(X) else answer(X)

    def density(self, w: ArrayLike, axes: int | Sequence[int] | None = None) -> Array:
        """`ρ`, or a marginal of it, at the points `w`.

        A point mass has no density, so it is shown as a hat over ±1% of each axis.

        Parameters
        ----------
        w : array-like of shape (k, len(axes)), or (k,) for one axis
        axes : int or sequence of int, optional
            The numbers of the parameters to keep; by default all.

        Returns
        -------
        ndarray of shape (k,)
        """
        components, weights = self._support
        return components.density(weights, unmasked(w, np.float64), axes)

    def compress(self, count: int, X: Any = None) -> Self:
        """Approximate this mixture with fewer components.

        Parameters
        ----------
        count : int
            The most components to keep.
        X : array-like of shape (N, d), optional
            Keep the predictions on these rows close. By default the loss on the training rows is
            kept low, and reported as `loss`. A mixture that was loaded needs `X`.

        Returns
        -------
        Mixture
            Its `compression_error` says how far the predictions moved.
        """
        require_count("the number of components", count)
        components, weights = self._support
        if len(weights) <= count:
            return replace(self.pruned(), compression_error=0.0)
        if X is None and self.rows is None:
            raise ValueError("this mixture holds no training rows; call compress(count, X)")
        if X is not None:
            require_width(X, self.inputs)
            X = components.checked_inputs(X)
        rows = self.rows if X is None else None
        columns = components.columns(X if rows is None else rows.X)
        before = np.tensordot(columns, weights, axes=(1, 0))
        rows = rows or Rows(X, before, np.ones(len(before)), Squared())
        small = limit_components(Weighed(components, rows, columns, weights, np.nan, np.nan), count)
        small = small.components.slide(
            small, make_reweigh(rows), np.random.default_rng(0), steps=20
        )
        error = root_mean_square(small.prediction - before)
        result = self.from_weighed(small, compression_error=error)
        return result if X is None else replace(result, loss=None, gap=None, rows=None)

    def to_torch(self) -> Any:
        """An ordinary `torch.nn.Module` that predicts the same, for a mixture of a `TorchModel`."""
        components, weights = self._support
        return components.to_torch(weights)

    def _draw_indices(self, count: int, rng: np.random.Generator) -> Array:
        require_count("the number of draws", count)
        return rng.choice(len(self), size=count, p=self.weights)


def _mean_of_draws(
    components: Components, indices: Array, rng: np.random.Generator, X: Any
) -> Array:
    """The generator is copied, so that each partition of the rows gets the same draws."""
    return components.sum_of_draws(indices, X, copy.deepcopy(rng)) / len(indices)
