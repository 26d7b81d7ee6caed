"""The classifier."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import column_or_1d

from distspace.losses import Loss
from distspace.support.arrays import Array
from distspace.tables import uncertainty
from distspace.tables.base import TableEstimator
from distspace.tables.partitions import by_partition
from distspace.tables.tasks import Classification


class DistributionClassifier(ClassifierMixin, TableEstimator):  # type: ignore[misc]
    """A scikit-learn classifier for a table as it comes: a blend of logits, weighed out of fold.

    Parameters
    ----------
    effort : {"fast", "balanced", "best"}, default "balanced"
        A preset list of models, and the number of folds.
    models : list, optional
        In place of the preset: `Trees`, `Radial`, `Network`, `Linear`, models of your own and
        scikit-learn estimators, each alone or as `(name, model)`.
    loss : Loss, optional
        By default the log-loss. Your own takes one logit and a `y` of 0 or 1 for two classes, and
        otherwise a logit for each class and class numbers.
    class_weight : "balanced" or dict, optional
        A weight for each label.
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
    >>> clf = ds.DistributionClassifier("fast").fit(X, np.where(X[:, 0] > 0, "yes", "no"))
    >>> clf.predict([[0.5, 0.0]]).tolist(), clf.predict_proba(X).shape
    (['yes'], (300, 2))
    """

    def __init__(
        self,
        effort: str = "balanced",
        *,
        models: Any = None,
        loss: str | Loss | None = None,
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
        self.models = models
        self.loss = loss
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
        """The probability of each of `classes_`, of shape (N, classes)."""
        return self._predict(X)

    @by_partition
    def predict(self, X: Any) -> Array:
        """The likeliest label of each row."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[likeliest])

    @by_partition
    def predict_set(self, X: Any, coverage: float = 0.9) -> Array:
        """Marks the plausible `classes_` of each row, (N, classes); always the likeliest too.

        The true class is marked at least at about the rate `coverage`, on average over rows like
        the training rows. Every class is, where too few rows were held out to say.
        """
        probabilities = self._predict(X)
        return uncertainty.sets(self.fitted_, probabilities, coverage)

    def _task(self, y: Any) -> Classification:
        y = np.array(y, object) if isinstance(y, list | tuple) else np.asarray(y)
        return Classification(column_or_1d(y, warn=True), self.loss, self.class_weight)
