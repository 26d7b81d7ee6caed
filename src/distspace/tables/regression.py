"""Targets that are quantities."""

from dataclasses import replace
from functools import partial

import numpy as np

from distspace.models.tabular.family import Targets
from distspace.support.arrays import Array
from distspace.tables.limits import MAX_CLASSES, check_size
from distspace.tables.links import Linked
from distspace.tables.objectives import as_objective, weighted_quantile
from distspace.tables.tasks import Assessment, Standardised, Task, binned_means

MOST_RESIDUALS = 1999


class Regression(Task):
    """`y` is finite float64, of shape (N,) or (N, outputs)."""

    def __init__(self, y: Array, loss: str | None = None, quantile: float | None = None) -> None:
        self.objective = as_objective(loss, quantile)
        check_size("outputs", y[0].size, MAX_CLASSES)
        if np.abs(y).max() > 1e150:
            raise ValueError("y holds a value beyond 1e150, whose square is not a number")
        self.y = self.objective.checked(y)

    def standardised(self, rows: Array, weights: Array) -> Standardised:
        """This also settles the objective on these rows, for `calibrated` and `assess`."""
        self.objective = self.objective.fitted(self.y[rows], weights)
        y, linked, centre, unit = self.objective.scaling(self.y[rows], weights)
        targets = Targets.of(linked.loss, y, weights, np.zeros(y.shape[1:], np.float32))
        return Standardised(targets, linked, centre, unit)

    def calibrated(
        self, scaled: Standardised, rows: Array, centred: Array, weights: Array
    ) -> Standardised:
        y, linked = self.y[rows], scaled.loss
        assert isinstance(linked, Linked)
        mean = scaled.centre + centred

        def total_loss(loss: Linked, shift: Array) -> float:
            return float(np.sum(weights @ self.objective.losses(y, loss.response(mean + shift))))

        shifts = self.objective.shifts(linked.drawn_in(y) - mean, weights, scaled.unit)
        shift = min(shifts, key=partial(total_loss, linked))
        # Far targets that were not foreseen are outliers, which no prediction should be let out to.
        for tail in linked.tails:
            without = replace(linked, tails=tuple(t for t in linked.tails if t is not tail))
            linked = min(without, linked, key=partial(total_loss, shift=shift))
        return replace(scaled, loss=linked, centre=scaled.centre + shift)

    def assess(self, rows: Array, answers: Array, weights: Array) -> Assessment:
        y, answers = self.y[rows].reshape(len(rows), -1), answers.reshape(len(rows), -1)
        objective = self.objective
        losses, baselines = (
            np.average(objective.losses(y, guess), axis=0, weights=weights)
            for guess in (answers, objective.best_constant(y, weights))
        )
        count = min(len(y), MOST_RESIDUALS)
        ranks = np.ceil(np.arange(1, count + 1) * (len(y) + 1) / (count + 1)).clip(max=len(y))
        return Assessment(
            error=objective.error(float(losses.mean())),
            baseline_error=objective.error(float(baselines.mean())),
            score=float(1 - (losses / np.where(baselines > 0, baselines, np.inf)).mean()),
            residuals=weighted_quantile(np.abs(answers - y), (ranks - 0.5) / len(y), weights),
            diagnostic=binned_means(answers[:, 0], y[:, 0], weights, bins=20),
            objective=objective,
        )
