"""Leaf values that make a soft tree's mean monotone.

At a split on a constrained feature the mean is `(1 − p)·L + p·R`, where `p` rises with the feature
and `L` and `R` are averages of the leaves on each side. So it rises if no leaf on the left exceeds
one on the right. In a symmetric tree both sides share their later splits, and only the leaves that
differ in this split alone need be in order.
"""

from dataclasses import dataclass

import numpy as np

from distspace.models.trees.components import SoftTrees
from distspace.support.arrays import Array
from distspace.support.compiled import kernel
from distspace.support.stored import stored

SWEEPS = 20
BLOCK = 128  # rows


@stored("table/monotone-trees")
@dataclass(frozen=True, eq=False)
class MonotoneTrees(SoftTrees):
    """Summed in float64, since float32's round-off would make a flat stretch go up and down."""

    def scores(self, weights: Array, features: Array) -> Array:
        sums = _sum_trees(self.splits, self.values, weights.astype(np.float64), features)
        return sums.astype(np.float32)


@kernel
def _sum_trees(splits: tuple[Array, ...], values: Array, weights: Array, features: Array) -> Array:
    """Each tree's splits are undone from the last, each leaving the mean of its two sides."""
    sizes, parents, columns, thresholds, half_widths = splits
    rows = features.shape[1]
    sums, means = np.zeros((values.shape[1], rows)), np.empty((values.shape[2], BLOCK))
    for start in range(0, rows, BLOCK):
        count = min(BLOCK, rows - start)
        for tree in range(len(weights)):
            for output in range(len(sums)):
                for leaf in range(sizes[tree] + 1):
                    for i in range(count):
                        means[leaf, i] = values[tree, output, leaf]
                for split in range(np.int64(sizes[tree]) - 1, -1, -1):
                    left, right = means[parents[tree, split]], means[split + 1]
                    x = features[columns[tree, split], start : start + count]
                    threshold, width = thresholds[tree, split], half_widths[tree, split]
                    hard, slope = width <= 0, 1 / max(np.float64(width), 1e-30)
                    for i in range(count):
                        u = min(max((np.float64(x[i]) - threshold) * slope, -1.0), 1.0)
                        p = np.float64(u >= 0) if hard else 0.5 + u * (1 - 0.5 * abs(u))
                        left[i] += p * (right[i] - left[i])
                for i in range(count):
                    sums[output, start + i] += weights[tree] * means[0, i]
    return sums


@kernel
def _ordered_pairs(splits: tuple[Array, ...], tree: int, signs: Array, symmetric: bool) -> Array:
    """The pairs (lower, higher) of leaves that the tree's splits must keep in order."""
    sizes, parents, columns, _, _ = splits
    leaves = np.int64(sizes[tree]) + 1
    pairs, count = np.empty((leaves * leaves, 2), np.int64), 0
    sides, level = np.empty(leaves, np.int64), 1
    for split in range(leaves - 1):
        level *= 2 if split + 1 == 2 * level else 1  # the number of leaves before this level
        sign = signs[columns[tree, split]]
        if sign == 0:
            continue
        for leaf in range(leaves):
            if leaf <= split + 1:
                sides[leaf] = sign * (np.int64(leaf == split + 1) - (leaf == parents[tree, split]))
            else:
                sides[leaf] = sides[parents[tree, leaf - 1]]
        for low in range(leaves):
            for high in range(leaves):
                if sides[low] < 0 < sides[high] and (not symmetric or low ^ high == level):
                    pairs[count, 0], pairs[count, 1] = low, high
                    count += 1
    return pairs[:count]


@kernel
def order_leaves(
    splits: tuple[Array, ...], tree: int, signs: Array, symmetric: bool, values: Array, mass: Array
) -> None:
    """Move `values`, (outputs, leaves), into order by least squares, weighted by `mass`.

    Hildreth's method comes close, and raising what is still too low makes the order exact.
    """
    pairs = _ordered_pairs(splits, tree, signs, symmetric)
    for output in range(len(values)):
        v, h, forces = values[output], mass[output], np.zeros(len(pairs))
        for _ in range(SWEEPS):
            for k in range(len(pairs)):
                low, high = pairs[k, 0], pairs[k, 1]
                push = max((v[low] - v[high]) / (1 / h[low] + 1 / h[high]), -forces[k])
                forces[k] += push
                v[low] -= push / h[low]
                v[high] += push / h[high]
        raised = True
        while raised:
            raised = False
            for k in range(len(pairs)):
                if v[pairs[k, 1]] < v[pairs[k, 0]]:
                    v[pairs[k, 1]], raised = v[pairs[k, 0]], True
