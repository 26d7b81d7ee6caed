"""Folds that keep the copies of a row together. Unless `repeats` overrides it, the rule is:

1. Rows with equal features share a fold, whatever their weights, if their targets could tie.
2. The exception is a saturated table, whose features new rows will repeat: they fill nearly all
   combinations of the columns' values, or nearly all occur with several targets.
3. There each repeat is an observation, and so is each unit of weight if no row is listed twice.
"""

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate, chain
from numbers import Integral
from typing import Any

import numpy as np

from distspace.support.arrays import Array

REPEATS = ("auto", "copies", "observations")
NEARLY_ALL = 0.9
FEW = 32  # values of a column or of a target

Columns = Iterable[Array]  # of floats, which must not depend on rows of zero weight
Split = tuple[Array, Array]  # rows to train on, rows held out


@dataclass(frozen=True)
class Rows:
    """A table's distinct rows of weight, in an order that depends only on their contents."""

    indices: Array  # of each in the table
    weights: Array  # the total over its repeats
    counts: Array  # the observations that it stands for
    ties: Array  # rows of one number share a fold
    owners: Array  # for each row of the table, its place here; −1 where it has no weight

    @classmethod
    def merged(
        cls, columns: Columns, y: Array, weights: Array, repeats: str, apart: Columns = ()
    ) -> "Rows":
        """Merge equal rows, unless they differ in one of `apart`. Integer `y` holds classes."""
        kept = np.flatnonzero(weights)
        columns = [column for column in columns if varies(column[kept])]
        keys, outputs = row_keys(chain(columns, apart), len(y)), y.reshape(len(y), -1).T
        order = kept[np.lexsort((*outputs[:, kept], keys[kept]))]
        new_features = np.r_[True, keys[order][1:] != keys[order][:-1]]
        new_row = new_features | np.r_[True, np.diff(outputs[:, order]).any(axis=0)]
        indices, places = order[new_row], np.cumsum(new_row) - 1
        owners = np.full(len(y), -1)
        owners[order] = places
        features, totals = np.cumsum(new_features)[new_row] - 1, np.bincount(places, weights[order])
        # Kish's effective number, (Σw)²/Σw²: the number of repeats, if their weights are equal.
        listed = 1 / np.bincount(places, (weights[order] / totals[places]) ** 2)

        counts: Array = np.ones(len(indices))
        ties = features
        if repeats == "observations":
            counts, ties = totals, np.arange(len(indices))
        elif repeats == "auto" and (totals.max() > 1 or not new_features.all()):
            distinct = (column[indices] for column in columns)
            counts, ties = _observations(distinct, y[indices], features, listed, totals)
        return cls(indices, totals, np.rint(counts.clip(1, 1e9)), ties, owners)

    def scaled_weights(self) -> Array:
        """The weights, adding up to the number of observations."""
        relative = self.weights / self.weights.max()
        return np.asarray(relative * (self.counts.sum() / relative.sum()))

    def dealt(
        self, y: Array, groups: Array | None, folds: int, rng: np.random.Generator
    ) -> tuple["Rows", list[Split]]:
        """Folds with like shares of each range of `y`. A row is listed once for each it is in."""
        ties = self.ties if groups is None else groups[self.indices]
        ties = np.unique(ties, return_inverse=True)[1]
        rank = np.bincount(ties, y.reshape(len(y), -1)[self.indices, 0]) / np.bincount(ties)
        order = np.lexsort((rng.random(len(rank)), rank))
        hands = rng.permuted(np.tile(np.arange(folds), (-(-len(order) // folds), 1)), axis=1)
        shares = np.zeros((len(order), folds), np.int32)
        shares[order, hands.ravel()[: len(order)]] = 1
        shares, many = shares[ties], (self.counts > 1) & (groups is None)
        shares[many] += rng.multinomial(self.counts[many].astype(int) - 1, [1 / folds] * folds)
        rows, fold = np.nonzero(shares)
        counts = np.where(many[rows], shares[rows, fold], self.counts[rows])
        owners = np.where(self.owners < 0, -1, np.searchsorted(rows, self.owners))
        weights = self.weights[rows] * (counts / self.counts[rows])
        held = [fold == k for k in np.unique(fold)]  # a lone fold can only train on itself
        splits = [(np.flatnonzero(~h | (len(held) == 1)), np.flatnonzero(h)) for h in held]
        return Rows(self.indices[rows], weights, counts, ties[rows] * folds + fold, owners), splits


def checked_folds(
    cv: Any, X: Any, y: Array, weights: Array, groups: Any, repeats: str
) -> tuple[list[Split] | None, Array | None]:
    """The user's own splits, unless `cv` is None or a number; and `groups` as numbers."""
    if repeats not in REPEATS:
        raise ValueError(f"repeats must be one of {', '.join(REPEATS)}, not {repeats!r}")
    if isinstance(cv, str | float) or (isinstance(cv, Integral) and int(cv) < 2):
        raise ValueError(f"cv must be 2 or more folds, a splitter or a list of splits, not {cv!r}")
    dealt = cv is None or isinstance(cv, Integral)
    if repeats == "copies" and not (dealt and groups is None):
        raise ValueError('repeats="copies" is for our own folds, not for groups or a splitter')
    numbers = None if groups is None else _group_numbers(np.asarray(groups, object), weights > 0)
    if dealt:
        return None, numbers
    given, rows = cv.split(X, y, groups) if hasattr(cv, "split") else cv, np.arange(len(y))
    splits = [(rows[np.asarray(train)], rows[np.asarray(held)]) for train, held in given]
    if numbers is not None and any(np.isin(numbers[a], numbers[b]).any() for a, b in splits):
        raise ValueError("cv parts the rows of a group; use a splitter such as GroupKFold")
    return splits, numbers


def _group_numbers(groups: Array, weighted: Array) -> Array:
    if groups.shape != weighted.shape:
        raise ValueError(f"groups has shape {groups.shape}; expected {weighted.shape}")
    for row, name in enumerate(groups):  # NaN does not equal itself, and pandas' NA does not say
        if name is None or str(name == name) != "True":
            raise ValueError(f"groups is missing in row {row}; give that row a group of its own")
    if len(names := np.unique(groups[weighted].astype(str))) < 2:
        raise ValueError("groups must name two or more groups")
    return np.where(weighted, np.searchsorted(names, groups.astype(str)), np.nan)


def _observations(
    columns: Columns, y: Array, features: Array, listed: Array, totals: Array
) -> tuple[Array, Array]:
    """`counts` and `ties` by the rule, for distinct rows whose `features` are numbered."""
    target = np.unique(row_keys(y.reshape(len(y), -1).T, len(y)), return_inverse=True)[1]
    common = (np.bincount(target) > 1) & (np.bincount(target, listed) > listed.sum() / FEW)
    can_tie = common[target] | (y.dtype.kind == "i")
    varied = np.bincount(features)[features] > 1  # its features occur with another target

    seen = listed
    if np.mean(listed < 1.5) >= NEARLY_ALL and (varied.any() or len(y) <= FEW):  # a count table
        shares = totals.clip(max=2).sum() < 2  # of a population, which is taken to be large
        counts = 100 * totals / totals.mean() if shares else totals.clip(max=1e9)
        seen = np.where(can_tie, counts, listed)
    elif varied.any() and len(y) > FEW:  # a factor common to all rows is a table copied whole
        seen = listed / np.gcd.reduce(np.rint(listed).astype(int))
    combinations = accumulate(map(_possible_values, columns), operator.mul)
    filled = all(features[-1] + 1 >= NEARLY_ALL * count for count in combinations)
    # A grid that shows each combination once or twice is a design, and not a lookup.
    recurring = varied.any() or np.average(seen > 2.5, weights=seen) >= NEARLY_ALL
    saturated = (filled and recurring) or np.average(varied, weights=listed) >= NEARLY_ALL
    # Features that alone are much of the table, such as all zeros, will recur too.
    crowded = np.bincount(features, listed)[features] > max(FEW, (1 - NEARLY_ALL) * listed.sum())
    shared = saturated | crowded
    counts = np.where(shared & (can_tie | ~varied), seen, 1)
    return counts, np.where(can_tie & ~shared, features.searchsorted(features), np.arange(len(y)))


def _possible_values(column: Array) -> float:
    """The values that occur, if they are few; otherwise every step of the grid that they lie on."""
    if len(values := np.unique(column)) <= FEW:
        return float(len(values))
    values = values[np.isfinite(values)].clip(-1e300, 1e300)
    return float(np.ptp(values)) / (float(np.diff(values).min()) or 1e-300) + 1


def varies(column: Array) -> bool:
    """Whether a column holds two values or more, of which NaN may be one."""
    return not (np.isnan(column).all() or (column == column[0]).all())


def row_keys(columns: Columns, rows: int) -> Array:
    """A 64-bit hash of each row."""
    keys = np.zeros(rows, np.uint64)
    for column in columns:
        keys ^= np.where(np.isnan(column), np.inf, column + 0.0).view(np.uint64)
        for multiplier in (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53):
            keys ^= keys >> np.uint64(33)
            keys *= np.uint64(multiplier)
    return keys
