"""Neutral predictions for values that training could teach nothing about.

    f(x, unknown) = Σ_k share_k · f(x, level_k)

No single code would do: a tree sends any stand-in down the branch of one level or another.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from distspace.support.arrays import Array, blocks, require_array, require_indices
from distspace.support.stored import stored
from distspace.tables.schema.columns import Column

ENOUGH_ROWS = 10  # to learn an effect for missing or for new values; a twentieth of a small table
MOST_LEVELS = 12  # that stand in for one column
MOST_VARIANTS = 64  # of a row with several unknown values
BLOCK_ROWS = 1 << 16


@stored("table/stand-ins")
@dataclass(frozen=True, eq=False)
class StandIns:
    """The `values` of one column, with their `shares`, that take the place of its unknown ones.

    `unknown` lists those codes. A missing number is always unknown.
    """

    column: int
    unknown: tuple[int, ...]
    values: Array
    shares: Array

    def __post_init__(self) -> None:
        require_array("values", self.values, np.float64, (None,))
        require_array("shares", self.shares, np.float64, self.values.shape)
        require_indices("the number of values", np.array(len(self.values)), MOST_LEVELS + 1, 1)

    def marks(self, values: Array) -> Array:
        """Which rows of a table's `values` are unknown in this column."""
        cells = values[self.column]
        if not self.unknown:
            return np.asarray(np.isnan(cells))
        return np.asarray((cells == self.unknown[0]) | (cells == self.unknown[-1]))


def find_stand_ins(
    columns: Sequence[Column], values: Array, weights: Array, signal: Array
) -> tuple[StandIns, ...]:
    """For each category and two-valued number. `signal` tells which levels have like targets."""
    found, enough = [], max(2, min(ENOUGH_ROWS, values.shape[1] / 20))
    for place, (column, cells) in enumerate(zip(columns, values, strict=True)):
        if column.levels:
            codes, spare = cells.astype(np.intp), (column.missing_code, column.other_code)
            unknown = tuple(code for code in spare if (codes == code).sum() < enough)
            known = ~np.isin(codes, unknown)
        else:
            unknown, known = (), ~np.isnan(cells)
            ends = np.fmin.reduce(cells), np.fmax.reduce(cells)
            if (~known).sum() >= enough or not np.isin(cells[:100][known[:100]], ends).all():
                continue
        levels, codes = np.unique(cells[known], return_inverse=True)
        if (unknown and len(levels)) if column.levels else len(levels) == 2:
            mass = np.bincount(codes, weights[known])
            means = np.bincount(codes, (weights * signal)[known]) / (mass + 5)
            chosen, shares = _representatives(means, mass / mass.sum())
            found.append(StandIns(place, unknown, levels[chosen], shares))
    return tuple(found)


def _representatives(means: Array, shares: Array) -> tuple[Array, Array]:
    """A few levels, and shares that give them the same average of `means` as all have."""
    if len(means) <= MOST_LEVELS:
        return np.arange(len(means)), shares
    order = np.argsort(means, kind="stable")
    ranks = np.searchsorted(shares[order].cumsum(), np.linspace(0, 1, MOST_LEVELS))
    chosen = order[ranks.clip(max=len(order) - 1)]
    chosen = chosen[np.unique(means[chosen], return_index=True)[1]]
    # Each level divides its share between the chosen ones on either side of it.
    hats = [np.interp(means, means[chosen], peak) for peak in np.eye(len(chosen))]
    return chosen, np.asarray(hats @ shares)


def commonest_for_unknown(stand_ins: Sequence[StandIns], values: Array) -> Array:
    """`values`, with each unknown one replaced by its commonest stand-in."""
    values = values.copy() if stand_ins else values
    for own in stand_ins:
        values[own.column, own.marks(values)] = own.values[own.shares.argmax()]
    return values


def average_over_unknown(
    predict: Callable[[Array, Array | slice], Array],
    stand_ins: Sequence[StandIns],
    values: Array,
    most: int = MOST_VARIANTS,
) -> Array:
    """`predict(values)`, averaged over the stand-ins in each row that has an unknown value.

    `predict` is also told which of the table's rows it is given. A row has `most` variants at most.
    """
    marks = np.array([own.marks(values) for own in stand_ins], bool)
    if not marks.any():
        return predict(values, slice(None))
    answers = predict(commonest_for_unknown(stand_ins, values), slice(None))
    rows = np.flatnonzero(marks.any(axis=0))
    patterns, pattern_of = np.unique(marks[:, rows], axis=1, return_inverse=True)
    for number, pattern in enumerate(patterns.T):
        involved = [stand_ins[index] for index in np.flatnonzero(pattern).tolist()]
        variants, shares = _variants(involved, most)
        alike = rows[pattern_of.ravel() == number]
        for block in blocks(len(alike), len(shares), BLOCK_ROWS):
            copies = values[:, alike[block]].repeat(len(shares), axis=1)
            copies[[own.column for own in involved]] = np.tile(variants, len(alike[block]))
            each = predict(copies, alike[block].repeat(len(shares)))
            each = each.reshape(-1, len(shares), *answers.shape[1:])
            answers[alike[block]] = (np.moveaxis(each, 1, -1) * shares).sum(axis=-1)
    return answers


def _variants(involved: Sequence[StandIns], most: int) -> tuple[Array, Array]:
    """Every combination of the stand-ins with its share; a fixed Latin hypercube if too many."""
    if math.prod(len(own.values) for own in involved) <= most:
        picks = np.indices([len(own.values) for own in involved]).reshape(len(involved), -1)
        shares = np.prod([own.shares[pick] for own, pick in zip(involved, picks, strict=True)], 0)
    else:
        levels = (np.arange(most) + 0.5) / most
        orders = (np.random.default_rng(own.column).permutation(levels) for own in involved)
        pairs = zip(involved, orders, strict=True)
        picks = np.array([np.searchsorted(own.shares.cumsum(), order) for own, order in pairs])
        shares = np.full(most, 1 / most)
    return np.array([own.values[pick] for own, pick in zip(involved, picks, strict=True)]), shares
