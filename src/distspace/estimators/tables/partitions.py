"""Prediction for Dask arrays and frames, one partition at a time."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., Any])


def by_partition(method: Method) -> Method:
    """Let a predicting method take a Dask array or frame, and give a lazy Dask array for it."""

    @functools.wraps(method)
    def predict(estimator: Any, X: Any, *args: Any, **options: Any) -> Any:
        if not hasattr(X, "__dask_graph__"):
            return method(estimator, X, *args, **options)
        import dask.array
        from dask.delayed import delayed

        if hasattr(X, "chunks"):
            X = X.rechunk({1: -1})
            parts, lengths = X.to_delayed().ravel(), X.chunks[0]
        else:
            parts, lengths = X.to_delayed(), [float("nan")] * X.npartitions
        # A row of missing values shows the shape and type of an answer, without touching the data.
        blank = method(estimator, [[None] * estimator.n_features_in_], *args, **options)

        def answer(model: Any, part: Any) -> Any:
            return method(model, part, *args, **options) if len(part) else blank[:0]

        shared = delayed(estimator, traverse=False)  # sent to each worker once
        return dask.array.concatenate(
            [
                dask.array.from_delayed(
                    delayed(answer)(shared, part), (length, *blank.shape[1:]), blank.dtype
                )
                for part, length in zip(parts, lengths, strict=True)
            ]
        )

    return cast(Method, predict)
