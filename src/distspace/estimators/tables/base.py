"""What the regressor and the classifier share."""

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from distspace.estimators.tables.crossfit import Crossfit, Problem
from distspace.estimators.tables.distilling import distilled
from distspace.estimators.tables.encoding import Encoder, common_levels
from distspace.estimators.tables.fitted import FittedTable
from distspace.estimators.tables.folding import fold_table
from distspace.estimators.tables.frames import (
    Column,
    as_table,
    column_labels,
    in_fitted_order,
    infer_columns,
    read_table,
)
from distspace.losses import Loss
from distspace.mixture import Mixture
from distspace.models.base import require_count
from distspace.models.tabular.family import Deadline, Targets
from distspace.support.arrays import Array, checked_sample_weight
from distspace.support.progress import progress_bar
from distspace.support.threads import serial_blas, thread_count


@dataclass(frozen=True)
class Task:
    """The targets as the families see them: the user's are `centre + unit·targets.y`."""

    targets: Targets
    loss: Loss  # in the user's units
    centre: Array
    unit: Array


class TableEstimator(BaseEstimator, ABC):  # type: ignore[misc]
    """The fitted state is the one attribute `fitted_`; the others are views of it."""

    effort: str
    cv: Any
    time_limit: float | None
    n_jobs: int | None
    random_state: Any
    verbose: bool

    @abstractmethod
    def _read_targets(self, y: Any, weights: Array) -> tuple[Array, tuple[Any, ...]]:
        """`y` as numbers, and the labels that they stand for."""

    @abstractmethod
    def _task(self, y: Array, weights: Array, labels: tuple[Any, ...]) -> Task: ...

    @abstractmethod
    def _assess(self, y: Array, answers: Array, weights: Array) -> dict[str, Any]:
        """The fields of `FittedTable` that out-of-fold answers give."""

    @abstractmethod
    def _answers(self, loss: Loss, prediction: Array) -> Array:
        """Values or class probabilities, from the mixture's mean."""

    def _centre(self, task: Task, y: Array, centred: Array, weights: Array) -> Array:
        """The constant to add to the predictions, given `centred` ones out of fold."""
        return task.centre

    def fit(
        self, X: Any, y: Any, sample_weight: ArrayLike | None = None, groups: Any = None
    ) -> Self:
        """Fit to a table.

        Args:
            X: An array, sparse matrix, or pandas or Polars frame, with numbers, booleans, text,
                categories, dates and missing values as they come.
            y: One target a row.
            sample_weight: One weight a row. A weight of 2 is the same as the row twice.
            groups: Rows of one group are held out together.
        """
        deadline = Deadline.after(self.time_limit)
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        table = as_table(X)
        weights = checked_sample_weight(sample_weight, table.shape[0])
        y, labels = self._read_targets(y, weights)
        seed = int(check_random_state(self.random_state).randint(2**31))
        columns = infer_columns(table)
        values = read_table(table, columns)
        columns = common_levels(columns, values, y, weights)
        rows, splits, plan = fold_table(values, y, weights, groups, self.cv, self.effort, seed)

        values = values.take(rows.indices, axis=1)
        encoder = Encoder.fit(columns, values)
        task = self._task(y[rows.indices], rows.scaled_weights(), labels)
        problem = Problem(encoder, encoder.encode(values), task.targets, splits, seed, deadline)
        del values
        crossfit = Crossfit(problem, plan.families, plan.tolerance)
        try:
            with serial_blas(), progress_bar("Fitting", self.verbose) as report:
                crossfit.run(thread_count(self.n_jobs), report)
        finally:
            deadline.at = 0  # after Ctrl-C or an error, the other threads stop too

        held = crossfit.held_rows
        y, weights = y[rows.indices[held]], rows.scaled_weights()[held]
        centred = task.unit * task.targets.prediction(crossfit.held_scores())
        centre = self._centre(task, y, centred, weights)
        answers = self._answers(task.loss, centre + centred)
        families = crossfit.family_weights()
        self.fitted_ = FittedTable(
            encoder=encoder,
            mixture=crossfit.mixture(centre, task.unit),
            loss=task.loss,
            named=any(isinstance(label, str) for label in column_labels(table)),
            labels=labels,
            families=tuple(families),
            family_weights=np.array(list(families.values())),
            **self._assess(y, answers, weights),
        )
        by_row = np.full((len(rows.indices) + 1, *answers.shape[1:]), np.nan)
        by_row[held] = answers
        self.oof_prediction_ = by_row[rows.owners]
        return self

    def _checked(self, X: Any) -> Any:
        """`X` as a table with the fitted columns, in their order."""
        check_is_fitted(self)
        wanted = [column.name for column in self.columns_]
        table = in_fitted_order(as_table(X), wanted, required=self.fitted_.named)
        if table.shape[1] != len(wanted):
            raise ValueError(
                f"X has {table.shape[1]} features, but {type(self).__name__} is expecting "
                f"{len(wanted)} features as input"
            )
        return table

    def _predict(self, X: Any) -> Array:
        table = self._checked(X)
        return self._answers(self.fitted_.loss, self.fitted_.predict(table, self.n_jobs))

    def compress(self, count: int, X: Any) -> Self:
        """A copy with at most `count` components: soft trees grown to predict as this one does.

        `X` holds rows like those to be predicted, such as the training rows. The copy's
        `mixture_.compression_error` is how far the mean moved (root mean square) on a tenth of
        them that the trees did not grow on. Its out-of-fold figures remain this estimator's.
        """
        require_count("the number of components", count)
        values, small = read_table(self._checked(X), self.columns_), copy.copy(self)
        small.fitted_ = distilled(self.fitted_, int(count), values, thread_count(self.n_jobs))
        return small

    def encode(self, X: Any) -> Array:
        """The encoded columns, which are what `mixture_.predict` takes."""
        table = self._checked(X)
        return self.fitted_.encode(table)

    @property
    def mixture_(self) -> Mixture:
        """The learned distribution. Its mean is the prediction, as logits for a classifier."""
        return self.fitted_.mixture

    @property
    def columns_(self) -> tuple[Column, ...]:
        return self.fitted_.encoder.columns

    @property
    def n_features_in_(self) -> int:
        return len(self.columns_)

    @property
    def feature_names_in_(self) -> Array:
        if not self.fitted_.named:
            raise AttributeError("feature_names_in_ needs a fit on a frame with named columns")
        return np.array([column.name for column in self.columns_], dtype=object)

    @property
    def feature_importances_(self) -> Array:
        """Each column's share of the variation in the prediction."""
        return self.fitted_.importances

    @property
    def family_weights_(self) -> dict[str, float]:
        return dict(zip(self.fitted_.families, self.fitted_.family_weights.tolist(), strict=True))

    @property
    def oof_error_(self) -> float:
        """RMSE or log-loss, out of fold."""
        return self.fitted_.error

    @property
    def baseline_error_(self) -> float:
        """The same error, of the best constant."""
        return self.fitted_.baseline_error

    @property
    def oof_score_(self) -> float:
        """R² or accuracy, out of fold."""
        return self.fitted_.score

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "fitted_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags


def binned_means(predicted: Array, actual: Array, weights: Array, bins: int = 20) -> Array:
    """Mean (predicted, actual) over runs of like predictions."""
    runs = np.array_split(np.argsort(predicted, kind="stable"), min(bins, len(predicted)))
    pairs = np.column_stack([predicted, actual])
    return np.array([np.average(pairs[run], axis=0, weights=weights[run]) for run in runs])
