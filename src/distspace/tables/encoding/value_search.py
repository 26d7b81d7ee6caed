"""Find numbers and dates whose single values have effects: codes, special values and holidays.

A smooth effect makes a value's mean residual like those of its two neighbours. With `a` and `b` its
departures from them in two halves of the rows, in standard errors, either all the values show it,
`Σ a·b/√values`, or one does, `min(|a|, |b|)` with equal signs.
"""

from collections.abc import Iterator

import numpy as np

from distspace.support.arrays import Array
from distspace.tables.encoding.crosses import READINGS
from distspace.tables.encoding.encoder import YEAR, Encoder

FEW_VALUES = 24  # which trees tell apart unaided
ALL_EVIDENCE, ONE_EVIDENCE = 8.0, 4.5
BINS, MOST_ROWS, MOST_COLUMNS = 16, 50_000, 100


def additive_parts(
    encoder: Encoder, encoded: Array, signals: Array, weights: Array
) -> dict[int, Array]:
    """For each column that plainly matters, a step function that it adds to the `signals`."""
    parts: dict[int, Array] = {}
    left, ranks, codes = signals.copy(), encoder.blocks[0], encoder.blocks[3]
    sources = [*encoder.signal_sources.tolist(), *encoder.code_sources.tolist()]
    for source, column in zip(sources, [*ranks, *codes], strict=True):
        bins = (encoded[column] * (1 if column in codes else BINS - 0.01)).astype(np.intp)
        masses = np.bincount(bins, weights) + 1
        means = np.array([np.bincount(bins, weights * own) for own in left]) / masses
        if (means**2 @ masses).sum() > 3 * len(masses) * (left**2).sum(axis=0).mean():
            part = means.astype(np.float32).take(bins, axis=1)
            parts[source], left = parts.get(source, 0) + part, left - part
    return parts


def special_values(
    encoder: Encoder, values: Array, encoded: Array, signals: Array, weights: Array, inner: Array
) -> Iterator[tuple[int, str, Array]]:
    """Each such column, its reading, and the residuals that its effects are to be fitted to."""
    some = slice(None, None, -(-len(weights) // MOST_ROWS))
    found: list[tuple[int, str, Array]] = []
    for source in np.setdiff1d(encoder.signal_sources, list(dict(encoder.monotone))).tolist():
        readings = ["value"] * (encoder.columns[source].kind == "number" and source != encoder.time)
        if encoder.columns[source].kind == "date":
            span = np.nanmax(values[source]) - np.nanmin(values[source])
            readings = ["day of year", "weekday of month"] * int(span > 2 * YEAR)
        for reading in readings[: MOST_COLUMNS - len(found)]:
            ordered = np.sort(keys := READINGS[reading](values[source, some]))
            if (ordered[3:] == ordered[:-3]).any() and np.count_nonzero(
                np.diff(ordered)
            ) >= FEW_VALUES:
                found.append((source, reading, keys))
    if not found:
        return
    parts = additive_parts(encoder, encoded, signals, weights)
    left = signals - sum(parts.values())
    for source, reading, keys in found:
        # A number's own steps would pass for special values. A date's are its seasons.
        own = left + parts.get(source, 0) if reading == "value" else left
        levels = np.unique(keys, return_inverse=True)[1]
        if any(_stand_out(levels, row[some], weights[some], inner[some] % 2) for row in own):
            yield source, reading, own


def _stand_out(levels: Array, signal: Array, weights: Array, halves: Array) -> bool:
    # Rare values join their neighbours, so that each half has rows in every cell.
    counts = np.bincount(levels)
    common = counts >= 4
    starts = common | np.r_[True, common[:-1]] | (np.diff(counts.cumsum() // 32, prepend=0) > 0)
    places, size = 2 * (starts.cumsum() - 1)[levels] + halves, 2 * starts.sum()
    masses, sums, squares = (
        np.bincount(places, own, size).reshape(-1, 2)
        for own in (weights, weights * signal, (weights * signal) ** 2)
    )
    kept = masses.min(axis=1) > 0
    if kept.sum() < 3:
        return False
    means, tested = sums[kept] / masses[kept], common[starts][kept]
    # A cell's noise is its own scatter, or the table's if that is larger.
    usual = np.average(signal**2, weights=weights) * weights.mean() / masses[kept]
    variances = np.maximum(
        squares[kept] / masses[kept] ** 2 - means**2 * weights.mean() / masses[kept], usual
    )
    before, after = np.r_[1, : len(means) - 1], np.r_[1 : len(means), len(means) - 2]
    errors = np.sqrt(variances + (variances[before] + variances[after]) / 4) + 1e-6
    a, b = ((means - (means[before] + means[after]) / 2) / errors)[tested].T
    one = np.minimum(np.abs(a), np.abs(b))[a * b > 0].max(initial=0)
    return bool(a @ b > ALL_EVIDENCE * len(a) ** 0.5 or one > ONE_EVIDENCE)
