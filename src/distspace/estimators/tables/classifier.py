"""The classifier."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import column_or_1d

from distspace.estimators.tables.base import TableEstimator, Task, binned_means
from distspace.estimators.tables.frames import is_missing
from distspace.estimators.tables.limits import MAX_CLASSES, check_size
from distspace.estimators.tables.partitions import by_partition
from distspace.losses import Logistic, Loss, Softmax
from distspace.models.tabular.family import Targets
from distspace.support.arrays import Array


class DistributionClassifier(ClassifierMixin, TableEstimator):  # type: ignore[misc]
    """`DistributionRegressor`'s mixture over logits, for two classes or more.

    Args:
        class_weight: "balanced", or a weight for each label. The others are the regressor's.
    """

    def __init__(
        self,
        effort: str = "balanced",
        *,
        class_weight: str | dict[Any, float] | None = None,
        cv: Any = None,
        time_limit: float | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.effort = effort
        self.class_weight = class_weight
        self.cv = cv
        self.time_limit = time_limit
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @property
    def classes_(self) -> Array:
        labels = self.fitted_.labels
        classes = np.array(labels)
        return classes if tuple(classes.tolist()) == labels else np.array(labels, object)

    @by_partition
    def predict_proba(self, X: Any) -> Array:
        """One probability for each of `classes_`."""
        return self._predict(X)

    @by_partition
    def predict(self, X: Any) -> Array:
        """The likeliest label of each row."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[likeliest])

    def _read_targets(self, y: Any, weights: Array) -> tuple[Array, tuple[Any, ...]]:
        y = column_or_1d(np.array(y, object) if isinstance(y, list) else np.asarray(y), warn=True)
        if y.dtype.kind in "Mm":
            raise ValueError("Unknown label type: y holds dates or durations; turn them to text")
        if len(y) != len(weights):
            raise ValueError(f"X has {len(weights)} rows, but y has {len(y)}")
        cells = y.tolist()
        distinct = set(cells)
        if any(map(is_missing, distinct)):
            raise ValueError(
                f"y is missing or NaN in row {list(map(is_missing, cells)).index(True)}"
            )
        if any(isinstance(label, float) and not label.is_integer() for label in distinct):
            raise ValueError("Unknown label type: y is continuous; use DistributionRegressor")
        kinds = {isinstance(label, str) for label in distinct}
        if len(kinds) > 1 or not all(
            isinstance(label, str | int | float | np.generic) for label in distinct
        ):
            raise ValueError(
                "Unknown label type: labels must be all text, or all numbers or booleans"
            )
        check_size("classes (is the target continuous?)", len(distinct), MAX_CLASSES)
        if len(distinct) < 2:
            raise ValueError(f"y has one class, {cells[0]!r}; classifying needs two or more")
        labels = tuple(np.asarray(label).item() for label in sorted(distinct))
        codes = {label: code for code, label in enumerate(labels)}
        return np.array([codes[cell] for cell in cells]), labels

    def _class_factors(self, labels: tuple[Any, ...], masses: Array) -> Array:
        if self.class_weight is None:
            return np.ones(len(labels))
        if self.class_weight == "balanced":
            return np.asarray(1 / np.where(masses > 0, masses, 1))
        if not isinstance(self.class_weight, dict) or not set(self.class_weight) <= set(labels):
            raise ValueError(f'class_weight must be "balanced" or a dict over the labels {labels}')
        factors = np.array([self.class_weight.get(label, 1.0) for label in labels], float)
        if not (np.isfinite(factors).all() and factors.min() >= 0 and factors @ masses > 0):
            raise ValueError("class_weight must be finite, non-negative and not all zero")
        return factors

    def _task(self, y: Array, weights: Array, labels: tuple[Any, ...]) -> Task:
        weighted = weights * self._class_factors(labels, np.bincount(y, weights, len(labels)))[y]
        weights = weighted * weights.sum() / weighted.sum()
        logits = np.log(np.bincount(y, weights, len(labels)) + 0.1).astype(np.float32)
        if len(labels) == 2:
            odds = np.asarray(logits[1] - logits[0])
            targets = Targets.of(Logistic(), y.astype(np.float32), weights, odds)
        else:
            targets = Targets.of(Softmax(), y, weights, logits - logits.mean())
        return Task(targets, targets.loss, np.zeros(()), np.ones(()))

    def _answers(self, loss: Loss, prediction: Array) -> Array:
        return loss.response(np.c_[-prediction, prediction] if prediction.ndim == 1 else prediction)

    def _assess(self, y: Array, answers: Array, weights: Array) -> dict[str, Any]:
        shares = np.bincount(y, weights) / weights.sum()
        error, baseline = (
            float(np.average(-np.log(np.maximum(given, 1e-300)), weights=weights))
            for given in (answers[np.arange(len(y)), y], shares[y])
        )
        right = answers.argmax(axis=1) == y
        claim, outcome = (answers[:, 1], y) if answers.shape[1] == 2 else (answers.max(1), right)
        return {
            "error": error,
            "baseline_error": baseline,
            "score": float(np.average(right, weights=weights)),
            "residuals": np.zeros((0, 0)),
            "diagnostic": binned_means(claim, outcome, weights, bins=10),
        }
