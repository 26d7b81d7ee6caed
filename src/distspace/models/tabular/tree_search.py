"""The search for one tree's splits, from histograms of the gradient.

Each row carries `moments = (h, g_1 .. g_m)`: its curvature, and one or three gradients. A split
into sides L and R gains `Σ_m G_L²/(H_L + λ) + G_R²/(H_R + λ) − G²/(H + λ)`. The best leaf is split
first. Each row then follows its own draw of the threshold, which makes the children's histograms
unbiased estimates of the soft ones at the cost of hard ones.
"""

from typing import NamedTuple

import numpy as np

from distspace.support.arrays import Array
from distspace.support.compiled import inlined, kernel
from distspace.support.lanes import load, store

HALF_WIDTHS = (0.0, 0.03, 0.08, 0.2, 0.5)
f32, u64 = np.float32, np.uint64


class Search(NamedTuple):
    """The settings of a search."""

    ridge: float  # λ
    least_curvature: float  # in each side of a split
    row_share: float
    column_share: float  # of the tree's columns, at each leaf
    gain_noise: float
    softness_bonus: float  # the gain's factor for each step up in half-width
    bin_shift: float = 0.0  # in [0, 1); see `fill_bins`


@inlined
def _uniform(state: Array) -> float:
    """The next number of a 64-bit linear congruential generator, in [0, 1)."""
    state[0] = state[0] * u64(6364136223846793005) + u64(1442695040888963407)
    return float(np.int64(state[0] >> u64(40)) * 2.0**-24)


@kernel
def fill_bins(bins: Array, features: Array, count: int, shift: float) -> None:
    """bins[row, column] = ⌊x·(count − 1) + shift⌋. A new shift offers new thresholds."""
    for start in range(0, len(bins), 256):
        for column in range(len(features)):
            for row in range(u64(start), u64(min(start + 256, len(bins)))):
                place = np.int32(features[column, row] * f32(count - 1) + f32(shift))
                bins[row, column] = min(max(place, 0), count - 1)


@kernel
def fill_histogram(
    histogram: Array, bins: Array, columns: Array, moments: Array, rows: Array
) -> None:
    """histogram[k, b] = Σ moments[row] over the `rows` with `bins[row, columns[k]] == b`."""
    flat = histogram.reshape(-1)
    for index in range(len(flat)):
        flat[index] = 0
    stride = histogram.shape[1]
    if moments.shape[1] == 2:
        for row in rows:
            pair = load(moments, 2 * row, 2)
            for k in range(len(columns)):
                place = 2 * (k * stride + bins[row, columns[k]])
                store(flat, place, load(flat, place, 2) + pair)
    else:
        for row in rows:
            four = load(moments, 4 * row, 4)
            for k in range(len(columns)):
                place = 4 * (k * stride + bins[row, columns[k]])
                store(flat, place, load(flat, place, 4) + four)


@kernel
def best_split(
    histogram: Array, search: Search, state: Array, sums: Array
) -> tuple[float, int, int]:
    """The best (gain, column, last bin on the left) among a random share of the columns."""
    columns, bins, lanes = histogram.shape
    ridge, least = f32(search.ridge), f32(search.least_curvature)
    best, wanted = (0.0, 0, 0), max(1, int(search.column_share * columns + 0.5))
    for k in range(columns):
        if _uniform(state) * (columns - k) >= wanted:
            continue
        wanted -= 1
        for lane in range(0, lanes, 2):
            first, second = f32(0), f32(0)
            for b in range(bins):
                first += histogram[k, b, lane]
                second += histogram[k, b, lane + 1]
                sums[lane, b], sums[lane + 1, b] = first, second
        h, g1, g2, g3 = sums[0, bins - 1], sums[1, bins - 1], sums[2, bins - 1], sums[3, bins - 1]
        # A non-negative float orders like its bits, so one integer maximum finds gain and bin.
        top = np.int32(0)
        for b in range(bins):
            left, right = sums[0, b], h - sums[0, b]
            on_left, on_right = sums[1, b] * sums[1, b], (g1 - sums[1, b]) * (g1 - sums[1, b])
            if lanes == 4:
                on_left += sums[2, b] * sums[2, b] + sums[3, b] * sums[3, b]
                on_right += (g2 - sums[2, b]) * (g2 - sums[2, b])
                on_right += (g3 - sums[3, b]) * (g3 - sums[3, b])
            score = on_left * (right + ridge) + on_right * (left + ridge)
            score /= (left + ridge) * (right + ridge)
            score = score if (left >= least) & (right >= least) else f32(0)
            key = np.int32((f32(score).view(np.int32) & -256) | b)
            top = max(top, key)
        gain = np.int32(top & -256).view(f32) - (g1 * g1 + g2 * g2 + g3 * g3) / (h + ridge)
        gain *= np.exp(search.gain_noise * (_uniform(state) + _uniform(state) - 1))
        if gain > best[0]:
            best = (float(gain), k, int(top & 255))
    return best


@kernel
def best_half_width(histogram: Array, edge: int, search: Search) -> float:
    """The half-width whose gate `p` best explains the gradient: `cov(p, g)² / var(p)`."""
    bins, lanes = histogram.shape
    best_gain, best, bonus = -1.0, 0.0, 1.0
    for half_width in HALF_WIDTHS:
        slope, centre = f32(1 / max(half_width * (bins - 1), 1e-3)), f32(edge - 0.5)
        gain = 0.0
        for lane in range(1, lanes):
            h = g = ph = pph = pg = f32(0)
            for b in range(bins):
                u = (f32(np.int32(b)) - centre) * slope
                u = u if u < f32(1) else f32(1)
                u = u if u > f32(-1) else f32(-1)
                p = u * (f32(2) - abs(u))
                h += histogram[b, 0]
                g += histogram[b, lane]
                ph += p * histogram[b, 0]
                pph += p * p * histogram[b, 0]
                pg += p * histogram[b, lane]
            gain += float((pg - ph * g / h) ** 2 / (pph - ph * ph / h + 4 * search.ridge))
        if gain * bonus > best_gain:
            best_gain, best = gain * bonus, half_width
        bonus *= search.softness_bonus
    return best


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
def search_tree(
    splits: tuple[Array, ...],
    tree: int,
    features: Array,
    bins: Array,
    moments: Array,
    search: Search,
    histograms: Array,
    shifts: Array,
    state: Array,
) -> None:
    """Fill in the splits of `tree`.

    `histograms` is scratch space, (leaves, columns a tree, bins, lanes); `shifts` holds a power
    of two of draws from the unit hat; `state` is the random generator's.
    """
    sizes, parents, split_columns, thresholds, half_widths = splits
    leaves, column_count, bin_count, _ = histograms.shape
    columns, chosen = np.empty(column_count, np.uint32), 0
    for column in range(len(features)):
        if _uniform(state) * (len(features) - column) < column_count - chosen:
            columns[chosen] = column
            chosen += 1
    rows, spare, count = np.empty(len(bins), np.uint32), np.empty(len(bins), np.uint32), 0
    for row in range(len(bins)):
        rows[count] = row
        count += _uniform(state) < search.row_share

    # For each leaf: its span of `rows`, its place in `histograms`, and its best split.
    starts, stops, places = np.zeros(leaves, np.intp), np.zeros(leaves, np.intp), np.arange(leaves)
    gains, ks, edges = np.zeros(leaves), np.zeros(leaves, np.intp), np.zeros(leaves, np.intp)
    sums = np.zeros((4, bin_count), f32)
    stops[0] = count
    fill_histogram(histograms[0], bins, columns, moments, rows[:count])
    gains[0], ks[0], edges[0] = best_split(histograms[0], search, state, sums)
    for new in range(1, leaves):
        leaf = 0
        for other in range(new):
            leaf = other if gains[other] > gains[leaf] else leaf
        if gains[leaf] <= 0:
            break
        histogram, column = histograms[places[leaf], ks[leaf]], columns[ks[leaf]]
        last = first = edges[leaf]  # the threshold goes in the middle of any empty bins
        while first > 0 and histogram[first, 0] < 1e-4 * search.least_curvature:
            first -= 1
        edge = (first + last) // 2 + 1
        threshold = (edge - search.bin_shift) / (bin_count - 1)
        half_width = best_half_width(histogram, edge, search)
        parents[tree, new - 1], split_columns[tree, new - 1] = leaf, column
        thresholds[tree, new - 1], half_widths[tree, new - 1] = threshold, half_width
        sizes[tree] = new
        if new == leaves - 1:
            break

        span, at = rows[starts[leaf] : stops[leaf]], int(_uniform(state) * len(shifts))
        stay = _partition(span, spare, features[column], threshold, half_width, shifts, at)
        starts[new], stops[new] = starts[leaf] + stay, stops[leaf]
        stops[leaf] = starts[new]
        # Count the smaller child; the larger is its parent less that.
        small, large = (leaf, new) if 2 * stay < len(span) else (new, leaf)
        places[large], places[small] = places[leaf], new
        fill_histogram(histograms[new], bins, columns, moments, rows[starts[small] : stops[small]])
        whole, part = histograms[places[large]].reshape(-1), histograms[new].reshape(-1)
        for index in range(len(whole)):
            whole[index] -= part[index]
        for child in (leaf, new):
            found = best_split(histograms[places[child]], search, state, sums)
            gains[child], ks[child], edges[child] = found
