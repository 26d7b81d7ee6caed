"""A fitted regression's distributions and intervals, for rows that it has read and predicted."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from distspace.losses.rates import LogLink
from distspace.predictive.calibration import check_coverage, check_level, conformal_bound
from distspace.predictive.distribution import PredictiveDistribution
from distspace.predictive.marginal import Marginal
from distspace.support.arrays import Array, blocks
from distspace.support.threads import thread_map
from distspace.tables.components import CHUNK_ENTRIES, CHUNK_ROWS, dense_parts
from distspace.tables.encoding.unknowns import average_over_unknown, commonest_for_unknown
from distspace.tables.exposure import to_totals
from distspace.tables.fitted import FittedTable
from distspace.tables.schema.reading import read_table

DRAWS = 12  # of the values that a row lacks; a variance needs fewer than a mean


class Predicted(NamedTuple):
    """A table's `values`, (columns, N), and its predictions for a unit of any `exposure`."""

    values: Array
    rates: Array
    exposure: Array | None = None

    @property
    def totals(self) -> Array:
        return to_totals(self.rates, self.exposure)

    def take(self, rows: slice) -> "Predicted":
        exposure = None if self.exposure is None else self.exposure[rows]
        return Predicted(self.values[:, rows], self.rates[rows], exposure)


def read_and_predict(
    fitted: FittedTable, table: Any, exposure: Array | None, jobs: int | None
) -> Iterator[Predicted]:
    """The whole table at once, unless it is sparse."""
    for rows, part in dense_parts(table):
        values = read_table(part, fitted.schema)
        rates = (
            fitted.answers_at(values, jobs) if fitted.all_encoded else fitted.answers(part, jobs)
        )
        yield Predicted(values, rates, None if exposure is None else exposure[rows])


def _stretch(fitted: FittedTable, predicted: Predicted) -> Array:
    """The factor on each row's spread, (N, outputs)."""
    if fitted.forward is None:
        return np.ones((len(predicted.rates), predicted.rates[0].size))
    return fitted.forward.stretch(predicted.values)


def _doubt(fitted: FittedTable, predicted: Predicted) -> Array:
    """The mean square by which the values that a row lacks could move it, (N, outputs)."""
    rates = predicted.rates.reshape(len(predicted.rates), -1)
    doubt, stand_ins = np.zeros(rates.shape), (*fitted.stand_ins, *fitted.encoder.never_missing)
    rows = np.flatnonzero(np.any([own.marks(predicted.values) for own in stand_ins], axis=0))
    if len(rows) and fitted.all_encoded:

        def squares(known: Array, own: Array | slice) -> Array:
            answers = fitted.answers_at(known, 1).reshape(-1, rates.shape[1])
            return np.asarray((answers - rates[rows[own]]) ** 2)

        doubt[rows] = average_over_unknown(squares, stand_ins, predicted.values[:, rows], DRAWS)
    return doubt


def _by_chunk(
    fitted: FittedTable,
    predicted: Predicted,
    ask: Callable[[list[Marginal]], Any],
    jobs: int | None,
) -> list[Any]:
    """`ask` of each chunk's marginals, which are too large to hold for a long table."""
    if not fitted.spreads:
        raise ValueError(
            "this model has no distribution for each row: it was fitted with distribution=False "
            "(--no-distribution), held out under ten rows, or was saved in format 1; fit it again"
        )

    def of_chunk(rows: slice) -> Any:
        values, rates, exposure = chunk = predicted.take(rows)
        encoded = fitted.encoder.encode(commonest_for_unknown(fitted.stand_ins, values))
        by_output = rates.reshape(len(rates), -1), _stretch(fitted, chunk), _doubt(fitted, chunk)
        outputs = zip(fitted.spreads, *(own.T for own in by_output), strict=True)
        return ask([own.predict(encoded, rate, exposure, *rest) for own, rate, *rest in outputs])

    size = min(CHUNK_ROWS // 2, CHUNK_ENTRIES // (len(predicted.values) + len(fitted.spreads)))
    return thread_map(of_chunk, blocks(len(predicted.rates), 1, max(size, 32)), jobs)


def distribution(
    fitted: FittedTable, parts: Iterable[Predicted], n_jobs: int | None
) -> PredictiveDistribution:
    chunks = []
    for part in parts:
        chunks += _by_chunk(fitted, part, list, n_jobs)
    marginals = [Marginal.join(own, n_jobs) for own in zip(*chunks, strict=True)]
    return PredictiveDistribution(marginals, part.rates.shape[1:])


def bounds(
    fitted: FittedTable,
    predicted: Predicted,
    coverage: float | None,
    levels: Array,
    jobs: int | None,
) -> Array:
    """Along a new last axis: the ends of the interval of any `coverage`, and then the quantiles.

    With no distributions, the intervals have one width, times the root of any exposure.
    """
    check_level("a quantile's level", levels)
    shape = predicted.rates.shape
    if coverage is not None:
        check_coverage(coverage)
        if not fitted.spreads and not len(levels):
            reach = conformal_bound(fitted.residuals, coverage) * _stretch(fitted, predicted)
            least = -np.inf
            if predicted.exposure is not None:
                roots = np.sqrt(predicted.exposure)[:, None]
                reach = np.where(roots > 0, reach, 0) * roots
                least = 0 if isinstance(fitted.scored_by, LogLink) else least
            ends = predicted.totals[..., None] + reach.reshape(*shape, 1) * [-1, 1]
            return np.asarray(ends.clip(least))

    def ask(marginals: list[Marginal]) -> Array:
        rows = PredictiveDistribution(marginals, (len(marginals),))
        parts = [] if coverage is None else [rows.interval(coverage)]
        if len(levels):
            parts.append(np.stack([own.quantiles(levels) for own in marginals], axis=1))
        return np.concatenate(parts, axis=-1)

    return np.concatenate(_by_chunk(fitted, predicted, ask, jobs)).reshape(*shape, -1)


def sets(fitted: FittedTable, probabilities: Array, coverage: float) -> Array:
    """Marks each class that is as likely as the true one was in `coverage` of the held-out rows."""
    check_coverage(coverage)
    if fitted.doubts is None:
        raise ValueError("this model's file holds no calibration for sets; fit it again")
    least = -conformal_bound(fitted.doubts, coverage)
    return np.asarray(probabilities >= probabilities.max(axis=1, keepdims=True).clip(max=least))
