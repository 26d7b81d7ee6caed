"""Whatever a model takes as `X`, as numbers by which equal rows can be found."""

import zlib
from typing import Any

import narwhals as nw
import numpy as np
from scipy.sparse import issparse

from distspace.support.arrays import Array


def comparable_columns(X: Any) -> list[Array]:
    """Columns of floats whose rows are equal where those of an array, frame or list are."""
    if issparse(X):  # one random projection stands for all the columns
        return [X @ np.random.default_rng(0).normal(size=X.shape[1])]
    if hasattr(X, "columns"):
        if hasattr(X, "iloc"):  # its labels need not be distinct
            return [_numbers(column) for _, column in X.items()]
        return [_numbers(column) for column in nw.from_native(X, eager_only=True).iter_columns()]
    X = np.asarray(X, dtype=object if isinstance(X, list) else None)
    if X.ndim == 1 and X.dtype.kind not in "biuf":  # documents, which no table saturates
        return [np.array([zlib.crc32(repr(item).encode()) for item in X], np.float64)]
    return [_numbers(column) for column in X.reshape(len(X), -1).T]


def _numbers(column: Any) -> Array:
    values = np.asarray(column)
    if values.dtype == object:  # by text, since NaN is unequal to itself and a dict has no order
        values = np.array([repr(value) for value in values], object)
    elif values.dtype.kind in "bf" or (values.dtype.kind in "iu" and abs(values).max() < 2**53):
        return values.astype(np.float64, copy=False)
    return np.unique(values, return_inverse=True)[1].astype(np.float64)
