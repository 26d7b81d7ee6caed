"""The fitted distribution `ρ = Σ α_i φ_i`."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from distspace.basis import Axes
from distspace.losses import Squared
from distspace.models.bounded.components import BasisComponents, space_of
from distspace.models.components import Components, Union
from distspace.models.rows import Rows, Weighed
from distspace.models.scaling import ScaledRows, ScaledWeighed, checked_terms, combine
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

if TYPE_CHECKING:
    from distspace.bootstrap import Bootstrap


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
    total : float
        The strength in `y = baseline + total·E u_w`. It is 1 unless `fit` was given `total`.
    baseline : float or ndarray of shape (k,)
        The offset, or the coefficient of each term that `fit` was given.
    smooth : bool or tuple of float
        Whether `fit` chose a smooth distribution, or the widths that it was given for one.
    rows : Rows or None
        The data that the weights were solved on. A model file does not hold them.
    code : tuple
        After a fit with folds, your own models in the order given, which is how `load` takes them.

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
    total: float = 1.0
    baseline: float | Array = 0.0
    smooth: bool | tuple[float, ...] = False
    rows: Rows | None = field(default=None, metadata={"stored": False})
    code: tuple[Any, ...] = field(default=(), metadata={"stored": False})

    def __post_init__(self) -> None:
        if not isinstance(self.components, Components):
            raise ValueError("a mixture needs a set of components")
        require_simplex("weights", self.weights, len(self.components))
        if not (0 < self.total < np.inf and np.ndim(self.baseline) < 2):
            raise ValueError("the total must be positive, and the baseline a number or a vector")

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
        if any(np.ndim(mix.baseline) for mix in mixtures):
            raise ValueError("mixtures whose baselines have terms of their own cannot be joined")
        total = 1 + float(np.dot(weights, [mix.total - 1 for mix in mixtures]))
        baseline = float(np.dot(weights, [float(mix.baseline) for mix in mixtures]))
        pairs = zip(weights, mixtures, strict=True)
        joined = np.concatenate([share * mix.total / total * mix.weights for share, mix in pairs])
        inputs = next((mix.inputs for mix in mixtures if mix.inputs is not None), None)
        parts = tuple(mix.components for mix in mixtures)
        return cls(Union(parts), joined, inputs=inputs, total=total, baseline=baseline)

    @classmethod
    def from_weighed(cls, solved: Weighed, **reports: Any) -> Self:
        """The mixture that a solve found, with its integration error measured."""
        if isinstance(solved, ScaledWeighed):
            reports |= {"total": solved.total, "baseline": solved.rows.reported(solved.baseline)}
        mixture = cls(solved.components, solved.weights, solved.loss, solved.gap, **reports)
        return mixture.measured_on(solved.rows)

    def measured_on(self, rows: Rows) -> Self:
        """A copy that holds `rows`, with their width and the integration error measured on them."""
        components, weights = self._support
        error = components.integration_error(weights, rows.X)
        error, inputs = error and self.total * error, components.input_width(rows.X)
        return replace(self, integration_error=error, inputs=inputs, rows=rows)

    def __len__(self) -> int:
        return len(self.weights)

    def __repr__(self) -> str:
        solved = "" if self.gap is None else f", loss {self.loss:.6g}, gap {self.gap:.2g}"
        if self.total != 1:
            solved = f", total {self.total:.6g}{solved}"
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

    def predict(
        self, X: Any, draws: int | None = None, random_state: Seed = None, *, baseline: Any = None
    ) -> Any:
        """`E_{w~ρ} u_w(x)` for each row, times the `total` and plus the `baseline`.

        Parameters
        ----------
        X : array-like of shape (N, d)
            In any form that the model takes. A Dask array or frame gives a lazy Dask array.
        draws : int, optional
            Estimate the mean from this many draws of `w`, the same for every row.
        random_state : int, numpy.random.Generator or None, default None
        baseline : array-like of shape (N, k), optional
            The baseline's terms on these rows, where `fit` was given terms.

        Returns
        -------
        ndarray of shape (N,) or (N, outputs)
            As the loss takes it: logits or log-rates, for a loss of those.
        """
        if np.ndim(self.baseline) != (baseline is not None):
            raise ValueError(
                "this mixture's baseline has terms; give them for these rows, as baseline=terms"
                if baseline is None
                else "this mixture was fitted with no terms for its baseline, so it takes none"
            )
        mean, offset = self._mean(X, draws, random_state), self.baseline
        if baseline is not None:
            terms = checked_terms(baseline, mean.shape)
            if terms.shape[1] != np.size(offset):
                raise ValueError(f"baseline has {terms.shape[1]} terms; expected {np.size(offset)}")
            offset = combine(terms, np.asarray(offset))
        return mean if self.total == 1 and not np.any(offset) else self.total * mean + offset

    @property
    def fitted_values(self) -> Array:
        """The prediction for the rows that the weights were solved on."""
        if self.rows is None:
            raise ValueError("this mixture holds no training rows; call predict")
        terms = ScaledRows.of(self.rows).given_terms
        return np.asarray(self.predict(self.rows.X, baseline=terms))

    def _mean(self, X: Any, draws: int | None, random_state: Seed) -> Any:
        require_width(X, self.inputs)
        if draws is None:
            answer = partial(self._support[0].mean, self._support[1])
        else:
            rng = np.random.default_rng(random_state)
            if isinstance(random_state, np.random.Generator):  # it may be used before Dask runs
                rng = np.random.default_rng(rng.integers(1 << 63))
            answer = partial(_mean_of_draws, self.components, self._draw_indices(draws, rng), rng)
        if is_lazy(X):
            row = first_row(X) if self.rows is None else self.rows.X[np.arange(1)]
            return map_partitions(answer, X, answer(row))
        return in_blocks(answer, X) if isinstance(X, np.memmap) and len(X) else answer(X)

    def density(self, w: ArrayLike, axes: Axes = None) -> Array:
        """`ρ`, or a marginal of it, at the points `w`.

        Along a logarithmic axis it is a density per decade. A point mass has no density, so it is
        shown as a hat over ±1% of each axis.

        Parameters
        ----------
        w : array-like of shape (k, len(axes)), or (k,) for one axis
            In natural units.
        axes : int, str or a sequence of them, optional
            The numbers or names of the parameters to keep; by default all.

        Returns
        -------
        ndarray of shape (k,)
        """
        components, weights = self._support
        space = space_of(components)
        chosen = None if space is None else space.find(axes)
        return components.density(weights, unmasked(w, np.float64), chosen)

    def weight_within(self, low: ArrayLike, high: ArrayLike, axes: Axes = None) -> float:
        """The probability that `low ≤ w ≤ high`, such as the share of one peak.

        Parameters
        ----------
        low, high : float, or one for each of `axes`
            In natural units.
        axes : int, str or a sequence of them, optional
            The parameters that the range is of; by default all.

        Returns
        -------
        float
        """
        components, weights = self._support
        if not isinstance(components, BasisComponents):
            raise TypeError("weight_within needs a mixture over one Basis; use sample instead")
        return float(components.mass_within(low, high, axes) @ weights)

    def bootstrap(self, count: int = 200, random_state: Seed = None) -> "Bootstrap":
        """Refit to copies of the data that have fresh noise, for bands and error bars.

        Parameters
        ----------
        count : int, default 200
            The number of refits.
        random_state : int, numpy.random.Generator or None, default None

        Returns
        -------
        Bootstrap
        """
        from distspace.bootstrap import Bootstrap

        require_count("the number of refits", count)
        return Bootstrap.of(self, count, np.random.default_rng(random_state))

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
        full = Weighed(components, rows, columns, weights, np.nan, np.nan)
        if isinstance(rows, ScaledRows):
            baseline = np.resize(self.baseline, rows.terms.shape[1])
            full = ScaledWeighed(**vars(full), total=self.total, baseline=baseline)
        small = limit_components(full, count)
        small = small.components.slide(small, make_reweigh(rows), np.random.default_rng(0), 20)
        error = root_mean_square(small.prediction - full.prediction)
        if X is None:
            return self.from_weighed(small, compression_error=error)
        kept = {"total": self.total, "baseline": self.baseline}
        result = self.from_weighed(small, compression_error=self.total * error, **kept)
        return replace(result, loss=None, gap=None, rows=None)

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
