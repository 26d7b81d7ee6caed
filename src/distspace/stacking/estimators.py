"""The stacking estimators: out-of-fold predictions, their weights, and the weighted average."""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier
from sklearn.utils import Bunch, check_array, check_random_state
from sklearn.utils.metaestimators import _safe_split
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import _check_method_params, check_is_fitted, column_or_1d, indexable

from distspace.fitting.folds import Rows, Split, checked_folds
from distspace.losses import Loss, as_loss
from distspace.stacking.columns import comparable_columns
from distspace.stacking.members import Members, fitted
from distspace.stacking.weights import PENALTY, stacking_weights
from distspace.support.arrays import Array, checked_sample_weight


class _Stacking(Members, ABC):
    cv: Any
    repeats: str
    penalty: float
    n_jobs: int | None
    random_state: Any

    @abstractmethod
    def _checked_targets(self, y: Any) -> Array:
        """`y` as the members are fitted on it."""

    @abstractmethod
    def _output(self, member: Any, X: Any) -> Array:
        """What is averaged: a fitted member's predictions or probabilities."""

    @abstractmethod
    def _problem(self, outputs: Array, y: Array) -> tuple[Array, Array, str | Loss]:
        """The columns, targets and loss to solve."""

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, **metadata: Any
    ) -> Self:
        """Weigh the members on out-of-fold predictions, and refit those that earn weight.

        `sample_weight` goes to every member and to the solve. No fold splits one of `groups`.
        Under metadata routing, members get the weights and `metadata` that they request.
        """
        members = self._checked_members()
        if y is None:
            raise ValueError("stacking requires y to be passed, but the target y is None")
        y = self._checked_targets(y)
        X, y, groups = indexable(X, y, groups)
        if sample_weight is not None:
            sample_weight = checked_sample_weight(sample_weight, len(y))

        prefit = isinstance(self.cv, str) and self.cv == "prefit"
        if prefit:
            if groups is not None or metadata or self.repeats != "auto":
                raise ValueError(
                    'cv="prefit" fits nothing: it takes no groups, repeats or metadata'
                )
            held, held_weight = np.arange(len(y)), sample_weight
            outputs = [self._output(member, X) for member in members.values()]
        else:
            held, held_weight, outputs = self._out_of_fold(X, y, sample_weight, groups, metadata)
        for name, output in zip(members, outputs, strict=True):
            if not np.isfinite(output).all():
                raise ValueError(f"estimator {name!r} predicted a value that is not finite")
        problem = self._problem(np.stack(outputs, axis=1), y[held])
        self.solution_ = stacking_weights(*problem, self.penalty, held_weight)
        weights = self.solution_.weights
        weights = np.where(weights > 1e-12, weights, 0)  # round-off earns no fit
        self.weights_ = weights / weights.sum()
        self.named_weights_ = dict(zip(members, self.weights_.tolist(), strict=True))

        kept = {name: members[name] for name, weight in self.named_weights_.items() if weight}
        self.estimators_ = list(kept.values())
        if not prefit:
            self.estimators_ = Parallel(self.n_jobs)(
                delayed(fitted)(member, X, y, self._options(name, sample_weight, metadata))
                for name, member in kept.items()
            )
        self.named_estimators_ = Bunch(**dict(zip(kept, self.estimators_, strict=True)))
        return self

    def _folds(
        self, X: Any, y: Array, weight: Array | None, groups: Any
    ) -> tuple[Array, Array | None, list[Split]]:
        """Rows of `X`, their weights, and the splits that number those rows."""
        weights = checked_sample_weight(weight, len(y))
        splits, groups = checked_folds(self.cv, X, y, weights, groups, self.repeats)
        if splits is not None:
            return np.arange(len(y)), weight, splits
        targets = np.searchsorted(self.classes_, y) if is_classifier(self) else y
        apart = [] if groups is None else [groups]
        rows = Rows.merged(comparable_columns(X), targets, weights, self.repeats, apart)
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        rows, splits = rows.dealt(targets, groups, int(self.cv or 5), rng)
        if len(splits) < 2:
            raise ValueError("stacking needs two or more distinct rows; there is 1 sample")
        if weight is not None:
            return rows.indices, rows.weights, splits
        repeats = np.rint(rows.weights).astype(int)  # not every member takes weights
        splits = [(a.repeat(repeats[a]), b.repeat(repeats[b])) for a, b in splits]
        return rows.indices, None, splits

    def _out_of_fold(
        self, X: Any, y: Array, weight: Array | None, groups: Any, metadata: dict[str, Any]
    ) -> tuple[Array, Array | None, list[Array]]:
        """The held-out rows of all folds, end to end, their weights, and each member's output."""
        rows, weight, splits = self._folds(X, y, weight, groups)
        if is_classifier(self):  # few classifiers can be fitted on one class
            splits = [split for split in splits if len(np.unique(y[rows[split[0]]])) > 1] or splits
        if not splits:
            raise ValueError("cv gave no folds")

        def options(name: str, train: Array) -> dict[str, Any]:
            own = _check_method_params(X, metadata, rows[train])
            return self._options(name, None if weight is None else weight[train], own)

        outputs = Parallel(self.n_jobs)(
            delayed(self._fold_output)(member, X, y, rows[train], rows[held], options(name, train))
            for name, member in self._checked_members().items()
            for train, held in splits
        )
        held = np.concatenate([held for _, held in splits])
        starts = range(0, len(outputs), len(splits))
        outputs = [np.concatenate(outputs[start : start + len(splits)]) for start in starts]
        return rows[held], None if weight is None else weight[held], outputs

    def _fold_output(
        self, member: Any, X: Any, y: Array, train: Array, held: Array, options: dict[str, Any]
    ) -> Array:
        # A precomputed kernel keeps only the columns of the training rows.
        copy = fitted(member, _safe_split(member, X, y, train)[0], y[train], options)
        return self._output(copy, _safe_split(member, X, y, held, train)[0])

    def _average(self, X: Any) -> Array:
        check_is_fitted(self, "estimators_")
        pairs = zip(self.weights_[self.weights_ > 0], self.estimators_, strict=True)
        return np.asarray(sum(weight * self._output(member, X) for weight, member in pairs))

    @property
    def n_features_in_(self) -> int:
        return int(self.estimators_[0].n_features_in_)

    @property
    def feature_names_in_(self) -> Array:
        return np.asarray(self.estimators_[0].feature_names_in_)


_PARAMETERS = """
    Args:
        estimators: A list of estimators, or of `(name, estimator)` pairs.
        cv: A number of shuffled folds; any scikit-learn splitter or list of splits, which need not
            cover every row; or `"prefit"`, to weigh fitted members on rows that they have not seen.
        repeats: Whether equal rows are `"copies"`, which share a fold, or separate
            `"observations"`, which weights then count. `"auto"` takes them for copies unless the
            columns are so coarse that new rows will repeat them.
        loss: {loss}
        penalty: The pull towards equal weights, `penalty·loss·‖α − 1/n‖²/N`. Zero gives the exact
            out-of-fold optimum.
        n_jobs: Fits to run at once, through joblib.
        random_state: Seeds the folds.

    Attributes:
        weights_: One for each estimator. `named_weights_` has them by name.
        estimators_: The fitted members of positive weight. `named_estimators_` has them by name.
        solution_: The `Solution` of the out-of-fold problem.
"""


class StackingRegressor(RegressorMixin, _Stacking):  # type: ignore[misc]
    __doc__ = "The best weighted average of regressors.\n" + _PARAMETERS.format(
        loss='`"squared"`, `"huber"`, `"quantile"`, or a `Loss` on the scale of the targets.'
    )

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
        loss, probe = as_loss(self.loss), np.array([[1.0, 2.0]])
        if not loss.needs_targets or not np.array_equal(loss.response(probe), probe):
            raise ValueError(f"the {loss.name} loss does not compare a regressor's output with y")
        y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        return np.asarray(y if y.ndim == 2 and y.shape[1] > 1 else column_or_1d(y, warn=True))

    def _output(self, member: Any, X: Any) -> Array:
        output = np.asarray(member.predict(X), dtype=np.float64)
        return output[:, 0] if output.shape[1:] == (1,) else output

    def _problem(self, outputs: Array, y: Array) -> tuple[Array, Array, str | Loss]:
        return outputs, y, self.loss


class StackingClassifier(ClassifierMixin, _Stacking):  # type: ignore[misc]
    __doc__ = "The best weighted average of classifiers' probabilities.\n" + _PARAMETERS.format(
        loss='`"log_score"`, or `"squared"` for the Brier score.'
    )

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
        return np.asarray(y)

    def _output(self, member: Any, X: Any) -> Array:
        if not hasattr(member, "predict_proba"):
            return np.asarray(np.asarray(member.predict(X))[:, None] == self.classes_, dtype=float)
        own = np.asarray(member.predict_proba(X))
        probabilities = np.zeros((len(own), len(self.classes_)))
        probabilities[:, np.searchsorted(self.classes_, member.classes_)] = own
        return probabilities

    def _problem(self, outputs: Array, y: Array) -> tuple[Array, Array, str | Loss]:
        if self.loss == "squared":
            return outputs, y[:, None] == self.classes_, self.loss
        # Every member may rule out a row's class, as when its fold held the only such row.
        return np.maximum(outputs, 1e-15), np.searchsorted(self.classes_, y), self.loss
