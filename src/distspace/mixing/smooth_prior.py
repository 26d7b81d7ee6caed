"""A prior of Gaussian components, and each row's posterior under it, axis by axis."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from distspace.mixing.cells import MOST_NODES, TINY, Cells, place_nodes, within
from distspace.mixing.kernels import Kernel
from distspace.support.arrays import Array, blocks, require_array, require_simplex
from distspace.support.stored import stored
from distspace.support.threads import thread_map

COARSE = 0.2  # a row with more of its posterior than this in one cell gets finer cells
MOST_ZOOMS = 20
BLOCK_ENTRIES = 1 << 16

# Two figures a row, (N, 2), from the cells' edges and the rows' probabilities of the cells.
Figures = Callable[[Array, Array], Array]


@stored("mixing/smooth")
@dataclass(frozen=True, eq=False)
class SmoothPrior:
    """`centres` and `widths` are (n, p), in decades along a logarithmic axis.

    It keeps to the kernel's bounds if it is `bounded`, and else only to the kernel's domain.
    """

    centres: Array
    widths: Array
    weights: Array
    bounded: bool

    def __post_init__(self) -> None:
        require_array("centres", self.centres, np.float64, (None, None))
        require_array("widths", self.widths, np.float64, self.centres.shape)
        require_simplex("weights", self.weights, len(self.centres))
        if not (self.widths > 0).all():
            raise ValueError("a smooth prior's widths must be positive")

    def marginal(self, kernel: Kernel, axis: int) -> tuple[Array, Array]:
        """Values along `axis` that span the prior's bulk, and its density there."""
        box, centres, widths = kernel.limits(self.bounded), self.centres, self.widths
        own = centres[:-1, axis], widths[:-1, axis]  # the last is very wide, and very light
        nodes = np.unique(place_nodes(*own, MOST_NODES[1]).clip(*box[axis]))
        cells = Cells(kernel, box, (axis,), (nodes,))
        density = self.weights @ cells.masses(centres, widths) / np.diff(cells.edges[0])
        return cells.values[1:-1, 0], density[1:-1]

    def intervals(self, kernel: Kernel, atoms: Array, X: Array, tails: Array) -> Array:
        """Each row's quantiles at the two `tails`, of shape (N, 2, p)."""
        ends = self._describe(kernel, atoms, X, partial(_quantiles, tails))
        return kernel.space.to_values(ends) if self.bounded else ends

    def sign_probabilities(self, kernel: Kernel, atoms: Array, X: Array) -> Array:
        """Each row's `P(w ≤ 0)` and `P(w ≥ 0)`, of shape (N, 2, p)."""
        return self._describe(kernel, atoms, X, _signs)

    def _describe(self, kernel: Kernel, atoms: Array, X: Array, figures: Figures) -> Array:
        grids = [self._make_cells(kernel, axes, atoms, X) for axes in kernel.factors]
        # Given a component the factors are independent, so the others only reweigh the components.
        evidence = [
            np.log(integrate(cells, X, self.centres, self.widths) + TINY)
            for cells in grids
            if len(grids) > 1
        ]
        found, total = [], sum(evidence)
        for place, cells in enumerate(grids):
            weights = self.weights[None]
            if evidence:
                others = total - evidence[place]
                weights = weights * np.exp(others - others.max(axis=1, keepdims=True))
            found.append(self._zoom(cells, X, weights, figures, MOST_ZOOMS))
        return np.concatenate(found, axis=2)

    def _make_cells(self, kernel: Kernel, axes: tuple[int, ...], atoms: Array, X: Array) -> Cells:
        box, nodes = kernel.limits(self.bounded), []
        for axis in axes:
            spread = self.widths[:, axis] > TINY
            centres, widths = self.centres[spread, axis], self.widths[spread, axis]
            own = place_nodes(centres, widths, MOST_NODES[len(axes)])
            # Atoms explain the fitted rows, however narrow a likelihood is.
            others = [atoms[:, axis]] if len(axes) == 1 else []
            if self.bounded:
                others.append(box[axis])
            else:  # reach past any row that lies beyond the prior
                far = np.abs(kernel.rough_modes(X)[:, axis] - centres[0]).max()
                reach = np.ptp(own) * 2.0 ** np.arange(np.log2(8 * far / np.ptp(own) + TINY))
                others += [centres[0] - reach, centres[0] + reach]
            if not spread.all():
                others.append(np.array([-TINY, 0, TINY]))
            nodes.append(within(np.concatenate([own, *others]), *box[axis]))
        return Cells(kernel, box, axes, tuple(nodes))

    def _zoom(self, cells: Cells, X: Array, weights: Array, figures: Figures, zooms: int) -> Array:
        """`figures` for rows whose components have these `weights`, (N, n) or (1, n)."""
        masses, shape = cells.masses(self.centres, self.widths), [*map(len, cells.nodes)]
        shared = weights @ masses if len(weights) == 1 else None
        # A cell of no width cannot be split.
        wide = [np.diff(e) > 4 * (np.spacing(np.abs(e[1:])) + TINY) for e in cells.edges]

        def of_block(rows: slice) -> tuple[Array, Array]:
            joint = cells.likelihoods(X[rows])
            joint *= weights[rows] @ masses if shared is None else shared
            for row in X[rows][(totals := joint.sum(axis=1)) == 0]:
                raise ValueError(f"the row {row.tolist()} has zero likelihood, so no posterior")
            joint = np.divide(joint, totals[:, None], out=joint).reshape(-1, *shape)
            found, crowded = [], []
            for place, edges in enumerate(cells.edges):
                others = tuple(1 + k for k in range(len(shape)) if k != place)
                along = joint.sum(axis=others) if others else joint
                found.append(figures(edges, along))
                best = (along := along * wide[place]).argmax(axis=1)
                crowded.append(np.where(along[np.arange(len(best)), best] > COARSE, best, -1))
            return np.stack(found, axis=2), np.column_stack(crowded)

        parts = blocks(len(X), masses.shape[1], BLOCK_ENTRIES)
        results = thread_map(of_block, parts, cells.kernel.n_jobs)
        found, crowded = map(np.concatenate, zip(*results, strict=True))
        coarse = np.flatnonzero((crowded >= 0).any(axis=1) & (zooms > 0))
        for best in np.unique(crowded[coarse], axis=0):
            rows = coarse[(crowded[coarse] == best).all(axis=1)]
            own = weights[rows] if shared is None else weights
            found[rows] = self._zoom(_split(cells, best, X[rows]), X[rows], own, figures, zooms - 1)
        return np.asarray(found)


def integrate(cells: Cells, X: Array, centres: Array, widths: Array) -> Array:
    """The factor's likelihood of each row under each component, but for a constant a row."""
    masses = cells.masses(centres, widths).T
    parts = blocks(len(X), len(masses), 4 * BLOCK_ENTRIES)
    return np.concatenate([cells.likelihoods(X[rows]) @ masses for rows in parts])


def _split(cells: Cells, best: Array, X: Array) -> Cells:
    """The cells that these rows can lie in, finer around each axis's node `best`, unless −1."""
    parts = blocks(len(X), len(cells.values), BLOCK_ENTRIES)
    possible = np.any([(cells.likelihoods(X[rows]) > 1e-60).any(axis=0) for rows in parts], axis=0)
    places = np.nonzero(possible.reshape([*map(len, cells.nodes)]))
    nodes, (reach, pieces) = [], (6, 8) if len(best) == 1 else (3, 3)
    for own, seen, node in zip(cells.nodes, places, best, strict=True):
        near = own[max(node - reach, 0) : node + reach + 1] if node >= 0 else own[:0]
        finer = np.linspace(near[:-1], near[1:], pieces, endpoint=False)
        kept = own[max(seen.min() - 2, 0) : seen.max() + 3]
        nodes.append(np.union1d(kept, finer[:, np.diff(near) > 4 * TINY]))
    return replace(cells, nodes=tuple(nodes))


def _quantiles(tails: Array, edges: Array, probabilities: Array) -> Array:
    below, rows = np.cumsum(probabilities, axis=1), np.arange(len(probabilities))[:, None]
    cell = np.column_stack([(below >= tail * below[:, -1:]).argmax(axis=1) for tail in tails])
    rest = np.clip((below[rows, cell] - tails) / probabilities[rows, cell], 0, 1)
    low, high = edges[cell], edges[cell + 1]
    # The cell on a bound gives that bound exactly.
    on_bound = np.where(cell == 0, low, high)
    inside = high - rest * (high - low)
    return np.asarray(np.where(np.nextafter(low, high) == high, on_bound, inside))


def _signs(edges: Array, probabilities: Array) -> Array:
    return np.asarray(probabilities @ np.column_stack([edges[1:] <= TINY, edges[:-1] >= -TINY]))
