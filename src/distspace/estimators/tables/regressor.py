"""The regressor."""

from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array

from distspace.estimators.tables.base import TableEstimator, Task, binned_means
from distspace.estimators.tables.limits import MAX_CLASSES, check_size
from distspace.estimators.tables.partitions import by_partition
from distspace.losses import Huber, Loss, Poisson, Quantile, Squared
from distspace.models.tabular.family import Targets
from distspace.support.arrays import Array

LOSSES = ("squared", "huber", "quantile", "poisson")
GRID = 2.0**-20  # standardised targets are rounded to this, so that their units leave no trace
MOST_RESIDUALS = 1999


class DistributionRegressor(RegressorMixin, TableEstimator):  # type: ignore[misc]
    """A mixture of soft trees, radial bumps, networks and linear models, weighed out of fold.

    Args:
        effort: "fast", "balanced" or "best".
        loss: "squared", "huber" (robust to outliers in `y`), "quantile" or "poisson" (counts).
        quantile: The level that the quantile loss estimates.
        cv: A number of folds, a scikit-learn splitter or a list of splits. None suits the size.
        time_limit: Seconds after which growth stops and what has grown is weighed.
        n_jobs: Threads; None is every core. The model does not depend on it.
        random_state: The same seed gives the same model.
        verbose: Show a progress bar on a terminal.

    Attributes:
        oof_prediction_: Each training row's prediction by the fold that held it out; NaN where
            none did. Model files leave it out.
    """

    def __init__(
        self,
        effort: str = "balanced",
        *,
        loss: str = "squared",
        quantile: float = 0.5,
        cv: Any = None,
        time_limit: float | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.effort = effort
        self.loss = loss
        self.quantile = quantile
        self.cv = cv
        self.time_limit = time_limit
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @by_partition
    def predict(self, X: Any) -> Array:
        """One value a row, or one row of values where `y` had several columns."""
        return self._predict(X)

    @by_partition
    def predict_interval(self, X: Any, coverage: float = 0.9) -> Array:
        """Conformal bounds, (N, 2) or (N, outputs, 2), from the out-of-fold residuals.

        They hold the target at about the rate `coverage` on average over rows like the training
        rows, not for each row. They are infinite where there were too few residuals to say.
        """
        return self.predict_with_interval(X, coverage)[1]

    def predict_with_interval(self, X: Any, coverage: float = 0.9) -> tuple[Array, Array]:
        """`predict` and `predict_interval`, for the price of one."""
        if not 0 < coverage < 1:
            raise ValueError(f"coverage must lie between 0 and 1, not {coverage}")
        prediction, residuals = self.predict(X), self.fitted_.residuals
        rank = int(np.ceil(coverage * (len(residuals) + 1) - 1e-9))
        reach = residuals[rank - 1] if rank <= len(residuals) else np.inf
        return prediction, np.stack([prediction - reach, prediction + reach], axis=-1)

    def _read_targets(self, y: Any, weights: Array) -> tuple[Array, tuple[Any, ...]]:
        if self.loss not in LOSSES:
            raise ValueError(f"loss must be one of {', '.join(LOSSES)}, not {self.loss!r}")
        y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        if len(y) != len(weights):
            raise ValueError(f"X has {len(weights)} rows, but y has {len(y)}")
        check_size("outputs", y[0].size, MAX_CLASSES)
        if np.abs(y).max() > 1e150:
            raise ValueError("y holds a value beyond 1e150, whose square is not a number")
        return (Poisson().checked_targets(y, y.shape[1:]) if self.loss == "poisson" else y), ()

    def _task(self, y: Array, weights: Array, labels: tuple[Any, ...]) -> Task:
        mean = np.average(y, axis=0, weights=weights)
        zero = np.zeros(y.shape[1:], np.float32)
        if self.loss == "poisson":  # a change of unit is a shift of the log-rate
            mean = np.maximum(mean, 1e-300)
            targets = Targets(Poisson(), (y / mean).astype(np.float32), weights, zero)
            return Task(targets, Poisson(), np.log(mean), np.ones(y.shape[1:]))

        loss: Loss = Squared()
        centre, unit = mean, np.sqrt(np.average((y - mean) ** 2, axis=0, weights=weights))
        if self.loss != "squared":
            loss = Huber(0.5) if self.loss == "huber" else Quantile(self.quantile, 0.02)
            centre = _quantile(y, 0.5 if self.loss == "huber" else self.quantile, weights)
            typical = _quantile(np.abs(y - _quantile(y, 0.5, weights)), 0.68, weights)
            unit = np.where(typical > 0, typical, unit)
        standard = np.round((y - centre) / np.where(unit > 0, unit, 1) / GRID) * GRID
        standard = standard.clip(-1e12, 1e12).astype(np.float32)
        return Task(Targets.of(loss, standard, weights, zero), loss, centre, unit)

    def _centre(self, task: Task, y: Array, centred: Array, weights: Array) -> Array:
        # Smoothing moves a quantile where the noise is small; the plain pinball loss puts it back.
        exact = self.loss == "quantile"
        return _quantile(y - centred, self.quantile, weights) if exact else task.centre

    def _answers(self, loss: Loss, prediction: Array) -> Array:
        return loss.response(prediction)

    def _assess(self, y: Array, answers: Array, weights: Array) -> dict[str, Any]:
        y, answers = y.reshape(len(y), -1), answers.reshape(len(y), -1)
        squares, spreads = (
            np.average((guess - y) ** 2, axis=0, weights=weights)
            for guess in (answers, np.average(y, axis=0, weights=weights))
        )
        count = min(len(y), MOST_RESIDUALS)
        ranks = np.ceil(np.arange(1, count + 1) * (len(y) + 1) / (count + 1)).clip(max=len(y))
        levels = (ranks - 0.5) / len(y)
        return {
            "error": float(squares.mean() ** 0.5),
            "baseline_error": float(spreads.mean() ** 0.5),
            "score": float(1 - (squares / np.where(spreads > 0, spreads, np.inf)).mean()),
            "residuals": _quantile(np.abs(answers - y), levels, weights),
            "diagnostic": binned_means(answers[:, 0], y[:, 0], weights),
        }

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def _quantile(values: Array, level: float | Array, weights: Array) -> Array:
    return np.asarray(np.quantile(values, level, axis=0, weights=weights, method="inverted_cdf"))
