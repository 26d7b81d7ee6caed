"""Conformal adjustments, from scores of rows that the model was not fitted to."""

from dataclasses import dataclass

import numpy as np

from distspace.losses.numerics import weighted_quantile
from distspace.support.arrays import Array, require_array
from distspace.support.stored import stored

TAILS = (0.005, 0.025, 0.05, 0.1, 0.25)  # the levels that are set exactly, and their mirror images
MOST_SCORES = 1999


def check_level(name: str, levels: Array | float) -> None:
    if not np.all(inside := (np.asarray(levels) > 0) & (np.asarray(levels) < 1)):
        bad = np.asarray(levels)[~inside].flat[0]
        raise ValueError(f"{name} must lie between 0 and 1, not {bad}")


def check_coverage(coverage: float) -> None:
    if np.ndim(coverage) or np.asarray(coverage).dtype.kind not in "fiu":
        raise ValueError(f"coverage must be one number between 0 and 1, not {coverage!r}")
    check_level("coverage", coverage)


def order_statistics(scores: Array, weights: Array) -> Array:
    """The scores in order, thinned to a number that a model file can hold."""
    rows, count = len(scores), min(len(scores), MOST_SCORES)
    ranks = np.ceil(np.arange(1, count + 1) * (rows + 1) / (count + 1)).clip(max=rows)
    return weighted_quantile(scores, (ranks - 0.5) / rows, weights)


def conformal_bound(ordered: Array, coverage: float) -> Array:
    """The `⌈coverage·(n + 1)⌉`-th of `n` ordered scores, which is infinite if there is none."""
    rank = int(np.ceil(coverage * (len(ordered) + 1) - 1e-9))
    return ordered[rank - 1] if rank <= len(ordered) else np.full(ordered.shape[1:], np.inf)


@stored("table/calibration")
@dataclass(frozen=True, eq=False)
class Calibration:
    """An increasing map: to cover `levels[k]` of new rows, take the quantile at `raw[k]`.

    Attributes
    ----------
    rows : int
        How many rows it rests on. They support a coverage up to `1 − 2/(rows + 1)`.
    """

    raw: Array
    levels: Array
    rows: int

    def __post_init__(self) -> None:
        require_array("raw", self.raw, np.float64, (None,))
        require_array("levels", self.levels, np.float64, self.raw.shape)

    @classmethod
    def fit(cls, transforms: Array, weights: Array) -> "Calibration":
        """`transforms` are `F(y)` on held-out rows, which would be uniform if `F` were right."""
        rising, falling = (order_statistics(own, weights) for own in (transforms, -transforms))
        rows = int(weights.sum() ** 2 / (weights**2).sum() + 1e-6)  # as many of equal weight
        # Each stretch between two levels needs some rows, or the density would jump at random.
        tails = [tail for tail in TAILS if tail * (rows + 1) >= (1 if tail == 0.05 else 8)]
        lower = [-conformal_bound(falling, 1 - tail) for tail in tails]
        upper = [conformal_bound(rising, 1 - tail) for tail in reversed(tails)]
        levels = np.r_[0, tails, 1 - np.array(tails[::-1]), 1]
        raw = np.r_[0, lower, upper, 1].clip(0, 1)
        return cls((1 - 1e-6) * np.maximum.accumulate(raw) + 1e-6 * levels, levels, rows)

    def to_raw(self, levels: Array) -> Array:
        return np.asarray(np.interp(levels, self.levels, self.raw))

    def from_raw(self, raw: Array) -> Array:
        return np.asarray(np.interp(raw, self.raw, self.levels))

    def slope(self, raw: Array) -> Array:
        """The derivative of `from_raw`."""
        slopes = np.diff(self.levels) / np.diff(self.raw)
        return np.asarray(slopes[np.searchsorted(self.raw[1:-1], raw, "right")])
