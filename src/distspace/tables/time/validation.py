"""Scores forward in time, and how fast the errors grow with the horizon."""

import numpy as np

from distspace.losses.numerics import weighted_quantile
from distspace.support.arrays import Array
from distspace.tables.fitted import FittedTable
from distspace.tables.held_out import HeldOut
from distspace.tables.spreading import MOST_ROWS, misses
from distspace.tables.tasks import Task
from distspace.tables.time.forward import MOST_STRETCH, NEAR, Forward, steps
from distspace.tables.time.timeline import Timeline

COVERAGE = 0.9
LEAST_GROWTH = 0.5  # the folds that chose a trend flatter it, and no trend lasts for ever


def validate_forward(
    timeline: Timeline, fitted: FittedTable, task: Task, usual: HeldOut, later: HeldOut
) -> Forward:
    """Where the folds held out `usual` rows of all dates, and one more fit the `later` ones."""
    ahead = timeline.ahead()
    growth = _growth(fitted, usual, later, ahead / ahead.max())
    scores = later.assess(task)[:3]
    return Forward(timeline.column, timeline.last, float(ahead.max()), growth, *scores)


def forward_of_folds(timeline: Timeline, fitted: FittedTable, held: HeldOut) -> Forward:
    """Where the folds themselves held out later rows: the nearer of those set the usual error."""
    ahead = timeline.ahead()[: len(held.places)]
    horizon, near = float(ahead.max()), ahead <= np.median(ahead)
    far = near if near.all() else ~near
    growth = _growth(fitted, held.take(near), held.take(far), ahead[far] / horizon).clip(
        LEAST_GROWTH
    )
    scores = fitted.error, fitted.baseline_error, fitted.score
    return Forward(timeline.column, timeline.last, horizon, growth, *scores, calibrated=NEAR**2)


def _growth(fitted: FittedTable, usual: HeldOut, later: HeldOut, horizons: Array) -> Array:
    """For each output, the least that covers `later` as often as `usual` is covered."""
    if fitted.labels:
        return np.zeros(0)
    usual = usual.observations(MOST_ROWS)
    reach = weighted_quantile(misses(usual, fitted.spreads).T, COVERAGE, usual.by_output()[2])
    stretches = (misses(later, fitted.spreads).T / reach.clip(1e-150)).clip(max=MOST_STRETCH)
    needed = (stretches**2 - 1) / steps(horizons)[:, None]
    return np.asarray(weighted_quantile(needed, COVERAGE, later.by_output()[2]).clip(0))
