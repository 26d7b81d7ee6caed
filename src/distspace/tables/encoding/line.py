"""An exact straight line through the numbers as they were read.

The encoded columns are bounded, and in single precision. That loses a target that is proportional
to a skewed column, or that is a small difference of large ones.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from distspace.support.arrays import Array, require_array
from distspace.support.stored import stored
from distspace.tables.encoding.scales import LARGEST

MOST_COLUMNS, MOST_ROWS, ROWS_A_COLUMN = 64, 20_000, 10
GAIN = 0.6  # of the squared error of a line through the encoded columns


@stored("table/line")
@dataclass(frozen=True, eq=False)
class Line:
    """`slopes·(x − centres)`, held between its `ends`.

    A missing number is inferred from the row's others, by their `covariance`.
    """

    columns: Array
    centres: Array
    slopes: Array
    ends: Array
    covariance: Array

    def __post_init__(self) -> None:
        require_array("columns", self.columns, np.int64, (None,))
        require_array("centres", self.centres, np.float64, self.columns.shape)
        require_array("slopes", self.slopes, np.float64, (None, len(self.columns)))
        require_array("ends", self.ends, np.float64, (2, len(self.slopes), 1))
        require_array("covariance", self.covariance, np.float64, self.columns.shape * 2)

    @classmethod
    def fit(cls, columns: Array, values: Array, signals: Array, weights: Array) -> Self:
        """To the complete rows. It runs on for three times its length at each end."""
        numbers = values[columns].clip(-LARGEST, LARGEST)
        complete = np.flatnonzero(~np.isnan(numbers).any(axis=0))
        some = complete[:: 1 + len(complete) // MOST_ROWS]
        centres = numbers[:, some] @ (shares := weights[some] / weights[some].sum())
        centred = numbers - centres[:, None]
        weighted = centred[:, some] * shares
        covariance = weighted @ centred[:, some].T
        slopes = _solve(covariance, weighted @ signals[:, some].T).T
        fitted = slopes @ centred[:, complete]
        low, high = (end(fitted, axis=1, keepdims=True, initial=0) for end in (np.min, np.max))
        ends = np.array([4 * low - 3 * high, 4 * high - 3 * low])
        return cls(columns, centres, slopes, ends, covariance)

    def features(self, values: Array) -> Array:
        centred = values[self.columns].clip(-LARGEST, LARGEST) - self.centres[:, None]
        features, gaps = self.slopes @ centred, np.isnan(centred)
        if len(rows := np.flatnonzero(gaps.any(axis=0))):
            patterns, owners = np.unique(~gaps[:, rows].T, axis=0, return_inverse=True)
            for number, known in enumerate(patterns):
                own, alike = self.covariance[known], rows[owners.ravel() == number]
                slopes = _solve(own[:, known], own @ self.slopes.T).T
                features[:, alike] = slopes @ centred[np.ix_(known, alike)]
        return np.asarray(features.clip(*self.ends))


def _solve(covariance: Array, moments: Array) -> Array:
    """Least squares, whatever the columns' units, and even if one repeats another."""
    sizes = np.sqrt(covariance.diagonal())[:, None] + 1e-150
    correlations = covariance / sizes / sizes.T + 1e-13 * np.eye(len(sizes))
    return np.asarray(np.linalg.solve(correlations, moments / sizes) / sizes)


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
