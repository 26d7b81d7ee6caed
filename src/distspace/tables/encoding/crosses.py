"""Levels with effects of their own: crossed categories, repeated numbers, and holidays."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from distspace.support.arrays import Array, require_array
from distspace.support.stored import stored
from distspace.tables.encoding.effects import is_pinned, level_effects


def _value(numbers: Array) -> Array:
    """In order, and the same whether a number was held in single or double precision."""
    bits = np.abs(numbers).clip(max=1e38).astype(np.float32).view(np.int32)
    return np.where(np.isnan(numbers), 2**31, np.where(numbers < 0, -1, 1) * bits)


def _day_of_year(days: Array) -> Array:
    """`32·month + day`, both from zero; −1 for a missing date."""
    dates = np.floor(np.nan_to_num(days)).astype("M8[D]")
    months = dates.astype("M8[M]")
    keys = 32 * (months.astype(np.int64) % 12) + (dates - months).astype(np.int64)
    return np.where(np.isnan(days), -1, keys)


def _weekday_of_month(days: Array) -> Array:
    """Such as the fourth Thursday of November. One weekday's keys are in the year's order."""
    month, day = np.divmod(_day_of_year(days), 32)
    weekday = np.floor(np.nan_to_num(days)).astype(np.int64) % 7
    return np.where(np.isnan(days), -1, 60 * weekday + 5 * month + day // 7)


READINGS = {"value": _value, "day of year": _day_of_year, "weekday of month": _weekday_of_month}


@stored("table/cross")
@dataclass(frozen=True, eq=False)
class Cross:
    """The features of a level, by its key.

    Attributes
    ----------
    sizes : ndarray
        For categories, the key has the `columns`' codes as digits in these bases.
    table : ndarray
        A column for each of `keys`, and a last one for any other.
    reading : str or None
        For one column of numbers or dates: which of `READINGS` gives the key.
    """

    columns: Array
    sizes: Array
    keys: Array
    table: Array
    reading: str | None = None

    def __post_init__(self) -> None:
        require_array("columns", self.columns, np.int64, (None,))
        require_array("sizes", self.sizes, np.int64, self.columns.shape)
        require_array("keys", self.keys, np.int64, (None,))
        require_array("table", self.table, np.float32, (None, len(self.keys) + 1))
        if not (len(self.keys) and len(self.columns) and self.reading in (None, *READINGS)):
            raise ValueError("a cross needs columns, a reading and keys")

    def features(self, values: Array) -> Array:
        if self.reading is None:
            keys = combine(values[self.columns].astype(np.int64), self.sizes)
        else:
            keys = READINGS[self.reading](values[self.columns[0]])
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
