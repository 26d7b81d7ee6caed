"""Histograms of the target, as components of a mixture."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from distspace.models.components import Components
from distspace.models.neighbours.forest import add_histograms, find_leaves, sum_leaves
from distspace.support.arrays import Array, require_array, require_indices
from distspace.support.stored import stored


@dataclass(frozen=True)
class Located:
    """Rows with a `centre` and a `scale` each, and their `features`, (F, N) float32.

    Rows to train on also have the targets of the fixed bins, `y`, and of the relative ones, `z`.
    Mass beyond their `ends` counts as lying on them.
    """

    features: Array
    centre: Array
    scale: Array
    y: Array | None = None
    z: Array | None = None
    ends: Array | None = None

    def __getitem__(self, rows: Array | slice) -> "Located":
        y, z = (None if own is None else own[rows] for own in (self.y, self.z))
        features = np.ascontiguousarray(self.features[:, rows])
        return Located(features, self.centre[rows], self.scale[rows], y, z, self.ends)


@stored("table/bins")
@dataclass(frozen=True, eq=False)
class Bins:
    """Bins of `y`, or if `relative` of `z = (y − centre)/scale`. One of no width is a point mass.

    Shares `p` of the rows stand for the histogram `p @ smoothing`, which is uniform in each bin.
    """

    edges: Array
    relative: bool
    smoothing: Array | None = None

    def __post_init__(self) -> None:
        require_array("edges", self.edges, np.float64, (None,))
        if not 1 < len(self.edges) <= 256 or (np.diff(self.edges) < 0).any():
            raise ValueError("bins need from 2 to 256 edges, in order")
        if self.smoothing is not None:
            require_array("smoothing", self.smoothing, np.float64, (len(self),) * 2)

    def __len__(self) -> int:
        return len(self.edges) - 1

    def locate(self, values: Array) -> Array:
        """The bin of each value."""
        first, after = (np.searchsorted(self.edges, values, side) for side in ("left", "right"))
        return np.where(after - first > 1, first, after - 1).clip(0, len(self) - 1).astype(np.uint8)

    def cumulate(self, histograms: Array) -> Array:
        """The distribution function at each edge, (N, bins + 1)."""
        sums = np.zeros((len(histograms), len(self.edges)))
        np.cumsum(histograms, axis=1, dtype=np.float64, out=sums[:, 1:])
        return sums


@stored("table/histograms")
@dataclass(frozen=True, eq=False)
class Histograms(Components):
    """One forest. Each component shrinks a node's histogram to its parent's by one of `priors`.

    `u_w(x)` is the distribution function of `z` at the `thresholds`. A draw is an index.

    Attributes
    ----------
    leaves, targets, weights : ndarray
        For each training row: its leaf in each tree, its target's bin, and its weight.
    """

    bins: Bins
    thresholds: Array
    width: int
    children: Array  # (trees, nodes), and likewise the next two
    features: Array
    cuts: Array
    leaves: Array
    targets: Array
    weights: Array
    priors: Array
    _tables: dict[bytes, Array] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        require_array("children", self.children, np.uint16, (None, None))
        trees, nodes = shape = self.children.shape
        require_array("features", self.features, np.int32, shape)
        require_array("cuts", self.cuts, np.float32, shape)
        require_array("targets", self.targets, np.uint8, (None,))
        require_array("leaves", self.leaves, np.uint16, (trees, len(self.targets)))
        require_array("weights", self.weights, np.float32, self.targets.shape)
        require_array("priors", self.priors, np.float64, (None,))
        require_indices("features", self.features, self.width)
        require_indices("leaves", self.leaves, nodes)
        require_indices("targets", self.targets, len(self.bins))
        # A child follows its parent, so that every descent ends.
        parents = self.children.nonzero()
        require_indices("children", self.children[parents], nodes - 1, parents[1] + 1)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_tables": {}}

    def __len__(self) -> int:
        return len(self.priors)

    def table(self, weights: Array) -> Array:
        """Each leaf's part of the mixture's histogram, (trees, nodes, bins)."""
        table = np.zeros((*self.children.shape, len(self.bins)), np.float32)
        for prior, weight in zip(
            self.priors.tolist(), (weights / len(table)).tolist(), strict=True
        ):
            for children, leaves, out in zip(self.children, self.leaves, table, strict=True):
                if weight:
                    add_histograms(children, leaves, self.targets, self.weights, prior, weight, out)
        smoothing = self.bins.smoothing
        return table if smoothing is None else np.asarray(table @ smoothing.astype(np.float32))

    def descend(self, X: Located) -> Array:
        if len(X.features) != self.width:
            raise ValueError(f"expected {self.width} features, not {len(X.features)}")
        return find_leaves(self.children, self.features, self.cuts, X.features)

    def add_to(self, histograms: Array, weights: Array, X: Located) -> None:
        """Add each row's histogram under `weights` to `histograms`, (N, bins) float32."""
        if (table := self._tables.get(key := weights.tobytes())) is None:
            self._tables.clear()  # a mixture always asks with the same weights
            table = self._tables[key] = self.table(weights)
        sum_leaves(table, self.descend(X), histograms)

    def at_thresholds(self, histograms: Array, X: Located) -> Array:
        """The distribution function of `z` that these histograms give, (N, thresholds)."""
        sums, edges = self.bins.cumulate(histograms), self.bins.edges
        targets = X.centre[:, None] + X.scale[:, None] * self.thresholds
        points = self.thresholds[None] if self.bins.relative else targets
        place = np.interp(points, edges, np.arange(len(edges)))
        low = place.astype(np.intp).clip(max=len(self.bins) - 1)
        below, above = (np.take_along_axis(sums, low + step, axis=1) for step in (0, 1))
        shares: Array = below + (place - low) * (above - below)
        if X.ends is not None:
            shares[targets < X.ends[0]], shares[targets >= X.ends[1]] = 0, 1
        return shares

    def mean(self, weights: Array, X: Located) -> Array:
        histograms = np.zeros((len(X.centre), len(self.bins)), np.float32)
        self.add_to(histograms, weights, X)
        return self.at_thresholds(histograms, X)

    def columns(self, X: Located) -> Array:
        return self.evaluate(np.arange(len(self)), X)

    def sample(self, indices: Array, rng: np.random.Generator) -> Array:
        return indices

    def evaluate(self, draws: Array, X: Located) -> Array:
        leaves, columns = self.descend(X), []
        for weights in np.eye(len(self))[draws]:
            histograms = np.zeros((len(X.centre), len(self.bins)), np.float32)
            sum_leaves(self.table(weights), leaves, histograms)
            columns.append(self.at_thresholds(histograms, X))
        return np.stack(columns, axis=1)

    def sum_of_draws(self, indices: Array, X: Located, rng: np.random.Generator) -> Array:
        return self.mean(np.bincount(indices, minlength=len(self)) * 1.0, X)

    def take(self, indices: Array) -> Self:
        return replace(self, priors=self.priors[indices])
