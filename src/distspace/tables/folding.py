"""Which rows each fold grows on, and which it holds out."""

import numbers
from typing import Any, NamedTuple

import numpy as np

from distspace.fitting.folds import Rows
from distspace.support.arrays import Array
from distspace.tables.efforts import Plan, plan_for

Split = tuple[Array, Array]  # rows to grow on, rows held out


class Folding(NamedTuple):
    rows: Rows
    splits: list[Split]
    plan: Plan


def fold_table(
    values: Array, y: Array, weights: Array, groups: Any, cv: Any, effort: str, seed: int
) -> Folding:
    """Folds of our own, by row or by group, unless `cv` is a splitter or a list of splits."""
    if groups is not None and np.shape(groups) != weights.shape:
        raise ValueError(f"groups has shape {np.shape(groups)}; expected {weights.shape}")
    if isinstance(cv, str | float):
        raise ValueError(f"cv must be an integer, a splitter or a list of splits, not {cv!r}")
    given, apart = None, []
    if cv is not None and not isinstance(cv, numbers.Integral):
        given = list(cv.split(values.T, y, groups) if hasattr(cv, "split") else cv)
        apart = [np.isin(np.arange(len(y)), part) * 1.0 for split in given for part in split]
    elif groups is not None:
        apart = [_group_numbers(np.asarray(groups).astype(str), weights > 0)]
    rows = Rows.merged(values, y, weights, apart)
    if rows.counts.sum() < 2:
        raise ValueError("fitting needs two or more distinct rows of weight; there is 1 sample")
    outputs = int(y.max()) + 1 if y.dtype.kind == "i" else y[0].size
    plan = plan_for(effort, len(rows.indices), len(values), outputs)
    if given is not None:
        return Folding(rows, _in_places(given, rows), plan)

    folds, fitted_folds = (plan.folds, plan.fitted_folds) if cv is None else (int(cv), int(cv))
    if folds < 2:
        raise ValueError(f"cv must be 2 or more, not {cv}")
    rng = np.random.default_rng(seed)
    if groups is None:
        rows, fold = rows.dealt(y[rows.indices], folds, rng)
    else:
        members = apart[0][rows.indices].astype(int)
        fold = rng.permutation(members.max() + 1)[members] % folds
    if np.ptp(fold) == 0:  # every observation is the same one
        return Folding(rows, [(np.arange(len(fold)), np.arange(len(fold)))], plan)
    held = np.unique(fold)[:fitted_folds]
    return Folding(
        rows, [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in held], plan
    )


def _group_numbers(groups: Array, weighted: Array) -> Array:
    names = np.unique(groups[weighted])
    if len(names) < 2:
        raise ValueError("groups must name two or more groups")
    return np.searchsorted(names, groups) * 1.0


def _in_places(splits: list[Any], rows: Rows) -> list[Split]:
    """The user's splits, which number the table's rows, in places of the merged ones."""
    parts = [[np.setdiff1d(rows.owners[part], -1) for part in split] for split in splits]
    if not parts or not all(len(grown) and len(held) for grown, held in parts):
        raise ValueError("cv must give folds that each train on, and hold out, weighted rows")
    return [(grown, held) for grown, held in parts]
