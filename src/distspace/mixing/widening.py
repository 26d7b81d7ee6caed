"""The smoothest prior that the data allow, as a mixture of Gaussians.

The maximum of the likelihood is discrete, so intervals under it are far too short. Instead:

1. Offer Gaussians of every width, with each one's likelihood multiplied by `width^power`. That is
   the same convex problem, and it prefers wide components. Take the power at which the
   log-likelihood falls an allowance below its maximum.
2. A component that rests on `m` rows cannot be known to be narrower than about `m^(−1/4)` standard
   errors. Widen it to that, so that a rare row is not shrunk towards itself.
3. Give one row's weight to a very wide component, for rows unlike any that were seen.
"""

import numpy as np
from scipy.special import softmax

from distspace.mixing.cells import MOST_NODES, TINY, Cells, place_nodes, within
from distspace.mixing.kernels import Kernel
from distspace.mixing.smooth_prior import SmoothPrior, integrate
from distspace.solver import solve_quietly
from distspace.support.arrays import Array, blocks
from distspace.support.roots import root_near

# In log-likelihood. The maximum owes more to chance the more it fitted, so each number adds to it.
ALLOWANCE, ALLOWANCE_A_NUMBER = 0.5, 0.25
LEAST_WIDTH = 1.5  # of a component that rests on one row, in standard errors
ATOM_WIDTHS = 0.05 * 2.0 ** np.arange(6)  # in standard errors
MOST_CENTRES = 48  # of one width, for each axis
MOST_ROWS = 10_000
NULL_ROWS = 9.0  # imagined rows that are exactly zero, as in ashr


class Widening:
    """The problem for rows `X` that stand for `weight` observations each, and their maximum."""

    def __init__(
        self, kernel: Kernel, X: Array, weight: Array, atoms: Array, shares: Array, bounded: bool
    ) -> None:
        self.kernel, self.bounded, self.box = kernel, bounded, kernel.limits(bounded)
        self.X, self.weight = _thin(X, weight)
        self.atoms = kernel.space.to_places(atoms)
        parts = blocks(len(self.X), len(atoms))
        logs = np.concatenate([kernel.log_likelihoods(atoms, self.X[rows]) for rows in parts])
        self.posterior = softmax(np.maximum(logs, -1e300) + np.log(shares), axis=1)
        self.errors = np.array([self._find_errors(atom) for atom in range(len(atoms))])
        self.span = np.ptp(self.atoms, axis=0) + 3 * self.errors.max(axis=0)
        self.middle = (self.atoms.min(axis=0) + self.atoms.max(axis=0)) / 2
        self.signed = (self.box[:, 0] < 0) & (self.box[:, 1] > 0)
        self.signed[list(kernel.log)] = False
        self.grids = [self._make_cells(axes) for axes in kernel.factors]

    def _find_errors(self, atom: int) -> Array:
        """How far, along each axis, the atom must move to cost each of its rows half a unit."""
        own, space = self.weight * self.posterior[:, atom], self.kernel.space
        rows = np.unique(np.searchsorted(np.cumsum(own), own.sum() * np.linspace(0.01, 0.99, 32)))
        centre, errors = self.atoms[atom], []
        for axis, span in enumerate(space.span):
            steps = span * 2.0 ** np.arange(-40, 1 if self.bounded else 40, 0.5)
            places = np.tile(centre, (1 + 2 * len(steps), 1))
            places[1:, axis] += np.append(steps, -steps)
            inside = (self.box[axis, 0] <= places[:, axis]) & (places[:, axis] <= self.box[axis, 1])
            places, inside = places.clip(*self.box.T), inside[1:].reshape(2, -1)
            values = space.to_values(places) if self.bounded else places
            logs = np.maximum(self.kernel.log_likelihoods(values, self.X[rows]), -1e300)
            falls = (logs[:, :1] - logs[:, 1:]).reshape(len(rows), 2, -1) * inside
            # The cap keeps one very sharp row from speaking for the rest.
            reached = np.minimum(falls.sum(axis=1), 3).mean(axis=0) >= inside.sum(axis=0) / 2
            errors.append(steps[reached.argmax()] if reached.any() else span)
        return np.array(errors)

    def _make_cells(self, axes: tuple[int, ...]) -> Cells:
        nodes = []
        for axis in axes:
            atoms, errors = self.atoms[:, axis], self.errors[:, axis]
            centres = np.r_[atoms, atoms, self.middle[axis]]
            widths = np.r_[0.7 * errors, 3 * errors, self.span[axis]]
            own = place_nodes(centres, widths, MOST_NODES[len(axes)] // (1 + (len(axes) == 1)))
            zero = [-TINY, 0, TINY] * int(self.signed[axis])
            nodes.append(within(np.r_[own, atoms if len(axes) == 1 else [], zero], *self.box[axis]))
        return Cells(self.kernel, self.box, axes, tuple(nodes))

    def _columns(self, centres: Array, widths: Array) -> Array:
        columns = np.ones((len(self.X), len(centres)))
        for cells in self.grids:
            columns *= integrate(cells, self.X, centres, widths)
            columns /= columns.max(axis=1, keepdims=True) + TINY
        return np.asarray(np.maximum(columns, 1e-100, out=columns))

    def _candidates(self) -> tuple[Array, Array]:
        """Narrow components at the atoms, and wider ones on lattices where the rows lie."""
        centres = [self.atoms] * len(ATOM_WIDTHS)
        widths = [self.errors * factor for factor in ATOM_WIDTHS]
        means, axes = self.posterior @ self.atoms, len(self.span)
        width = 0.4 * np.quantile(self.errors, 0.25, axis=0)
        while True:
            steps = np.round((means - self.middle) / (width / 2))
            places, owner = np.unique(steps, axis=0, return_inverse=True)
            kept = np.sort(
                np.argsort(-np.bincount(owner.ravel(), self.weight))[: MOST_CENTRES * axes]
            )
            centres.append(np.clip(self.middle + places[kept] * width / 2, *self.box.T))
            widths.append(np.tile(width, (len(kept), 1)))
            if (width >= self.span).all():
                return np.concatenate(centres), np.concatenate(widths)
            width = np.minimum(width * (1.3 if axes == 1 else 1.6), self.span)

    def find_prior(self) -> SmoothPrior:
        """The prior for intervals."""
        centres, widths = self._candidates()
        columns, count = self._columns(centres, widths), self.weight.sum()
        sizes = np.log(widths / widths.max(axis=0)).mean(axis=1)
        start: Array | None = None

        def solve(power: float) -> tuple[Array, float]:
            nonlocal start
            factors = np.exp(power * sizes)
            start = _maximise(columns * factors, self.weight, start, 0.02 / count)
            weights = start * factors / (start @ factors)
            return weights, float(self.weight @ np.log(columns @ weights))

        most = solve(0.0)[1]
        allowance = ALLOWANCE + ALLOWANCE_A_NUMBER * (self.atoms.size + len(self.atoms))
        seen = {}

        def excess(level: float) -> float:
            if level not in seen:
                seen[level] = solve(np.exp(level))
            return float(np.log(max((most - seen[level][1]) / allowance, 1e-2)))

        level = root_near(excess, -np.log(count) / 2, 1.0, -15, 2, 0.1)
        excess(level)
        weights = seen[level][0]
        used = np.flatnonzero(weights)
        centres, widths, weights = centres[used], widths[used], weights[used]
        nearest = (((centres[:, None] - self.atoms) / self.errors) ** 2).sum(axis=2).argmin(axis=1)
        errors = self.errors[nearest]
        near = np.exp(-(((centres[:, None] - centres) / errors[:, None]) ** 2).sum(axis=2) / 2)
        rests_on = np.maximum(count * near @ weights, 1)[:, None]
        widths = np.maximum(widths, LEAST_WIDTH * errors * rests_on**-0.25)
        return self._with_wide_component(centres, widths, weights)

    def find_null_prior(self, prior: SmoothPrior) -> SmoothPrior | None:
        """The prior for signs: `prior` or wider, with as many exact zeros as are plausible."""
        if not self.signed.any():
            return None
        centres = np.tile(prior.centres, (3, 1))
        widths = np.concatenate([prior.widths * factor for factor in (1, 1.5, 2.5)])
        # Each component again with one axis at zero, and with all of them.
        masks = np.vstack([np.diag(self.signed), self.signed, np.zeros_like(self.signed)])[:, None]
        both = np.concatenate([np.where(masks, 0, centres), np.where(masks, TINY / 100, widths)], 2)
        centres, widths = np.hsplit(np.unique(both.reshape(-1, both.shape[2]), axis=0), 2)
        columns = np.vstack([self._columns(centres, widths), (widths < TINY).mean(axis=1)])
        weights = _maximise(columns, np.append(self.weight, NULL_ROWS), None, 1e-8)
        used = np.flatnonzero(weights)
        return self._with_wide_component(centres[used], widths[used], weights[used])

    def _with_wide_component(self, centres: Array, widths: Array, weights: Array) -> SmoothPrior:
        weights = np.append(weights, 1 / self.weight.sum())
        parts = np.vstack([centres, self.middle]), np.vstack([widths, self.span])
        return SmoothPrior(*parts, weights / weights.sum(), self.bounded)


def _maximise(columns: Array, weight: Array, init: Array | None, tol: float) -> Array:
    return solve_quietly(
        columns, loss="log_score", sample_weight=weight, init=init, tol=tol, max_steps=100
    ).weights


def _thin(X: Array, weight: Array) -> tuple[Array, Array]:
    """A sample of many rows. It knows less than they do, so its prior errs on the smooth side."""
    if len(X) <= MOST_ROWS:
        return X, weight
    # Rows are drawn in proportion to their weights, and heavy ones are certain.
    odds = np.minimum(weight * MOST_ROWS / weight.sum(), 1)
    kept = np.random.default_rng(0).random(len(X)) < odds
    weight = weight[kept] / odds[kept]
    return X[kept], weight / weight.min()
