"""Copies of a row, and folds that keep them together.

Equal rows are merged into one with their total weight, and the rest are put in an order that
depends only on their contents. So a weight of 2 is the same as a repeated row, the order of the
table does not matter, and a copy of a row cannot be held out while its original is trained on.
"""

import math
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
        uncopied = copies // np.gcd.reduce(copies)  # a factor common to all rows is a copied table
        # Codes that often show several targets recur by chance, even where they show only one.
        noisy = shared.mean() >= 0.1 and all(_is_code(signal[indices]) for signal in values)
        few_targets = noisy and len(np.unique(y[indices], axis=0)) <= FEW_VALUES
        seen = _times_seen(totals, copies, uncopied, shared, few_targets)
        counts = np.ones(len(indices))
        if seen.max() >= 2:
            chance = _repeats_by_chance(values, y, indices, seen, shared | noisy)
            counts[chance] = seen[chance].clip(max=1e9)
        repeats = uncopied if noisy else copies
        if _is_lookup(values, indices, repeats):
            counts = np.maximum(counts, repeats)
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


def _times_seen(
    totals: Array, copies: Array, uncopied: Array, shared: Array, few_targets: bool
) -> Array:
    """How often each distinct row occurs: its total weight if that is a count, else its copies."""
    whole, tabulated = totals % 1 == 0, shared.mean() > 0.75
    if tabulated and few_targets and copies.max() == 1 and not whole.all():
        return np.asarray(np.ceil(100 * totals / totals.mean()))  # proportions of a population
    # Chance leaves some of many rows single, or gives most features several targets. If it has
    # not, weights are no counts.
    if len(totals) <= FEW_ROWS or (totals == 1).any():
        return np.where(whole, totals, uncopied)
    return np.where(whole & tabulated, np.ceil(totals / (copies // uncopied)), uncopied)


def _is_code(signal: Array) -> bool:
    return not (signal % 1 > 0).any() or len(np.unique(signal)) <= FEW_VALUES


def _is_lookup(values: Array | Sequence[Array], indices: Array, copies: Array) -> bool:
    """Whether new rows will repeat these: codes in most of their combinations, all often seen.

    Copies of rows of whole numbers recur as often, but leave most combinations out.
    """
    if copies[copies >= MANY_COPIES].sum() < 0.9 * copies.sum():
        return False
    combinations = math.prod(len(np.unique(signal[indices])) for signal in values)
    return combinations <= 2 * len(indices) and all(_is_code(signal[indices]) for signal in values)


def _repeats_by_chance(
    values: Iterable[Array], y: Array, indices: Array, weights: Array, recurring: Array
) -> Array:
    """Which distinct rows would recur about as often if the columns were drawn independently.

    In a table of a few coarse columns equal rows are separate observations. Holding out all of
    them together would hide their pattern from the fold, so they are dealt out one by one.
    Features that are marked `recurring` are known to recur.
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
    return np.asarray((expected >= weights / 20) | (recurring & (of_target >= 1 / 20)) | common)
