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
from distspace.support.threads import serial_blas
from distspace.tables.encoding.derived import Derived
from distspace.tables.encoding.effects import inner_folds
from distspace.tables.encoding.encoder import Encoder, common_levels, report_useless
from distspace.tables.encoding.texts import Corpus, read_corpora
from distspace.tables.encoding.unknowns import StandIns, find_stand_ins
from distspace.tables.problem import EncodedEntry, FrameEntry, TableProblem
from distspace.tables.roles import Roles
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
    distinct : ndarray
        The values of the rows that grow the model. `values` are the table's, if others score it.
    encoder : Encoder
        Without the `derived` features, which need the targets.
    size, varying_columns : int
        The distinct rows, and the columns that are not constant.
    """

    schema: Schema
    values: Array
    distinct: Array
    encoder: Encoder
    corpora: dict[int, Corpus]
    growing: Folds
    scoring: Folds
    size: int
    varying_columns: int
    seed: int
    derived: Derived | None = None

    @classmethod
    def of(
        cls,
        inferred: Inferred,
        splitter: Splitter,
        seed: int,
        fold_counts: Callable[[int], tuple[int, int]],
        averaged: bool,
        roles: Roles | None = None,
        exposure: Array | None = None,
    ) -> Self:
        """With `averaged`, the user's splits grow the model only if they suit that."""
        (schema, values), roles = inferred, roles or Roles()
        y, weights = splitter.y, splitter.weights
        corpora = read_corpora(schema.columns, values, y, weights, roles.text)
        columns = tuple(
            replace(own, kind="category") if own.kind == "text" and place not in corpora else own
            for place, own in enumerate(
                common_levels(schema.columns, values, y, weights, splitter.repeats)
            )
        )
        # Rows that differ only in their words, or in their exposure, are no copies.
        features = [*values, *(own.codes * 1.0 for own in corpora.values())]
        features += [] if exposure is None else [exposure]
        growing = scoring = splitter.given_folds(features)
        if growing is None or (averaged and not splitter.suits_averaging()):
            growing = splitter.own_folds(features, seed, fold_counts)
        alike, growing = scoring is None or scoring is growing, _exposed(growing, exposure)
        scoring = growing if scoring is None or alike else _exposed(scoring, exposure)

        # The table is the largest thing in memory, so one copy of it is kept where one will do.
        distinct = _reordered(values, growing.rows.indices, in_place=alike)
        encoder = Encoder.fit(replace(schema, columns=columns), distinct, roles.monotone)
        size, varying = len(np.unique(growing.rows.indices)), sum(map(varies, distinct))
        report_useless(columns, distinct, corpora)
        every = distinct if alike else values
        return cls(schema, every, distinct, encoder, corpora, growing, scoring, size, varying, seed)

    def pose(self, folds: Folds, scaling: Scaling, clock: Clock, **fields: Any) -> TableProblem:
        """With the derived features, once `derive` has found any."""
        usual = folds.rows.indices is self.growing.rows.indices
        values = self.distinct if usual else self.values.take(folds.rows.indices, axis=1)
        encoded = self.encoder.encode(values)
        given = folds, scaling, folds.rows.scaled_weights(), self.seed, clock
        problem = TableProblem(*given, **fields, encoder=self.encoder, encoded=encoded)
        return problem.with_derived(self.derived)

    def derive(self, problem: TableProblem, thorough: bool = True) -> TableProblem:
        """`problem`, with the derived features that its targets call for."""
        rng, rows = np.random.default_rng(self.seed), problem.folds.rows
        given = rows, problem.targets(slice(None)), inner_folds(problem.inner_groups, rng), rng
        with serial_blas():
            self.derived = Derived.learn(
                problem.encoder, self.distinct, problem.encoded, self.corpora, *given, thorough
            )
        return problem.with_derived(self.derived)

    def with_texts(self) -> Array:
        """The `distinct` values, as the fitted schema would read them."""
        texts = [] if self.derived is None else self.derived.texts(self.growing.rows.indices)
        return np.vstack([self.distinct, *texts]) if texts else self.distinct

    def stand_ins(self, problem: TableProblem) -> tuple[StandIns, ...]:
        signal = problem.targets(slice(None)).residuals()[0]
        weights = self.growing.rows.scaled_weights()
        return find_stand_ins(self.encoder.columns, self.distinct, weights, signal)

    def release(self) -> None:
        """Free the values, once every problem has been posed."""
        self.values = self.distinct = np.zeros((0, 0))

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
        if self.derived is not None and self.derived.encoder.crosses:
            # A cross can mislead a model that would have done better alone, so both forms race.
            entries += [replace(e, crosses=False) for e in entries if isinstance(e, EncodedEntry)]
        return entries


def _reordered(values: Array, rows: Array, in_place: bool) -> Array:
    if not in_place or len(rows) != values.shape[1]:
        return values.take(rows, axis=1)
    for column in values:
        column[:] = column[rows]
    return values


def _exposed(folds: Folds, exposure: Array | None) -> Folds:
    return folds if exposure is None else folds.times(exposure)
