"""Move centres and scales to lower the loss: damped Newton steps from finite differences."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from distspace.basis import Basis
from distspace.models.rows import Weighed
from distspace.models.scaling import ScaledWeighed
from distspace.models.search import Reweigh
from distspace.support.arrays import Array, per_row

if TYPE_CHECKING:
    from distspace.models.bounded.components import BasisComponents

MOST_COORDINATES = 384
MOST_ENTRIES = 1 << 24
FINITE_STEP = 1e-4
MIN_SCALE = 1e-4  # a scale's floor, as a share of its axis
MERGE_DISTANCE = 1e-3


def slide_components(
    current: Weighed, reweigh: Reweigh, rng: np.random.Generator, steps: int
) -> Weighed:
    """`current` after at most `steps` steps, each followed by an exact solve for the weights."""
    damping = 1e-4
    for _ in range(steps):
        system = _NewtonSystem(current, rng)
        for _ in range(4):
            trial = reweigh(system.step(damping), current.weights).pruned()
            if trial.loss < current.loss:
                break
            damping *= 30
        else:
            break
        gain, current, damping = current.loss - trial.loss, trial, damping / 10
        if gain < 1e-8 * abs(current.loss):
            break
    return _merge_neighbours(current, reweigh)


class _NewtonSystem:
    """A quadratic model of the loss in some centres and scales, with the weights free too."""

    def __init__(self, current: Weighed, rng: np.random.Generator) -> None:
        self.components = cast("BasisComponents", current.components)
        basis = self.components.basis
        box, span = basis.space.box, basis.space.span
        self.values = np.stack([basis.places, basis.scales])
        chosen = np.argwhere(self.components.movable)
        most = np.clip(MOST_ENTRIES // current.prediction.size, 8, MOST_COORDINATES)
        if len(chosen) > most:  # too many: move all the coordinates of a random few components
            chosen = chosen[np.argsort(rng.permutation(len(basis))[chosen[:, 1]])[:most]]
        self.kind, self.owner, self.axis = chosen.T
        self.low = np.stack([box[:, 0], MIN_SCALE * span])[self.kind, self.axis]
        self.high = np.stack([box[:, 1], span])[self.kind, self.axis]
        self.start = self.values[self.kind, self.owner, self.axis]
        self.unit = np.clip(np.abs(self.start), 1e-2 * span[self.axis], span[self.axis])

        first, curvature = self._derivatives(current)
        weights = current.weights[self.owner]
        heaviest = current.weights.argmax()
        exchanges = np.delete(current.columns, heaviest, axis=1) - current.columns[:, [heaviest]]
        directions = np.concatenate([first, exchanges], axis=1)
        if isinstance(current, ScaledWeighed):
            directions = np.concatenate([directions, current.free_directions], axis=1)
            weights = weights * current.total
        whitened = current.rows.whitened(current.prediction, directions)
        self.hessian, self.gradient = whitened.T @ whitened, current.gradient(directions)
        # The unknowns are weight × displacement. Add each column's second derivative, if positive.
        moves = np.arange(len(weights))
        self.hessian[moves, moves] += np.maximum(curvature, 0) / weights
        self.weights = weights

    def _derivatives(self, current: Weighed) -> tuple[Array, Array]:
        """Each column's derivative in its coordinate, and `g`'s second, from two inner points."""
        h, basis = FINITE_STEP * self.unit, self.components.basis
        up = np.where(self.start + h > self.high, -2.0, 1.0)
        down = np.where(self.start - h < self.low, 2.0, -1.0)
        own, parts, curvature = current.columns.take(self.owner, axis=1), [], np.zeros(len(h))
        # The parabola through the rises r(a) and r(b) has, at zero, the sums over both orders of
        # −b·r(a)/(a(a − b)) as its slope and 2·r(a)/(a(a − b)) as its curvature.
        for a, b in ((up, down), (down, up)):
            values = self.values[:, self.owner]
            values[self.kind, np.arange(len(h)), self.axis] += a * h
            moved = _move(basis, *values, kinds=basis.kinds[self.owner])
            rise = replace(self.components, basis=moved).columns(current.rows.X) - own
            curvature += 2 * current.gradient(rise) / (a * (a - b) * FINITE_STEP**2)
            rise *= per_row(-b / (a * (a - b) * FINITE_STEP), own[0])
            parts.append(rise)
        return np.add(parts[0], parts[1], out=own), curvature

    def step(self, damping: float) -> "BasisComponents":
        """The components after one step. A coordinate that pushes against its bound stays."""
        count = len(self.start)
        push = self.gradient[:count]
        free = np.diag(self.hessian) > 0
        free[:count] &= np.where(push > 0, self.start > self.low, self.start < self.high)
        root = np.sqrt(np.diag(self.hessian)[free])
        ridge = np.where(np.flatnonzero(free) < count, damping, 0) + 1e-12
        scaled = self.hessian[np.ix_(free, free)] / root / root[:, None] + np.diag(ridge)
        step = np.zeros(len(free))
        step[free] = np.linalg.solve(scaled, -self.gradient[free] / root) / root
        values = self.values.copy()
        # Limit the step: a component of small weight would otherwise overshoot.
        reach = np.where(self.kind, self.start * 0.75, (self.high - self.low) / 4)
        shift = np.clip(step[:count] / self.weights * self.unit, -reach, reach)
        values[self.kind, self.owner, self.axis] = np.clip(self.start + shift, self.low, self.high)
        return replace(self.components, basis=_move(self.components.basis, *values))


def _move(basis: Basis, places: Array, scales: Array, **others: Any) -> Basis:
    return replace(basis, centres=basis.space.to_values(places), scales=scales, **others)


def _merge_neighbours(current: Weighed, reweigh: Reweigh) -> Weighed:
    """Merge components that nearly coincide, unless that raises the loss."""
    components = cast("BasisComponents", current.components)
    basis = components.basis
    values = np.stack([basis.places, basis.scales], axis=1)
    places = (values / basis.space.span).reshape(len(basis), -1)
    leaders = np.array(
        [(np.abs(places - place).max(axis=1) < MERGE_DISTANCE).argmax() for place in places]
    )
    kept, group = np.unique(leaders, return_inverse=True)
    if len(kept) == len(basis):
        return current
    shares = (group == np.arange(len(kept))[:, None]) * current.weights
    weights = shares.sum(axis=1)
    merged = np.tensordot(shares / weights[:, None], values, axes=1).swapaxes(0, 1)
    basis = _move(basis, *merged, kinds=basis.kinds[kept])
    trial = reweigh(replace(components, basis=basis), weights).pruned()
    return trial if trial.loss <= current.loss + 1e-8 * abs(current.loss) else current
