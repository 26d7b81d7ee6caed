"""Histograms of the gradient, and the best split that they show.

Each row carries `moments = (h, g_1 .. g_m)`: its curvature, and one or three gradients. A split
into sides L and R gains `Σ_m G_L²/(H_L + λ) + G_R²/(H_R + λ) − G²/(H + λ)`. `histograms` has the
shape (places, columns, bins, moments), and a `group` lists the places of leaves that share a split.
"""

from typing import NamedTuple

import numpy as np

from distspace.support.arrays import Array
from distspace.support.compiled import inlined, kernel
from distspace.support.lanes import load, store

HALF_WIDTHS = (0.0, 0.03, 0.08, 0.2, 0.5)
f32, u64 = np.float32, np.uint64


class SplitSettings(NamedTuple):
    """The settings of a search."""

    ridge: float  # λ
    least_curvature: float  # in each side of a split
    row_share: float
    column_share: float  # of the tree's columns, at each split
    gain_noise: float
    softness_bonus: float  # the gain's factor for each step up in half-width
    symmetric: bool = False  # all the leaves of a level share one split
    bin_shift: float = 0.0  # in [0, 1); see `fill_bins`


@inlined
def uniform(state: Array) -> float:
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
    histograms: Array, group: Array, search: SplitSettings, state: Array, sums: Array, signs: Array
) -> tuple[float, int, int]:
    """The best (gain, column, first bin on the right) among a random share of the columns.

    `sums` is scratch space: (5, bins), for each moment's running sums and then the gains.
    Along a column whose sign is not zero, a single output's step must have that sign.
    """
    _, columns, bins, lanes = histograms.shape
    ridge, least = f32(search.ridge), f32(search.least_curvature)
    best_gain, best, last = 0.0, 0, 0
    wanted = max(1, int(search.column_share * columns + 0.5))
    for k in range(columns):
        if uniform(state) * (columns - k) >= wanted:
            continue
        wanted -= 1
        sign = f32(signs[k] if lanes == 2 else 0)
        for b in range(bins):
            sums[4, b] = 0
        for place in group:
            for lane in range(0, lanes, 2):
                first, second = f32(0), f32(0)
                for b in range(bins):
                    first += histograms[u64(place), k, b, lane]
                    second += histograms[u64(place), k, b, lane + 1]
                    sums[lane, b], sums[lane + 1, b] = first, second
            h, g1, g2, g3 = sums[0, -1], sums[1, -1], sums[2, -1], sums[3, -1]
            unsplit = (g1 * g1 + g2 * g2 + g3 * g3) / (h + ridge)
            for b in range(bins):
                left, right = sums[0, b], h - sums[0, b]
                on_left, on_right = sums[1, b] * sums[1, b], (g1 - sums[1, b]) * (g1 - sums[1, b])
                if lanes == 4:
                    on_left += sums[2, b] * sums[2, b] + sums[3, b] * sums[3, b]
                    on_right += (g2 - sums[2, b]) * (g2 - sums[2, b])
                    on_right += (g3 - sums[3, b]) * (g3 - sums[3, b])
                gain = on_left * (right + ridge) + on_right * (left + ridge)
                gain = gain / ((left + ridge) * (right + ridge)) - unsplit
                rise = sums[1, b] * (right + ridge) - (g1 - sums[1, b]) * (left + ridge)
                allowed = (left >= least) & (right >= least) & (sign * rise >= 0)
                sums[4, b] += gain if allowed & (gain > 0) else f32(0)
        # A non-negative float orders like its bits, so one integer maximum finds gain and bin.
        top = np.int32(0)
        for b in range(bins):
            top = max(top, np.int32((f32(sums[4, b]).view(np.int32) & -256) | b))
        noise = np.exp(search.gain_noise * (uniform(state) + uniform(state) - 1))
        found = np.int32(top & -256).view(f32)
        if found * noise > best_gain:
            best_gain, best, last = float(found * noise), k, int(top & 255)

    start = last  # the edge goes in the middle of any empty bins
    while start > 0:
        mass = f32(0)
        for place in group:
            mass += histograms[place, best, start, 0]
        if mass >= 1e-4 * least:
            break
        start -= 1
    return best_gain, best, (start + last) // 2 + 1


@kernel
def best_half_width(
    histograms: Array, group: Array, k: int, edge: int, search: SplitSettings, clear_gain: float
) -> float:
    """The half-width whose gate `p` best explains the gradient: `Σ cov(p, g)² / var(p)`.

    Chance favours a hard gate, so a softer one has a bonus; but on no more than `clear_gain`,
    beyond which the rows can speak for themselves.
    """
    _, _, bins, lanes = histograms.shape
    best_gain, best, bonus = -1.0, 0.0, 1.0
    for half_width in HALF_WIDTHS:
        slope, centre = f32(1 / max(half_width * (bins - 1), 1e-3)), f32(edge - 0.5)
        gain = 0.0
        for place in group:
            histogram = histograms[place, k]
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
                if h >= search.least_curvature:
                    gain += float((pg - ph * g / h) ** 2 / (pph - ph * ph / h + 4 * search.ridge))
        gain += (bonus - 1) * min(gain, clear_gain)
        if gain > best_gain:
            best_gain, best = gain, half_width
        bonus *= search.softness_bonus
    return best
