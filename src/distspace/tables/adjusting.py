"""A constant added to a fitted mixture."""

from dataclasses import replace
from typing import Any

import numpy as np

from distspace.fitting.repeats import DistinctRows
from distspace.losses.links import Linked
from distspace.mixture import Mixture
from distspace.models.components import Union
from distspace.models.tabular.views import Member
from distspace.support.arrays import Array
from distspace.tables.fitted import FittedTable
from distspace.tables.schema.frames import take_rows

MOST_STEPS = 8


def shifted(mixture: Mixture, amount: Array) -> Mixture:
    """`mixture` with `amount` added to its mean, by the components that can take it."""
    if not amount.any():
        return mixture
    assert isinstance(mixture.components, Union)
    parts = mixture.components.split(mixture.weights)
    step = amount / sum(weights.sum() for part, weights in parts if isinstance(part, Member))
    moved = (
        replace(part, offset=np.asarray(part.offset + step)) if isinstance(part, Member) else part
        for part in mixture.components.parts
    )
    return replace(mixture, components=Union(tuple(moved)))


def match_total(
    fitted: FittedTable, values: Array, table: Any, y: Array, rows: DistinctRows, jobs: int
) -> FittedTable:
    """Under a log link: scaled to predict the total of the training `rows`, with these `values`.

    An average of logarithms falls short of it, and so does a fit that stopped early.
    """
    total = rows.weights @ y[rows.indices]
    for _ in range(MOST_STEPS):
        if fitted.all_encoded:
            rates = fitted.answers_at(values, jobs)
        else:
            rates = fitted.answers(take_rows(table, rows.indices), jobs)
        factor = np.where(total > 0, total / np.maximum(rows.weights @ rates, 1e-300), 1.0)
        fitted = replace(fitted, mixture=shifted(fitted.mixture, np.log(factor)))
        # One step is exact, unless some predictions are held at a bound.
        low, high = fitted.loss.bounds if isinstance(fitted.loss, Linked) else (0, np.inf)
        free = all(((low < own) & (own < high)).all() for own in (rates, rates * factor))
        if free or np.allclose(factor, 1, rtol=0, atol=1e-6):
            break
    return fitted
