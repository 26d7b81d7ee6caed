"""Trees whose thresholds have hat distributions, so that the mean is a soft tree.

A tree starts with one leaf, number 0. Split `j` divides leaf `parents[j] ≤ j`: rows with
`x[features[j]] ≥ threshold` move to the new leaf `j + 1`. The threshold is drawn from a hat with
centre `t` and half-width `s`, independently for each split, so a row moves with probability

    p = 1/2 + u − u|u|/2,   u = clip((x − t)/s, −1, 1)

and its share in a leaf is the product of these along the way.
"""

from dataclasses import dataclass

import numpy as np

from distspace.models.tabular.components import FeatureComponents
from distspace.support.arrays import Array, require_array, require_indices
from distspace.support.compiled import inlined, kernel
from distspace.support.lanes import halved, load, magnitude, splat, store, where_less
from distspace.support.products import LANES
from distspace.support.stored import stored

BLOCK = 1024  # rows that pass through a tree in turn, while its branches are still predicted
f32 = np.float32


@stored("table/soft-trees")
@dataclass(frozen=True, eq=False)
class SoftTrees(FeatureComponents):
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
        parents, features, thresholds, half_widths = (
            np.zeros((trees, leaves - 1), kind) for kind in (np.uint8, np.int32, f32, f32)
        )
        sizes, values = np.zeros(trees, np.uint8), np.zeros((trees, outputs, leaves), f32)
        return cls(width, sizes, parents, features, thresholds, half_widths, values)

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
        return type(self)(self.width, *(array[indices] for array in (*self.splits, self.values)))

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
    splits: tuple[Array, ...], tree: int, features: Array, start: int, shares: Array
) -> None:
    """shares[leaf, i] = the probability that row `start + i` reaches the leaf."""
    sizes, parents, columns, thresholds, half_widths = splits
    one, half, zero = splat(1, LANES), splat(0.5, LANES), splat(0, LANES)
    store(shares, 0, one)
    for split in range(np.int64(sizes[tree])):
        parent = parents[tree, split] * LANES
        x = load(features, columns[tree, split] * features.shape[1] + start, LANES)
        share, threshold = load(shares, parent, LANES), splat(thresholds[tree, split], LANES)
        if half_widths[tree, split] > 0:
            u = (x - threshold) * splat(f32(1) / half_widths[tree, split], LANES)
            u = where_less(u, one, u, one)
            u = where_less(zero - one, u, u, zero - one)
            moved = share * (half + u * (one - half * magnitude(u)))
        else:
            moved = where_less(x, threshold, zero, share)
        store(shares, parent, share - moved)
        store(shares, (split + 1) * LANES, moved)


@inlined
def _aligned(count: int) -> Array:
    """Zeros that start on a cache line: a vector that straddles two is stored at half speed."""
    spare = np.zeros(count + 16, f32)
    skip = -np.int64(spare.ctypes.data) % 64 // 4
    return spare[skip : skip + count]


@kernel
def add_trees(
    splits: tuple[Array, ...],
    values: Array,
    first_tree: int,
    weights: Array,
    features: Array,
    scores: Array,
) -> None:
    """scores += Σ_t weights[t]·(the mean of tree `first_tree + t`), for padded rows."""
    shares, rows = _aligned(values.shape[2] * LANES), features.shape[1]
    for block in range(0, rows, BLOCK):
        for t in range(len(weights)):
            tree, weight = first_tree + t, splat(weights[t], LANES)
            for start in range(block, min(block + BLOCK, rows), LANES):
                _share_out(splits, tree, features, start, shares)
                for output in range(len(scores)):
                    mean = splat(0, LANES)
                    for leaf in range(splits[0][tree] + 1):
                        value = splat(values[tree, output, leaf], LANES)
                        mean = mean + value * load(shares, leaf * LANES, LANES)
                    place = output * rows + start
                    store(scores, place, load(scores, place, LANES) + weight * mean)


@kernel
def leaf_sums(splits: tuple[Array, ...], tree: int, features: Array, signals: Array) -> Array:
    """Each signal, summed over padded rows by their shares: (signals, leaves)."""
    leaves, rows = splits[1].shape[1] + 1, features.shape[1]
    shares, partial = _aligned(leaves * LANES), _aligned(len(signals) * leaves * 8)
    for start in range(0, rows, LANES):
        _share_out(splits, tree, features, start, shares)
        for signal in range(len(signals)):
            values = load(signals, signal * rows + start, LANES)
            for leaf in range(splits[0][tree] + 1):
                place = (signal * leaves + leaf) * 8
                terms = values * load(shares, leaf * LANES, LANES)
                store(partial, place, load(partial, place, 8) + halved(halved(terms)))
    sums = np.zeros((len(signals), leaves), f32)
    for place in range(len(partial)):
        sums.reshape(-1)[place // 8] += partial[place]
    return sums
