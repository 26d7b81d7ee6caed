"""The stacking estimators: the driver over scikit-learn estimators, which are then refitted."""

import warnings
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Bunch, check_array
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted, column_or_1d, indexable

from distspace.fitting.blend import Policy
from distspace.fitting.clock import Clock
from distspace.fitting.comparing import comparable_columns
from distspace.fitting.driver import Crossfit, Runner
from distspace.fitting.folds import Folds, Splitter, draw_seed
from distspace.fitting.problem import Entry, Problem, unscaled
from distspace.losses import Loss, as_loss
from distspace.models.estimator import Estimator
from distspace.models.estimator.components import predict_answers
from distspace.solver import ConvergenceWarning
from distspace.stacking.members import Members
from distspace.support.arrays import Array, checked_sample_weight

PENALTY = 10.0  # chosen with benchmarks/solver/ensembles.py


class _Stacking(Members, ABC):
    cv: Any
    repeats: str
    loss: Any
    penalty: float
    n_jobs: int | None
    random_state: Any

    @abstractmethod
    def _checked_targets(self, y: Any) -> Array:
        """`y` as values, or as class numbers."""

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, **metadata: Any
    ) -> Self:
        """Weigh the members on out-of-fold predictions, and refit those that earn weight.

        Parameters
        ----------
        X : array, sparse matrix, frame or list
            Whatever the members take.
        y : array of shape (N,), or (N, outputs) for a regressor
        sample_weight : array of shape (N,), optional
            It goes to every member and to the solve.
        groups : array of shape (N,), optional
            Rows of one group are held out together.
        **metadata
            Under metadata routing, members get the weights and metadata that they request.

        Returns
        -------
        self
        """
        members = self._checked_members()
        if y is None:
            raise ValueError("stacking requires y to be passed, but the target y is None")
        X, y, groups = indexable(X, self._checked_targets(y), groups)
        weights, weighted = checked_sample_weight(sample_weight, len(y)), sample_weight is not None
        prefit = isinstance(self.cv, str) and self.cv == "prefit"
        if prefit and (groups is not None or metadata or self.repeats != "auto"):
            raise ValueError('cv="prefit" fits nothing: it takes no groups, repeats or metadata')
        routed = {} if prefit else self._route(weights if weighted else None, metadata)
        classes, loss = getattr(self, "classes_", ()), as_loss(self.loss)
        models, entries = {}, []
        for name, member in members.items():
            model = Estimator(member, classes, weighted, routed.get(name), prefit, thread_safe=True)
            models[name], rows = model.prepare(X, y, None, loss, None)
            entries.append(Entry(name, models[name], rows))

        folds = self._folds(X, y, weights, groups, self.cv)
        targets = y[folds.rows.indices]
        if len(classes) and loss.needs_targets:  # the Brier score
            targets = np.eye(len(classes))[targets]
        outputs = (len(classes),) if len(classes) else y.shape[1:]
        scaling = replace(unscaled(targets, loss), constant=np.zeros(outputs))
        problem = Problem(folds, scaling, folds.rows.weights, 0, Clock())
        runner = Runner(self.n_jobs, prefer=None)
        blend = Crossfit.run(problem, entries, Policy(self.penalty, None), runner).blend
        self.solution_, shares = blend.solution, blend.shares()
        if not blend.solution.converged:
            warnings.warn(blend.solution.status.value, ConvergenceWarning, stacklevel=2)
        self.weights_ = np.array([shares.get(number, 0) for number in range(len(members))])
        self.weights_ /= self.weights_.sum()
        self.named_weights_ = dict(zip(members, self.weights_.tolist(), strict=True))

        kept = [name for name, weight in self.named_weights_.items() if weight]
        refits = (delayed(models[name].fit_copy)(rows.X, weights) for name in kept)
        self.estimators_ = [members[n] for n in kept] if prefit else Parallel(self.n_jobs)(refits)
        self.named_estimators_ = Bunch(**dict(zip(kept, self.estimators_, strict=True)))
        return self

    def _folds(self, X: Any, y: Array, weights: Array, groups: Any, cv: Any) -> Folds:
        classes = getattr(self, "classes_", ())
        prefit = isinstance(cv, str) and cv == "prefit"
        splitter = Splitter.of(None if prefit else cv, X, y, classes, weights, groups, self.repeats)
        if prefit:  # nothing is trained, so one fold holds out every row
            splitter = replace(splitter, given=[(np.arange(len(y)), np.arange(len(y)))])
        folds = splitter.given_folds()
        folds = folds or splitter.own_folds(comparable_columns(X), draw_seed(self.random_state))
        if splitter.given is None and len(folds.splits) < 2:
            raise ValueError("stacking needs two or more distinct rows; there is 1 sample")
        labels = y[folds.rows.indices]  # few classifiers can be fitted on one class
        varied = [split for split in folds.splits if not len(classes) or np.ptp(labels[split[0]])]
        return folds._replace(splits=varied or folds.splits)

    def _average(self, X: Any) -> Array:
        check_is_fitted(self, "estimators_")
        classes = getattr(self, "classes_", ())
        answers = (predict_answers(member, X, classes) for member in self.estimators_)
        answers = (
            own[:, 0] if own.shape[1:] == (1,) and not len(classes) else own for own in answers
        )
        pairs = zip(self.weights_[self.weights_ > 0], answers, strict=True)
        return np.asarray(sum(weight * own for weight, own in pairs))

    @property
    def n_features_in_(self) -> int:
        return int(self.estimators_[0].n_features_in_)

    @property
    def feature_names_in_(self) -> Array:
        return np.asarray(self.estimators_[0].feature_names_in_)


class StackingRegressor(RegressorMixin, _Stacking):  # type: ignore[misc]
    """The best weighted average of regressors.

    Parameters
    ----------
    estimators : list
        Estimators, or `(name, estimator)` pairs.
    cv : int, splitter, list of splits or "prefit", default 5
        Splits need not cover every row. "prefit" weighs fitted members on rows new to them.
    repeats : {"auto", "copies", "observations"}, default "auto"
        What equal rows are. Copies share a fold.
    loss : {"squared", "huber", "quantile"} or Loss, default "squared"
        A `Loss` must be on the scale of the targets.
    penalty : float, default 10
        The pull towards equal weights, `penalty·loss·‖α − 1/n‖²/N`.
    n_jobs : int, optional
        Fits to run at once, through joblib.
    random_state : int, generator or None, default 0
        Seeds the folds.

    Attributes
    ----------
    weights_ : ndarray of shape (estimators,)
        `named_weights_` has them by name.
    estimators_ : list
        The fitted members of positive weight. `named_estimators_` has them by name.
    solution_ : Solution
        Of the out-of-fold problem.

    Examples
    --------
    >>> from sklearn.dummy import DummyRegressor
    >>> from sklearn.linear_model import Ridge
    >>> X = np.linspace(-1, 1, 100)[:, None]
    >>> members = [Ridge(), DummyRegressor()]
    >>> ds.StackingRegressor(members).fit(X, X[:, 0]).weights_.round()
    array([1., 0.])
    """

    def __init__(
        self,
        estimators: list[Any],
        *,
        cv: Any = 5,
        repeats: str = "auto",
        loss: str | Loss = "squared",
        penalty: float = PENALTY,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.estimators, self.cv, self.repeats, self.loss = estimators, cv, repeats, loss
        self.penalty, self.n_jobs, self.random_state = penalty, n_jobs, random_state

    def predict(self, X: Any) -> Array:
        """The weighted average of the members' predictions."""
        return self._average(X)

    def _checked_targets(self, y: Any) -> Array:
        loss = as_loss(self.loss)
        if not loss.needs_targets or loss.has_link:
            raise ValueError(f"the {loss.name} loss does not compare a regressor's output with y")
        y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        return np.asarray(y if y.ndim == 2 and y.shape[1] > 1 else column_or_1d(y, warn=True))


class StackingClassifier(ClassifierMixin, _Stacking):  # type: ignore[misc]
    """The best weighted average of classifiers' probabilities.

    Parameters
    ----------
    estimators : list
        Estimators, or `(name, estimator)` pairs.
    cv : int, splitter, list of splits or "prefit", default 5
        Splits need not cover every row. "prefit" weighs fitted members on rows new to them.
    repeats : {"auto", "copies", "observations"}, default "auto"
        What equal rows are. Copies share a fold.
    loss : {"log_score", "squared"}, default "log_score"
        "squared" is the Brier score.
    penalty : float, default 10
        The pull towards equal weights, `penalty·loss·‖α − 1/n‖²/N`.
    n_jobs : int, optional
        Fits to run at once, through joblib.
    random_state : int, generator or None, default 0
        Seeds the folds.

    Attributes
    ----------
    weights_ : ndarray of shape (estimators,)
        `named_weights_` has them by name.
    estimators_ : list
        The fitted members of positive weight. `named_estimators_` has them by name.
    solution_ : Solution
        Of the out-of-fold problem.

    Examples
    --------
    >>> from sklearn.dummy import DummyClassifier
    >>> from sklearn.linear_model import LogisticRegression
    >>> X = np.linspace(-1, 1, 100)[:, None]
    >>> members = [LogisticRegression(), DummyClassifier()]
    >>> ds.StackingClassifier(members).fit(X, X[:, 0] > 0).weights_.round()
    array([1., 0.])
    """

    def __init__(
        self,
        estimators: list[Any],
        *,
        cv: Any = 5,
        repeats: str = "auto",
        loss: str = "log_score",
        penalty: float = PENALTY,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.estimators, self.cv, self.repeats, self.loss = estimators, cv, repeats, loss
        self.penalty, self.n_jobs, self.random_state = penalty, n_jobs, random_state

    def predict_proba(self, X: Any) -> Array:
        """The weighted average of the members' probabilities, a column for each of `classes_`."""
        return self._average(X)

    def predict(self, X: Any) -> Array:
        """The most probable class."""
        best = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[best])

    def _checked_targets(self, y: Any) -> Array:
        if self.loss not in ("log_score", "squared"):
            raise ValueError(f"loss must be 'log_score' or 'squared', not {self.loss!r}")
        y = column_or_1d(check_array(y, ensure_2d=False, dtype=None, input_name="y"), warn=True)
        check_classification_targets(y)
        self.classes_ = np.unique(y)
        if isinstance(self.cv, str):  # fitted members may know classes that these rows lack
            known = [getattr(member, "classes_", y[:0]) for _, member in self._named()]
            self.classes_ = np.unique(np.concatenate([self.classes_, *known]))
        return np.asarray(np.searchsorted(self.classes_, y))
