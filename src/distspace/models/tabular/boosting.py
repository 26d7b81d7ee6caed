"""Soft trees, grown one after another on the gradient of the loss."""

from dataclasses import dataclass

import numpy as np

from distspace.models.tabular.family import Family, Fold, Path
from distspace.models.tabular.products import padded
from distspace.models.tabular.soft_trees import SoftTrees, add_trees, leaf_sums
from distspace.models.tabular.tree_search import Search, fill_bins, search_tree
from distspace.support.arrays import Array
from distspace.support.compiled import kernel

FIRST_STAGE = 16  # trees; each later stage has twice as many
CHECK_EVERY = 8  # trees between looks at the held-out loss
REBIN_EVERY = 32  # trees between shifts of the bins' edges
GAIN_NOISE, SOFTNESS_BONUS = 0.7, 1.1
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
    rate: float = 0.1
    most_trees: int = 1024
    bins: int = 64
    ridge: float = 3.0  # in rows of the starting curvature
    row_share: float = 0.8
    tree_column_share: float = 0.7
    column_share: float = 0.6
    patience: float = 0.25  # stop when this share of the trees has gained less than `least_gain`
    least_gain: float = 1e-3

    name = "trees"
    smooth = False

    def grow(self, fold: Fold) -> TreePath:
        grower = _Grower(self, fold)
        held_features, padded_held = (
            padded(fold.held_features),
            padded(fold.held_targets.zero_scores()),
        )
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
    """One fold's trees so far, and the scores that they give its rows."""

    def __init__(self, family: TreeFamily, fold: Fold) -> None:
        self.family, self.fold = family, fold
        self.features, self.scores = padded(fold.features), padded(fold.targets.zero_scores())
        (width, rows), outputs = fold.features.shape, len(self.scores)
        self.trees = SoftTrees.blank(width, family.most_trees, family.leaves, outputs)
        self.derivatives = np.zeros((2 * outputs, self.scores.shape[1]), np.float32)
        lanes = 2 if outputs == 1 else 4
        columns = max(min(width, 6), min(round(family.tree_column_share * width), 48 + width // 16))
        self.workspace = (
            np.empty((rows, width), np.uint8),
            np.zeros((rows, lanes), np.float32),
            np.empty((family.leaves, columns, family.bins, lanes), np.float32),
            fold.rng.triangular(-1, 0, 1, 4096).astype(np.float32),
            fold.rng.integers(2**63, size=1, dtype=np.uint64),
        )
        unit = fold.targets.unit_curvature()
        shares = family.row_share, family.column_share
        self.search = Search(family.ridge * unit, unit, *shares, GAIN_NOISE, SOFTNESS_BONUS)

    def add(self, first: int, count: int) -> None:
        targets, outputs = self.fold.targets, len(self.scores)
        scores, trees = self.scores[:, : len(targets)], self.trees
        if first % REBIN_EVERY == 0:
            self.search = self.search._replace(bin_shift=self.fold.rng.random())
            fill_bins(self.workspace[0], self.features, self.family.bins, self.search.bin_shift)
        # The quadratic model of any other loss is soon out of date.
        run = count if targets.loss.quadratic and scores.size < 200_000 else 2 - count % 2
        largest = np.inf if targets.loss.of_residual else LARGEST_STEP
        for start in range(first, first + count, run):
            self.derivatives[:outputs, : len(targets)] = targets.gradient(scores)
            self.derivatives[outputs:, : len(targets)] = targets.curvature(scores)
            # Many outputs share a tree, which is searched for on three random blends of them.
            blends = np.tile(np.eye(min(outputs, 3), outputs, dtype=np.float32), (run, 1, 1))
            if outputs > 3:
                blends = self.fold.rng.standard_normal(blends.shape, np.float32)
            arrays = self.features, self.derivatives, blends, self.workspace
            settings = self.search, self.family.rate, largest
            self.scores += _boost(trees.splits, trees.values, start, *arrays, *settings)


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
