"""Soft trees, grown one after another on the gradient of the loss."""

from dataclasses import dataclass

import numpy as np

from distspace.models.tabular.family import Family, Fold, Path, padded
from distspace.models.tabular.soft_trees import SoftTrees, add_trees, leaf_sums
from distspace.models.tabular.tree_search import Search, search_tree
from distspace.support.arrays import Array

FIRST_STAGE = 16  # trees; each later stage has twice as many
CHECK_EVERY = 8  # trees between looks at the held-out loss
CURVATURE_EVERY = 2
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
    ridge: float = 3.0  # this and the next in rows of the starting curvature
    least_rows: float = 1.0
    row_share: float = 0.8
    tree_column_share: float = 0.7
    column_share: float = 0.6
    gain_noise: float = 0.7
    softness_bonus: float = 1.1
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
        while True:
            added = min(CHECK_EVERY, self.most_trees - count)
            for tree in range(count, count + added):
                grower.add(tree)
            trees, ones = grower.trees, np.ones(added, np.float32)
            add_trees(trees.splits, trees.values, count, ones, held_features, padded_held)
            count += added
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
        outputs, rows = fold.targets.offset.size, len(fold.targets)
        self.features, self.scores = padded(fold.features), padded(fold.targets.zero_scores())
        self.derivatives = np.zeros((2 * outputs, self.scores.shape[1]), np.float32)
        self.gradient, self.curvature = np.split(self.derivatives[:, :rows], 2)
        width = len(fold.features)
        self.trees = SoftTrees.blank(width, family.most_trees, family.leaves, outputs)
        self.bins = np.empty((rows, width), np.uint8)
        for column, values in enumerate(fold.features):
            self.bins[:, column] = np.clip(values * family.bins, 0, family.bins - 1)
        self.curvature[:] = fold.targets.curvature(self.scores[:, :rows])
        self.unit = float(self.curvature.mean()) + 1e-12
        self.moments = np.zeros((rows, 2 if outputs == 1 else 4), np.float32)
        columns = max(min(width, 6), min(round(family.tree_column_share * width), 48 + width // 16))
        shape = (family.leaves, columns, family.bins, self.moments.shape[1])
        self.histograms = np.empty(shape, np.float32)
        self.shifts = fold.rng.triangular(-1, 0, 1, 4096).astype(np.float32)
        self.state = fold.rng.integers(2**63, size=1, dtype=np.uint64)
        self.search = Search(
            family.ridge * self.unit,
            family.least_rows * self.unit,
            family.row_share,
            family.column_share,
            family.gain_noise,
            family.softness_bonus,
        )

    def add(self, tree: int) -> None:
        targets, features, splits = self.fold.targets, self.features, self.trees.splits
        scores = self.scores[:, : len(targets)]
        self.gradient[:] = targets.gradient(scores)
        if not targets.loss.quadratic and tree % CURVATURE_EVERY == 0:
            self.curvature[:] = targets.curvature(scores)
        self._set_moments(self.gradient)
        scratch = (self.histograms, self.shifts, self.state)
        search_tree(splits, tree, features, self.bins, self.moments, self.search, *scratch)
        sums = leaf_sums(splits, tree, features, self.derivatives)
        step = -sums[: len(scores)] / (sums[len(scores) :] + self.search.ridge)
        if not targets.loss.of_residual:
            step = step.clip(-LARGEST_STEP, LARGEST_STEP)
        self.trees.values[tree] = self.family.rate * step
        add_trees(splits, self.trees.values, tree, np.ones(1, np.float32), features, self.scores)

    def _set_moments(self, gradient: Array) -> None:
        """Many outputs share a tree, which is searched for on three random blends of them."""
        outputs = len(gradient)
        if outputs > 3:
            gradient = self.fold.rng.standard_normal((3, outputs), np.float32) @ gradient
        self.moments[:, 0] = self.curvature[0] if outputs == 1 else self.curvature.mean(axis=0)
        self.moments[:, 1 : 1 + len(gradient)] = gradient.T
