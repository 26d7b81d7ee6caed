"""The default search: scan the box for low `g(w) = Σ J'·u_w`, then refine without gradients."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from distspace.basis import Basis
from distspace.models.bounded.components import BasisComponents
from distspace.models.bounded.parametric import calls
from distspace.models.components import Components
from distspace.models.rows import MIN_LIKELIHOOD, Rows, Weighed
from distspace.models.search import Reweigh, Search
from distspace.support.arrays import Array

if TYPE_CHECKING:
    from distspace.models.bounded.model import BoundedModel

STARTS = 8  # local searches from the scan's best minima, and as many from current centres
REFINEMENTS = 10
FINE_SCAN = 1 << 18  # points × parameters, when looking for a narrow peak of likelihood
EXACT = 1e-6  # growth ends at this RMS error, as a share of the targets' standard deviation


class BoundedSearch(Search):
    """It needs only the model's bounds and values. It is not a global search."""

    def __init__(self, model: "BoundedModel", rows: Rows, rng: np.random.Generator) -> None:
        self.model, self.rows, self.rng = model, rows, rng
        # The search moves among places: logarithms, along a logarithmic axis.
        self.space = model.space
        self.bounds, self.span = self.space.box, self.space.span
        self.scan_size = min(128 * len(self.bounds), 1024)
        if rows.loss.of_residual and rows.loss.quadratic:
            level = np.broadcast_to(rows.shares @ rows.y, rows.y.shape)
            self.exact_loss = EXACT**2 * rows.objective(level)

    def scan(self, count: int) -> Array:
        """Fresh places all over the box, (count, p): a Latin hypercube."""
        strata = np.tile(np.arange(count)[:, None], len(self.bounds))
        levels = (self.rng.permuted(strata, axis=0) + self.rng.random(strata.shape)) / len(strata)
        low, high = self.bounds.T
        points = low + self.span * levels
        # A positive range over several decades is scanned by decade too.
        wide = (low > 0) & (high > 30 * low)
        wide[list(self.space.log)] = False
        points[::2, wide] = low[wide] * (high[wide] / low[wide]) ** levels[::2, wide]
        return np.asarray(np.clip(points, low, high))

    def first(self) -> Components:
        points = self.scan(self.scan_size)[:128]
        return self._components(points, self.span * len(points) ** (-1 / len(self.span)))

    def resume(self, earlier: Components) -> Components:
        if not isinstance(earlier, BasisComponents):
            raise ValueError("a warm start needs a mixture over a Basis")
        basis = earlier.basis
        if basis.log != self.space.log:  # its scales are in other units
            basis = Basis.at(self.space.written, basis.centres)
        return self.join(self.model.paired(basis), self.first())

    def propose(self, current: Weighed, seconds_left: float) -> Components | None:
        points, _ = self._find_minima(current)
        # Widths from a tenth of each axis down to a thousandth; sliding tunes them.
        widths = 10 ** self.rng.uniform(-3, -1, (len(points), 1))
        return self._components(points, self.span * widths)

    def explaining(self, X: Array) -> Components:
        """The best points of a very fine scan, for a few rows at a time."""
        points, scanned = [], self.scan(max(FINE_SCAN // len(self.bounds), 1))
        while len(X):
            values = self._values_at(scanned, X[:8])
            for row in np.flatnonzero(values.max(axis=1) <= MIN_LIKELIHOOD):
                raise ValueError(
                    f"none of {len(scanned):,} points within the bounds gives x = "
                    f"{X[row].tolist()} a likelihood above {MIN_LIKELIHOOD}; check the bounds, "
                    "and that the function returns likelihoods and not their logarithms, which "
                    "npmle takes"
                )
            points.append(scanned[np.unique(values.argmax(axis=1))])
            X = X[8:][self._values_at(points[-1], X).max(axis=1)[8:] <= MIN_LIKELIHOOD]
        return self._components(np.concatenate(points), np.zeros(len(self.bounds)))

    def join(self, old: Components, new: Components) -> Components:
        assert isinstance(old, BasisComponents)
        assert isinstance(new, BasisComponents)
        return replace(new, basis=replace(old.basis, bounds=new.basis.bounds) | new.basis)

    def slide(self, current: Weighed, reweigh: Reweigh) -> Weighed:
        return current.components.slide(current, reweigh, self.rng, steps=6)

    def estimated_gap(self, current: Weighed) -> float:
        return current.gap_to(self._find_minima(current)[1].min())

    def _components(self, places: Array, scales: Array) -> Components:
        centres = self.space.to_values(places)
        return self.model.paired(Basis.at(self.space.written, centres, scales, self.model.shape))

    def _values_at(self, places: Array, X: Array) -> Array:
        return self.model.at(self.space.to_values(places), X)

    def _gradient(self, current: Weighed, points: Array) -> Array:
        """`g(w)` for `points`, (..., p)."""
        flat = self.space.to_values(points.reshape(-1, points.shape[-1]))
        X, total = current.rows.X, np.zeros(len(flat))
        for rows, own in calls(len(X), len(flat)):
            total[own] += current.gradient(self.model.evaluate(flat[own], X[rows]), rows)
        return total.reshape(points.shape[:-1])

    def _find_minima(self, current: Weighed) -> tuple[Array, Array]:
        """Local minima of `g`, and its values there."""
        assert isinstance(current.components, BasisComponents)
        scanned = self.scan(self.scan_size)
        values = self._gradient(current, scanned)
        minima = _local_minima((scanned - self.bounds[:, 0]) / self.span, values)[:STARTS]
        centres = self.rng.permutation(current.components.basis.places)[:STARTS]
        points = np.concatenate([scanned[minima], centres])
        values = np.concatenate([values[minima], self._gradient(current, centres)])
        steps = np.full(len(points), 0.5 * len(scanned) ** (-1 / len(self.span)))
        for _ in range(REFINEMENTS):
            if not len(live := np.flatnonzero(steps > 1e-5)):
                break
            points[live], values[live], steps[live] = self._refine(
                current, points[live], values[live], steps[live]
            )
        return points, values

    def _refine(
        self, current: Weighed, points: Array, values: Array, steps: Array
    ) -> tuple[Array, Array, Array]:
        """Try a step each way along each axis, then towards the low point of their parabolas."""
        reach = steps[:, None] * self.span
        compass = np.concatenate([np.eye(len(self.span)), -np.eye(len(self.span))])
        trials = np.clip(points[:, None] + reach[:, None] * compass, *self.bounds.T)
        found = self._gradient(current, trials)
        up, down = np.split(found - values[:, None], 2, axis=1)
        bend = np.maximum(up + down, np.abs(up - down) / 4 + 1e-300)  # at most two steps
        move = (down - up) / (2 * bend) * reach
        jumps = np.clip(points[:, None] + move[:, None] * [[0.4], [1], [2]], *self.bounds.T)
        trials = np.concatenate([points[:, None], trials, jumps], axis=1)
        found = np.concatenate([values[:, None], found, self._gradient(current, jumps)], axis=1)
        best = np.arange(len(points)), found.argmin(axis=1)
        moved = (np.abs(trials[best] - points) / self.span).max(axis=1)
        return trials[best], found[best], np.clip(moved * 0.7, steps / 6, 0.25)


def _local_minima(places: Array, values: Array) -> Array:
    """The points that none of their nearest neighbours undercuts, lowest first."""
    lengths = (places**2).sum(axis=1)
    distances = lengths[:, None] + lengths - 2 * places @ places.T
    neighbours = np.argpartition(distances, min(6, len(places) - 1), axis=1)[:, :7]
    order = np.argsort(values)
    return np.asarray(order[(values <= values[neighbours].min(axis=1))[order]])
