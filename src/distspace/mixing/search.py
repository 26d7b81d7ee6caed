"""The search for atoms. It looks near the rows' own modes, however wide the bounds are."""

import numpy as np
from scipy.spatial.distance import cdist

from distspace.models.bounded.components import BasisComponents
from distspace.models.bounded.model import BoundedModel
from distspace.models.bounded.search import BoundedSearch
from distspace.models.components import Components
from distspace.models.rows import Rows, Weighed
from distspace.models.search import Reweigh
from distspace.support.arrays import Array, blocks
from distspace.support.threads import thread_map

SCANNED_MODES = 48
REFINEMENTS = 4
BLOCK_ENTRIES = 1 << 16  # they stay in the cache


class ModeSearch(BoundedSearch):
    """Starts from the rows' own modes, so that an outlier far from the rest costs nothing."""

    patience = 2

    def __init__(
        self,
        model: BoundedModel,
        rows: Rows,
        rng: np.random.Generator,
        modes: Array,
        n_jobs: int | None,
    ) -> None:
        super().__init__(model, rows, rng)
        self.modes, self.n_jobs = self.space.to_places(modes), n_jobs
        self.just_resumed = False

    def resume(self, earlier: Components) -> Components:
        self.just_resumed = True
        return earlier

    def slide(self, current: Weighed, reweigh: Reweigh) -> Weighed:
        """Skipped once after a warm start: those atoms are in place, and sliding is costly."""
        skip, self.just_resumed = self.just_resumed, False
        return current if skip else super().slide(current, reweigh)

    def first(self) -> Components:
        """Modes of random rows, until every row has one near its own peak."""
        points, best = np.empty((0, len(self.bounds))), np.zeros(len(self.rows))
        # "Near" widens as points add up: in many dimensions each row would need its own.
        while len(far := np.flatnonzero(best < np.exp(-min(1 + len(points) / 32, 100)))):
            new = np.unique(self.modes[self.rng.choice(far, 4 + len(points) // 4)], axis=0)
            best[far] = np.maximum(best[far], self._values_at(new, self.rows.X[far]).max(axis=1))
            points = np.concatenate([points, new])
        return self._components(points, np.zeros_like(points))

    def _find_minima(self, current: Weighed) -> tuple[Array, Array]:
        """Local minima of `g`, from each atom and from the best of the points around them."""
        assert isinstance(current.components, BasisComponents)
        atoms = current.components.basis.places
        # −J' is a row's weight over its likelihood, so it is large where a new atom would help.
        need = -current.slope
        odds = (need / need.sum() + self.rows.shares) / 2
        modes = self.modes[self.rng.choice(len(odds), SCANNED_MODES + len(atoms), p=odds)]
        nearest = atoms[self._distances(modes, atoms).argmin(axis=1)]
        points = nearest + self.rng.random((len(modes), 1)) ** 0.5 * (modes - nearest)
        # A row with a very sharp likelihood is helped only at its own mode.
        worst_fitted = self.modes[np.argsort(-need)[: SCANNED_MODES // 2]]
        points = np.unique(np.concatenate([atoms, points, worst_fitted]), axis=0)
        values = self._gradient(current, points)
        around = np.argsort(self._distances(points, points), axis=1)[:, : 1 + 2 * len(self.span)]
        minima = values <= values[around].min(axis=1)
        steps = np.abs((points[around[:, -1]] - points) / self.span).max(axis=1) / 2
        points, values, steps = points[minima], values[minima], steps[minima]
        for _ in range(REFINEMENTS):
            points, values, steps = self._refine(current, points, values, steps)
        return points, values

    def _gradient(self, current: Weighed, points: Array) -> Array:
        """Summed over blocks of rows, so that what a kernel needs of a row is found only once."""
        flat = self.space.to_values(points.reshape(-1, points.shape[-1]))
        X, slope = current.rows.X, current.slope

        def total(rows: slice) -> Array:
            own = blocks(len(flat), rows.stop - rows.start, BLOCK_ENTRIES)
            parts = [slope[rows] @ self.model.evaluate(flat[some], X[rows]) for some in own]
            return np.concatenate(parts)

        sums = thread_map(total, blocks(len(X), 1, 2048), self.n_jobs)
        return np.asarray(sum(sums)).reshape(points.shape[:-1])

    def _distances(self, points: Array, others: Array) -> Array:
        return np.asarray(cdist(points / self.span, others / self.span))
