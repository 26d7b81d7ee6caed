"""Two scales for each numeric signal, neither of which depends on units or minds outliers.

value = clip((x − median)/spread), unchanged within ±3 and bounded by ±6
rank  = 0.7·(share of rows below x) + 0.3·(value, brought to [0, 1])

A sentinel, such as 9999 among ages, is on neither scale: it is read as missing, and flagged.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product

import numpy as np

from distspace.support.arrays import Array, require_array, require_indices
from distspace.support.compiled import kernel
from distspace.support.stored import stored

KNOTS = 128
LARGEST = 1e150  # beyond this, squares overflow
MOST_ROWS = 100_000  # quantiles need no more
MOST_SENTINELS = 4  # at each end of a signal


@stored("table/scales")
@dataclass(frozen=True, eq=False)
class Scales:
    """The rank is linear between `knots`. A missing value or sentinel is read as the median."""

    medians: Array
    spreads: Array
    knots: Array  # (signals, KNOTS), increasing; the last repeats where there are fewer
    ranks: Array
    sentinels: Array = field(default_factory=lambda: np.zeros(0))
    sentinel_signals: Array = field(default_factory=lambda: np.zeros(0, np.int64))

    def __post_init__(self) -> None:
        require_array("medians", self.medians, np.float64, (None,))
        require_array("spreads", self.spreads, np.float64, self.medians.shape)
        require_array("knots", self.knots, np.float64, (len(self.medians), KNOTS))
        require_array("ranks", self.ranks, np.float64, self.knots.shape)
        require_array("sentinels", self.sentinels, np.float64, (None,))
        require_array("sentinel_signals", self.sentinel_signals, np.int64, self.sentinels.shape)
        require_indices("sentinel_signals", self.sentinel_signals, len(self.medians))

    @classmethod
    def fit(cls, signals: Sequence[Array] | Array, ordered: Collection[int] = ()) -> "Scales":
        """Each signal must take two values or more. The `ordered` ones have no sentinels."""
        count = len(signals)
        scales = cls(np.zeros(count), np.ones(count), *np.zeros((2, count, KNOTS)))
        sentinels: list[float] = []
        owners: list[int] = []
        for index, signal in enumerate(signals):
            known = np.sort(signal[~np.isnan(signal)]).clip(-LARGEST, LARGEST)
            known = known[np.linspace(0, len(known) - 1, min(len(known), MOST_ROWS)).astype(int)]
            distinct, counts = np.unique(known, return_counts=True)
            start, stop = (0, len(counts)) if index in ordered else _ordinary_span(distinct, counts)
            sentinels += [*distinct[:start], *distinct[stop:]]
            owners += [index] * (len(sentinels) - len(owners))
            distinct, counts = distinct[start:stop], counts[start:stop]
            known = distinct.repeat(counts)
            median, spread = known[len(known) // 2], _spread(known)
            mass = np.minimum(counts, 0.1 * len(known))  # a common value must leave others room
            below = mass.cumsum() - mass / 2
            value = np.arcsinh((distinct - median) / spread / 3).clip(-3, 3)
            rank = 0.7 * _unit_range(below) + 0.3 * _unit_range(value)
            if len(distinct) > KNOTS:
                chosen = np.searchsorted(rank, np.linspace(0, 1, KNOTS)).clip(max=len(rank) - 1)
            else:
                chosen = np.arange(KNOTS).clip(max=len(rank) - 1)
            scales.medians[index], scales.spreads[index] = median, spread
            scales.knots[index], scales.ranks[index] = distinct[chosen], rank[chosen]
        return replace(
            scales, sentinels=np.array(sentinels), sentinel_signals=np.array(owners, np.int64)
        )

    @cached_property
    def _catchments(self) -> Array:
        """For each sentinel, the interval that is nearer to it than to any other value seen."""
        intervals = []
        for signal, sentinel in zip(self.sentinel_signals, self.sentinels, strict=True):
            seen = np.r_[self.knots[signal], self.sentinels[self.sentinel_signals == signal]]
            below = seen[seen < sentinel].max(initial=-np.inf)
            above = seen[seen > sentinel].min(initial=np.inf)
            intervals.append([(below + sentinel) / 2, (sentinel + above) / 2])
        return np.reshape(intervals, (-1, 2))

    def apply(self, signals: Array, ranks: Array, values: Array) -> Array:
        """Fill in `ranks` and `values`, and return a row of flags for each sentinel."""
        owners, (low, high) = self.sentinel_signals, self._catchments.T[:, :, None]
        flags = (low < signals[owners]) & (signals[owners] <= high)
        if flags.any():
            signals, (found, rows) = signals.copy(), flags.nonzero()
            signals[owners[found], rows] = np.nan
        _rescale(signals, self.medians, self.spreads, self.knots, self.ranks, ranks, values)
        return np.asarray(flags)


def _ordinary_span(distinct: Array, counts: Array) -> tuple[int, int]:
    """The start and stop of the `distinct` values, in order, that are not sentinels.

    Sentinels lie beyond a gap wider than the range of all the other values. It must be far wider
    where those are few, as in doses of 1, 10 and 100, or where one row alone lies beyond it.
    """
    size, depths = len(distinct), range(MOST_SENTINELS + 1)
    for below, above in sorted(product(depths, depths), key=sum, reverse=True):
        start, stop = below, size - above
        if stop - start < max(2, below, above):
            continue
        low, high = distinct[start], distinct[stop - 1]
        ends = [(low - distinct[start - 1], counts[start - 1])] if below else []
        ends += [(distinct[stop] - high, counts[stop])] if above else []
        factor = 1 + 50 / (stop - start)
        if all(gap > (high - low) * (factor + 8 * (count == 1)) for gap, count in ends):
            return start, stop
    return 0, size


def _spread(ordered: Array) -> float:
    """The standard deviation, with the outer hundredths drawn in unless nothing else varies."""
    outer = min(-(-len(ordered) // 100), (len(ordered) - 1) // 2)
    inner = ordered.clip(ordered[outer], ordered[-1 - outer])
    return float(inner.std() if inner[0] < inner[-1] else np.ptp(ordered) / 3) or 1.0


def _unit_range(increasing: Array) -> Array:
    return np.asarray((increasing - increasing[0]) / (np.ptp(increasing) or 1.0))


@kernel
def _rescale(
    signals: Array,
    medians: Array,
    spreads: Array,
    knots: Array,
    knot_ranks: Array,
    ranks: Array,
    values: Array,
) -> None:
    rows = signals.shape[1]
    known, lows = np.empty(rows), np.empty(rows, np.uint64)
    for s in range(len(signals)):
        for i in range(rows):
            x = medians[s] if np.isnan(signals[s, i]) else signals[s, i]
            z = (min(max(x, -LARGEST), LARGEST) - medians[s]) / spreads[s]
            values[s, i] = z if abs(z) <= 3 else np.copysign(6 - 9 / abs(z), z)
            known[i], lows[i] = x, 0
        # A binary search without branches; each step is taken for all rows, so that they overlap.
        for step in (64, 32, 16, 8, 4, 2, 1):
            for i in range(rows):
                passed = knots[s, lows[i] + np.uint64(step)] <= known[i]
                lows[i] += np.uint64(step) * np.uint64(passed)
        for i in range(rows):
            low, high = lows[i], min(lows[i] + np.uint64(1), np.uint64(KNOTS - 1))
            span = knots[s, high] - knots[s, low]
            part = max(known[i] - knots[s, low], 0.0) / span if span > 0 else 0.0
            ranks[s, i] = knot_ranks[s, low] + part * (knot_ranks[s, high] - knot_ranks[s, low])
