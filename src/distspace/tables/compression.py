"""A small mixture of soft trees, grown to predict what a large mixture does."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import nnls

from distspace.fitting.blend import Policy
from distspace.fitting.clock import Clock
from distspace.fitting.driver import Crossfit, Runner
from distspace.fitting.folds import Folds
from distspace.fitting.repeats import DistinctRows
from distspace.losses import Squared
from distspace.losses.numerics import weighted_quantile
from distspace.models.trees import Trees
from distspace.support.arrays import Array
from distspace.tables.exposure import to_totals
from distspace.tables.fitted import FittedTable
from distspace.tables.problem import EncodedEntry, TableProblem

ROWS = 40_000
SWAPPED_SHARE = 0.15  # of the cells of each added row


def compress_table(fitted: FittedTable, count: int, table: Any, jobs: int) -> FittedTable:
    """At most `count` components. `table` holds rows like those to come."""
    rows = fitted.encoded.read(table)
    if len(fitted.mixture) <= count and fitted.all_encoded:
        return replace(fitted, mixture=replace(fitted.mixture, compression_error=0.0))
    rng, given = np.random.default_rng(0), rows.shape[1]
    if fitted.all_encoded:  # it can label any values, so the rows are padded out with near copies
        rows = rows[:, np.arange(max(given, min(ROWS, 20 * given))) % given]
        swapped = (rng.random(rows.shape) < SWAPPED_SHARE) & (np.arange(rows.shape[1]) >= given)
        rows = np.where(swapped, rng.permuted(rows, axis=1), rows)
        wanted = fitted.encoded.mean_of_known(fitted.mixture.weights, rows, jobs)
    else:
        wanted = fitted.public_mixture.predict(table)

    every, ones = np.arange(len(wanted)), np.ones(len(wanted))
    held = every % given % 10 == 0  # a row and its copies, together
    split = np.flatnonzero(~held | (given == 1)), np.flatnonzero(held)
    folds = Folds(DistinctRows(every, ones, ones, every, every), [split])
    scaling = Squared().standardise(wanted, ones, wanted.shape[1:], nonlinear=False)
    encoder, encoded = fitted.encoder, fitted.encoder.encode(rows)
    problem = TableProblem(folds, scaling, ones, 0, Clock(), encoder=encoder, encoded=encoded)
    rate = min(1.0, 3 / count**0.5)
    trees = Trees(learning_rate=rate, max_trees=count, leaves=64, subsample=0.8, bins=128)
    mixture = Crossfit.run(problem, [EncodedEntry(trees.name, trees)], Policy(), Runner()).mixture()

    checked = np.flatnonzero(held[:given])
    after, before = mixture.predict(encoded[:, checked].T), wanted[checked]
    error = float(np.sqrt(((after - before) ** 2).mean()))
    small = replace(
        fitted,
        mixture=replace(mixture, compression_error=error),
        families=(trees.name,),
        family_weights=np.ones(1),
        sample=None,
    )
    rows = rows[:, checked]
    before, after = (
        fitted.respond(fitted.encoded.with_trend(own, rows)) for own in (before, after)
    )
    if not fitted.labels:
        return _widened(small, encoded[:, checked], before, after)
    if fitted.doubts is None:
        return small
    # The sets keep their coverage, of classes drawn from the large mixture's probabilities.
    ordered = np.sort(-before.ravel())
    levels = np.r_[0, -ordered.cumsum()][ordered.searchsorted(fitted.doubts, "right")] / len(before)
    doubts = weighted_quantile(-after.ravel(), levels.clip(0, 1), before.ravel())
    return replace(small, doubts=np.maximum(fitted.doubts, doubts))


def _widened(fitted: FittedTable, encoded: Array, before: Array, after: Array) -> FittedTable:
    """As if the error of compression were independent of the model's own, in each output."""
    exposures = fitted.spreads[0].exposures if fitted.spreads else None
    exposure = None if exposures is None else np.resize(exposures, len(after))
    before, after = (to_totals(own, exposure).reshape(len(own), -1).T for own in (before, after))
    squares, spreads = (after - before) ** 2, []
    for spread, prediction, own in zip(fitted.spreads, after, squares, strict=False):
        # own/scale² ≈ blur[0]/scale² + blur[1]
        scale = spread.locate(encoded, prediction, exposure).scale / spread.unit
        terms = np.column_stack([scale**-2, np.ones(len(scale))])
        blur = nnls(terms, own / (spread.unit * scale) ** 2)[0] * [spread.unit**2, 1]
        spreads.append(replace(spread, blur=spread.blur + blur))
    levels = np.arange(1, len(fitted.residuals) + 1) / (len(fitted.residuals) + 1)
    residuals = np.sqrt(fitted.residuals**2 + np.quantile(squares.T, levels, axis=0))
    return replace(fitted, spreads=tuple(spreads), residuals=residuals)
