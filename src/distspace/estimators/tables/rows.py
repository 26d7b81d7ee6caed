"""The rows that are fitted, and their folds.

Equal rows are merged into one with their total weight, and the rest are put in an order that
depends only on their contents. So a weight of 2 is the same as a repeated row, the order of the
table does not matter, and a copy of a row cannot be held out while its original is trained on.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from distspace.support.arrays import Array

FEW_VALUES = 16

Split = tuple[Array, Array]  # rows to grow on, rows held out


@dataclass(frozen=True)
class Rows:
    """Rows of the user's table, each with its weight and the observations that it stands for."""

    indices: Array
    weights: Array
    counts: Array
    owners: Array  # for each row of the table, its place here; −1 where it has no weight

    @classmethod
    def as_given(cls, weights: Array) -> "Rows":
        """For the user's own folds, which speak of rows by position."""
        indices = np.flatnonzero(weights)
        owners = np.where(weights > 0, np.cumsum(weights > 0) - 1, -1)
        return cls(indices, weights[indices], np.ones(len(indices)), owners)

    @classmethod
    def merged(cls, values: Array, y: Array, weights: Array) -> "Rows":
        """`values` must not depend on rows of zero weight, as category codes could."""
        keys, outputs = _row_keys(values), y.reshape(len(y), -1).T
        order = np.lexsort((*outputs, keys))
        order = order[weights[order] > 0]
        new_features = np.r_[True, keys[order][1:] != keys[order][:-1]]
        new_row = new_features | np.r_[True, np.diff(outputs[:, order]).any(axis=0)]
        owners = np.full(len(y), -1)
        owners[order] = np.cumsum(new_row) - 1
        indices, totals = order[new_row], np.bincount(owners[order], weights[order])
        counts = np.ones(len(indices))
        if totals.max() >= 2:
            patterns = np.cumsum(new_features)[new_row]
            signals = (signal[indices] for signal in (*values, *outputs))
            chance = _repeats_by_chance(signals, totals) | (np.bincount(patterns)[patterns] > 1)
            counts[chance] = totals[chance].clip(1, 1e9) // 1
        return cls(indices, totals, counts, owners)

    def dealt(self, y: Array, folds: int, rng: np.random.Generator) -> tuple["Rows", Array]:
        """The rows with the fold of each. Every fold gets a like share of each range of `y`."""
        rank = y if y.ndim == 1 else y[:, 0]
        order = np.lexsort((rng.random(len(rank)), rank))
        hands = rng.permuted(np.tile(np.arange(folds), (-(-len(order) // folds), 1)), axis=1)
        shares = np.zeros((len(order), folds))
        shares[order, hands.ravel()[: len(order)]] = 1
        repeated = np.flatnonzero(self.counts > 1)
        shares[repeated] += rng.multinomial(
            self.counts[repeated].astype(int) - 1, [1 / folds] * folds
        )
        rows, fold = np.nonzero(shares)
        counts = shares[rows, fold]
        owners = np.where(self.owners < 0, -1, np.searchsorted(rows, self.owners))
        weights = self.weights[rows] * counts / self.counts[rows]
        return Rows(self.indices[rows], weights, counts, owners), fold

    def dealt_by_group(self, groups: Any, folds: int, rng: np.random.Generator) -> Array:
        """The fold of each row, with every group whole."""
        groups = np.asarray(groups)
        if groups.shape != self.owners.shape:
            raise ValueError(f"groups has shape {groups.shape}; expected {self.owners.shape}")
        names, members = np.unique(groups[self.indices].astype(str), return_inverse=True)
        if len(names) < 2:
            raise ValueError("groups must name two or more groups")
        return np.asarray(rng.permutation(len(names))[members] % folds)

    def splits_of(self, splits: Any) -> list[Split]:
        """The user's folds, in places of these rows."""
        pairs = [[self.owners[np.asarray(part)] for part in split] for split in splits]
        kept = [(grown[grown >= 0], held[held >= 0]) for grown, held in pairs]
        if not kept or not all(len(grown) and len(held) for grown, held in kept):
            raise ValueError("cv must give folds that each train on, and hold out, weighted rows")
        return kept


def _row_keys(values: Array) -> Array:
    """A 64-bit hash of each row."""
    keys = np.zeros(values.shape[1], np.uint64)
    for column in values:
        keys ^= np.where(np.isnan(column), np.inf, column + 0.0).view(np.uint64)
        for multiplier in (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53):
            keys ^= keys >> np.uint64(33)
            keys *= np.uint64(multiplier)
    return keys


def _repeats_by_chance(signals: Any, weights: Array) -> Array:
    """Which rows would recur about as often if the columns were drawn independently.

    In a table of a few coarse columns equal rows are separate observations, as are rows that share
    their features with another target. Holding out all of them together would hide their pattern
    from the fold, so they are dealt out one by one.
    """
    total, expected = weights.sum(), np.full(len(weights), weights.sum())
    for signal in signals:
        levels = np.unique(signal, return_inverse=True)[1]
        mass = np.bincount(levels, weights)
        # A value among many is evidence only where other rows have it too.
        expected *= (mass[levels] - weights * (len(mass) > FEW_VALUES)) / total
        if (expected < weights / 20).all():
            break
    return np.asarray(expected >= weights / 20)
