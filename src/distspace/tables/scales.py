"""Two scales for each numeric signal, neither of which depends on units or minds outliers.

value = clip((x − median)/spread), unchanged within ±3 and bounded by ±6
rank  = 0.7·(share of rows below x) + 0.3·(value, brought to [0, 1])
"""

from dataclasses import dataclass

import numpy as np

from distspace.support.arrays import Array, require_array
from distspace.support.compiled import kernel
from distspace.support.stored import stored

KNOTS = 128
LARGEST = 1e150  # beyond this, squares overflow
MOST_ROWS = 100_000  # quantiles need no more


@stored("table/scales")
@dataclass(frozen=True, eq=False)
class Scales:
    """The rank is linear between `knots`. A missing signal is read as its median."""

    medians: Array
    spreads: Array
    knots: Array  # (signals, KNOTS), increasing; the last repeats where there are fewer
    ranks: Array

    def __post_init__(self) -> None:
        require_array("medians", self.medians, np.float64, (None,))
        require_array("spreads", self.spreads, np.float64, self.medians.shape)
        require_array("knots", self.knots, np.float64, (len(self.medians), KNOTS))
        require_array("ranks", self.ranks, np.float64, self.knots.shape)

    @classmethod
    def fit(cls, signals: Array) -> "Scales":
        """Each signal must take two values or more."""
        count = len(signals)
        scales = cls(np.zeros(count), np.ones(count), *np.zeros((2, count, KNOTS)))
        for index, signal in enumerate(signals):
            known = np.sort(signal[~np.isnan(signal)]).clip(-LARGEST, LARGEST)
            known = known[np.linspace(0, len(known) - 1, min(len(known), MOST_ROWS)).astype(int)]
            median, spread = known[len(known) // 2], _spread(known)
            distinct, counts = np.unique(known, return_counts=True)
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
        return scales

    def apply(self, signals: Array, ranks: Array, values: Array) -> None:
        _rescale(signals, self.medians, self.spreads, self.knots, self.ranks, ranks, values)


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
