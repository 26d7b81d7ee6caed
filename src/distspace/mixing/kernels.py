"""Likelihoods `f(x | w)` as models. A row of `X` holds an observation and what is known of it."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from distspace.basis import Space
from distspace.mixing.search import ModeSearch
from distspace.models.bounded import BoundedModel
from distspace.models.rows import Rows
from distspace.models.search import Search
from distspace.support.arrays import Array


@dataclass(frozen=True, eq=False)
class Kernel(BoundedModel):
    """As a model, `u_w(x) = f(x | w) / exp(peak)`, with each row's peak as its last input."""

    box: Array | None = None
    names: tuple[str, ...] = field(default=(), kw_only=True)
    log: tuple[int, ...] = field(default=(), kw_only=True)
    # The argument that gives what is known of each row, such as its standard error.
    known: ClassVar[str | None] = None
    default: ClassVar[float | None] = None  # its value when it is not given; None where it must be
    domain: ClassVar[tuple[float, float]] = (-np.inf, np.inf)  # of a parameter
    n_jobs: ClassVar[int | None] = None  # the threads that may call it at once; None is every core

    @abstractmethod
    def table(self, x: Array, known: Any) -> Array:
        """Checked rows, from observations (N,) or (N, d)."""

    @abstractmethod
    def log_likelihoods(self, w: Array, X: Array) -> Array:
        """`log f(x | w)` for `w`, (k, p): of shape (N, k)."""

    @abstractmethod
    def modes(self, X: Array) -> tuple[Array, Array]:
        """The `w` within bounds that explains each row best, and the log-likelihood there."""

    @abstractmethod
    def with_bounds(self, X: Array, bounds: Any) -> Self:
        """This kernel on `bounds`, or else on a box that holds the maximum for `X`."""

    @property
    def factors(self) -> list[tuple[int, ...]]:
        """The sets of axes over which the likelihood is a product."""
        return [tuple(range(len(self.space)))]

    def factor(self, axes: tuple[int, ...], w: Array, X: Array) -> Array:
        """`log_likelihoods` of one of the `factors`, for `w` of shape (k, len(axes))."""
        return np.array(self.log_likelihoods(w, X))

    def limits(self, bounded: bool) -> Array:
        """Where a prior may lie, as places: within the bounds, or else anywhere in the domain."""
        return self.space.box if bounded else np.tile(self.domain, (len(self.space), 1))

    def rough_modes(self, X: Array) -> Array:
        """Near where each row's likelihood peaks, in bounds or not."""
        return self.modes(X)[0]

    def within(self, space: Space) -> Self:
        return replace(self, box=space.bounds, names=space.names, log=space.log)

    @property
    def space(self) -> Space:
        if self.box is None:
            raise ValueError("a kernel gets its bounds from npmle")
        return Space(self.box, self.names, self.log)

    @property
    def bounds(self) -> Any:
        return self.space.written

    def evaluate(self, w: Array, X: Array) -> Array:
        ratios = self.log_likelihoods(w, X[:, :-1]) - X[:, -1:]
        # The floor is far below any row's share; it keeps `exp` off its slow path for underflow.
        return np.asarray(np.exp(np.maximum(ratios, -300, out=ratios), out=ratios))

    def search(self, rows: Rows, rng: np.random.Generator) -> Search:
        return ModeSearch(self, rows, rng, self.modes(rows.X[:, :-1])[0], self.n_jobs)


def require(name: str, values: Array, good: Array, wanted: str) -> None:
    if not good.all():
        place = tuple(np.argwhere(~good)[0])
        raise ValueError(f"{name} must be {wanted}; row {place[0]} is {values[place]}")
