"""A kernel that is the user's function."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np

from distspace.basis import Basis, as_space
from distspace.mixing.kernels import Kernel
from distspace.support.arrays import Array, blocks, unmasked
from distspace.support.stored import UserCode, stored

SCANNED = 512  # points a parameter
MOST_SCANNED = 1 << 17
ZOOMS = 12


@dataclass(frozen=True)
class UserFunction(UserCode):
    function: Callable[[Array, Array], Any]

    def __call__(self, w: Array, X: Array) -> Any:
        return self.function(w, X)


@stored("mixing/own")
@dataclass(frozen=True, eq=False)
class UserKernel(Kernel):
    """The user's `function(w, X)` of log-likelihoods. Its modes are found by scanning."""

    function: Any = None
    n_jobs = 1  # it may not be safe on threads

    def __post_init__(self) -> None:
        if not isinstance(self.function, UserFunction):
            object.__setattr__(self, "function", UserFunction(self.function))

    def table(self, x: Array, known: Any) -> Array:
        return x.reshape(len(x), -1)

    def log_likelihoods(self, w: Array, X: Array) -> Array:
        values = unmasked(self.function(w.copy(), X.copy()), np.float64)
        if values.shape != (len(X), len(w)):
            raise ValueError(f"the kernel returned shape {values.shape}, not {(len(X), len(w))}")
        for row, place in np.argwhere(~(values < np.inf)):
            raise ValueError(
                f"the kernel returned {values[row, place]} at w = {w[place].tolist()} and "
                f"x = {X[row].tolist()}; it must return log-likelihoods"
            )
        return values

    def modes(self, X: Array) -> tuple[Array, Array]:
        space = self.space
        places, peaks = self._scan(X, space.box, SCANNED * len(space), ZOOMS)
        return space.to_values(places), peaks

    def _scan(self, X: Array, box: Array, count: int, zooms: int) -> tuple[Array, Array]:
        """Each row's best of `count` places, or of a finer scan if its peak lies between them."""
        space, span = self.space, np.ptp(box, axis=1)
        points = box[:, 0] + span * _unit_points(len(box), count)
        best, peaks, steep = np.empty(len(X), np.intp), np.empty(len(X)), np.empty(len(X), bool)
        for rows in blocks(len(X), count):
            values = self.log_likelihoods(space.to_values(points), X[rows])
            best[rows], peaks[rows] = values.argmax(axis=1), values.max(axis=1)
            steep[rows] = np.count_nonzero(values > peaks[rows, None] - 1, axis=1) <= 8 * len(box)
        modes, lost = points[best], peaks == -np.inf
        reach = min(2 * count ** (-1 / len(box)), 0.25) * span[:, None] * [-1, 1]
        for place in np.unique(best[steep & ~lost]) if zooms else ():
            near = np.flatnonzero(steep & ~lost & (best == place))
            around = np.clip(points[place, :, None] + reach, *space.box.T[:, :, None])
            finer, higher = self._scan(X[near], around, SCANNED * len(box), zooms - 1)
            better = higher > peaks[near]
            modes[near[better]], peaks[near[better]] = finer[better], higher[better]
        if lost.any() and zooms == ZOOMS:
            if 16 * count > MOST_SCANNED * len(box):
                raise ValueError(
                    f"the kernel is -inf for x = {X[lost][0].tolist()} at all of {count:,} points "
                    "across the bounds; widen them if they miss that row's parameters, or narrow "
                    "them if those lie between the points"
                )
            for some in np.array_split(np.flatnonzero(lost), 1 + lost.sum() // 256):  # fail early
                modes[some], peaks[some] = self._scan(X[some], box, 16 * count, zooms)
        return modes, peaks

    def with_bounds(self, X: Array, bounds: Any) -> Self:
        if bounds is None:
            raise ValueError("a kernel of your own needs bounds, one (low, high) a parameter")
        return self.within(as_space(bounds))


@cache
def _unit_points(axes: int, count: int) -> Array:
    return Basis.sobol([(0, 1)] * axes, count, "point").centres
