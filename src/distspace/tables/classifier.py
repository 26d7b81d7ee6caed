"""The classifier."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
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
        In place of the preset: table models such as `Trees` and `Network`, models of your own and
        scikit-learn estimators, each alone or as `(name, model)`.
    loss : Loss, optional
        By default the log-loss. Your own takes one logit and a `y` of 0 or 1 for two classes, and
        otherwise a logit for each class and class numbers.
    class_weight : "balanced" or dict, optional
        A weight for each label.
    categorical : list of str or int, optional
        Columns, by name or position, to read as categories whatever they hold.
    text : list of str or int, optional
        Columns to read the words of. By default, those of many values that are made of words.
    time : str or int, optional
        The column of dates or numbers that orders the rows. Later rows then choose the blend and
        give the scores, each series' trend goes on, and the final model learns from every row.
    monotone : dict, optional
        For each constrained column, 1 if the last class may only rise with it, or -1 to fall.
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
        self.class_weight = class_weight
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
        self, X: Any, y: Any, sample_weight: ArrayLike | None = None, groups: Any = None
    ) -> Self:
        """Fit to a table.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (N, d)
            With numbers, booleans, text, categories, dates and missing values as they come.
        y : array-like of shape (N,)
            The labels.
        sample_weight : array-like of shape (N,), optional
            A row of weight 2 counts as much as two rows.
        groups : array-like of shape (N,), optional
            Rows of one group are held out together.

        Returns
        -------
        self
        """
        return self._fit(X, y, sample_weight, groups, None)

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

    def _task(self, y: Any, exposure: None) -> Classification:
        y = np.array(y, object) if isinstance(y, list | tuple) else np.asarray(y)
        return Classification(column_or_1d(y, warn=True), self.loss, self.class_weight)
