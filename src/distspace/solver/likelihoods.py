"""Columns of likelihoods: their checks, their scale, and keeping each row's likelihood off zero."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import issparse

from distspace.solver.objective import Shard
from distspace.solver.tiles import Computed, dense, tile_of
from distspace.support.arrays import Array

Reader = Callable[[Any], Array]
Names = tuple[Hashable, ...] | None


class LikelihoodError(ValueError):
    """A row holds a value that is no likelihood, or has zero likelihood in every column."""


def as_likelihoods(shard: Shard, log: bool, names: Names) -> Shard:
    """The shard with checked (N, n) likelihoods that neither overflow nor underflow."""
    in_memory = type(shard.columns) is np.ndarray
    if len(shard.shape) == 3:
        shard = _replace_columns(shard, partial(_of_labels, shard.columns, shard.y), in_memory)
    if log and issparse(shard.columns):
        raise ValueError("log-likelihoods cannot be sparse: an absent entry would stand for log 1")
    if log:
        peaks = _per_row(shard, partial(_peaks, shard, names), ())
        shard = _divide_rows(shard, np.where(peaks == -np.inf, 0, peaks), log, in_memory)
    profile = _per_row(shard, partial(_profile, shard, names), (2,))
    sums = np.where(profile[:, 0] > 0, profile[:, 0], 1)
    if not 1e-100 < sums.min() <= sums.max() < 1e100:
        shard = _divide_rows(shard, sums, log, in_memory)
        profile[:, 0] = 1
    return replace(shard, profile=profile)


def _divide_rows(shard: Shard, sizes: Array, log: bool, in_memory: bool) -> Shard:
    """Dividing a row by a constant shifts the loss and leaves the weights alone."""
    offset = -float((sizes if log else np.log(sizes)) @ shard.share / (shard.share.sum() or 1))
    shard = _replace_columns(shard, partial(_rescale, shard.columns, sizes, log), in_memory)
    return replace(shard, offset=offset)


def _of_labels(probabilities: Any, labels: Array, rows: slice | Array) -> Array:
    labels = labels[rows]
    return np.asarray(probabilities[rows][np.arange(len(labels)), :, labels])


def _rescale(columns: Any, sizes: Array, log: bool, rows: slice | Array) -> Array:
    values, size = dense(columns[rows]), sizes[rows, None]
    return np.asarray(np.exp(values - size) if log else values / size)


def _replace_columns(shard: Shard, read: Reader, in_memory: bool) -> Shard:
    shape = shard.shape[:2]
    columns = _per_row(shard, read, shape[1:]) if in_memory else Computed(read, shape)
    return replace(shard, columns=columns)


def _per_row(shard: Shard, read: Reader, shape: tuple[int, ...]) -> Array:
    values = np.empty((shard.shape[0], *shape))

    def fill(_: Shard, rows: slice) -> Array:
        values[rows] = read(rows)
        return np.zeros(0)

    shard.total(fill)
    return values


def _peaks(shard: Shard, names: Names, rows: slice) -> Array:
    values = shard.columns[rows]
    peaks: Array = values.max(axis=1)
    if not (peaks < np.inf).all():
        rule = "log-likelihoods must be finite, or -inf"
        raise _bad_entry(rule, rows, names, values, ~(values < np.inf))
    return peaks


def _profile(shard: Shard, names: Names, rows: slice) -> Array:
    """Each row's sum and its mean column number. Refuses a row that cannot be likelihoods."""
    values, count = shard.columns[rows], shard.shape[1]
    sums, moments = values @ np.ones(count), values @ np.arange(float(count))
    if not (moments.max() < np.inf and sums.max() < np.inf and values.min() >= 0):
        values = dense(values)
        bad = ~((values >= 0) & (values < np.finfo(np.float64).max / count**2))
        raise _bad_entry("likelihoods must be finite and non-negative", rows, names, values, bad)
    if not sums.all() and (empty := (sums == 0) & (shard.share[rows] > 0)).any():
        row = rows.start + empty.argmax()
        raise LikelihoodError(f"row {row} has zero likelihood in every column")
    return np.column_stack([sums, moments / np.where(sums > 0, sums, 1)])


def _bad_entry(rule: str, rows: slice, names: Names, values: Array, bad: Array) -> LikelihoodError:
    row, column = np.argwhere(bad)[0].tolist()
    place = f"row {rows.start + row}, column {column if names is None else names[column]!r}"
    return LikelihoodError(f"{rule}; {place} is {values[row, column]}")


def missing_weight(shard: Shard, rows: slice, weights: Array) -> Array:
    """The share of each row that `weights` all but miss, given to that row's best column.

    At the optimum every row has `p ≥ share·max_j Ψ_j`. From far below, Newton's method only doubles
    `p` at each step.
    """
    assert shard.profile is not None
    _, likelihood, _ = shard.predict(rows, tile_of(shard.columns, rows), weights)
    share = shard.share[rows]
    missed = np.flatnonzero(likelihood < 0.1 * share * shard.profile[rows, 0])
    if not len(missed):
        return np.zeros(len(weights))
    best = shard.columns[rows.start + missed].argmax(axis=1)
    return np.bincount(best, share[missed], len(weights))
