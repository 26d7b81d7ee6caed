"""What the regressor and the classifier share."""

import copy
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted

from distspace.mixture import Mixture
from distspace.support.arrays import Array, require_count
from distspace.support.partitions import compute_together
from distspace.support.threads import thread_count
from distspace.tables.compression import compress_table
from distspace.tables.schema.columns import Column
from distspace.tables.schema.frames import as_table, is_frame
from distspace.tables.tasks import Task
from distspace.tables.training import fit_table


class TableEstimator(BaseEstimator, ABC):  # type: ignore[misc]
    """The fitted state is the one attribute `fitted_`; the others are views of it."""

    effort: str
    models: Any
    categorical: Any
    text: Any
    time: Any
    monotone: Any
    cv: Any
    repeats: str
    time_limit: float | None
    n_jobs: int | None
    random_state: Any
    verbose: bool

    @abstractmethod
    def _task(self, y: Any, exposure: Any) -> Task: ...

    def _fit(self, X: Any, y: Any, sample_weight: Any, groups: Any, exposure: Any) -> Self:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        given = compute_together(X, y, sample_weight, groups, exposure)
        X, y, sample_weight, groups, exposure = given
        if is_frame(y) and hasattr(y, "itercolumns"):  # Arrow would fill a dictionary's nulls
            y = np.column_stack(compute_together(*y.itercolumns()))
        if np.ma.is_masked(y):
            raise ValueError(f"y is masked in row {np.argwhere(np.ma.getmaskarray(y))[0, 0]}")
        self.fitted_, self._oof_prediction = fit_table(
            _as_table(X),
            self._task(y, exposure),
            sample_weight,
            groups,
            effort=self.effort,
            models=self.models,
            categorical=self.categorical,
            text=self.text,
            time=self.time,
            monotone=self.monotone,
            distribution=getattr(self, "distribution", False),
            cv=self.cv,
            repeats=self.repeats,
            time_limit=self.time_limit,
            n_jobs=self.n_jobs,
            random_state=self.random_state,
            verbose=self.verbose,
        )
        return self

    def _checked(self, X: Any) -> Any:
        check_is_fitted(self)
        table, wanted = _as_table(X), self.n_features_in_
        if not is_frame(table) and table.shape[1] != wanted:  # in scikit-learn's words
            raise ValueError(
                f"X has {table.shape[1]} features, but {type(self).__name__} is expecting "
                f"{wanted} features as input"
            )
        return table

    def _predict(self, X: Any) -> Array:
        table = self._checked(X)
        return self.fitted_.answers(table, self.n_jobs)

    def compress(self, count: int, X: Any) -> Self:
        """A copy with at most `count` components: soft trees grown to predict as this one does.

        `X` holds rows like those to be predicted, such as the training rows. The copy's
        `mixture_.compression_error` is how far the mean moved (root mean square) on a tenth of
        them that the trees did not grow on. Its out-of-fold figures remain this estimator's.
        """
        require_count("the number of components", count)
        table = self._checked(X)
        small = copy.copy(self)
        small.fitted_ = compress_table(self.fitted_, int(count), table, thread_count(self.n_jobs))
        return small

    def encode(self, X: Any) -> Any:
        """What `mixture_.predict` takes: the encoded columns, or `X` if a model reads it itself."""
        table = self._checked(X)
        return self.fitted_.encoded.convert(table) if self.fitted_.all_encoded else table

    @property
    def mixture_(self) -> Mixture:
        """The learned distribution. Its mean is the prediction before any link or trend."""
        return self.fitted_.public_mixture

    @property
    def columns_(self) -> tuple[Column, ...]:
        """How each column was read: its `name`, `kind` and `levels`."""
        return self.fitted_.encoder.columns

    @property
    def n_features_in_(self) -> int:
        return len(self.columns_)

    @property
    def feature_names_in_(self) -> Array:
        if not self.fitted_.schema.named:
            raise AttributeError("feature_names_in_ needs a fit on a frame with named columns")
        return np.array([column.name for column in self.columns_], dtype=object)

    @property
    def feature_importances_(self) -> Array:
        """Each column's share of the variation in the prediction."""
        return self.fitted_.importances

    @property
    def family_weights_(self) -> dict[str, float]:
        """Each model's share of the mixture, by name."""
        return dict(zip(self.fitted_.families, self.fitted_.family_weights.tolist(), strict=True))

    @property
    def oof_prediction_(self) -> Array:
        """Each training row's value or probabilities, from the fold that held it out.

        NaN for a row of zero weight, and for one that your own splitter never holds out.
        """
        check_is_fitted(self)
        if (answers := getattr(self, "_oof_prediction", None)) is None:
            raise AttributeError(
                "oof_prediction_ needs a fit that holds out every row: fit with cv=5, and with no "
                "time_limit. By default only some folds are fitted where that is enough, and model "
                "files leave these predictions out"
            )
        return np.asarray(answers)

    @property
    def oof_error_(self) -> float:
        """Out of fold: RMSE, Huber loss, pinball loss, deviance or log-loss."""
        return self.fitted_.error

    @property
    def baseline_error_(self) -> float:
        """The same error, of the best constant."""
        return self.fitted_.baseline_error

    @property
    def forward_error_(self) -> float:
        """The same error on the latest rows, from models grown on the earlier ones."""
        if self.fitted_.forward is None:
            raise AttributeError(
                "forward_error_ needs a date column with 20 rows on each side of its upper "
                "quartile, and a fit that its time_limit did not stop"
            )
        return self.fitted_.forward.error

    @property
    def oof_score_(self) -> float:
        """Out of fold: accuracy, or the share of the best constant's loss removed (R², D²)."""
        return self.fitted_.score

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "fitted_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags


def _as_table(X: Any) -> Any:
    """`as_table`, with scikit-learn's own refusals, such as that of a vector."""
    if not (is_frame(X) or hasattr(X, "collect")):
        check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False)
    return as_table(X)
