"""A table as the driver's problem, and its models' entries."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from distspace.fitting.problem import Entry, Growth, Problem
from distspace.losses.base import Scaling
from distspace.models.components import Components
from distspace.models.rows import Rows
from distspace.models.stages import Stage
from distspace.models.tabular.base import TabularModel
from distspace.models.tabular.components import FeatureComponents
from distspace.models.tabular.targets import Targets
from distspace.models.tabular.views import Member
from distspace.support.arrays import Array
from distspace.support.products import padded
from distspace.support.threads import serial_blas
from distspace.tables.components import Selected
from distspace.tables.encoding.encoder import Encoder
from distspace.tables.encoding.fold_features import FoldFeatures
from distspace.tables.schema.columns import Schema


@dataclass(frozen=True, kw_only=True)
class TableProblem(Problem):
    """A problem whose rows are those of a table.

    Attributes
    ----------
    encoded : ndarray
        The encoded columns of `folds.rows`, feature-major.
    standard : Scaling or None
        If given, the table models grow under this, in which every output counts the same. It has
        the centre and the unit of `scaling`.
    """

    encoder: Encoder
    encoded: Array
    standard: Scaling | None = None

    def targets(self, rows: Array | slice) -> Targets:
        scaling = self.standard or self.scaling
        return Targets.of(scaling.loss, scaling.y[rows], self.weights[rows], scaling.constant)

    def share(self, fold: int) -> FoldFeatures:
        rows, rng = self.folds.splits[fold][0], np.random.default_rng([self.seed, fold])
        ties = self.folds.rows.ties[rows]
        return FoldFeatures.learn(self.encoder, self.encoded, rows, self.targets(rows), rng, ties)


@dataclass(frozen=True)
class EncodedEntry(Entry):
    """A model that reads a fold's features, and predicts the scaled targets."""

    model: TabularModel
    scalable = True

    def grow(self, problem: Problem, fold: int, shared: Any, stream: int) -> Growth:
        with serial_blas():
            return super().grow(problem, fold, shared, stream)

    def constant(self, problem: Problem) -> Array:
        return problem.scaling.constant

    def select(self, problem: Problem, fold: int, shared: FoldFeatures, part: int) -> Rows:
        assert isinstance(problem, TableProblem)
        rows, view = problem.folds.splits[fold][part], shared.views[self.model.smooth]
        if part:
            features = view.features(padded(problem.encoded.take(rows, axis=1)))[:, : len(rows)]
        else:
            features = shared.own_rows(view, problem.encoded, rows)
        targets = problem.targets(rows)
        return Rows(features.T, targets.y, targets.weights, targets.loss)

    def to_blend(self, problem: Problem, fold: int, prediction: Array) -> Array:
        return prediction

    def assemble(
        self, problem: Problem, shared: Any, stages: Sequence[Stage], weights: Array, share: float
    ) -> tuple[Components, Array]:
        """`Σ c_i ψ_i` is the mean of `(Σc)·ψ` under the weights `c/Σc`."""
        used = np.flatnonzero(weights).tolist()
        if used:
            inner, coefficients = self.model.combine([stages[i] for i in used], weights[used])
        else:  # the constant won: any components will do, times zero
            inner, coefficients = self.model.combine(stages[:1], np.ones(1))
        assert isinstance(inner, FeatureComponents)
        offset = np.asarray(super().constant(problem), np.float64)
        size = problem.scaling.unit * coefficients.sum() * bool(used) / share
        member = Member(inner, shared.views[self.model.smooth], np.full(offset.shape, size), offset)
        return member, coefficients * (share / coefficients.sum())


@dataclass(frozen=True, kw_only=True)
class FrameEntry(Entry):
    """A model that was given a table, or its `numbers`. It finds the same columns in another."""

    schema: Schema
    numbers: bool

    def assemble(
        self, problem: Problem, shared: Any, stages: Sequence[Stage], weights: Array, share: float
    ) -> tuple[Components, Array]:
        inner, weights = super().assemble(problem, shared, stages, weights, share)
        return Selected(inner, self.schema, self.numbers), weights
