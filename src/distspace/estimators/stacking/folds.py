"""Folds that neither follow the order of the rows nor part a row from its copies."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.sparse import issparse

from distspace.support.arrays import Array


def dealt_folds(
    X: Any, y: Array, groups: Any, folds: int, stratify: bool, rng: np.random.RandomState
) -> list[tuple[Array, Array]]:
    """Training and held-out rows of each fold. Groups stay whole; classes are spread evenly."""
    if folds < 2:
        raise ValueError(f"cv must be 2 or more, not {folds}")
    groups = _copies(X, y, folds) if groups is None else _codes(np.asarray(groups).tolist())
    first = np.unique(groups, return_index=True)[1]
    if len(first) < 2:
        raise ValueError("stacking needs two or more samples or groups; there is 1 sample or group")
    order = rng.permutation(len(first))
    if stratify:
        order = order[np.argsort(y[first[order]], kind="stable")]
    fold = (np.argsort(order) % folds)[groups]
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in np.unique(fold)]


def _copies(X: Any, y: Array, folds: int) -> Array:
    """A number for each row, shared by its copies: a model that memorises them would win otherwise.

    Rows that repeat by chance are told apart by their targets, which then differ.
    """
    if issparse(X):
        features = _codes((X @ np.random.default_rng(0).normal(size=X.shape[1])).tolist())
    else:
        values = np.asarray(X, dtype=object if isinstance(X, list) else None)
        by_text = values.dtype == object  # where NaN is unequal to itself
        features = _codes(map(repr, values.tolist()) if by_text else (v.tobytes() for v in values))
    rows = _codes(zip(features.tolist(), map(repr, y.tolist()), strict=True))
    distinct, varied = features.max() + 1, rows.max() - features.max()
    return rows if distinct >= 10 * folds and varied <= 0.1 * distinct else np.arange(len(y))


def _codes(keys: Iterable[Any]) -> Array:
    seen: dict[Any, int] = {}
    return np.array([seen.setdefault(key, len(seen)) for key in keys], dtype=np.intp)
