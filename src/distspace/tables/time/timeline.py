"""A problem's rows in order of time, and the folds that hold out later ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from distspace.fitting.folds import Folds
from distspace.fitting.repeats import DistinctRows, Split
from distspace.losses.rescaling import Offset
from distspace.support.arrays import Array
from distspace.tables.encoding.encoder import YEAR
from distspace.tables.problem import TableProblem
from distspace.tables.schema.columns import Column
from distspace.tables.time.detrending import Detrending
from distspace.tables.time.trend import Trend

EARLIER_SHARE, LEAST_ROWS = 0.75, 20  # of the one cut that any date gets; the rows on each side
MOST_DATES = 3
FOLDS, FIRST_SHARE = 3, 0.55  # for `time`; the share of the rows that the first fold grows on
LATEST_FIRST = 0.9
BLOCKS = 32  # of time, which inner folds keep whole, so that only lasting effects are learned


@dataclass(frozen=True)
class Timeline:
    """The `times` in one `column`. Fold `k` grows up to `cuts[k]`, and holds out up to the next."""

    column: int
    times: Array
    cuts: Array

    @classmethod
    def ordering(
        cls, column: int, columns: Sequence[Column], values: Array, count: int | None
    ) -> Self:
        """The user's `time`, with `count` folds if there are times enough."""
        times = values[column]
        if len(distinct := np.unique(times)) < 3:
            raise ValueError(
                f"the time column, {columns[column].name!r}, has {len(distinct)} distinct "
                "values; holding out later rows needs three or more"
            )
        # A fold that has not seen a whole year would take its seasons for a trend.
        year = np.mean(times <= distinct[0] + YEAR) if columns[column].kind == "date" else 0
        first = max(FIRST_SHARE, year) if year <= LATEST_FIRST else FIRST_SHARE
        cuts = np.quantile(times, np.linspace(first, 1, (count or FOLDS) + 1)[:-1], method="lower")
        return cls(column, times, np.unique(cuts.clip(distinct[1], distinct[-2])))

    @property
    def last(self) -> float:
        return float(np.nanmax(self.times))

    def splits(self) -> list[Split]:
        times, ends = self.times, [*self.cuts[1:], np.inf]
        return [
            (np.flatnonzero(times <= cut), np.flatnonzero((cut < times) & (times <= end)))
            for cut, end in zip(self.cuts, ends, strict=True)
        ]

    def ahead(self) -> Array:
        """How long after its fold's cut each held-out row comes, in the order of the folds."""
        pairs = zip(self.cuts, self.splits(), strict=True)
        return np.concatenate([self.times[held] - cut for cut, (_, held) in pairs])

    def cut(self, problem: TableProblem) -> TableProblem:
        return replace(problem, folds=Folds(problem.folds.rows, self.splits(), complete=False))

    def pose(
        self,
        problem: TableProblem,
        values: Array,
        trended: bool,
        derive: Callable[[TableProblem], TableProblem],
    ) -> tuple[TableProblem, TableProblem, Trend | None]:
        """The problem that learns from every row, the one that holds out later rows, and the trend.

        Each fold of the second has a trend of its own, and so its own copy of the rows.
        """
        splits, scaling, trend = self.splits(), problem.scaling, None
        copies = [np.concatenate(split) for split in splits]
        places, edges = np.concatenate(copies), np.quantile(self.times, np.linspace(0, 1, BLOCKS))
        problem = replace(problem, blocks=np.searchsorted(edges, self.times))
        if problem.clock.limit < np.inf:  # a fold that was cut short would spoil the average
            problem = replace(
                problem, folds=problem.folds._replace(splits=problem.folds.splits[:2])
            )
        forward = replace(scaling, y=scaling.y[places])
        if trended:
            given = problem.encoder, values, problem.encoded, scaling, problem.weights
            detrending, trends = Detrending.of(self.column, *given).choose(splits)
            offsets = zip(*map(detrending.offsets, trends, copies), strict=True)
            forward = Offset.of(forward, *map(np.concatenate, offsets))
            trend = detrending.fit()
            problem = replace(
                problem,
                scaling=Offset.of(scaling, *detrending.offsets(trend, np.arange(len(self.times)))),
                encoder=replace(problem.encoder, time=self.column),
            )
        problem = derive(problem)
        assert problem.blocks is not None
        assert problem.scoring_weights is not None
        trial = replace(
            problem,
            folds=_copied(problem.folds.rows, splits, places),
            scaling=forward,
            weights=problem.weights[places],
            encoded=problem.encoded.take(places, axis=1),
            blocks=problem.blocks[places],
            scoring_weights=problem.scoring_weights[places],
        )
        return problem, trial, trend


def _copied(rows: DistinctRows, splits: list[Split], places: Array) -> Folds:
    """The folds, over `places`: each split's rows in turn. A table's row is its held-out copy."""
    parts = np.split(np.arange(len(places)), np.cumsum([len(p) for s in splits for p in s])[:-1])
    held, owners = np.concatenate(parts[1::2]), np.full(len(rows.indices) + 1, -1)
    owners[places[held]] = held
    own = (array[places] for array in (rows.indices, rows.weights, rows.counts, rows.ties))
    copies = DistinctRows(*own, owners=owners[rows.owners])  # type: ignore[misc]
    return Folds(copies, list(zip(parts[::2], parts[1::2], strict=True)))


def strays(times: Array, gaps: float) -> Array:
    """Marks times so many times further from the bulk than it is long, as a mistyped year is."""
    low, high = np.nanquantile(times, [0.025, 0.975], method="nearest")
    reach = gaps * (high - low) or np.inf
    return np.asarray((times < low - reach) | (times > high + reach))


def dated(columns: Sequence[Column], values: Array) -> list[Timeline]:
    """One cut in each of the date columns that reach latest, with enough rows on both sides."""
    found = []
    for place, (column, days) in enumerate(zip(columns, values, strict=True)):
        if column.kind != "date" or np.isnan(days).mean() > 0.5:
            continue
        days = np.where(strays(days, 0.25) & (days > np.nanmedian(days)), np.nan, days)
        known = np.sort(days[~np.isnan(days)])
        before_last = known[known < known[-1]].max(initial=-np.inf)  # a date stays on one side
        cut = min(known[int(EARLIER_SHARE * (len(known) - 1))], before_last)
        if min((known <= cut).sum(), (known > cut).sum()) >= LEAST_ROWS:
            found.append(Timeline(place, days, np.array([cut])))
    return sorted(found, key=lambda timeline: -timeline.last)[:MOST_DATES]
