"""The regressor."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array

from distspace.losses import Loss
from distspace.predictive.distribution import PredictiveDistribution
from distspace.support.arrays import Array, unmasked
from distspace.support.partitions import compute_together
from distspace.tables import uncertainty
from distspace.tables.base import TableEstimator
from distspace.tables.partitions import by_partition
from distspace.tables.tasks import Regression


class DistributionRegressor(RegressorMixin, TableEstimator):  # type: ignore[misc]
    """A scikit-learn regressor for a table as it comes: a blend of models, weighed out of fold.

    Parameters
    ----------
    effort : {"fast", "balanced", "best"}, default "balanced"
        A preset list of models, and the number of folds.
    models : list, optional
        In place of the preset: `Trees`, `Radial`, `Network`, `Linear`, models of your own and
        scikit-learn estimators, each alone or as `(name, model)`.
    loss : {"squared", "huber", "quantile", "poisson"} or Loss, optional
        By default the quantile loss if `quantile` is given, and otherwise the squared.
    quantile : float, optional
        The level of the quantile loss; by default the median. With another loss it is an error.
    distribution : bool, default True
        Also fit each row's distribution. Without it, intervals have one width for all rows.
    categorical : list of str or int, optional
        Columns, by name or position, to read as categories whatever they hold.
    cv : int, splitter or list of splits, optional
        The folds. The default suits the effort and the number of rows.
    repeats : {"auto", "copies", "observations"}, default "auto"
        What equal rows are. Copies share a fold. "auto" takes them for copies, unless the columns
        are so coarse that new rows will repeat them.
    time_limit : float, optional
        Seconds after which growth stops, and what has grown is weighed.
    n_jobs : int, optional
        Threads; by default every core. The model does not depend on it.
    random_state : int, generator or None, default 0
        The same seed gives the same model.
    verbose : bool, default False
        Show a progress bar on a terminal.

    Examples
    --------
    >>> X = np.random.default_rng(0).uniform(-1, 1, (300, 2))
    >>> reg = ds.DistributionRegressor("fast").fit(X, 10 * X[:, 0] * X[:, 1])
    >>> reg.predict([[0.5, 0.6]]).round(), reg.predict_interval(X).shape
    (array([3.]), (300, 2))
    """

    def __init__(
        self,
        effort: str = "balanced",
        *,
        models: Any = None,
        loss: str | Loss | None = None,
        quantile: float | None = None,
        distribution: bool = True,
        categorical: Any = None,
        cv: Any = None,
        repeats: str = "auto",
        time_limit: float | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.effort = effort
        self.models = models
        self.loss = loss
        self.quantile = quantile
        self.distribution = distribution
        self.categorical = categorical
        self.cv = cv
        self.repeats = repeats
        self.time_limit = time_limit
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @by_partition
    def predict(self, X: Any) -> Array:
        """One value a row, (N,); or (N, outputs), where `y` had several columns."""
        return self._predict(X)

    def predict_distribution(self, X: Any) -> PredictiveDistribution:
        """Each row's distribution of the target. It is held in memory, at about 500 bytes a row."""
        parts = self._read(*compute_together(X))
        return uncertainty.distribution(self.fitted_, parts, self.n_jobs)

    @by_partition
    def predict_quantiles(self, X: Any, levels: ArrayLike = (0.1, 0.5, 0.9)) -> Array:
        """The quantiles at `levels`, along a new last axis. They never cross."""
        wanted = np.atleast_1d(unmasked(levels, np.float64))
        if wanted.ndim > 1 or not len(wanted):
            raise ValueError(f"levels must be one or more numbers, not of shape {wanted.shape}")
        return np.concatenate(
            [uncertainty.quantiles(self.fitted_, own, wanted, self.n_jobs) for own in self._read(X)]
        )

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Array:
        """Each row's central interval, (N, 2) or (N, outputs, 2), calibrated out of fold.

        It holds the target at about the rate `coverage` on average over rows like the training
        rows. It is the target's whole range where too few rows were held out to say.
        """
        return self.predict_with_interval(X, coverage)[1]

    def predict_with_interval(self, X: Any, coverage: float = 0.9) -> tuple[Array, Array]:
        """`predict` and `predict_interval`, for the price of one."""
        both = self._prediction_and_bounds(X, coverage)
        return both[..., 0], both[..., 1:]

    @by_partition
    def _prediction_and_bounds(self, X: Any, coverage: float) -> Array:
        parts = []
        for predicted in self._read(X):
            bounds = uncertainty.intervals(self.fitted_, predicted, coverage, self.n_jobs)
            parts.append(np.concatenate([predicted[1][..., None], bounds], axis=-1))
        return np.concatenate(parts)

    def _read(self, X: Any) -> Iterator[uncertainty.Predicted]:
        table = self._checked(X)
        return uncertainty.read_and_predict(self.fitted_, table, self.n_jobs)

    def _task(self, y: Any) -> Regression:
        if np.asarray(y).dtype.kind in "mM":  # as floats, they would be in a unit of storage
            raise ValueError("y holds dates or durations; give it as numbers, such as seconds")
        y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        return Regression(y, self.loss, self.quantile)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
