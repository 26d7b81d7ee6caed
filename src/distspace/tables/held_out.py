"""The rows that a fit's folds held out, with the answers that they were given."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from distspace.fitting.driver import Crossfit
from distspace.losses.rescaling import Offset
from distspace.predictive.calibration import MOST_SCORES, order_statistics
from distspace.support.arrays import Array
from distspace.tables.exposure import to_totals
from distspace.tables.problem import TableProblem
from distspace.tables.tasks import Assessment, Task


def held_prediction(crossfit: Crossfit) -> Array:
    """The blend's prediction of the held-out rows, with any trend, before the link's response."""
    scaling = crossfit.problem.scaling
    if not isinstance(scaling.loss, Offset):
        return crossfit.prediction()
    restored = scaling.loss.restore(crossfit.held_out, crossfit.blend.prediction())
    return np.asarray(scaling.centre + scaling.unit * restored)


@dataclass(frozen=True)
class HeldOut:
    """The `places` among the problem's rows, and what a score needs of each.

    Attributes
    ----------
    rates, answers : ndarray
        The targets and their predictions, for a unit of any exposure.
    weights : ndarray
        The user's, times any exposure. Class weights are left out.
    folds : ndarray
        The fold that held out each row.
    """

    problem: TableProblem
    places: Array
    rates: Array
    totals: Array
    answers: Array
    weights: Array
    exposure: Array | None
    folds: Array

    @classmethod
    def of(cls, crossfit: Crossfit, task: Task, answers: Array) -> Self:
        problem, places = crossfit.problem, crossfit.held_out
        assert isinstance(problem, TableProblem)
        assert problem.scoring_weights is not None
        rows, weights = problem.folds.rows.indices[places], problem.scoring_weights
        exposure = None if task.exposure is None else task.exposure[rows]
        targets = task.y[rows], task.totals[rows]
        sizes = [len(held) for _, held in problem.folds.splits[: len(crossfit.shared)]]
        folds = np.repeat(np.arange(len(sizes)), sizes)
        return cls(problem, places, *targets, answers, weights[places], exposure, folds)

    def take(self, kept: Array) -> Self:
        arrays: Any = {k: v[kept] for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        return replace(self, **arrays)

    @property
    def counts(self) -> Array:
        """The observations that each row stands for."""
        return np.asarray(self.problem.folds.rows.counts[self.places])

    def observations(self, most: int) -> Self:
        """A row for each observation, or for a sample of about `most` of them."""
        counts, rng = self.counts, np.random.default_rng(self.problem.seed)
        expected = counts * min(1, most / counts.sum())
        copies = (expected + rng.random(len(counts))).astype(np.intp)
        each = replace(self, weights=self.weights / counts)
        return each.take(np.repeat(np.arange(len(counts)), copies))

    def encoded(self) -> Array:
        return self.problem.encoded.take(self.places, axis=1)

    def by_output(self) -> tuple[Array, Array, Array]:
        """A regression's totals and their predictions, (outputs, N), and the rows' own weights."""
        y, answers = self.totals, to_totals(self.answers, self.exposure)
        weights = self.weights if self.exposure is None else self.weights / self.exposure
        return y.reshape(len(y), -1).T, answers.reshape(len(y), -1).T, weights

    def assess(self, task: Task) -> Assessment:
        assessment = task.assess(self.rates, self.answers, self.weights)
        held = self
        if self.counts.max() > 1:  # a bound rests on the observations, however few are distinct
            held = self.observations(10 * MOST_SCORES)
            each = task.assess(held.rates, held.answers, held.weights)
            assessment = assessment._replace(residuals=each.residuals, doubts=each.doubts)
        if held.exposure is None:
            return assessment
        y, answers, weights = held.by_output()  # a total's variance is proportional to its exposure
        sizes = np.abs(y - answers) / np.sqrt(held.exposure)
        return assessment._replace(residuals=order_statistics(sizes.T, weights))

    def by_row(self) -> Array:
        """The answer for each row of the table; NaN for one that was not held out."""
        rows = self.problem.folds.rows
        answers = np.full((len(rows.indices) + 1, *self.answers.shape[1:]), np.nan)
        answers[self.places] = to_totals(self.answers, self.exposure)
        return np.asarray(answers[rows.owners])  # −1, for a row of no weight, is the NaN at the end
