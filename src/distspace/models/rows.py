"""Rows with their loss, and components weighed on them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from distspace.losses import Loss
from distspace.models.components import Components
from distspace.support.arrays import Array, checked_sample_weight, per_row

MIN_LIKELIHOOD = 1e-280  # a smaller one counts as zero, since `J' = −1/p` would overflow


@dataclass(frozen=True, eq=False)
class Rows:
    """Checked data, and the loss on them.

    Attributes
    ----------
    X : array-like with N rows
        Whatever the model's components take. It has a length, and takes an array of indices.
    y : ndarray of shape (N,) or (N, outputs)
        As `loss.checked_targets` returns it; zeros for a loss that needs no targets.
    weights : ndarray of shape (N,)
        One non-negative weight a row.
    loss : Loss
        It compares `y` with a prediction.

    Examples
    --------
    >>> rows = ds.Rows(np.zeros((2, 1)), np.array([0.0, 2.0]), np.ones(2), ds.losses.Squared())
    >>> rows.objective(np.zeros(2)), rows.slope(np.zeros(2))
    (2.0, array([ 0., -2.]))
    """

    X: Any
    y: Array
    weights: Array
    loss: Loss

    def __len__(self) -> int:
        return len(self.y)

    def take(self, indices: Array) -> Self:
        """The rows at `indices`, which are increasing."""
        return replace(self, X=self.X[indices], y=self.y[indices], weights=self.weights[indices])

    def split(self, share: float, rng: np.random.Generator) -> tuple[Self, Self]:
        """The rows to grow on, and a random `share` held out."""
        held = rng.permutation(len(self)) < np.clip(round(share * len(self)), 1, len(self) - 1)
        return self.take(np.flatnonzero(~held)), self.take(np.flatnonzero(held))

    @cached_property
    def shares(self) -> Array:
        """The weights, summing to one."""
        return np.asarray(self.weights / self.weights.sum())

    def objective(self, prediction: Array) -> float:
        """`J`: the weighted mean loss."""
        return float(self.shares @ self.loss.value(self.y, prediction))

    def row_losses(self, prediction: Array) -> Array:
        """Each row's part of `J`."""
        return np.asarray(self.shares * self.loss.value(self.y, prediction))

    def slope(self, prediction: Array) -> Array:
        """`J'`, so that a column `ψ` has the gradient `Σ slope·ψ`."""
        return np.asarray(per_row(self.shares, prediction) * self.loss.gradient(self.y, prediction))

    def whitened(self, prediction: Array, columns: Array) -> Array:
        """The matrix `B`, (N·outputs, k), with `BᵀB` the Hessian of `J` along `columns`."""
        block = self.loss.root_hessian_times(self.y, prediction, columns)
        block = block * per_row(np.sqrt(self.shares), block)
        return np.asarray(np.moveaxis(block, 1, -1).reshape(-1, columns.shape[1]))


@dataclass(frozen=True, eq=False)
class Weighed:
    """Components with their columns on some rows, and the weights solved there.

    Attributes
    ----------
    components : Components
        The `n` components.
    rows : Rows
        Those that the weights were solved on.
    columns : ndarray of shape (N, n) or (N, n, outputs)
        `components.columns(rows.X)`.
    weights : ndarray of shape (n,)
        On the simplex.
    loss, gap : float
        The objective at `weights`, and a bound on how far it is above the best for these columns.

    Examples
    --------
    >>> line = ds.FunctionModel(lambda w, X: X * w.T, bounds=[(0, 2)])
    >>> ends = line.paired(ds.Basis.at(line.bounds, [0, 2]))
    >>> rows = ds.Rows(np.ones((1, 1)), np.array([2.0]), np.ones(1), ds.losses.Squared())
    >>> current = ds.Weighed.at(ends, rows, ends.columns(rows.X), np.array([0.5, 0.5]))
    >>> current.prediction, current.loss, current.gap
    (array([1.]), 1.0, 2.0)
    """

    components: Components
    rows: Rows
    columns: Array
    weights: Array
    loss: float
    gap: float

    @classmethod
    def at(cls, components: Components, rows: Rows, columns: Array, weights: Array) -> Self:
        """With the loss and the gap measured at `weights`, which no solve gave."""
        given = cls(components, rows, columns, weights, np.nan, np.nan)
        gradient = given.gradient(columns)
        gap = float((gradient - gradient.min()) @ weights)
        return replace(given, loss=rows.objective(given.prediction), gap=gap)

    @cached_property
    def prediction(self) -> Array:
        return np.asarray(np.moveaxis(self.columns, 1, -1) @ self.weights)

    @cached_property
    def slope(self) -> Array:
        """`J'` at the prediction."""
        return self.rows.slope(self.prediction)

    def gradient(self, columns: Array, rows: slice = slice(None)) -> Array:
        """`Ψᵀ J'` for any columns on these rows: the lower, the more a column would help."""
        if columns.ndim == 2:
            return np.asarray(self.slope[rows] @ columns)
        return np.asarray((columns @ self.slope[rows, :, None]).sum(axis=(0, 2)))

    def gap_to(self, lowest: float) -> float:
        """The gap once a column of gradient `lowest` is offered too."""
        return max(self.gap, float(np.vdot(self.slope, self.prediction) - lowest))

    def pruned(self) -> Self:
        """The same, without the components of zero weight."""
        used = np.flatnonzero(self.weights)
        if len(used) == len(self.weights):
            return self
        columns, weights = self.columns[:, used], self.weights[used]
        return replace(
            self, components=self.components.take(used), columns=columns, weights=weights
        )


def checked_rows(
    X: Array, y: Any, sample_weight: Any, loss: Loss, outputs: tuple[int, ...], device: Any
) -> Rows:
    """The rows of positive weight, for a NumPy model whose predictions have shape `outputs`."""
    if device is not None and str(device) != "cpu":
        raise ValueError(f"this model runs on the CPU, not on {device!r}; a TorchModel can")
    if loss.needs_targets == (y is None):
        raise ValueError(f"the {loss.name} loss {'needs' if y is None else 'takes no'} targets y")
    y = np.zeros(len(X)) if y is None else loss.checked_targets(y, outputs)
    if len(y) != len(X):
        raise ValueError(f"X has {len(X)} rows, but y has {len(y)}")
    rows = Rows(X, y, checked_sample_weight(sample_weight, len(X)), loss)
    return rows if rows.weights.all() else rows.take(np.flatnonzero(rows.weights))


def target_shape(y: Any, loss: Loss) -> tuple[int, ...]:
    """The shape of one prediction, as the targets imply it. A class may be absent."""
    if not loss.takes_labels or y is None:
        return tuple(np.shape(y)[1:])
    present = np.flatnonzero(np.isin(np.arange(max(np.size(y), 1000)), y))
    return (int(present.max(initial=1)) + 1,)
