"""A table as the driver's problem, and its models' entries."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from distspace.fitting.problem import Entry, Growth, Problem
from distspace.losses.base import Scaling
from distspace.models.components import Components
from distspace.models.rows import Rows
from distspace.models.stages import Stage
from distspace.models.tabular.base import FeatureRows, TabularModel
from distspace.models.tabular.components import FeatureComponents
from distspace.models.tabular.targets import Targets
from distspace.models.tabular.views import Member
from distspace.support.arrays import Array
from distspace.support.products import padded
from distspace.support.threads import serial_blas
from distspace.tables.components import Selected
from distspace.tables.encoding.derived import Derived
from distspace.tables.encoding.effects import inner_folds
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
    blocks : ndarray or None
        Rows of one number share an inner fold. By default, those that share an outer one do.
    scoring_weights : ndarray or None
        `weights`, without any class weights.
    """

    encoder: Encoder
    encoded: Array
    standard: Scaling | None = None
    derived: Derived | None = None
    blocks: Array | None = None
    scoring_weights: Array | None = None

    @property
    def inner_groups(self) -> Array:
        return self.folds.rows.ties if self.blocks is None else self.blocks

    def with_derived(self, derived: Derived | None) -> Self:
        if derived is None:
            return self
        encoded = np.vstack([self.encoded, derived.crossfitted[:, self.folds.rows.indices]])
        return replace(self, encoder=derived.encoder, encoded=encoded, derived=derived)

    def targets(self, rows: Array | slice) -> Targets:
        scaling = self.standard or self.scaling
        return Targets.of(scaling.loss, scaling.y[rows], self.weights[rows], scaling.constant)

    def share(self, fold: int) -> FoldFeatures:
        rows, rng = self.folds.splits[fold][0], np.random.default_rng([self.seed, fold])
        encoded, groups, targets = self.encoded, self.inner_groups[rows], self.targets(rows)
        if self.derived is not None:
            inner = inner_folds(groups, rng)
            own = self.derived.of_fold(self.folds.rows.indices, rows, targets.weights, inner)
            encoded = np.vstack([encoded[: -len(own)], own])
        return FoldFeatures.learn(self.encoder, encoded, rows, targets, rng, groups)


@dataclass(frozen=True)
class EncodedEntry(Entry):
    """A model that reads a fold's features, and predicts the scaled targets."""

    model: TabularModel
    crosses: bool = True
    scalable = True

    def grow(self, problem: Problem, fold: int, shared: Any, stream: int) -> Growth:
        with serial_blas():
            return super().grow(problem, fold, shared, stream)

    def constant(self, problem: Problem) -> Array:
        return problem.scaling.constant

    def select(self, problem: Problem, fold: int, shared: FoldFeatures, part: int) -> Rows:
        assert isinstance(problem, TableProblem)
        rows, view = problem.folds.splits[fold][part], shared.view(self.model, self.crosses)
        if part:
            features = view.features(padded(shared.encoded.take(rows, axis=1)))[:, : len(rows)]
        else:
            features = shared.own_rows(view, rows)
        targets, signs = problem.targets(rows), np.zeros(view.width, np.int8)
        signs[: len(view.direct)] = problem.encoder.signs(view.direct)
        return FeatureRows(features.T, targets.y, targets.weights, targets.loss, signs)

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
        member = Member(
            inner, shared.view(self.model, self.crosses), np.full(offset.shape, size), offset
        )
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
