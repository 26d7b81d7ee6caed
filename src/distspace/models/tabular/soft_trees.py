"""Trees whose thresholds have hat distributions, so that the mean is a soft tree.

A tree starts with one leaf, number 0. Split `j` divides leaf `parents[j] ≤ j`: rows with
`x[features[j]] ≥ threshold` move to the new leaf `j + 1`. The threshold is drawn from a hat with
centre `t` and half-width `s`, independently for each split, so a row moves with probability

    p = 1/2 + u − u|u|/2,   u = clip((x − t)/s, −1, 1)

and its share in a leaf is the product of these along the way.
"""

from dataclasses import dataclass

import numpy as np

from distspace.models.tabular.family import FamilyComponents
from distspace.support.arrays import Array, require_array, require_indices
from distspace.support.compiled import inlined, kernel
from distspace.support.stored import stored

BLOCK = 256  # rows whose shares in every leaf stay in the fastest caches
f32 = np.float32


@stored("table/soft-trees")
@dataclass(frozen=True, eq=False)
class SoftTrees(FamilyComponents):
    """One component a tree. A draw is `[parents, features, thresholds, leaf values]`, flat."""

    inputs: int
    sizes: Array  # splits in use, (trees,)
    parents: Array  # (trees, splits), and likewise the next three
    features: Array
    thresholds: Array
    half_widths: Array
    values: Array  # (trees, outputs, splits + 1)

    def __post_init__(self) -> None:
        require_array("parents", self.parents, np.uint8, (None, None))
        trees, splits = shape = self.parents.shape
        require_array("sizes", self.sizes, np.uint8, (trees,))
        require_array("features", self.features, np.int32, shape)
        require_array("thresholds", self.thresholds, f32, shape)
        require_array("half_widths", self.half_widths, f32, shape)
        require_array("values", self.values, f32, (trees, None, splits + 1))
        require_indices("sizes", self.sizes, splits + 1)
        require_indices("parents", self.parents, np.arange(splits) + 1)
        require_indices("features", self.features, self.width)

    @classmethod
    def blank(cls, width: int, trees: int, leaves: int, outputs: int) -> "SoftTrees":
        """Trees of one leaf with value zero, for growth to fill in."""
        splits = [np.zeros((trees, leaves - 1), kind) for kind in (np.uint8, np.int32, f32, f32)]
        values = np.zeros((trees, outputs, leaves), f32)
        return cls(width, np.zeros(trees, np.uint8), *splits, values)

    @property
    def splits(self) -> tuple[Array, Array, Array, Array, Array]:
        return self.sizes, self.parents, self.features, self.thresholds, self.half_widths

    @property
    def width(self) -> int:
        return self.inputs

    @property
    def outputs(self) -> int:
        return int(self.values.shape[1])

    def __len__(self) -> int:
        return len(self.sizes)

    def take(self, indices: Array) -> "SoftTrees":
        return SoftTrees(self.width, *(array[indices] for array in (*self.splits, self.values)))

    def scores(self, weights: Array, features: Array) -> Array:
        scores = np.zeros((self.outputs, features.shape[1]), f32)
        add_trees(self.splits, self.values, 0, weights.astype(f32), features, scores)
        return scores

    def sample(self, indices: Array, rng: np.random.Generator) -> Array:
        trees = self.take(indices)
        shifts = rng.triangular(-1, 0, 1, trees.thresholds.shape)
        in_use = np.arange(trees.parents.shape[1]) < trees.sizes[:, None]
        thresholds = np.where(in_use, trees.thresholds + trees.half_widths * shifts, np.inf)
        values = trees.values.reshape(len(trees), -1)
        return np.hstack([trees.parents, trees.features, thresholds, values])

    def evaluate(self, draws: Array, X: Array) -> Array:
        splits = self.parents.shape[1]
        parents, features, thresholds, values = np.hsplit(
            np.asarray(draws), [splits, 2 * splits, 3 * splits]
        )
        leaves = np.zeros((len(X), len(values)), np.intp)
        for split in range(splits):
            beyond = X[:, features[:, split].astype(np.intp)] >= thresholds[:, split]
            leaves[beyond & (leaves == parents[:, split])] = split + 1
        values = values.reshape(len(values), self.outputs, splits + 1)
        return np.asarray(values[np.arange(len(values)), :, leaves])


@inlined
def _share_out(
    splits: tuple[Array, ...], tree: int, features: Array, start: int, count: int, shares: Array
) -> None:
    """shares[leaf, i] = the probability that row `start + i` reaches the leaf."""
    sizes, parents, columns, thresholds, half_widths = splits
    first, one, half = np.uint64(start), f32(1), f32(0.5)
    for i in range(count):
        shares[0, i] = 1
    for split in range(sizes[tree]):
        parent, column = parents[tree, split], np.uint64(columns[tree, split])
        threshold, half_width = thresholds[tree, split], half_widths[tree, split]
        if half_width > 0:
            slope = one / half_width
            for i in range(count):
                u = (features[column, first + np.uint64(i)] - threshold) * slope
                u = u if u < one else one
                u = u if u > -one else -one
                moved = shares[parent, i] * (half + u * (one - half * abs(u)))
                shares[parent, i] -= moved
                shares[split + 1, i] = moved
        else:
            for i in range(count):
                share = shares[parent, i]
                moved = share if features[column, first + np.uint64(i)] >= threshold else f32(0)
                shares[parent, i] = share - moved
                shares[split + 1, i] = moved


@kernel
def add_trees(
    splits: tuple[Array, ...],
    values: Array,
    first_tree: int,
    weights: Array,
    features: Array,
    scores: Array,
) -> None:
    """scores += Σ_t weights[t]·(the mean of tree `first_tree + t`)."""
    shares = np.zeros((values.shape[2] + 3, BLOCK), f32)
    totals = np.empty((len(scores), BLOCK), f32)
    for start in range(0, features.shape[1], BLOCK):
        count = min(BLOCK, features.shape[1] - start)
        totals[:] = 0
        for t in range(len(weights)):
            tree, weight = first_tree + t, weights[t]
            leaves = splits[0][tree] + 1
            _share_out(splits, tree, features, start, count, shares)
            for output in range(len(scores)):
                for leaf in range(0, leaves, 4):  # four at a time, to save stores
                    a = weight * values[tree, output, leaf]
                    b = weight * values[tree, output, leaf + 1] if leaf + 1 < leaves else f32(0)
                    c = weight * values[tree, output, leaf + 2] if leaf + 2 < leaves else f32(0)
                    d = weight * values[tree, output, leaf + 3] if leaf + 3 < leaves else f32(0)
                    for i in range(count):
                        totals[output, i] += (
                            a * shares[leaf, i]
                            + b * shares[leaf + 1, i]
                            + c * shares[leaf + 2, i]
                            + d * shares[leaf + 3, i]
                        )
        for output in range(len(scores)):
            for i in range(count):
                scores[output, np.uint64(start + i)] += totals[output, i]


@kernel
def leaf_sums(
    splits: tuple[Array, ...], tree: int, features: Array, gradient: Array, curvature: Array
) -> Array:
    """The gradient and the curvature, summed by each row's share: (2, outputs, leaves)."""
    leaves = splits[1].shape[1] + 1
    sums = np.zeros((2, len(gradient), leaves), f32)
    shares = np.zeros((leaves, BLOCK), f32)
    for start in range(0, features.shape[1], BLOCK):
        count = min(BLOCK, features.shape[1] - start)
        _share_out(splits, tree, features, start, count, shares)
        for output in range(len(gradient)):
            for leaf in range(splits[0][tree] + 1):
                slope, bend = f32(0), f32(0)
                for i in range(count):
                    slope += shares[leaf, i] * gradient[output, np.uint64(start + i)]
                    bend += shares[leaf, i] * curvature[output, np.uint64(start + i)]
                sums[0, output, leaf] += slope
                sums[1, output, leaf] += bend
    return sums
