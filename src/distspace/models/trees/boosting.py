"""Soft trees, grown one after another on the gradient of the loss."""

from itertools import cycle
from typing import Any

import numpy as np

from distspace.models.tabular.targets import Targets
from distspace.models.trees.components import SoftTrees, add_trees, leaf_sums
from distspace.models.trees.histograms import SplitSettings, fill_bins
from distspace.models.trees.monotone import MonotoneTrees, order_leaves
from distspace.models.trees.splits import search_tree
from distspace.support.arrays import Array
from distspace.support.compiled import kernel
from distspace.support.products import padded

REBIN_EVERY = 32  # trees between shifts of the bins' edges
TREE_COLUMN_SHARE = 0.7
SOFTNESS_BONUS = 1.1
LARGEST_STEP = 4.0  # a Newton step on a nearly flat loss would overshoot


class Booster:
    """One fold's trees so far. On a tall table they take turns over batches of its rows."""

    def __init__(
        self, model: Any, features: Array, targets: Targets, rng: np.random.Generator, signs: Array
    ) -> None:
        self.model, self.rng, self.signs = model, rng, signs
        (width, rows), outputs = features.shape, targets.offset.size
        kind = MonotoneTrees if signs.any() else SoftTrees
        self.trees = kind.blank(width, model.max_trees, model.leaves, outputs)
        lanes, count = 2 if outputs == 1 else 4, -(-rows // model.batch_rows)
        spans = [slice(first, None, count) for first in range(count)]
        self.batches = [_Batch(features[:, span], targets.take(span), lanes) for span in spans]
        self.turns = cycle(self.batches)
        columns = max(min(width, 6), min(round(TREE_COLUMN_SHARE * width), 48 + width // 16))
        self.workspace = (
            np.empty((model.leaves, columns, model.bins, lanes), np.float32),
            rng.triangular(-1, 0, 1, 4096).astype(np.float32),
            rng.integers(2**63, size=1, dtype=np.uint64),
            signs,
        )
        unit, shares = targets.unit_curvature(), (model.subsample, model.column_share)
        self.search = SplitSettings(
            model.l2 * unit, unit, *shares, model.gain_noise, SOFTNESS_BONUS, model.symmetric
        )

    def add(self, first: int, count: int) -> None:
        loss, trees = self.batches[0].targets.loss, self.trees
        # The quadratic model of any other loss is soon out of date.
        run = count if loss.quadratic and len(self.batches) == 1 else 2 - count % 2
        run = 1 if self.signs.any() else run
        largest = np.inf if loss.of_residual else LARGEST_STEP
        for start in range(first, first + count, run):
            batch = next(self.turns)
            batch.catch_up(trees, start)
            if start >= batch.rebin_at:
                batch.rebin_at = start + REBIN_EVERY * len(self.batches)
                batch.shift = self.rng.random()
                fill_bins(batch.bins, batch.features, self.model.bins, batch.shift)
            search = self.search._replace(bin_shift=batch.shift)
            workspace = batch.bins, batch.moments, *self.workspace
            arrays = batch.features, batch.derivatives, self._blends(run), workspace
            rate = self.model.learning_rate
            change = _boost(trees.splits, trees.values, start, *arrays, search, rate, largest)
            if self.signs.any() and self.signs[trees.features[start]].any():
                self._make_monotone(start, batch)  # which then catches up with the new values
            else:
                batch.scores += change
                batch.trees_seen = start + run

    def _make_monotone(self, tree: int, batch: "_Batch") -> None:
        splits, values = self.trees.splits, self.trees.values[tree]
        curvatures = batch.derivatives[len(values) :]
        mass = leaf_sums(splits, tree, batch.features, curvatures) + self.search.ridge
        order_leaves(splits, tree, self.signs, self.model.symmetric, values, mass)

    def _blends(self, count: int) -> Array:
        """Many outputs share a tree, which is searched for on three random blends of them."""
        outputs = self.trees.outputs
        if outputs <= 3:
            return np.eye(outputs, dtype=np.float32)[None].repeat(count, axis=0)
        return self.rng.standard_normal((count, 3, outputs), np.float32)


class _Batch:
    """Some rows, with their scores and derivatives under the trees that they have seen."""

    def __init__(self, features: Array, targets: Targets, lanes: int) -> None:
        self.features, self.targets = padded(features), targets
        self.scores = padded(targets.zero_scores())
        self.derivatives = np.vstack([self.scores, self.scores])
        self.bins = np.empty(features.shape[::-1], np.uint8)
        self.moments = np.zeros((len(targets), lanes), np.float32)
        self.trees_seen, self.rebin_at, self.shift = 0, 0, 0.0

    def catch_up(self, trees: SoftTrees, count: int) -> None:
        if count > self.trees_seen:
            ones = np.ones(count - self.trees_seen, np.float32)
            add_trees(trees.splits, trees.values, self.trees_seen, ones, self.features, self.scores)
        outputs, rows = len(self.scores), len(self.targets)
        self.derivatives[:outputs, :rows] = self.targets.gradient(self.scores[:, :rows])
        self.derivatives[outputs:, :rows] = self.targets.curvature(self.scores[:, :rows])


@kernel
def _boost(
    splits: tuple[Array, ...],
    values: Array,
    first: int,
    features: Array,
    derivatives: Array,
    blends: Array,
    workspace: tuple[Array, ...],
    search: SplitSettings,
    rate: float,
    largest: float,
) -> Array:
    """Grow a tree for each of `blends` on the loss's quadratic model; return the scores' change.

    `derivatives` holds each output's gradient, then each one's curvature. A leaf's value is the
    Newton step `−Σ share·g / (Σ share·h + λ)`.
    """
    bins, moments, histograms, shifts, state, signs = workspace
    outputs, rows = len(derivatives) // 2, features.shape[1]
    total, change = np.zeros((outputs, rows), np.float32), np.zeros((outputs, rows), np.float32)
    blended, one = np.zeros(rows, np.float32), np.ones(1, np.float32)
    for tree in range(first, first + len(blends)):
        for lane in range(0 if tree == first else 1, blends.shape[1] + 1):
            for output in range(outputs):
                source = output if lane else outputs + output
                factor = blends[tree - first, lane - 1, output] if lane else np.float32(1 / outputs)
                for i in range(rows):
                    blended[i] += factor * derivatives[source, i]
            for i in range(len(moments)):
                moments[i, lane], blended[i] = blended[i], 0
        search_tree(splits, tree, features, bins, moments, search, histograms, shifts, state, signs)
        sums = leaf_sums(splits, tree, features, derivatives)
        for output in range(outputs):
            for leaf in range(values.shape[2]):
                step = -sums[output, leaf] / (sums[outputs + output, leaf] + search.ridge)
                values[tree, output, leaf] = rate * min(max(step, -largest), largest)
        add_trees(splits, values, tree, one, features, change)
        for output in range(outputs):
            for i in range(rows):
                derivatives[output, i] += derivatives[outputs + output, i] * change[output, i]
                total[output, i] += change[output, i]
                change[output, i] = 0
    return total
