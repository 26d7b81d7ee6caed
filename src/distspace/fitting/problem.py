"""Data that is ready for the driver, and one model's part in fitting it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distspace.fitting.clock import Clock
from distspace.fitting.folds import Folds
from distspace.fitting.stopping import follow
from distspace.losses import Loss
from distspace.losses.base import Scaling, Wrapper
from distspace.models.base import Model
from distspace.models.components import Components
from distspace.models.rows import Rows
from distspace.models.stages import Fold, Stage
from distspace.models.wrapped import Reshaped
from distspace.solver import Status
from distspace.support.arrays import Array


@dataclass(frozen=True)
class Problem:
    """The folds, and the loss that the blend minimises on their rows.

    Attributes
    ----------
    scaling : Scaling
        The targets of `folds.rows`, in the terms in which the models are blended.
    weights : ndarray
        Those rows' weights, which add up to the observations that they stand for.
    """

    folds: Folds
    scaling: Scaling
    weights: Array
    seed: int
    clock: Clock
    max_steps: int | None = None
    tol: float | None = None

    def rows(self, indices: Array, X: Any = None) -> Rows:
        return Rows(X, self.scaling.y[indices], self.weights[indices], self.scaling.loss)

    def share(self, fold: int) -> Any:
        """Whatever the models of one fold have in common."""
        return None


def unscaled(y: Array, loss: Loss) -> Scaling:
    """For models that need no particular unit."""
    return Scaling(y, loss, loss, np.zeros(()), np.zeros(()), np.ones(()), factor=1.0)


@dataclass(frozen=True)
class Growth:
    """The stages that one model offers on one fold, with predictions in the blend's terms."""

    stages: tuple[Stage, ...]
    finished: bool  # before the time limit


@dataclass(frozen=True)
class Entry:
    """One model in a blend.

    Attributes
    ----------
    rows : Rows or None
        All the user's rows, as the model prepared them.
    needed : int or None
        How many stages to offer at most, where their weights are known already.
    scalable : bool
        Its components can be shifted and scaled, so the blend may shrink or stretch it.
    """

    name: str
    model: Model
    rows: Rows | None = None
    needed: int | None = None
    scalable = False

    def grow(self, problem: Problem, fold: int, shared: Any, stream: int) -> Growth:
        rng = np.random.default_rng([problem.seed, fold, stream + 1])
        train, held = (self.select(problem, fold, shared, part) for part in (0, 1))
        given = Fold(
            train, held, rng, problem.clock.seconds_left, self.constant(problem), tol=problem.tol
        )
        path, status = follow(self._stages(given), problem.clock, problem.max_steps)
        stages = []
        for stage in path.candidates:
            if not np.isfinite(stage.prediction).all():
                raise ValueError(f"{self.name!r} predicted a value that is not finite")
            prediction = self.to_blend(problem, fold, stage.prediction)
            stages.append(Stage(stage.components, stage.weights, prediction, stage.loss))
        return Growth(tuple(stages), status is not Status.TIME_LIMIT)

    def _stages(self, fold: Fold) -> Iterator[Stage]:
        offered = 0
        for stage in self.model.stages(fold):
            yield stage
            if (offered := offered + stage.candidate) == self.needed:
                return

    def constant(self, problem: Problem) -> Array:
        scaling = problem.scaling
        return np.asarray(scaling.centre + scaling.unit * scaling.constant)

    def select(self, problem: Problem, fold: int, shared: Any, part: int) -> Rows:
        """The fold's training rows (`part` 0) or its held-out rows (1), in the user's order."""
        assert self.rows is not None
        distinct, chosen = problem.folds.rows, problem.folds.splits[fold][part]
        chosen = chosen[np.argsort(distinct.indices[chosen], kind="stable")]
        return replace(self.rows.take(distinct.indices[chosen]), weights=distinct.weights[chosen])

    def to_blend(self, problem: Problem, fold: int, prediction: Array) -> Array:
        """A prediction for the held-out rows of `select`, in the order and units of the blend."""
        places = problem.folds.rows.indices[problem.folds.splits[fold][1]]
        prediction = prediction[np.argsort(np.argsort(places, kind="stable"))]
        if self._is_misshapen(problem):
            prediction = prediction.reshape(len(prediction), *problem.scaling.constant.shape)
        unit = np.where(problem.scaling.unit > 0, problem.scaling.unit, 1)
        return np.asarray((prediction - problem.scaling.centre) / unit)

    def assemble(
        self, problem: Problem, shared: Any, stages: Sequence[Stage], weights: Array, share: float
    ) -> tuple[Components, Array]:
        """Components in the user's terms, with weights that add up to `share`.

        Unless the model is scalable, `weights` add up to `share` too.
        """
        used = np.flatnonzero(weights).tolist()
        components, weights = self.model.combine([stages[i] for i in used], weights[used])
        if self._is_misshapen(problem):
            components = Reshaped(components, problem.scaling.constant.shape)
        return components, weights * (share / weights.sum())

    def _is_misshapen(self, problem: Problem) -> bool:
        own = () if self.rows is None else self.rows.y.shape[1:]
        return {own, problem.scaling.constant.shape} == {(), (1,)} and self.model.takes_numbers


def enter(name: str, model: Model, X: Any, y: Any, loss: Loss, device: Any = None) -> Entry:
    """A model that takes `X` as the user gave it."""
    try:
        model, rows = model.prepare(X, y, None, loss, device)
    except (TypeError, ValueError) as error:
        error.add_note(f"This came from the model {name!r}.")
        raise
    if rows.y.ndim > np.ndim(y) == 1 and loss.value(rows.y[:1], rows.y[:1]).ndim > 1:
        rows = replace(rows, loss=_OfOneColumn(loss))
    return Entry(name, model, rows)


class _OfOneColumn(Wrapper):
    """A loss that was written for predictions of shape (N,), for a model that gives (N, 1)."""

    def value(self, y: Array, prediction: Array) -> Array:
        return self.loss.value(y[:, 0], prediction[:, 0])
