"""Soft trees, grown one after another on the gradient of the loss."""

from dataclasses import dataclass
from itertools import cycle

import numpy as np

from distspace.models.tabular.family import Family, Fold, Path, Targets
from distspace.models.tabular.histograms import Search, fill_bins
from distspace.models.tabular.products import padded
from distspace.models.tabular.soft_trees import SoftTrees, add_trees, leaf_sums
from distspace.models.tabular.tree_search import search_tree
from distspace.support.arrays import Array
from distspace.support.compiled import kernel

FIRST_STAGE = 16  # trees; each later stage has twice as many
CHECK_EVERY = 8  # trees between looks at the held-out loss
REBIN_EVERY = 32  # trees between shifts of the bins' edges
SOFTNESS_BONUS = 1.1
LARGEST_STEP = 4.0  # a Newton step on a nearly flat loss would overshoot


@dataclass
class TreePath(Path):
    trees: SoftTrees
    counts: list[int]  # trees in each stage

    def blend(self, stage_weights: Array) -> tuple[SoftTrees, Array]:
        # A tree's coefficient is the weight of the stages that hold it.
        coefficients = stage_weights @ (np.arange(len(self.trees)) < np.c_[self.counts])
        used = np.flatnonzero(coefficients)
        return self.trees.take(used), coefficients[used]


@dataclass(frozen=True)
class TreeFamily(Family):
    leaves: int = 32
    symmetric: bool = False  # each level has one split
    rate: float = 0.1
    most_trees: int = 1024
    bins: int = 64
    ridge: float = 3.0  # in rows of the starting curvature
    row_share: float = 0.8
    tree_column_share: float = 0.7
    column_share: float = 0.6
    gain_noise: float = 0.7
    batch_rows: int = 130_000
    patience: float = 0.25  # stop when this share of the trees has gained less than `least_gain`
    least_gain: float = 1e-3

    name = "trees"
    smooth = False

    def __post_init__(self) -> None:
        if self.symmetric and self.leaves.bit_count() != 1:
            raise ValueError(f"a symmetric tree cannot have {self.leaves} leaves")

    def grow(self, fold: Fold) -> TreePath:
        grower = _Grower(self, fold)
        held_features = padded(fold.held_features)
        padded_held = padded(fold.held_targets.zero_scores())
        held = padded_held[:, : len(fold.held_targets)]
        path = TreePath([], grower.trees, [])
        best_loss, best_count, count = np.inf, 0, 0
        trees = grower.trees
        while True:
            ones = np.ones(min(CHECK_EVERY, self.most_trees - count), np.float32)
            grower.add(count, len(ones))
            add_trees(trees.splits, trees.values, count, ones, held_features, padded_held)
            count += len(ones)
            loss = fold.held_targets.mean_loss(held)
            if loss < best_loss * (1 - self.least_gain):
                best_loss, best_count = loss, count
            stalled = count - best_count >= max(3 * CHECK_EVERY, self.patience * count)
            done = stalled or count == self.most_trees or fold.deadline.passed()
            if done or count == FIRST_STAGE << len(path.counts):
                path.counts.append(count)
                path.held_scores.append(held.copy())
            if done:
                path.trees = trees.take(np.arange(count))
                return path


class _Grower:
    """One fold's trees so far. On a tall table they take turns over batches of its rows."""

    def __init__(self, family: TreeFamily, fold: Fold) -> None:
        self.family, self.rng = family, fold.rng
        (width, rows), outputs = fold.features.shape, fold.targets.offset.size
        self.trees = SoftTrees.blank(width, family.most_trees, family.leaves, outputs)
        lanes, count = 2 if outputs == 1 else 4, -(-rows // family.batch_rows)
        spans = [slice(first, None, count) for first in range(count)]
        self.batches = [_Batch(fold.features[:, s], fold.targets.take(s), lanes) for s in spans]
        self.turns = cycle(self.batches)
        columns = max(min(width, 6), min(round(family.tree_column_share * width), 48 + width // 16))
        self.workspace = (
            np.empty((family.leaves, columns, family.bins, lanes), np.float32),
            fold.rng.triangular(-1, 0, 1, 4096).astype(np.float32),
            fold.rng.integers(2**63, size=1, dtype=np.uint64),
        )
        unit, shares = fold.targets.unit_curvature(), (family.row_share, family.column_share)
        self.search = Search(
            family.ridge * unit, unit, *shares, family.gain_noise, SOFTNESS_BONUS, family.symmetric
        )

    def add(self, first: int, count: int) -> None:
        loss, trees = self.batches[0].targets.loss, self.trees
        # The quadratic model of any other loss is soon out of date.
        run = count if loss.quadratic and len(self.batches) == 1 else 2 - count % 2
        largest = np.inf if loss.of_residual else LARGEST_STEP
        for start in range(first, first + count, run):
            batch = next(self.turns)
            batch.catch_up(trees, start)
            if start >= batch.rebin_at:
                batch.rebin_at = start + REBIN_EVERY * len(self.batches)
                batch.shift = self.rng.random()
                fill_bins(batch.bins, batch.features, self.family.bins, batch.shift)
            search = self.search._replace(bin_shift=batch.shift)
            workspace = batch.bins, batch.moments, *self.workspace
            arrays = batch.features, batch.derivatives, self._blends(run), workspace
            batch.scores += _boost(
                trees.splits, trees.values, start, *arrays, search, self.family.rate, largest
            )
            batch.trees_seen = start + run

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
    search: Search,
    rate: float,
    largest: float,
) -> Array:
    """Grow a tree for each of `blends` on the loss's quadratic model; return the scores' change.

    `derivatives` holds each output's gradient, then each one's curvature. A leaf's value is the
    Newton step `−Σ share·g / (Σ share·h + λ)`.
    """
    bins, moments, histograms, shifts, state = workspace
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
        search_tree(splits, tree, features, bins, moments, search, histograms, shifts, state)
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
