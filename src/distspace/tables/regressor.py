"""The regressor."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted

from distspace.losses import Loss, Squared
from distspace.losses.rates import LogLink
from distspace.predictive.calibration import check_coverage
from distspace.predictive.distribution import PredictiveDistribution
from distspace.support.arrays import Array, checked_sample_weight, unmasked
from distspace.support.partitions import compute_together
from distspace.tables import uncertainty
from distspace.tables.base import TableEstimator
from distspace.tables.exposure import to_rates, to_totals
from distspace.tables.partitions import by_partition
from distspace.tables.tasks import Regression, score_regression


class DistributionRegressor(RegressorMixin, TableEstimator):  # type: ignore[misc]
    """A scikit-learn regressor for a table as it comes: a blend of models, weighed out of fold.

    Parameters
    ----------
    effort : {"fast", "balanced", "best"}, default "balanced"
        A preset list of models, and the number of folds.
    models : list, optional
        In place of the preset: table models such as `Trees` and `Network`, models of your own and
        scikit-learn estimators, each alone or as `(name, model)`.
    loss : {"squared", "huber", "quantile", "poisson", "tweedie", "gamma"} or Loss, optional
        By default the quantile loss if `quantile` is given, and otherwise the squared.
    quantile : float, optional
        The level of the quantile loss; by default the median. With another loss it is an error.
    distribution : bool, default True
        Also fit each row's distribution. Without it, intervals have one width for all rows.
    categorical : list of str or int, optional
        Columns, by name or position, to read as categories whatever they hold.
    text : list of str or int, optional
        Columns to read the words of. By default, those of many values that are made of words.
    time : str or int, optional
        The column of dates or numbers that orders the rows. Later rows then choose the blend and
        give the scores, each series' trend goes on, and the final model learns from every row.
    monotone : dict, optional
        For each constrained column, 1 if the prediction may only rise with it, or -1 to fall.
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
        text: Any = None,
        time: str | int | None = None,
        monotone: dict[Any, int] | None = None,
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
        self.text = text
        self.time = time
        self.monotone = monotone
        self.cv = cv
        self.repeats = repeats
        self.time_limit = time_limit
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: ArrayLike | None = None,
        groups: Any = None,
        *,
        exposure: ArrayLike | None = None,
    ) -> Self:
        """Fit to a table.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (N, d)
            With numbers, booleans, text, categories, dates and missing values as they come.
        y : array-like of shape (N,), or (N, outputs)
        sample_weight : array-like of shape (N,), optional
            A row of weight 2 counts as much as two rows.
        groups : array-like of shape (N,), optional
            Rows of one group are held out together.
        exposure : array-like of shape (N,), optional
            The time at risk, or the size, that each target is a total over. The prediction is
            then proportional to it, and every method that predicts needs it.

        Returns
        -------
        self
        """
        return self._fit(X, y, sample_weight, groups, exposure)

    @by_partition
    def predict(self, X: Any, *, exposure: ArrayLike | None = None) -> Array:
        """One value a row, (N,); or (N, outputs), where `y` had several columns."""
        table, exposure = self._with_exposure(X, exposure)
        return to_totals(self.fitted_.answers(table, self.n_jobs), exposure)

    def score(
        self,
        X: Any,
        y: Any,
        sample_weight: ArrayLike | None = None,
        *,
        exposure: ArrayLike | None = None,
    ) -> float:
        """R²; or D², the share of a constant's deviance that is removed, under a log link.

        With exposure it is that of the rates, weighted by the exposure, as `oof_score_` is.
        """
        check_is_fitted(self)
        X, y, sample_weight, exposure = compute_together(X, y, sample_weight, exposure)
        loss, (table, exposure) = self.fitted_.scored_by, self._with_exposure(X, exposure)
        rates = self.fitted_.answers(table, self.n_jobs)
        if exposure is None and not isinstance(loss, LogLink):
            return float(r2_score(y, rates, sample_weight=sample_weight))
        y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y").reshape(rates.shape)
        loss = loss if isinstance(loss, LogLink) else Squared()
        y = to_rates(loss.checked_targets(y, y.shape[1:]), exposure)
        weights = to_totals(checked_sample_weight(sample_weight, len(y)), exposure)
        return score_regression(loss, y, rates, weights)[2]

    def predict_distribution(
        self, X: Any, *, exposure: ArrayLike | None = None
    ) -> PredictiveDistribution:
        """Each row's distribution of the target. It is held in memory, at about 500 bytes a row."""
        parts = self._read(*compute_together(X, exposure))
        return uncertainty.distribution(self.fitted_, parts, self.n_jobs)

    @by_partition
    def predict_quantiles(
        self, X: Any, levels: ArrayLike = (0.1, 0.5, 0.9), *, exposure: ArrayLike | None = None
    ) -> Array:
        """The quantiles at `levels`, along a new last axis. They never cross."""
        wanted = np.atleast_1d(unmasked(levels, np.float64))
        if wanted.ndim > 1 or not len(wanted):
            raise ValueError(f"levels must be one or more numbers, not of shape {wanted.shape}")
        parts, jobs = self._read(X, exposure), self.n_jobs
        return np.concatenate(
            [uncertainty.bounds(self.fitted_, p, None, wanted, jobs) for p in parts]
        )

    def predict_interval(
        self, X: Any, coverage: float = 0.9, *, exposure: ArrayLike | None = None
    ) -> Array:
        """Each row's central interval, (N, 2) or (N, outputs, 2), calibrated out of fold.

        It holds the target at about the rate `coverage` on average over rows like the training
        rows. It is the target's whole range where too few rows were held out to say.
        """
        return self.predict_with_interval(X, coverage, exposure=exposure)[1]

    def predict_with_interval(
        self, X: Any, coverage: float = 0.9, *, exposure: ArrayLike | None = None
    ) -> tuple[Array, Array]:
        """`predict` and `predict_interval`, for the price of one."""
        both = self._prediction_and_bounds(X, coverage, exposure=exposure)
        return both[..., 0], both[..., 1:]

    @by_partition
    def _prediction_and_bounds(self, X: Any, coverage: float, exposure: Any) -> Array:
        check_coverage(coverage)
        parts = []
        for predicted in self._read(X, exposure):
            bounds = uncertainty.bounds(self.fitted_, predicted, coverage, np.zeros(0), self.n_jobs)
            parts.append(np.concatenate([predicted.totals[..., None], bounds], axis=-1))
        return np.concatenate(parts)

    def _with_exposure(self, X: Any, exposure: Any) -> tuple[Any, Array | None]:
        if exposure is not None:
            X, exposure = compute_together(X, exposure)
        table = self._checked(X)
        return table, self.fitted_.checked_exposure(exposure, table.shape[0])

    def _read(self, X: Any, exposure: Any) -> Iterator[uncertainty.Predicted]:
        given = self._with_exposure(X, exposure)
        return uncertainty.read_and_predict(self.fitted_, *given, self.n_jobs)

    def _task(self, y: Any, exposure: Any) -> Regression:
        if np.asarray(y).dtype.kind in "mM":  # as floats, they would be in a unit of storage
            raise ValueError("y holds dates or durations; give it as numbers, such as seconds")
        y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        return Regression(y, self.loss, self.quantile, exposure)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
