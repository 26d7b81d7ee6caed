"""Targets that are quantities."""

import numpy as np

from distspace.losses import Huber, Loss, Poisson, Quantile, Squared
from distspace.models.tabular.family import Targets
from distspace.support.arrays import Array
from distspace.tables.limits import MAX_CLASSES, check_size
from distspace.tables.tasks import Assessment, Standardised, Task, binned_means

LOSSES = ("squared", "huber", "quantile", "poisson")
GRID = 2.0**-20  # standardised targets are rounded to this, so that their units leave no trace
MOST_RESIDUALS = 1999


class Regression(Task):
    """`y` is finite float64, of shape (N,) or (N, outputs)."""

    def __init__(self, y: Array, loss: str = "squared", quantile: float = 0.5) -> None:
        if loss not in LOSSES:
            raise ValueError(f"loss must be one of {', '.join(LOSSES)}, not {loss!r}")
        check_size("outputs", y[0].size, MAX_CLASSES)
        if np.abs(y).max() > 1e150:
            raise ValueError("y holds a value beyond 1e150, whose square is not a number")
        self.y = Poisson().checked_targets(y, y.shape[1:]) if loss == "poisson" else y
        self.loss, self.quantile = loss, quantile

    def standardised(self, rows: Array, weights: Array) -> Standardised:
        y = self.y[rows]
        mean, zero = np.average(y, axis=0, weights=weights), np.zeros(y.shape[1:], np.float32)
        if self.loss == "poisson":  # a change of unit is a shift of the log-rate
            mean = np.maximum(mean, 1e-300)
            targets = Targets.of(Poisson(), (y / mean).astype(np.float32), weights, zero)
            return Standardised(targets, Poisson(), np.log(mean), np.ones(y.shape[1:]))

        loss: Loss = Squared()
        centre, unit = mean, np.sqrt(np.average((y - mean) ** 2, axis=0, weights=weights))
        if self.loss != "squared":
            loss = Huber(0.5) if self.loss == "huber" else Quantile(self.quantile, 0.02)
            centre = _quantile(y, 0.5 if self.loss == "huber" else self.quantile, weights)
            typical = _quantile(np.abs(y - _quantile(y, 0.5, weights)), 0.68, weights)
            unit = np.where(typical > 0, typical, unit)
        standard = np.round((y - centre) / np.where(unit > 0, unit, 1) / GRID) * GRID
        standard = standard.clip(-1e12, 1e12).astype(np.float32)
        return Standardised(Targets.of(loss, standard, weights, zero), loss, centre, unit)

    def centre(self, scaled: Standardised, rows: Array, centred: Array, weights: Array) -> Array:
        if self.loss != "quantile":
            return scaled.centre
        # Smoothing moves a quantile where the noise is small; the plain pinball loss puts it back.
        return _quantile(self.y[rows] - centred, self.quantile, weights)

    def assess(self, rows: Array, answers: Array, weights: Array) -> Assessment:
        y, answers = self.y[rows].reshape(len(rows), -1), answers.reshape(len(rows), -1)
        squares, spreads = (
            np.average((guess - y) ** 2, axis=0, weights=weights)
            for guess in (answers, np.average(y, axis=0, weights=weights))
        )
        count = min(len(y), MOST_RESIDUALS)
        ranks = np.ceil(np.arange(1, count + 1) * (len(y) + 1) / (count + 1)).clip(max=len(y))
        return Assessment(
            error=float(squares.mean() ** 0.5),
            baseline_error=float(spreads.mean() ** 0.5),
            score=float(1 - (squares / np.where(spreads > 0, spreads, np.inf)).mean()),
            residuals=_quantile(np.abs(answers - y), (ranks - 0.5) / len(y), weights),
            diagnostic=binned_means(answers[:, 0], y[:, 0], weights, bins=20),
        )


def _quantile(values: Array, level: float | Array, weights: Array) -> Array:
    return np.asarray(np.quantile(values, level, axis=0, weights=weights, method="inverted_cdf"))
