"""Which rows each fold trains on, and which it holds out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np

from distspace.fitting.repeats import REPEATS, DistinctRows, Split
from distspace.support.arrays import Array


class Folds(NamedTuple):
    rows: DistinctRows
    splits: list[Split]  # that number those rows
    complete: bool = True  # no fold is left out to save time

    def times(self, factors: Array) -> "Folds":
        """With each weight multiplied by the factor of its row of the table."""
        weights = self.rows.weights * factors[self.rows.indices]
        return self._replace(rows=replace(self.rows, weights=weights))


@dataclass(frozen=True)
class Splitter:
    """What the user said of folds: `cv`, `groups` and `repeats`, checked.

    Attributes
    ----------
    y : ndarray
        The targets as numbers; integers are classes.
    count : int or None
        The number of folds, where `cv` is one.
    given : list of Split, or None
        The user's own splits, where `cv` is a splitter or a list.
    """

    y: Array
    weights: Array
    count: int | None
    given: list[Split] | None
    groups: Array | None
    repeats: str

    @classmethod
    def of(
        cls,
        cv: Any,
        X: Any,
        y: Array,
        labels: Sequence[Any],
        weights: Array,
        groups: Any,
        repeats: str,
    ) -> Self:
        """`y` numbers the `labels`, if there are any."""
        if repeats not in REPEATS:
            raise ValueError(f"repeats must be one of {', '.join(REPEATS)}, not {repeats!r}")
        if isinstance(cv, str | float) or (isinstance(cv, Integral) and int(cv) < 2):
            raise ValueError(
                f"cv must be 2 or more folds, a splitter or a list of splits, not {cv!r}"
            )
        ours = cv is None or isinstance(cv, Integral)
        if repeats == "copies" and not (ours and groups is None):
            raise ValueError('repeats="copies" is for our own folds, not for groups or a splitter')
        numbers = (
            None if groups is None else _group_numbers(np.asarray(groups, object), weights > 0)
        )
        if ours:
            return cls(y, weights, cv and int(cv), None, numbers, repeats)
        if hasattr(cv, "split"):
            cv = cv.split(X, np.array(labels)[y] if len(labels) else y, groups)
        rows = np.arange(len(y))
        splits = [(rows[np.asarray(train)], rows[np.asarray(held)]) for train, held in cv]
        if any(np.isin(held, train).any() for train, held in splits):
            raise ValueError("cv trains on rows that it holds out, so would reward overfitting")
        if numbers is not None and any(np.isin(numbers[a], numbers[b]).any() for a, b in splits):
            raise ValueError("cv parts the rows of a group; use a splitter such as GroupKFold")
        return cls(y, weights, None, splits, numbers, repeats)

    def own_folds(
        self, columns: Any, seed: int, default: Callable[[int], tuple[int, int]] = lambda _: (5, 5)
    ) -> Folds:
        """Folds by the rule for repeats. `default(rows)` gives how many, and how many to fit."""
        apart = [] if self.groups is None else [self.groups]
        rows = DistinctRows.merge(columns, self.y, self.weights, self.repeats, apart)
        if rows.counts.sum() < 2:
            raise ValueError("fitting needs two or more distinct rows of weight; there is 1 sample")
        count, fitted = (self.count, self.count) if self.count else default(len(rows.indices))
        rows, splits = rows.assign_folds(self.y, self.groups, count, np.random.default_rng(seed))
        return Folds(rows, splits[:fitted], fitted >= len(splits))

    def given_folds(self, columns: Any = None) -> Folds | None:
        """The user's splits. With `columns`, equal rows that they never part are merged."""
        if self.given is None:
            return None
        every = np.arange(len(self.y))
        if columns is None:
            kept = np.flatnonzero(self.weights)
            owners = np.where(self.weights > 0, np.cumsum(self.weights > 0) - 1, -1)
            rows = DistinctRows(kept, self.weights[kept], np.ones(len(kept)), kept, owners)
        else:
            apart = (np.isin(every, part) * 1.0 for split in self.given for part in split)
            rows = DistinctRows.merge(columns, self.y, self.weights, self.repeats, apart)
        if self.groups is not None:
            rows = replace(rows, ties=self.groups[rows.indices])
        parts = [[np.setdiff1d(rows.owners[part], -1) for part in split] for split in self.given]
        if not parts or not all(len(train) and len(held) for train, held in parts):
            raise ValueError("cv must give folds that each train on, and hold out, weighted rows")
        return Folds(rows, [(train, held) for train, held in parts])

    def suits_averaging(self) -> bool:
        """Whether models grown on the user's splits may be averaged into the final one.

        Not if some rows are never trained on; nor if each fold holds out one run of the rows, or of
        each class. In a sorted table such a run is whole cities or years. To predict those, a fold
        does best to ignore the city and the date, which a model that has seen them all must not.
        """
        splits, classes = self.given or [], self.y.max() + 1 if self.y.dtype.kind == "i" else 0
        if len(np.unique(np.concatenate([train for train, _ in splits]))) < len(self.y):
            return False
        order = np.argsort(self.y, kind="stable") if classes else np.arange(len(self.y))
        edges = (np.diff(np.isin(order, held), prepend=False, append=False) for _, held in splits)
        return self.groups is not None or any(edge.sum() > 2 * max(1, classes) for edge in edges)


def _group_numbers(groups: Array, weighted: Array) -> Array:
    if groups.shape != weighted.shape:
        raise ValueError(f"groups has shape {groups.shape}; expected {weighted.shape}")
    for row, name in enumerate(groups):  # NaN does not equal itself, and pandas' NA does not say
        if name is None or str(name == name) != "True":
            raise ValueError(f"groups is missing in row {row}; give that row a group of its own")
    if len(names := np.unique(groups[weighted].astype(str))) < 2:
        raise ValueError("groups must name two or more groups")
    return np.where(weighted, np.searchsorted(names, groups.astype(str)), np.nan)


def draw_seed(random_state: Any) -> int:
    """None is NumPy's global state, as in scikit-learn."""
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    if isinstance(random_state, int | np.integer):
        random_state = np.random.RandomState(random_state)
    if not isinstance(random_state, np.random.RandomState | None):
        raise ValueError(f"random_state must be an integer or a generator, not {random_state!r}")
    return int((random_state or np.random).randint(2**31))
