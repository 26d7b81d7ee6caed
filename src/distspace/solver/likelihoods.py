"""Columns of likelihoods: their checks, their scale, and keeping every row's likelihood off zero."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import issparse

from distspace.solver.rows import Shard
from distspace.solver.tiles import Computed, tile_of
from distspace.support.arrays import Array


def as_likelihoods(shard: Shard, log: bool, in_memory: bool) -> Shard:
    """The shard with checked (N, n) likelihoods that neither overflow nor underflow."""
    if len(shard.shape) == 3:
        shard = _recomputed(shard, partial(_of_labels, shard.columns, shard.y), in_memory)
    if log and issparse(shard.columns):
        raise ValueError("log-likelihoods cannot be sparse: an absent entry would stand for log 1")
    sizes = np.empty(shard.shape[0])
    shard.total(_measure_rows, log, sizes)
    sizes[sizes == (-np.inf if log else 0)] = 1  # only rows of no weight are left so
    if not log and 1e-100 < sizes.min() <= sizes.max() < 1e100:
        return replace(shard, row_sums=sizes)
    # Dividing a row by a constant shifts the loss and leaves the weights alone.
    offset = -float((sizes if log else np.log(sizes)) @ shard.share / (shard.share.sum() or 1))
    shard = _recomputed(shard, partial(_rescaled, shard.columns, sizes, log), in_memory)
    return replace(shard, offset=offset, row_sums=np.ones(len(sizes)))


def _of_labels(probabilities: Any, labels: Array, rows: slice | Array) -> Array:
    labels = labels[rows]
    return np.asarray(probabilities[rows][np.arange(len(labels)), :, labels])


def _rescaled(columns: Any, sizes: Array, log: bool, rows: slice | Array) -> Array:
    values, size = _dense(columns[rows]), sizes[rows, None]
    return np.asarray(np.exp(values - size) if log else values / size)


def _dense(values: Any) -> Array:
    return np.asarray(values.toarray() if issparse(values) else values)


def _recomputed(shard: Shard, read: Any, in_memory: bool) -> Shard:
    if not in_memory:
        return replace(shard, columns=Computed(read, shard.shape[:2]))
    values = np.empty(shard.shape[:2])

    def fill(_: Shard, rows: slice) -> Array:
        values[rows] = read(rows)
        return np.zeros(0)

    shard.total(fill)
    return replace(shard, columns=values)


def _measure_rows(shard: Shard, rows: slice, log: bool, sizes: Array) -> Array:
    """Write each row's sum, or its largest log-likelihood, into `sizes`. Refuse a bad row."""
    values = shard.columns[rows]
    size = sizes[rows] = values.max(axis=1) if log else values @ np.ones(values.shape[1])
    if not (size < np.inf).all() or (not log and values.min() < 0):
        values = _dense(values)
        bad = np.argwhere(~((values < np.inf) & (log | (values >= 0))))
        row, column = bad[0] if len(bad) else (size.argmax(), values[size.argmax()].argmax())
        wanted = (
            "below +inf" if log else "finite and non-negative (log=True takes their logarithms)"
        )
        raise ValueError(
            f"likelihoods must be {wanted}; row {shard.first_row + rows.start + row}, "
            f"column {column} is {values[row, column]}"
        )
    empty = np.flatnonzero((size == (-np.inf if log else 0)) & (shard.share[rows] > 0))
    if len(empty):
        raise ValueError(
            f"row {shard.first_row + rows.start + empty[0]} has zero likelihood in every column, "
            "so no weights can explain it; if that is underflow, give logarithms with log=True"
        )
    return np.zeros(0)


def missing_weight(shard: Shard, rows: slice, weights: Array) -> Array:
    """The share of each row that `weights` all but miss, given to that row's best column.

    At the optimum every row has `p ≥ share·max_j Ψ_j`. From far below, Newton's method only doubles
    `p` at each step.
    """
    assert shard.row_sums is not None
    _, likelihood, _ = shard.predicted(rows, tile_of(shard.columns, rows), weights)
    share = shard.share[rows]
    missed = np.flatnonzero(likelihood < 0.1 * share * shard.row_sums[rows])
    if not len(missed):
        return np.zeros(len(weights))
    best = _dense(shard.columns[rows.start + missed]).argmax(axis=1)
    return np.bincount(best, share[missed], len(weights))
