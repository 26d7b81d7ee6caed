"""A table that has been read, split into folds and encoded."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from distspace.fitting.clock import Clock
from distspace.fitting.folds import Folds, Splitter
from distspace.fitting.problem import Entry, enter
from distspace.fitting.repeats import varies
from distspace.losses import Loss
from distspace.losses.base import Scaling
from distspace.models.base import Model
from distspace.models.tabular.base import TabularModel
from distspace.support.arrays import Array
from distspace.tables.encoding.encoder import Encoder, common_levels, report_useless
from distspace.tables.encoding.unknowns import StandIns, find_stand_ins
from distspace.tables.problem import EncodedEntry, FrameEntry, TableProblem
from distspace.tables.schema.columns import Schema
from distspace.tables.schema.inference import Inferred, keep_numbers
from distspace.tables.schema.reading import read_table


@dataclass
class Prepared:
    """The folds that grow the model, and those that score it, are usually the same.

    Attributes
    ----------
    schema : Schema
        With every level of each category; the encoder's has only those that recur.
    size, varying_columns : int
        The distinct rows, and the columns that are not constant.
    """

    schema: Schema
    values: Array
    encoder: Encoder
    growing: Folds
    scoring: Folds
    size: int
    varying_columns: int
    seed: int

    @classmethod
    def of(
        cls,
        inferred: Inferred,
        splitter: Splitter,
        seed: int,
        fold_counts: Callable[[int], tuple[int, int]],
        averaged: bool,
    ) -> Self:
        """With `averaged`, the user's splits grow the model only if they suit that."""
        schema, values = inferred
        columns = common_levels(
            schema.columns, values, splitter.y, splitter.weights, splitter.repeats
        )
        growing = scoring = splitter.given_folds(values)
        if growing is None or (averaged and not splitter.suits_averaging()):
            growing = splitter.own_folds(values, seed, fold_counts)
        distinct = values.take(growing.rows.indices, axis=1)
        encoder = Encoder.fit(replace(schema, columns=columns), distinct)
        size, varying = len(np.unique(growing.rows.indices)), sum(map(varies, distinct))
        report_useless(columns, distinct)
        return cls(schema, values, encoder, growing, scoring or growing, size, varying, seed)

    def pose(self, folds: Folds, scaling: Scaling, clock: Clock, **fields: Any) -> TableProblem:
        encoded = self.encoder.encode(self.values.take(folds.rows.indices, axis=1))
        given = folds, scaling, folds.rows.scaled_weights(), self.seed, clock
        return TableProblem(*given, **fields, encoder=self.encoder, encoded=encoded)

    def release(self, problem: TableProblem) -> tuple[StandIns, ...]:
        """The stand-ins for unknown values. They are the last use of `values`, which is freed."""
        values, self.values = self.values.take(self.growing.rows.indices, axis=1), np.zeros((0, 0))
        signal = problem.targets(slice(None)).residuals()[0]
        weights = self.growing.rows.scaled_weights()
        return find_stand_ins(self.encoder.columns, values, weights, signal)

    def enter(
        self,
        models: Sequence[tuple[str, Model]],
        table: Any,
        y: Array,
        loss: Loss,
        outputs: int,
        device: Any = None,
    ) -> list[Entry]:
        """Each model, with the table in the form that it takes."""
        entries: list[Entry] = []
        for name, model in models:
            if isinstance(model, TabularModel):
                entries.append(EncodedEntry(name, model.sized(self.size, outputs)))
            else:
                numbers = model.takes_numbers and not isinstance(table, np.ndarray)
                schema = keep_numbers(table, self.schema) if numbers else self.schema
                X = read_table(table, schema).T if numbers else table
                own = enter(name, model, X, y, loss, device)
                entries.append(
                    FrameEntry(name, own.model, own.rows, schema=schema, numbers=numbers)
                )
        return entries
