"""Copies of a row, and folds that keep them together.

Equal rows are merged into one with their total weight, and the rest are put in an order that
depends only on their contents. So a weight of 2 is the same as a repeated row, the order of the
table does not matter, and a copy of a row cannot be held out while its original is trained on.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from distspace.support.arrays import Array

FEW_VALUES, FEW_ROWS, MANY_COPIES = 16, 64, 8


@dataclass(frozen=True)
class Rows:
    """Rows of the user's table, each with its weight and the observations that it stands for."""

    indices: Array
    weights: Array
    counts: Array
    owners: Array  # for each row of the table, its place here; −1 where it has no weight

    @classmethod
    def merged(
        cls, values: Array | Sequence[Array], y: Array, weights: Array, apart: Iterable[Array]
    ) -> "Rows":
        """Rows that differ in any of `apart`, such as their group, are not merged.

        `values` must not depend on rows of zero weight, as category codes could.
        """
        indices, totals, owners, shared = _distinct(chain(values, apart), y, weights)
        copies = np.bincount(owners[owners >= 0])
        # Chance leaves some of many rows single, or gives most features several targets. If it
        # has not, weights are no counts, and a factor common to all rows is a copied table.
        counted = len(totals) <= FEW_ROWS or (totals == 1).any() or shared.mean() > 0.75
        seen = np.where(counted & (totals % 1 == 0), totals, copies // np.gcd.reduce(copies))
        counts = np.ones(len(indices))
        if seen.max() >= 2:
            chance = _repeats_by_chance(values, y, indices, seen, shared)
            counts[chance] = seen[chance].clip(max=1e9)
        if _is_lookup(values, indices, copies):
            counts = np.maximum(counts, copies)
        return cls(indices, totals, counts, owners)

    def scaled_weights(self) -> Array:
        """The weights, adding up to the number of observations."""
        relative = self.weights / self.weights.max()
        return np.asarray(relative * (self.counts.sum() / relative.sum()))

    def dealt(self, y: Array, folds: int, rng: np.random.Generator) -> tuple["Rows", Array]:
        """The rows with the fold of each. Every fold gets a like share of each range of `y`."""
        rank = y if y.ndim == 1 else y[:, 0]
        order = np.lexsort((rng.random(len(rank)), rank))
        hands = rng.permuted(np.tile(np.arange(folds), (-(-len(order) // folds), 1)), axis=1)
        shares = np.zeros((len(order), folds), np.int32)
        shares[order, hands.ravel()[: len(order)]] = 1
        repeated = np.flatnonzero(self.counts > 1)
        shares[repeated] += rng.multinomial(
            self.counts[repeated].astype(int) - 1, [1 / folds] * folds
        )
        rows, fold = np.nonzero(shares)
        counts = shares[rows, fold].astype(np.float64)
        owners = np.where(self.owners < 0, -1, np.searchsorted(rows, self.owners))
        weights = self.weights[rows] * counts / self.counts[rows]
        return Rows(self.indices[rows], weights, counts, owners), fold


def observations(values: Sequence[Array], y: Array) -> Array:
    """A number for each row, shared by its copies but not by rows that equal it by chance."""
    rows = Rows.merged(values, y, np.ones(len(y)), ())
    return np.where(rows.counts[rows.owners] > 1, np.arange(len(y)), rows.indices[rows.owners])


def row_keys(columns: Iterable[Array], rows: int) -> Array:
    """A 64-bit hash of each row."""
    keys = np.zeros(rows, np.uint64)
    for column in columns:
        keys ^= np.where(np.isnan(column), np.inf, column + 0.0).view(np.uint64)
        for multiplier in (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53):
            keys ^= keys >> np.uint64(33)
            keys *= np.uint64(multiplier)
    return keys


def _distinct(columns: Iterable[Array], y: Array, weights: Array) -> tuple[Array, ...]:
    """The distinct rows of weight; their total weights; each row's place among them, or −1; and
    whether each shares its features with a row of another target.
    """
    keys, outputs = row_keys(columns, len(y)), y.reshape(len(y), -1).T
    order = np.lexsort((*outputs, keys))
    order = order[weights[order] > 0]
    new_features = np.r_[True, keys[order][1:] != keys[order][:-1]]
    new_row = new_features | np.r_[True, np.diff(outputs[:, order]).any(axis=0)]
    owners = np.full(len(y), -1)
    owners[order] = np.cumsum(new_row) - 1
    patterns = np.cumsum(new_features)[new_row]
    shared = np.bincount(patterns)[patterns] > 1
    return order[new_row], np.bincount(owners[order], weights[order]), owners, shared


def _is_lookup(values: Iterable[Array], indices: Array, copies: Array) -> bool:
    """Whether the table is codes that nearly all recur often, so that new rows will repeat them."""
    settled = copies[copies >= MANY_COPIES].sum() >= 0.9 * copies.sum()
    return bool(settled) and not any((signal[indices] % 1 > 0).any() for signal in values)


def _repeats_by_chance(
    values: Iterable[Array], y: Array, indices: Array, weights: Array, shared: Array
) -> Array:
    """Which distinct rows would recur about as often if the columns were drawn independently.

    In a table of a few coarse columns equal rows are separate observations. Holding out all of
    them together would hide their pattern from the fold, so they are dealt out one by one.
    Features that are `shared` with a row of another target are known to recur.
    """

    def share(signal: Array) -> Array:
        levels = np.unique(signal[indices], return_inverse=True)[1]
        mass = np.bincount(levels, weights)
        # A value among many is evidence only where other rows have it too.
        return np.asarray((mass[levels] - weights * (len(mass) > FEW_VALUES)) / weights.sum())

    of_target = np.prod([share(signal) for signal in y.reshape(len(y), -1).T], axis=0)
    expected = of_target * weights.sum()
    for signal in values:
        if (expected < weights / 20).all():
            break
        expected *= share(signal)
    common = weights >= max(weights.sum() / 20, 10 * np.median(weights))  # all zeros, say
    return np.asarray((expected >= weights / 20) | (shared & (of_target >= 1 / 20)) | common)
