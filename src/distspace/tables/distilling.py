"""A small mixture of soft trees, grown to predict what a large mixture does."""

from dataclasses import replace

import numpy as np

from distspace.losses import Squared
from distspace.models.tabular.boosting import TreeFamily
from distspace.models.tabular.family import Deadline, Targets
from distspace.support.arrays import Array
from distspace.tables.crossfit import Crossfit
from distspace.tables.fitted import FittedTable
from distspace.tables.problem import Problem

ROWS = 40_000
SWAPPED_SHARE = 0.15  # of the cells of each added row


def distilled(fitted: FittedTable, count: int, values: Array, jobs: int) -> FittedTable:
    """At most `count` components. `values` are rows like those to come, as `read_table` gives."""
    if len(fitted.mixture) <= count:
        return replace(fitted, mixture=replace(fitted.mixture, compression_error=0.0))
    # The large mixture can label any row, so the given ones are padded out with near copies.
    rng, given = np.random.default_rng(0), values.shape[1]
    rows = values[:, np.arange(max(given, min(ROWS, 20 * given))) % given]
    swapped = (rng.random(rows.shape) < SWAPPED_SHARE) & (np.arange(rows.shape[1]) >= given)
    rows = np.where(swapped, rng.permuted(rows, axis=1), rows)
    wanted = fitted.mean(rows, jobs)

    centre, unit = wanted.mean(axis=0), wanted.std(axis=0)
    standard = ((wanted - centre) / np.where(unit > 0, unit, 1)).astype(np.float32)
    ones, zero = np.ones(len(wanted), np.float32), np.zeros(centre.shape, np.float32)
    held = np.arange(len(wanted)) % given % 10 == 0  # a row and its copies, together
    split = np.flatnonzero(~held | (given == 1)), np.flatnonzero(held)
    targets = Targets(Squared(), standard, ones, zero)
    problem = Problem(fitted.encoder, fitted.encoder.encode(rows), targets, [split], 0, Deadline())
    trees = TreeFamily(leaves=64, rate=min(1.0, 3 / count**0.5), most_trees=count, bins=128)
    small = replace(fitted, mixture=Crossfit.run(problem, [trees]).mixture(centre, unit))

    checked = np.flatnonzero(held[:given])
    after, before = small.mean(rows[:, checked], jobs), wanted[checked]
    error = float(np.sqrt(((after - before) ** 2).mean()))
    # Intervals widen as if the error of compression were independent of the model's own.
    moved = np.sqrt(((fitted.loss.response(after) - fitted.loss.response(before)) ** 2).mean())
    own = np.sqrt((fitted.residuals**2).sum() / max(fitted.residuals.size, 1))
    return replace(
        small,
        mixture=replace(small.mixture, compression_error=error),
        residuals=fitted.residuals * np.hypot(1, moved / (own or 1.0)),
        families=(trees.name,),
        family_weights=np.ones(1),
    )
