"""A fitted regression's distributions and intervals, for rows that it has read and predicted."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from scipy.sparse import issparse

from distspace.predictive.calibration import check_level, conformal_bound
from distspace.predictive.distribution import PredictiveDistribution
from distspace.predictive.marginal import Marginal
from distspace.support.arrays import Array, blocks
from distspace.support.threads import thread_map
from distspace.tables.components import CHUNK_ENTRIES, CHUNK_ROWS, SPARSE_ROWS
from distspace.tables.encoding.unknowns import commonest_for_unknown
from distspace.tables.fitted import FittedTable
from distspace.tables.schema.reading import read_table

Predicted = tuple[Array, Array]  # a table's values, (columns, N), and its predictions


def read_and_predict(fitted: FittedTable, table: Any, n_jobs: int | None) -> Iterator[Predicted]:
    """The whole table at once, unless it is sparse."""
    spans = blocks(table.shape[0], 1, SPARSE_ROWS)
    for part in (table[rows] for rows in spans) if issparse(table) else [table]:
        values = read_table(part, fitted.schema)
        yield (
            values,
            (
                fitted.answers_at(values, n_jobs)
                if fitted.all_encoded
                else fitted.answers(part, n_jobs)
            ),
        )


def _stretch(fitted: FittedTable, values: Array, prediction: Array) -> Array:
    """The factor on each row's spread, (N, outputs)."""
    if fitted.forward is None:
        return np.full((len(prediction), prediction[0].size), fitted.widening)
    return fitted.widening * fitted.forward.stretch(values)


def _by_chunk(
    fitted: FittedTable,
    predicted: Predicted,
    ask: Callable[[list[Marginal]], Any],
    jobs: int | None,
) -> list[Any]:
    """`ask` of each chunk's marginals, which are too large to hold for a long table."""
    if not fitted.spreads:
        raise ValueError(
            "this model has no distribution for each row; fit it again with distribution=True, "
            "on a table of ten or more distinct rows"
        )

    def of_chunk(rows: slice) -> Any:
        values, prediction = predicted[0][:, rows], predicted[1][rows]
        encoded = fitted.encoder.encode(commonest_for_unknown(fitted.stand_ins, values))
        centres, stretches = (
            prediction.reshape(len(prediction), -1),
            _stretch(fitted, values, prediction),
        )
        outputs = zip(fitted.spreads, centres.T, stretches.T, strict=True)
        return ask([own.marginal(own.locate(encoded, centre), k) for own, centre, k in outputs])

    size = min(CHUNK_ROWS // 2, CHUNK_ENTRIES // (len(predicted[0]) + len(fitted.spreads)))
    return thread_map(of_chunk, blocks(len(predicted[1]), 1, max(size, 32)), jobs)


def distribution(
    fitted: FittedTable, parts: Iterable[Predicted], n_jobs: int | None
) -> PredictiveDistribution:
    chunks = []
    for part in parts:
        chunks += _by_chunk(fitted, part, list, n_jobs)
    marginals = [Marginal.join(own, n_jobs) for own in zip(*chunks, strict=True)]
    return PredictiveDistribution(marginals, part[1].shape[1:])


def quantiles(fitted: FittedTable, predicted: Predicted, levels: Array, jobs: int | None) -> Array:
    """Along a new last axis."""
    check_level("a quantile's level", levels)

    def ask(marginals: list[Marginal]) -> Array:
        points = np.broadcast_to(levels, (len(marginals[0].centre), len(levels)))
        return np.stack([own.ppf(points) for own in marginals], axis=1)

    return np.concatenate(_by_chunk(fitted, predicted, ask, jobs)).reshape(*predicted[1].shape, -1)


def intervals(
    fitted: FittedTable, predicted: Predicted, coverage: float, jobs: int | None
) -> Array:
    """Along a new last axis. With no distributions, one width goes around the predictions."""
    check_level("coverage", coverage)
    prediction = predicted[1]
    if not fitted.spreads:
        reach = conformal_bound(fitted.residuals, coverage) * _stretch(fitted, *predicted)
        return np.asarray(prediction[..., None] + reach.reshape(*prediction.shape, 1) * [-1, 1])

    def ask(marginals: list[Marginal]) -> Array:
        return PredictiveDistribution(marginals, prediction.shape[1:]).interval(coverage)

    return np.concatenate(_by_chunk(fitted, predicted, ask, jobs))


def sets(fitted: FittedTable, probabilities: Array, coverage: float) -> Array:
    """Marks each class that is as likely as the true one was in `coverage` of the held-out rows."""
    check_level("coverage", coverage)
    if fitted.doubts is None:
        raise ValueError("this model's file holds no calibration for sets; fit it again")
    least = -conformal_bound(fitted.doubts, coverage)
    return np.asarray(probabilities >= probabilities.max(axis=1, keepdims=True).clip(max=least))
