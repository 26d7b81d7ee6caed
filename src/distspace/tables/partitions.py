"""Prediction for Dask arrays and frames, one partition at a time."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, TypeVar, cast

from sklearn.utils.validation import check_is_fitted

from distspace.support.partitions import first_row, is_lazy, map_partitions

Method = TypeVar("Method", bound=Callable[..., Any])


def by_partition(method: Method) -> Method:
    """Let a predicting method take a Dask array or frame, and give a lazy Dask array for it."""

    @functools.wraps(method)
    def predict(estimator: Any, X: Any, *args: Any, **options: Any) -> Any:
        def answer(part: Any) -> Any:
            return method(estimator, part, *args, **options)

        if not is_lazy(X):
            return answer(X)
        # A row of missing values shows the shape and type of an answer, without touching the data.
        check_is_fitted(estimator)
        with warnings.catch_warnings(action="ignore"):  # it is not the user's row
            blank = [[None] * estimator.n_features_in_]  # which a user's own model may refuse
            example = answer(blank if estimator.fitted_.all_encoded else first_row(X))
        return map_partitions(answer, X, example)

    return cast(Method, predict)
