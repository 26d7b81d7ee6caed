"""Everything that a fitted table estimator knows. It needs nothing of the training to predict."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import issparse

from distspace.estimators.tables.encoding import Encoder
from distspace.estimators.tables.frames import read_table
from distspace.estimators.tables.importances import importances
from distspace.losses import Loss
from distspace.mixture import Mixture
from distspace.models.components import Union
from distspace.models.tabular.products import padded
from distspace.models.tabular.views import Member
from distspace.support.arrays import Array, blocks, require_array
from distspace.support.stored import stored
from distspace.support.threads import thread_map

CHUNK_ROWS = 2048


@stored("table/fitted")
@dataclass(frozen=True, eq=False)
class FittedTable:
    """Errors are RMSE or log-loss and the score is R² or accuracy, all out of fold.

    Attributes:
        named: The columns came with names, which prediction then checks.
        labels: The classes, in order; empty for a regression.
        residuals: Order statistics of the out-of-fold absolute residuals, (levels, outputs).
        diagnostic: Binned out-of-fold means, as rows of (predicted, actual).
    """

    encoder: Encoder
    mixture: Mixture
    loss: Loss
    named: bool
    labels: tuple[Any, ...]
    families: tuple[str, ...]
    family_weights: Array
    error: float
    baseline_error: float
    score: float
    residuals: Array
    diagnostic: Array

    def __post_init__(self) -> None:
        parts = (self.encoder, Encoder), (self.mixture, Mixture), (self.loss, Loss)
        if not all(isinstance(part, kind) for part, kind in parts):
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

    def encode(self, table: Any) -> Array:
        return self.encoder.encode(read_table(table, self.encoder.columns)).T

    def predict(self, table: Any, n_jobs: int | None) -> Array:
        """The mixture's mean: values, log-rates or logits."""
        if issparse(table) and table.shape[0] > 4 * CHUNK_ROWS:  # never dense all at once
            spans = blocks(table.shape[0], 1, 4 * CHUNK_ROWS)
            return np.concatenate([self.predict(table[rows], n_jobs) for rows in spans])
        return self.mean(read_table(table, self.encoder.columns), n_jobs)

    def mean(self, values: Array, n_jobs: int | None) -> Array:
        """The same, from what `read_table` gives."""

        def predict_rows(rows: slice) -> Array:
            encoded = self.encoder.encode(values[:, rows])
            return self.mixture.predict(padded(encoded).T)[: encoded.shape[1]]

        # An even number of equal chunks, each of whole vectors.
        count = values.shape[1]
        size = -(-count // (2 * -(-count // (2 * CHUNK_ROWS))))
        chunks = blocks(count, 1, max(256, -(-size // 32) * 32))
        return np.concatenate(thread_map(predict_rows, chunks, n_jobs))

    @cached_property
    def importances(self) -> Array:
        return importances(self.encoder, self.mixture)
