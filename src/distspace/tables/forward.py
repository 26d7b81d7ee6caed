"""Validation forward in time, and how intervals widen for rows dated after the training rows.

    stretch² = 1 + growth·max(⅔, days after the last training row / horizon)²

`growth` is the least that covers nine tenths of the latest rows, predicted from the earlier ones.
Far ahead the stretch is proportional to the days, as the error of a missed trend is.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from distspace.fitting.folds import Folds
from distspace.losses.numerics import weighted_quantile
from distspace.support.arrays import Array, require_array
from distspace.support.stored import stored
from distspace.tables.schema.columns import Column

EARLIER_SHARE = 0.75
LEAST_ROWS = 20  # on each side of the cut
COVERAGE = 0.9
MOST_STRETCH = 30.0


def _steps(ahead: Array, horizon: float) -> Array:
    return np.asarray(np.maximum(2 / 3, ahead / horizon) ** 2)


@stored("table/forward")
@dataclass(frozen=True, eq=False)
class Forward:
    """The scores of the latest rows, from the same models grown on the earlier ones.

    Attributes
    ----------
    column : int
        The place of the date among the table's columns.
    last, horizon : float
        The last training date, and the days that the latest rows span.
    growth : ndarray of shape (outputs,)
        Empty for classes.
    """

    column: int
    last: float
    horizon: float
    growth: Array
    error: float
    baseline_error: float
    score: float

    def __post_init__(self) -> None:
        require_array("growth", self.growth, np.float64, (None,))
        if not self.horizon > 0 or (self.growth < 0).any():
            raise ValueError("a forward validation needs a horizon, and no negative growth")

    def stretch(self, values: Array) -> Array:
        """The factor on each row's spread, (N, outputs). A row with no date keeps its own."""
        ahead = values[self.column, :, None] - self.last
        steps = np.where(ahead > 0, _steps(ahead, self.horizon), 0.0)
        return np.asarray(np.sqrt(1 + self.growth * steps).clip(max=MOST_STRETCH))


class TimeCut(NamedTuple):
    """One fold that holds out the latest rows, and the days by which each follows the others."""

    column: int
    last: float
    folds: Folds
    ahead: Array

    def growth(self, usual: Array, weights: Array, later: Array, later_weights: Array) -> float:
        """From the sizes of the residuals, over their scales: out of fold, and forward in time."""
        reach = max(float(weighted_quantile(usual, COVERAGE, weights)), 1e-150)
        stretches = (later / reach).clip(max=MOST_STRETCH)
        needed = (stretches**2 - 1) / _steps(self.ahead, self.ahead.max())
        return max(0.0, float(weighted_quantile(needed, COVERAGE, later_weights)))


def cut_in_time(columns: Sequence[Column], values: Array, folds: Folds) -> TimeCut | None:
    """By the date column that reaches latest, among those with enough rows on both sides."""
    cuts = []
    for place, column in enumerate(columns):
        if column.kind != "date":
            continue
        days = values[place].take(folds.rows.indices)
        known = np.sort(days[~np.isnan(days)])
        if len(known) < len(days) / 2 or known[0] == known[-1]:
            continue
        before_last = known[known < known[-1]][-1]  # rows of one date stay on one side
        cut = min(known[int(EARLIER_SHARE * (len(known) - 1))], before_last)
        earlier, later = np.flatnonzero(days <= cut), np.flatnonzero(days > cut)
        if min(len(earlier), len(later)) >= LEAST_ROWS:
            fold = Folds(folds.rows, [(earlier, later)], complete=False)
            cuts.append(TimeCut(place, float(known[-1]), fold, days[later] - cut))
    return max(cuts, key=lambda cut: cut.last, default=None)
