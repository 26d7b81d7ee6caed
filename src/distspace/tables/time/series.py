"""Find the columns that tell a table's series apart, such as the store and the product."""

from collections.abc import Collection, Sequence

import numpy as np

from distspace.support.arrays import Array
from distspace.tables.schema.columns import Column
from distspace.tables.time.trend import Series

LEAST_ROWS = 5  # in a series, on average
MOST_COLUMNS = 4


def find_series(
    columns: Sequence[Column],
    values: Array,
    times: Array,
    signal: Array,
    barred: Collection[int],
) -> Series:
    """Greedily, by the BIC of a straight line through `signal` for each series.

    A series lasts, so the latest rows must belong to earlier ones; a year does not. Series run side
    by side, so a column must part rows of one time; a weekday does not. A category wins a tie.
    """
    moments = np.unique(times, return_inverse=True)[1]
    late, scattered = times > np.quantile(times, 0.8), moments.max() > len(times) / 2
    scaled, candidates = (times - times.mean()) / np.ptp(times), {}
    for place, (column, cells) in enumerate(zip(columns, values, strict=False)):
        whole = column.kind == "number" and not scattered and not (cells % 1).any()
        if place not in barred and (column.has_levels or whole):
            candidates[place] = np.unique(cells, return_inverse=True)[1]

    chosen: list[int] = []
    series = np.zeros(len(times), np.intp)
    while len(chosen) < MOST_COLUMNS:
        best, together = (_criterion(series, scaled, signal), -1, series), _count(series, moments)
        for place, codes in candidates.items():
            finer = np.unique(series * (codes.max() + 1) + codes, return_inverse=True)[1]
            seen = np.bincount(finer[~late], minlength=finer.max() + 1)[finer[late]] > 0
            fits = LEAST_ROWS * (finer.max() + 1) <= len(times) and seen.sum() >= 0.8 * len(seen)
            if fits and (scattered or _count(finer, moments) > 1.3 * together):
                best = min(
                    best,
                    (_criterion(finer, scaled, signal) - columns[place].has_levels, place, finer),
                )
        if best[1] < 0:
            break
        chosen, series = [*chosen, best[1]], best[2]
        del candidates[best[1]]
    first = np.unique(series, return_index=True)[1][: len(series) * bool(chosen)]
    return Series(np.array(chosen, np.int64), values[chosen][:, first])


def _count(series: Array, moments: Array) -> int:
    return len(np.unique(series * (moments.max() + 1) + moments))


def _criterion(series: Array, times: Array, signal: Array) -> float:
    counts = np.bincount(series)
    t, y = (own - (np.bincount(series, own) / counts)[series] for own in (times, signal))
    explained = np.bincount(series, t * y) ** 2 / (np.bincount(series, t * t) + 1e-12)
    error = max(y @ y - explained.sum(), 1e-9 * len(y))
    return float(len(y) * np.log(error) + 2 * len(counts) * np.log(len(y)))
