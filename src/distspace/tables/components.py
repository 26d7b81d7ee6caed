"""Components that take a table as the user holds it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import issparse

from distspace.models.wrapped import Wrapped
from distspace.support.arrays import Array, blocks, require_indices
from distspace.support.products import LANES, padded
from distspace.support.stored import stored
from distspace.support.threads import thread_map
from distspace.tables.encoding.encoder import Encoder
from distspace.tables.encoding.unknowns import StandIns, average_over_unknown, commonest_for_unknown
from distspace.tables.schema.columns import Schema
from distspace.tables.schema.frames import as_table
from distspace.tables.schema.reading import read_table, select_columns
from distspace.tables.time.trend import Trend

CHUNK_ROWS, CHUNK_ENTRIES = 2048, 1 << 19  # a chunk's encoded columns should stay in the cache
SPARSE_ROWS = 8192  # that are made dense at once


def dense_parts(table: Any) -> Iterator[tuple[slice, Any]]:
    """Runs of rows that can be made dense: the whole table, unless it is sparse."""
    if not issparse(table):
        return iter([(slice(None), table)])
    return ((rows, table[rows]) for rows in blocks(table.shape[0], 1, SPARSE_ROWS))


@stored("table/selected")
@dataclass(frozen=True, eq=False)
class Selected(Wrapped):
    """The fitted columns of a frame, in their order: as a frame, or as a matrix of `numbers`."""

    schema: Schema
    numbers: bool

    def convert(self, X: Any) -> Any:
        table = as_table(X)
        return (
            read_table(table, self.schema).T if self.numbers else select_columns(table, self.schema)
        )


@stored("table/encoded")
@dataclass(frozen=True, eq=False)
class Encoded(Wrapped):
    """Components over a table's encoded columns."""

    encoder: Encoder
    stand_ins: tuple[StandIns, ...]
    trend: Trend | None = None

    def __post_init__(self) -> None:
        columns = np.array([own.column for own in self.stand_ins], int)
        require_indices("stand_ins", columns, len(self.encoder.columns))
        if self.trend is not None:
            columns = np.append(self.trend.series.columns, self.trend.column)
            require_indices("a trend's columns", columns, len(self.encoder.columns))

    def read(self, table: Any) -> Array:
        """The values of `table`, with the commonest level in place of an unknown one."""
        return commonest_for_unknown(self.stand_ins, read_table(table, self.encoder.schema))

    def convert(self, X: Any) -> Array:
        return self.encoder.encode(self.read(as_table(X))).T

    def mean(self, weights: Array, X: Any) -> Array:
        return self.predict(weights, as_table(X))

    def predict(
        self, weights: Array, table: Any, added: Array | None = None, **options: Any
    ) -> Array:
        """`predict_values`, for a table that is still to be read."""
        answers = []
        for rows, part in dense_parts(table):
            values, own = (
                read_table(part, self.encoder.schema),
                None if added is None else added[rows],
            )
            answers.append(self.predict_values(weights, values, own, **options))
        return np.concatenate(answers)

    def predict_values(
        self,
        weights: Array,
        values: Array,
        added: Array | None = None,
        response: Callable[[Array], Array] = np.asarray,
        n_jobs: int | None = None,
    ) -> Array:
        """`response(mean + added)`, averaged over the stand-ins of any unknown value."""

        def predict(known: Array, rows: Array | slice) -> Array:
            mean = self.with_trend(self.mean_of_known(weights, known, n_jobs), known)
            return response(mean if added is None else mean + added[rows])

        return average_over_unknown(predict, self.stand_ins, values)

    def with_trend(self, mean: Array, values: Array) -> Array:
        return mean if self.trend is None else self.trend.restore(mean, values)

    def mean_of_known(self, weights: Array, values: Array, n_jobs: int | None) -> Array:
        def predict_rows(rows: slice) -> Array:
            encoded = self.encoder.encode(values[:, rows])
            return self.inner.mean(weights, padded(encoded).T)[: encoded.shape[1]]

        # An even number of equal chunks. Each is an odd number of vectors, because columns that
        # lie a power of two apart would compete for one place in the cache.
        count, most = values.shape[1], min(CHUNK_ROWS, CHUNK_ENTRIES // (len(values) + 1))
        size = max(256, -(-count // (2 * -(-count // (2 * most)))))
        chunks = blocks(count, 1, (-(-size // LANES) | 1) * LANES)
        return np.concatenate(thread_map(predict_rows, chunks, n_jobs))
