"""Folds for whatever the members take as `X`: arrays, frames, sparse rows or lists of text."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.utils import _safe_indexing

from distspace.fitting.folds import observations, row_keys
from distspace.support.arrays import Array

FIRST_LOOK = 16  # columns; they tell most tables' rows apart


def dealt_folds(
    X: Any, y: Array, groups: Any, folds: int, stratify: bool, rng: np.random.RandomState
) -> list[tuple[Array, Array]]:
    """Training and held-out rows of each fold. Groups, or else copies of a row, stay whole.

    Each class is dealt in turn, so that every fold trains on a class of two rows.
    """
    if folds < 2:
        raise ValueError(f"cv must be 2 or more, not {folds}")
    groups = _copies(X, y) if groups is None else _numbers(np.asarray(groups))
    _, first, groups = np.unique(groups, return_index=True, return_inverse=True)
    if len(first) < 2:
        raise ValueError("stacking needs two or more samples or groups; there is 1 sample or group")
    order = np.argsort(first)[rng.permutation(len(first))]
    if stratify:
        order = order[np.argsort(y[first[order]], kind="stable")]
    fold = (np.argsort(order) % folds)[groups]
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in np.unique(fold)]


def _copies(X: Any, y: Array) -> Array:
    """A number for each row, shared by its copies: a member that memorises would win otherwise."""
    if issparse(X):  # one random projection stands for all the columns
        X = X @ np.random.default_rng(0).normal(size=(X.shape[1], 1))
    elif not hasattr(X, "columns"):
        X = np.asarray(X, dtype=object if isinstance(X, list) else None).reshape(len(y), -1)

    def columns(stride: int) -> Iterator[Array]:
        for index in range(0, X.shape[1], stride):
            yield _numbers(np.asarray(_safe_indexing(X, index, axis=1)))

    if np.diff(np.sort(row_keys(columns(1 + X.shape[1] // FIRST_LOOK), len(y)))).all():
        return np.arange(len(y))
    return observations(list(columns(1)), y if y.ndim == 2 else _numbers(y))


def _numbers(values: Array) -> Array:
    """Floats that are equal where the values are."""
    if values.dtype.kind in "bf":
        return values.astype(np.float64)
    if values.dtype != object:
        return np.unique(values, return_inverse=True)[1].astype(np.float64)
    seen: dict[str, float] = {}  # by text, since NaN is unequal to itself and a dict has no hash
    return np.array([seen.setdefault(repr(value), len(seen)) for value in values], np.float64)
