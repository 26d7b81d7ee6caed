"""The classifier."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import column_or_1d

from distspace.support.arrays import Array
from distspace.tables.base import TableEstimator
from distspace.tables.classification import Classification
from distspace.tables.partitions import by_partition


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
        categorical: Any = None,
        cv: Any = None,
        repeats: str = "auto",
        time_limit: float | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.effort = effort
        self.class_weight = class_weight
        self.categorical = categorical
        self.cv = cv
        self.repeats = repeats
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

    def _task(self, y: Any) -> Classification:
        y = column_or_1d(np.array(y, object) if isinstance(y, list) else np.asarray(y), warn=True)
        return Classification(y, self.class_weight)
