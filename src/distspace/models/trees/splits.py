"""The search for one tree's splits.

The best leaf is split first; in a symmetric tree, every leaf at once. Each row then follows its own
draw of the threshold, which makes the children's histograms unbiased estimates of the soft ones at
the cost of hard ones.
"""

import numpy as np

from distspace.models.trees.histograms import (
    HALF_WIDTHS,
    SplitSettings,
    best_half_width,
    best_split,
    fill_histogram,
    uniform,
)
from distspace.support.arrays import Array
from distspace.support.compiled import inlined, kernel

CLEAR_GAIN = 20.0  # times what a split at random gains
ZOOMED = 3  # bins around a sharp threshold that are searched again, more finely
ZOOMED_ROWS = 4000  # fewer could not place a threshold within a bin
f32, u64 = np.float32, np.uint64


@kernel
def _partition(
    rows: Array, spare: Array, x: Array, threshold: float, half_width: float, shifts: Array, at: int
) -> int:
    """Put first the rows that stay under their own draw of the threshold, and count them."""
    stay = move = u64(0)
    mask = u64(len(shifts) - 1)
    for i in range(len(rows)):
        row = rows[i]
        moves = u64(x[row] >= f32(threshold) + f32(half_width) * shifts[u64(at + i) & mask])
        rows[stay] = spare[move] = row
        stay += u64(1) - moves
        move += moves
    for i in range(np.int64(move)):
        rows[stay + u64(i)] = spare[i]
    return np.int64(stay)  # type: ignore[return-value]


@kernel
def _fill_zoomed(histogram: Array, x: Array, threshold: float, moments: Array, rows: Array) -> None:
    """A histogram (1, bins, lanes) whose bins cover the `ZOOMED` plain ones around a threshold."""
    _, count, lanes = histogram.shape
    for row in rows:
        place = int(((x[row] - threshold) * (count - 1) / ZOOMED + 0.5) * count)
        for lane in range(lanes):
            histogram[0, u64(min(max(place, 0), count - 1)), lane] += moments[row, lane]


@inlined
def _chance_gain(moments: Array) -> float:
    """`Σg²/Σh`, on some of the rows: what a split at random gains on average."""
    squares = curvature = 1e-30
    for row in range(0, len(moments), 1 + len(moments) // 512):
        curvature += moments[row, 0]
        for lane in range(1, moments.shape[1]):
            squares += moments[row, lane] * moments[row, lane]
    return squares / curvature


@kernel
def search_tree(
    splits: tuple[Array, ...],
    tree: int,
    features: Array,
    bins: Array,
    moments: Array,
    search: SplitSettings,
    histograms: Array,
    shifts: Array,
    state: Array,
    signs: Array,
) -> None:
    """Fill in the splits of `tree`.

    `histograms` is scratch space, (leaves, columns a tree, bins, lanes); `shifts` holds a power
    of two of draws from the unit hat; `state` is the random generator's; `signs` are the features'
    monotone directions.
    """
    sizes, parents, split_columns, thresholds, half_widths = splits
    leaves, column_count, bin_count, lanes = histograms.shape
    columns, own_signs, chosen = np.empty(column_count, np.uint32), signs.copy(), 0
    for column in range(len(features)):
        if uniform(state) * (len(features) - column) < column_count - chosen:
            columns[chosen], own_signs[chosen] = column, signs[column]
            chosen += 1
    rows, spare, count = np.empty(len(bins), np.uint32), np.empty(len(bins), np.uint32), 0
    for row in range(len(bins)):
        rows[count] = row
        count += uniform(state) < search.row_share

    # For each leaf: its span of `rows`, its place in `histograms`, and its best split, if sought.
    starts, stops, places = np.zeros(leaves, np.intp), np.zeros(leaves, np.intp), np.arange(leaves)
    gains, ks, edges = np.zeros(leaves), np.zeros(leaves, np.intp), np.zeros(leaves, np.intp)
    sums, clear_gain = np.zeros((5, bin_count), f32), CLEAR_GAIN * _chance_gain(moments)
    stops[0], gains[0], grown = count, -1, 1
    fill_histogram(histograms[0], bins, columns, moments, rows[:count])
    while grown < leaves:
        first, together = 0, grown if search.symmetric else 1
        for leaf in range(0, grown, together):
            if gains[leaf] < 0:
                group = places[leaf : leaf + together]
                gains[leaf], ks[leaf], edges[leaf] = best_split(
                    histograms, group, search, state, sums, own_signs
                )
            first = leaf if gains[leaf] > gains[first] else first
        if gains[first] == 0:
            break
        group, column = places[first : first + together], columns[ks[first]]
        x, threshold = features[column], (edges[first] - search.bin_shift) / (bin_count - 1)
        half_width = best_half_width(histograms, group, ks[first], edges[first], search, clear_gain)
        many = search.symmetric or stops[first] - starts[first] >= ZOOMED_ROWS
        if many and half_width <= HALF_WIDTHS[1]:
            # Look closer: later trees cannot mend a step that is a little out of place.
            zoomed, group = np.zeros((together, 1, bin_count, lanes), f32), np.arange(together)
            for leaf in range(first, first + together):
                span = rows[starts[leaf] : stops[leaf]]
                _fill_zoomed(zoomed[leaf - first], x, threshold, moments, span)
            gain, k, edge = best_split(zoomed, group, search, state, sums, signs[column:])
            blur = best_half_width(zoomed, group, k, edge, search, clear_gain) if half_width else 0
            if gain > 0 and blur < HALF_WIDTHS[-1]:
                threshold += (edge / bin_count - 0.5) * ZOOMED / (bin_count - 1)
                half_width = 0.0

        final = grown + together == leaves
        for leaf in range(first, first + together):
            new, grown = grown, grown + 1
            parents[tree, new - 1], split_columns[tree, new - 1] = leaf, column
            thresholds[tree, new - 1], half_widths[tree, new - 1] = threshold, half_width
            sizes[tree], gains[leaf], gains[new] = new, -1, -1
            if final:
                continue
            span, at = rows[starts[leaf] : stops[leaf]], int(uniform(state) * len(shifts))
            stay = _partition(span, spare, x, threshold, half_width, shifts, at)
            starts[new], stops[new] = starts[leaf] + stay, stops[leaf]
            stops[leaf] = starts[new]
            # Count the smaller child; the larger is its parent less that.
            small, large = (leaf, new) if 2 * stay < len(span) else (new, leaf)
            places[large], places[small] = places[leaf], new
            counted = rows[starts[small] : stops[small]]
            fill_histogram(histograms[new], bins, columns, moments, counted)
            whole, part = histograms[places[large]].reshape(-1), histograms[new].reshape(-1)
            for index in range(len(whole)):
                whole[index] -= part[index]
