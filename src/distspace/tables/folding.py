"""Which rows each fold grows on, and which it holds out."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from distspace.fitting.folds import Rows, Split, checked_folds, varies
from distspace.support.arrays import Array
from distspace.tables.efforts import Plan, plan_for
from distspace.tables.tasks import Task


class Folding(NamedTuple):
    rows: Rows
    splits: list[Split]  # that number those rows
    complete: bool = True  # no fold is left out to save time


def fold_table(
    table: Any,
    values: Array,
    task: Task,
    weights: Array,
    groups: Any,
    cv: Any,
    repeats: str,
    effort: str,
    seed: int,
) -> tuple[Plan, Folding, Folding]:
    """The plan, the folds that grow the model, and those that score it: usually the same ones."""
    y = task.y
    labels = np.array(task.labels)[y] if task.labels else y
    given, groups = checked_folds(cv, table, labels, weights, groups, repeats)
    rows = Rows.merged(values, y, weights, repeats, [] if groups is None else [groups])
    if rows.counts.sum() < 2:
        raise ValueError("fitting needs two or more distinct rows of weight; there is 1 sample")
    columns = sum(varies(column[rows.indices]) for column in values)
    plan = plan_for(effort, len(rows.indices), columns, len(task.labels) or y[0].size)

    folds = int(cv) if given is None and cv else None
    rows, splits = rows.dealt(y, groups, folds or plan.folds, np.random.default_rng(seed))
    fitted = splits[: folds or plan.fitted_folds]
    ours = Folding(rows, fitted, len(fitted) == len(splits))
    if given is None:
        return plan, ours, ours
    apart = (np.isin(np.arange(len(y)), part) * 1.0 for split in given for part in split)
    rows = Rows.merged(values, y, weights, repeats, apart)
    rows = rows if groups is None else replace(rows, ties=groups[rows.indices])
    theirs = Folding(rows, _in_places(given, rows))
    everywhere = len(np.unique(np.concatenate([train for train, _ in given]))) == len(y)
    suitable = everywhere and (groups is not None or not _cut_by_position(given, task))
    return plan, theirs if suitable else ours, theirs


def _cut_by_position(splits: list[Split], task: Task) -> bool:
    """Whether each fold holds out one run of the table's rows, or one run of each class.

    In a sorted table such a run is whole cities or years. To predict those, a fold does best to
    ignore the city and the date, which a model that has seen them all must not.
    """
    order = np.argsort(task.y, kind="stable") if task.labels else np.arange(len(task.y))
    edges = (np.diff(np.isin(order, held), prepend=False, append=False) for _, held in splits)
    return all(edge.sum() <= 2 * max(1, len(task.labels)) for edge in edges)


def _in_places(splits: list[Any], rows: Rows) -> list[Split]:
    """The user's splits, which number the table's rows, in places of the merged ones."""
    parts = [[np.setdiff1d(rows.owners[part], -1) for part in split] for split in splits]
    if not parts or not all(len(grown) and len(held) for grown, held in parts):
        raise ValueError("cv must give folds that each train on, and hold out, weighted rows")
    return [(grown, held) for grown, held in parts]
