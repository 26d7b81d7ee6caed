"""Fit the curves of a trend by penalised least squares, reweighted to suit the loss.

    prediction = common curve(t) + the series' own curve(t) + covariates·β + seasons·its own γ

A curve is a line plus a random walk: its penalty is `length²·∫ b'(t)² dt` for each row in a span of
time, so it is smoothed over about `length`. The covariates and the seasons are fitted only so
that the curves do not take up their effects.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from distspace.losses import Loss
from distspace.support.arrays import Array
from distspace.tables.time.trend import between_knots

RIGID = 100.0
# Smoothing lengths, as shares of the span. The first curve is level, and the second straight.
LENGTHS = (RIGID, RIGID, 1 / 12, 1 / 50, 1 / 250)
STEPS, LARGEST_STEP = 4, 2.0  # of reweighting
OUTLYING = 6.0  # median absolute residuals, or half as many root mean squares


class Smooth(NamedTuple):
    """For each of `LENGTHS`: curves (series + 1, knots), `β`, and `γ` (series + 1, seasons)."""

    curves: Array
    slopes: Array
    seasons: Array


@dataclass
class Smoother:
    """The design for some rows. `knots` and `times` run from −1 to 0; the last two are (N, d)."""

    knots: Array
    times: Array
    series: Array
    count: int  # of series
    covariates: Array
    seasons: Array

    def __post_init__(self) -> None:
        (before, part), rows = between_knots(self.knots, self.times), np.arange(len(self.times))
        size = len(self.knots) + 1  # a curve's values at the knots, and then the slope of its line
        places = np.column_stack([before, before + 1, np.full(len(rows), size - 1)])
        entries = np.column_stack([1 - part, part, self.times + 0.5])
        self._common = np.hstack([np.zeros((len(rows), size)), self.covariates])
        self._common[rows[:, None], places] = entries
        known, width = self.series >= 0, size + self.seasons.shape[1]
        places = np.hstack([places, np.tile(np.arange(size, width), (len(rows), 1))])
        places, entries = places + width * self.series[:, None], np.hstack([entries, self.seasons])
        where = rows[known].repeat(places.shape[1]), places[known].ravel()
        shape = len(rows), width * self.count
        self._own = sparse.csr_array((entries[known].ravel(), where), shape)

    def fit(self, loss: Loss, y: Array, weights: Array, outputs: tuple[int, ...]) -> list[Smooth]:
        """One for each output. A loss of the residual alone is fitted as the squared loss is."""
        fit = np.zeros((len(y), int(np.prod(outputs))))
        noises = np.ones(fit.shape[1])
        for step in range(STEPS):
            residuals, curvatures = _working(loss, y, fit.reshape(-1, *outputs), step > 0)
            smooths, lengths = [], range(len(LENGTHS)) if step == STEPS - 1 else [2 + (step > 1)]
            for k, (residual, own) in enumerate(zip(residuals, curvatures * weights, strict=True)):
                z, own = fit[:, k] + residual, own * (len(y) / own.sum())
                smooth, fitted = self._solve(z, own, [*lengths], noises[k])
                noises[k] = np.clip(own @ (z - fitted) ** 2 / len(y), 1e-6, 10)
                bound = np.inf if loss.of_residual else LARGEST_STEP
                fit[:, k] += (fitted - fit[:, k]).clip(-bound, bound)
                smooths.append(smooth)
        return smooths

    def _penalty(self, setting: int, rows: float, ridge: float) -> Array:
        """For one curve with so many `rows`. `ridge` holds its level and its slope to zero."""
        steps = np.diff(np.eye(len(self.knots)), axis=0) / np.sqrt(np.diff(self.knots))[:, None]
        penalty = np.zeros((len(self.knots) + 1,) * 2)
        penalty[:-1, :-1] = rows * LENGTHS[setting] ** 2 * steps.T @ steps + ridge / len(steps) ** 2
        penalty[-1, -1] = ridge if setting else 1e6 * rows
        return penalty

    def _solve(
        self, z: Array, weights: Array, settings: list[int], noise: float
    ) -> tuple[Smooth, Array]:
        """The series' own coefficients are eliminated first. The last setting's fit is returned."""
        size, weighted = len(self.knots) + 1, self._common.T * weights
        gram, moments = weighted @ self._common, weighted @ z
        own = self._own.T.multiply(weights).tocsr()
        own_gram, crossed = own @ self._own, np.column_stack([own @ self._common, own @ z])
        curves, slopes, seasons, extra = [], [], [], self.seasons.shape[1]
        for setting in settings:
            matrix, reduced = gram + np.diag(noise * (np.arange(len(gram)) >= size)), crossed
            matrix[:size, :size] += self._penalty(setting, len(z), 1e-7)
            if self.count:
                penalty = self._penalty(setting, len(z) / self.count, noise)
                penalty = sparse.block_diag([penalty, noise * np.eye(extra)])
                blocks = own_gram + sparse.kron(sparse.eye_array(self.count), penalty)
                reduced = splu(blocks.tocsc(), "NATURAL").solve(crossed)
            removed = crossed[:, :-1].T @ reduced
            common = np.linalg.solve(matrix - removed[:, :-1], moments - removed[:, -1])
            each = reduced[:, -1] - reduced[:, :-1] @ common
            table = np.vstack([each.reshape(-1, size + extra), np.zeros(size + extra)])
            lines = table[:, :size] + common[:size]
            seasons.append(table[:, size:])
            curves.append(lines[:, :-1] + lines[:, -1:] * (self.knots + 0.5))
            slopes.append(common[size:])
        smooth = Smooth(np.array(curves), np.array(slopes), np.array(seasons))
        return smooth, self._common @ common + self._own @ each


def _working(loss: Loss, y: Array, fit: Array, clip: bool) -> tuple[Array, Array]:
    """Newton's step for each row, and its weight, both (outputs, N).

    With `clip`, an outlier's pull is bounded, or one odd last row would steer the whole forecast.
    """
    if loss.of_residual:
        residuals, curvatures = y - fit, np.ones_like(fit)
    else:
        curvatures = loss.step_curvature(y, fit) + 1e-9
        residuals = -loss.gradient(y, fit) / curvatures
    if clip:
        sizes = np.abs(residuals) * np.sqrt(curvatures)
        if loss.of_residual and not loss.quadratic:
            limit = OUTLYING * np.median(sizes, axis=0) + 1e-9
        else:  # where events are rare, the median would make an outlier of each
            usual = np.sort(sizes, axis=0)[: max(len(y) - 3, len(y) // 2 + 1)]
            limit = OUTLYING / 2 * np.sqrt((usual**2).mean(axis=0)) + 1e-9
        curvatures = curvatures * limit / np.maximum(sizes, limit)
    return residuals.reshape(len(y), -1).T, curvatures.reshape(len(y), -1).T
