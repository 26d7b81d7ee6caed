"""Prediction for Dask arrays and frames, one partition at a time."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from sklearn.utils.validation import check_is_fitted

from distspace.support.partitions import first_row, is_lazy, map_partitions

Method = TypeVar("Method", bound=Callable[..., Any])


def by_partition(method: Method) -> Method:
    """Let a predicting method take a Dask array or frame, and give a lazy Dask array for it."""

    @functools.wraps(method)
    def predict(estimator: Any, X: Any, *args: Any, **options: Any) -> Any:
        if not is_lazy(X):
            return method(estimator, X, *args, **options)
        exposure: Any = options.get("exposure")
        by_row = is_lazy(exposure) or np.ndim(exposure) > 0

        def answer(part: Any, own: Any = None) -> Any:
            return method(estimator, part, *args, **options | ({"exposure": own} if by_row else {}))

        # A row of missing values shows the shape and type of an answer, without touching the data.
        check_is_fitted(estimator)
        with warnings.catch_warnings(action="ignore"):  # it is not the user's row
            blank = [[None] * estimator.n_features_in_]  # which a user's own model may refuse
            example = answer(blank if estimator.fitted_.all_encoded else first_row(X), 1.0)
        return map_partitions(answer, X, example, exposure if by_row else None)

    return cast(Method, predict)
