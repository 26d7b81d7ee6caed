"""The regressor."""

from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array

from distspace.support.arrays import Array
from distspace.tables.base import TableEstimator
from distspace.tables.partitions import by_partition
from distspace.tables.regression import Regression


class DistributionRegressor(RegressorMixin, TableEstimator):  # type: ignore[misc]
    """A mixture of soft trees, radial bumps, networks and linear models, weighed out of fold.

    Args:
        effort: "fast", "balanced" or "best".
        loss: "squared", "huber" (robust to outliers in `y`), "quantile" or "poisson" (counts).
            None is "quantile" if a `quantile` is given, and otherwise "squared".
        quantile: The level that the quantile loss estimates; None is the median. It is an error
            with any other loss.
        cv: A number of folds, a scikit-learn splitter or a list of splits. None suits the size.
        repeats: Whether equal rows are "copies", which share a fold, or separate "observations",
            which weights then count. "auto" takes them for copies unless the columns are so coarse
            that new rows will repeat them.
        time_limit: Seconds after which growth stops and what has grown is weighed.
        n_jobs: Threads; None is every core. The model does not depend on it.
        random_state: The same seed gives the same model.
        verbose: Show a progress bar on a terminal.
    """

    def __init__(
        self,
        effort: str = "balanced",
        *,
        loss: str | None = None,
        quantile: float | None = None,
        categorical: Any = None,
        cv: Any = None,
        repeats: str = "auto",
        time_limit: float | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.effort = effort
        self.loss = loss
        self.quantile = quantile
        self.categorical = categorical
        self.cv = cv
        self.repeats = repeats
        self.time_limit = time_limit
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @by_partition
    def predict(self, X: Any) -> Array:
        """One value a row, or one row of values where `y` had several columns."""
        return self._predict(X)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Array:
        """Conformal bounds, (N, 2) or (N, outputs, 2), from the out-of-fold residuals.

        They hold the target at about the rate `coverage` on average over rows like the training
        rows, not for each row. They are infinite where there were too few residuals to say.
        """
        return self.predict_with_interval(X, coverage)[1]

    def predict_with_interval(self, X: Any, coverage: float = 0.9) -> tuple[Array, Array]:
        """`predict` and `predict_interval`, for the price of one."""
        both = self._prediction_and_bounds(X, coverage)
        return both[..., 0], both[..., 1:]

    @by_partition
    def _prediction_and_bounds(self, X: Any, coverage: float) -> Array:
        prediction = self._predict(X)
        bounds = self.fitted_.interval(prediction, coverage)
        return np.concatenate([prediction[..., None], bounds], axis=-1)

    def _task(self, y: Any) -> Regression:
        y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        return Regression(y, self.loss, self.quantile)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
