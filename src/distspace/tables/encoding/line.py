"""An exact straight line through the numbers as they were read.

The encoded columns are bounded, and in single precision. That loses a target that is proportional
to a skewed column, or that is a small difference of large ones.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from distspace.support.arrays import Array, require_array
from distspace.support.stored import stored

MOST_COLUMNS, MOST_ROWS, ROWS_A_COLUMN = 64, 20_000, 10
GAIN = 0.6  # of the squared error of a line through the encoded columns


@stored("table/line")
@dataclass(frozen=True, eq=False)
class Line:
    """`slopes·(x − centres)`, held between its `ends`. A missing number is at its centre."""

    columns: Array
    centres: Array
    slopes: Array
    ends: Array

    def __post_init__(self) -> None:
        require_array("columns", self.columns, np.int64, (None,))
        require_array("centres", self.centres, np.float64, self.columns.shape)
        require_array("slopes", self.slopes, np.float64, (None, len(self.columns)))
        require_array("ends", self.ends, np.float64, (2, len(self.slopes), 1))

    @classmethod
    def fit(cls, columns: Array, values: Array, signals: Array, weights: Array) -> Self:
        """It runs on for three times its length at each end."""
        some = slice(None, None, -(-len(weights) // MOST_ROWS))
        numbers, shares = values[columns].clip(-1e150, 1e150), weights[some] / weights[some].sum()
        centres = np.nan_to_num(numbers[:, some]) @ shares
        centres /= np.maximum(~np.isnan(numbers[:, some]) @ shares, 1e-300)
        centred = np.nan_to_num(numbers - centres[:, None])
        weighted = centred[:, some] * shares
        gram = weighted @ centred[:, some].T
        sizes = np.sqrt(gram.diagonal()) + 1e-300
        gram = gram / sizes / sizes[:, None] + 1e-13 * np.eye(len(gram))
        slopes = np.linalg.solve(gram, weighted @ signals[:, some].T / sizes[:, None]).T / sizes
        low, high = (end(slopes @ centred, axis=1, keepdims=True) for end in (np.min, np.max))
        return cls(columns, centres, slopes, np.array([4 * low - 3 * high, 4 * high - 3 * low]))

    def features(self, values: Array) -> Array:
        centred = np.nan_to_num(values[self.columns].clip(-1e150, 1e150) - self.centres[:, None])
        return np.asarray((self.slopes @ centred).clip(*self.ends))


def is_needed(
    columns: Array, values: Array, signals: Array, left: Array, weights: Array, inner: Array
) -> bool:
    """Whether, on rows that it is not fitted to, it misses far less than is `left` otherwise."""
    if not 0 < len(columns) <= min(MOST_COLUMNS, len(weights) / ROWS_A_COLUMN):
        return False
    some = np.arange(0, len(weights), -(-len(weights) // MOST_ROWS))
    halves, error = [some[inner[some] % 2 == half] for half in (0, 1)], 0.0
    for own, other in (halves, halves[::-1]) if all(map(len, halves)) else ():
        line = Line.fit(columns, values[:, own], signals[:, own], weights[own])
        missed = signals[:, other] - line.features(values[:, other])
        error += ((missed - np.median(missed, axis=1)[:, None]) ** 2 @ weights[other]).sum()
    left = left[:, some] - np.median(left[:, some], axis=1)[:, None]
    return bool(0 < error < GAIN * (left**2 @ weights[some]).sum())
