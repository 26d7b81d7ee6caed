"""Combinations of categories whose levels have effects of their own."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from distspace.support.arrays import Array, require_array
from distspace.support.stored import stored
from distspace.tables.encoding.effects import is_pinned, level_effects


@stored("table/cross")
@dataclass(frozen=True, eq=False)
class Cross:
    """A combination's features, by its key: the columns' codes as digits in the bases `sizes`.

    `table` has a column for each of `keys`, and a last one for a combination that is new.
    """

    columns: Array
    sizes: Array
    keys: Array
    table: Array

    def __post_init__(self) -> None:
        require_array("columns", self.columns, np.int64, (None,))
        require_array("sizes", self.sizes, np.int64, self.columns.shape)
        require_array("keys", self.keys, np.int64, (None,))
        require_array("table", self.table, np.float32, (None, len(self.keys) + 1))
        if not (len(self.keys) and len(self.columns)):
            raise ValueError("a cross needs columns and keys")

    def features(self, values: Array) -> Array:
        keys = combine(values[self.columns].astype(np.int64), self.sizes)
        places = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return self.table.take(np.where(self.keys[places] == keys, places, -1), axis=1)


def combine(codes: Sequence[Array] | Array, sizes: Sequence[int] | Array) -> Array:
    keys = codes[0]
    for own, size in zip(codes[1:], sizes[1:], strict=True):
        keys = keys * size + own
    return np.asarray(keys)


def cross_features(
    codes: Array, size: int, signals: Array, weights: Array, inner: Array
) -> tuple[Array, Array]:
    """The levels' effects on each signal, and how common each is: their table, and the rows'."""
    found = [level_effects(codes, size, signal, weights, inner) for signal in signals]
    counts = np.bincount(codes, minlength=size)
    found.append((np.log1p(counts), np.log(counts[codes])))  # a row does not count itself
    table, crossfitted = map(np.array, zip(*found, strict=True))
    return table, np.where(is_pinned(codes, weights), table[:, codes], crossfitted)
