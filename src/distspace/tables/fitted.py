"""Everything that a fitted table estimator knows. It needs nothing of the training to predict."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import issparse

from distspace.losses import Loss
from distspace.mixture import Mixture
from distspace.models.components import Union
from distspace.models.tabular.products import LANES, padded
from distspace.models.tabular.views import Member
from distspace.support.arrays import Array, blocks, require_array, require_indices
from distspace.support.stored import stored
from distspace.support.threads import thread_map
from distspace.tables.encoding import Encoder
from distspace.tables.importances import importances
from distspace.tables.objectives import MeanObjective, Objective
from distspace.tables.schema.columns import Schema
from distspace.tables.schema.reading import read_table
from distspace.tables.unknowns import StandIns, average_over_unknown, commonest_for_unknown

CHUNK_ROWS, CHUNK_ENTRIES = 2048, 1 << 19  # a chunk's encoded columns should stay in the cache
SPARSE_ROWS = 8192  # that are made dense at once


def answers_from(mean: Array, loss: Loss, labels: tuple[Any, ...]) -> Array:
    """Values or class probabilities, from a mixture's mean. Two classes share one logit."""
    return loss.response(np.c_[-mean, mean] if len(labels) == 2 else mean)


@stored("table/fitted")
@dataclass(frozen=True, eq=False)
class FittedTable:
    """The errors and the score are out of fold: the `objective`'s, or log-loss and accuracy.

    Attributes:
        labels: The classes, in order; empty for a regression.
        residuals: Order statistics of the out-of-fold absolute residuals, (levels, outputs).
        diagnostic: Binned out-of-fold means, as rows of (predicted, actual).
    """

    encoder: Encoder
    mixture: Mixture
    loss: Loss
    labels: tuple[Any, ...]
    families: tuple[str, ...]
    family_weights: Array
    error: float
    baseline_error: float
    score: float
    residuals: Array
    diagnostic: Array
    stand_ins: tuple[StandIns, ...] = ()
    objective: Objective = field(default_factory=MeanObjective)

    def __post_init__(self) -> None:
        parts = (self.encoder, Encoder), (self.mixture, Mixture), (self.loss, Loss)
        if not all(isinstance(part, kind) for part, kind in (*parts, (self.objective, Objective))):
            raise ValueError("a fitted table needs an encoder, a mixture and a loss")
        union, width = self.mixture.components, len(self.encoder.sources)
        shapes = {
            part.offset.shape if isinstance(part, Member) and part.view.inputs == width else None
            for part in (union.parts if isinstance(union, Union) else [None])
        }
        classes = len(self.labels)
        if len(shapes) != 1 or None in shapes:
            raise ValueError("the mixture does not fit the encoded columns")
        if classes and shapes != {() if classes == 2 else (classes,)}:
            raise ValueError("the mixture does not fit the classes")
        plain = all(isinstance(label, str | int | float) for label in self.labels)
        if not plain or len(set(self.labels)) < classes:
            raise ValueError("the classes must be distinct texts or numbers")
        outputs = 0 if classes else int(np.prod(shapes.pop() or ()))
        require_array("family_weights", self.family_weights, np.float64, (len(self.families),))
        require_array("residuals", self.residuals, np.float64, (None, outputs))
        require_array("diagnostic", self.diagnostic, np.float64, (None, 2))
        columns = np.array([own.column for own in self.stand_ins], int)
        require_indices("stand_ins", columns, len(self.encoder.columns))

    @property
    def schema(self) -> Schema:
        return self.encoder.schema

    def read(self, table: Any) -> Array:
        """The values of `table`, with the commonest level in place of an unknown one."""
        return commonest_for_unknown(self.stand_ins, read_table(table, self.schema))

    def answers(self, table: Any, n_jobs: int | None) -> Array:
        """Values, or class probabilities."""
        if issparse(table) and table.shape[0] > SPARSE_ROWS:
            spans = blocks(table.shape[0], 1, SPARSE_ROWS)
            return np.concatenate([self.answers(table[rows], n_jobs) for rows in spans])
        return self.answers_at(read_table(table, self.schema), n_jobs)

    def answers_at(self, values: Array, n_jobs: int | None) -> Array:
        """`answers`, for a table that has been read."""

        def predict(known: Array) -> Array:
            return answers_from(self.mean(known, n_jobs), self.loss, self.labels)

        return average_over_unknown(predict, self.stand_ins, values)

    def interval(self, prediction: Array, coverage: float) -> Array:
        """Conformal bounds around a regression's answers, along a new last axis."""
        if not 0 < coverage < 1:
            raise ValueError(f"coverage must lie between 0 and 1, not {coverage}")
        rank = int(np.ceil(coverage * (len(self.residuals) + 1) - 1e-9))
        reach = self.residuals[rank - 1] if rank <= len(self.residuals) else np.inf
        return np.stack([prediction - reach, prediction + reach], axis=-1)

    def mean(self, values: Array, n_jobs: int | None) -> Array:
        """The mixture's mean, as values, log-rates or logits, from what `read_table` gives."""

        def predict_rows(rows: slice) -> Array:
            encoded = self.encoder.encode(values[:, rows])
            return np.asarray(self.mixture.predict(padded(encoded).T)[: encoded.shape[1]])

        # An even number of equal chunks. Each is an odd number of vectors, because columns that
        # lie a power of two apart would compete for one place in the cache.
        count, most = values.shape[1], min(CHUNK_ROWS, CHUNK_ENTRIES // (len(values) + 1))
        size = max(256, -(-count // (2 * -(-count // (2 * most)))))
        chunks = blocks(count, 1, (-(-size // LANES) | 1) * LANES)
        return np.concatenate(thread_map(predict_rows, chunks, n_jobs))

    @cached_property
    def importances(self) -> Array:
        return importances(self.encoder, self.mixture)
