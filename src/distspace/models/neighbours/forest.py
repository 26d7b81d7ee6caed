"""Extremely randomised trees, and the histograms in their leaves.

A tree's nodes are numbered from its root, 0. A node's children are `children[node]` and the next;
a leaf has 0 there. Rows with `x[feature] > threshold` go to the second child.
"""

import numpy as np

from distspace.support.arrays import Array
from distspace.support.compiled import kernel

SIGNALS = 4  # numbers a row, whose means a split tries to part
f32 = np.float32


@kernel
def grow_tree(
    X: Array, signals: Array, least: int, tries: int, draws: Array, tree: tuple[Array, Array, Array]
) -> Array:
    """Fill in `tree`, and return each row's leaf. `X` is (features, rows); `draws` are uniform.

    Each node tries a few features, each at the value of a random row. The last two features are
    tried more often than the others.
    """
    children, features, thresholds = tree
    width, count = X.shape
    rows, leaves = np.arange(count), np.zeros(count, np.uint16)
    starts, stops = np.zeros(len(children), np.int64), np.full(len(children), count)
    node, grown, drawn = 0, 1, 0
    while node < grown:
        start, stop, best = starts[node], stops[node], f32(0)
        size, totals = stop - start, np.zeros(SIGNALS, f32)
        for i in range(start, stop):
            leaves[rows[i]] = node
            for k in range(SIGNALS):
                totals[k] += signals[rows[i], k]
        for attempt in range(tries if size >= 2 * least and grown + 2 <= len(children) else 0):
            drawn = (drawn + 2) % (len(draws) - 2)
            pick = draws[drawn]
            feature = width - 1 - int(2 * pick) if attempt % 4 == 0 else int(pick * width)
            x = X[feature]
            threshold = x[rows[start + int(draws[drawn + 1] * size)]]
            above = a = b = c = d = f32(0)
            for i in range(start, stop):
                row = np.uint64(rows[i])
                side = f32(x[row] > threshold)
                above += side
                a += side * signals[row, 0]
                b += side * signals[row, 1]
                c += side * signals[row, 2]
                d += side * signals[row, 3]
            if least <= above <= size - least:
                share = above / f32(size)
                gain = (a - share * totals[0]) ** 2 + (b - share * totals[1]) ** 2
                gain += (c - share * totals[2]) ** 2 + (d - share * totals[3]) ** 2
                gain = f32(gain / (above * (1 - share)))
                if gain > best:
                    best, features[node], thresholds[node] = gain, feature, threshold
        if best > 0:
            middle, x = start, X[features[node]]
            for i in range(start, stop):
                row = rows[i]
                rows[i] = rows[middle]
                rows[middle] = row
                middle += x[row] <= thresholds[node]
            children[node] = grown
            starts[grown], stops[grown] = start, middle
            starts[grown + 1], stops[grown + 1] = middle, stop
            grown += 2
        node += 1
    return leaves


@kernel
def add_histograms(
    children: Array,
    leaves: Array,
    bins: Array,
    weights: Array,
    prior: float,
    factor: float,
    out: Array,
) -> None:
    """out[node] += factor·p(node), where `p = (counts + prior·p(parent)) / (Σ counts + prior)`."""
    counts, masses = np.zeros(out.shape, f32), np.zeros(len(out), f32)
    for row in range(len(leaves)):
        counts[leaves[row], bins[row]] += weights[row]
        masses[leaves[row]] += weights[row]
    for node in range(len(out) - 1, -1, -1):
        first = int(children[node])
        if first > 0:
            masses[node] = masses[first] + masses[first + 1]
            for b in range(out.shape[1]):
                counts[node, b] = counts[first, b] + counts[first + 1, b]
    for b in range(out.shape[1]):
        counts[0, b] /= masses[0]
    for node in range(len(out)):
        first = int(children[node])
        if first > 0:
            for child in range(first, first + 2):
                total = f32(masses[child] + prior)
                for b in range(out.shape[1]):
                    counts[child, b] = (counts[child, b] + f32(prior) * counts[node, b]) / total
        else:
            for b in range(out.shape[1]):
                out[node, b] += f32(factor) * counts[node, b]


@kernel
def find_leaves(children: Array, features: Array, thresholds: Array, X: Array) -> Array:
    """Each row's leaf in each tree, (trees, rows). The rows descend together, without branches."""
    leaves = np.zeros((len(children), X.shape[1]), np.uint16)
    for tree in range(len(children)):
        first, feature, threshold, nodes = (
            children[tree],
            features[tree],
            thresholds[tree],
            leaves[tree],
        )
        for start in range(0, len(nodes), 16):
            moving = True
            while moving:
                moving = False
                for row in range(np.uint64(start), np.uint64(min(start + 16, len(nodes)))):
                    node = nodes[row]
                    child = first[node] + (X[np.uint64(feature[node]), row] > threshold[node])
                    nodes[row] = child if first[node] else node
                    moving |= first[node] > 0
    return leaves


@kernel
def sum_leaves(tables: Array, leaves: Array, out: Array) -> None:
    """out[row] += Σ_tree tables[tree, leaves[tree, row]]"""
    for tree in range(len(tables)):
        for row in range(len(out)):
            source, target = tables[tree, leaves[tree, row]], out[row]
            for b in range(len(target)):
                target[b] += source[b]
