"""How intervals widen for rows that come after the training rows.

    stretch² = (1 + growth·steps)/(1 + growth·calibrated),   steps = max(⅔, time ahead/horizon)²

Far ahead the stretch is proportional to the time, as the error of a missed trend is.
"""

from dataclasses import dataclass

import numpy as np

from distspace.support.arrays import Array, require_array
from distspace.support.stored import stored

NEAR = 2 / 3  # of the horizon
MOST_STRETCH = 30.0


def steps(horizons: Array) -> Array:
    return np.asarray(np.maximum(NEAR, horizons) ** 2)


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
    calibrated : float
        The steps that the distributions allow for already: none, unless the folds ran forward.
    """

    column: int
    last: float
    horizon: float
    growth: Array
    error: float
    baseline_error: float
    score: float
    calibrated: float = 0.0

    def __post_init__(self) -> None:
        require_array("growth", self.growth, np.float64, (None,))
        if not self.horizon > 0 or (self.growth < 0).any():
            raise ValueError("a forward validation needs a horizon, and no negative growth")

    def stretch(self, values: Array) -> Array:
        """The factor on each row's spread, (N, outputs). A row with no date keeps its own."""
        ahead = values[self.column, :, None] - self.last
        variances = (1 + self.growth * steps(ahead / self.horizon)) / (
            1 + self.growth * self.calibrated
        )
        return np.where(ahead > 0, np.sqrt(variances).clip(max=MOST_STRETCH), 1.0)
