"""What `fit` asks of a model. `BoundedModel` answers all of it from bounds and a function."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np

from distspace.losses import Loss
from distspace.models.components import Components, Union
from distspace.support.arrays import Array, per_row

FAINT = 1e-280  # a smaller likelihood counts as none: its reciprocal, `J'`, would overflow


def require_count(name: str, value: int, most: float = np.inf) -> None:
    """Refuse anything but an integer from 1 to `most`."""
    if not isinstance(value, int | np.integer) or not 1 <= value <= most:
        limit = "" if most == np.inf else f" up to {most}"
        raise ValueError(f"{name} must be a positive integer{limit}, not {value!r}")


@dataclass(frozen=True, eq=False)
class Rows:
    """Checked data, and the loss on them.

    Attributes:
        X: Whatever the model's components take. It has a length, and takes an array of indices.
        y: As `loss.checked_targets` returns it; zeros for a loss that needs no targets.
        weights: One non-negative weight a row.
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
    """Components with their columns on some rows, and the weights solved there."""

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


# Solves, on the same rows, the weights of other components, starting from the given weights.
Reweigh: TypeAlias = Callable[[Components, Array], Weighed]


class Search(ABC):
    """The source of components for one run of the growth loop.

    Attributes:
        patience: Growth ends after this many rounds in a row that gain nothing.
        tol: The relative gain that counts as nothing, unless `fit` is given another.
        max_rounds: Growth ends after this many rounds, unless `fit` is given another limit.
        prunes: Whether components of zero weight are dropped after each round.
        exact_loss: A loss this low ends growth, even if the first components were nearly as good.
        blind: Whether every component so far was placed without looking at the targets.
    """

    patience = 3
    tol = 1e-6
    max_rounds = 200
    prunes = True
    exact_loss = 0.0
    blind = False

    @abstractmethod
    def first(self) -> Components:
        """The components to start from."""

    @abstractmethod
    def propose(self, current: Weighed, seconds_left: float) -> Components | None:
        """New components that may improve on `current`, or None if there are no more."""

    def resume(self, earlier: Components) -> Components:
        """The components to start from, given those of an earlier fit, which come first."""
        return self.join(earlier, self.first())

    def explaining(self, X: Any) -> Components | None:
        """For the log score: components that give each row of `X` a likelihood, if it can look."""
        return None

    def join(self, old: Components, new: Components) -> Components:
        """`old`, then `new`, as one set."""
        return Union((*(old.parts if isinstance(old, Union) else (old,)), new))

    def slide(self, current: Weighed, reweigh: Reweigh) -> Weighed:
        """`current` with its components moved to lower the loss, where they can move."""
        return current

    def estimated_gap(self, current: Weighed) -> float | None:
        """`g·α − min_w g(w)` with the lowest `g(w)` that a search can find, if it can look."""
        return None


class Model(ABC):
    """A family of functions `u_w`.

    Attributes:
        validation: The share of rows that growth holds out, unless `fit` is told another.
        weighs_held_out: False: weights are solved on the rows that grew the components, and the
            held-out rows say when to stop. True: weights are solved on the held-out rows.
        growth_rows: With more rows than this, growth uses a sample, and the last solve them all.
    """

    validation = 0.0
    weighs_held_out = False
    growth_rows: int | None = None

    @abstractmethod
    def prepare(
        self, X: Any, y: Any, sample_weight: Any, loss: Loss, device: Any
    ) -> tuple["Model", Rows]:
        """Check the data. Return it with this model, or with a copy that is set up for it."""

    @abstractmethod
    def search(self, rows: Rows, rng: np.random.Generator) -> Search:
        """A search that grows components on `rows`, which are never the held-out ones."""

    def components(self, basis: Any) -> Components:
        """This model's components for the `basis` that was given to `fit`."""
        if not isinstance(basis, Components):
            raise ValueError(f"{type(self).__name__} cannot use a {type(basis).__name__} as basis")
        return basis

    def variants(self) -> Sequence["Model"]:
        """Settings, tamest first, among which held-out rows choose when the basis is fixed."""
        return [self]
