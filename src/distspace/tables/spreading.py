"""Fit each output's `Spread`.

Two fits by the driver, on the rows that the model held out, give it:

1. a scale `s(x)`, from table models of the residuals' size;
2. a blend, by CRPS, of histograms of `z = (y − prediction)/s` and of `y` itself, each among a
   row's neighbours in random trees.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import repeat
from typing import NamedTuple

import numpy as np

from distspace.fitting.blend import Policy
from distspace.fitting.clock import Clock
from distspace.fitting.driver import Crossfit, Runner
from distspace.fitting.folds import Folds
from distspace.fitting.problem import Entry, Problem, unscaled
from distspace.fitting.repeats import DistinctRows
from distspace.losses import CRPS, Poisson
from distspace.losses.numerics import weighted_quantile
from distspace.models.linear import Linear
from distspace.models.neighbours import Neighbours
from distspace.models.neighbours.components import Bins, Located
from distspace.models.rows import Rows
from distspace.models.trees import Trees
from distspace.predictive.bins import (
    OUTER_BINS,
    piled_ends,
    residual_bins,
    target_bins,
    target_range,
)
from distspace.predictive.calibration import Calibration
from distspace.support.arrays import Array
from distspace.tables.encoding.encoder import Encoder
from distspace.tables.held_out import HeldOut
from distspace.tables.problem import EncodedEntry, TableProblem
from distspace.tables.spread import Spread, extend, locate
from distspace.tables.tasks import Task

FOLDS, PENALTY = 5, 15.0
SCALE_MODELS = (
    Trees(learning_rate=0.1, max_trees=192, leaves=16, l2=15.0),
    Linear(penalties=(300.0, 20.0)),
)
FEWEST_ROWS = 10  # to have a distribution at all
LEAST_ROWS, MOST_OUTPUTS = 60, 20  # to learn how it varies from row to row
MOST_ROWS = 20_000
BEYOND = 1.0, 2.0  # scales
QUANTILES = np.linspace(0, 1, 65)
UNCALIBRATED = Calibration(np.array([0.0, 1.0]), np.array([0.0, 1.0]), 0)


def misses(held: HeldOut, spreads: Sequence[Spread]) -> Array:
    """The size of each residual, (outputs, N), over its scale if there are `spreads`."""
    y, predictions, _ = held.by_output()
    sizes, encoded = np.abs(y - predictions), held.encoded()
    for spread, size, prediction in zip(spreads, sizes, predictions, strict=False):
        size /= spread.locate(encoded, prediction, held.exposure).scale
    return np.asarray(sizes)


class _Output(NamedTuple):
    """One output: on the held-out rows, and on every row."""

    y: Array
    prediction: Array
    all_y: Array
    all_weights: Array


def fit_spreads(
    held: HeldOut,
    task: Task,
    rows: DistinctRows,
    chosen: bool,
    steady: bool,
    clock: Clock,
    jobs: int,
) -> tuple[Spread, ...]:
    """One for each output, or none if the rows are too few. A trend makes `y` not `steady`.

    Rows of a fold that the user has `chosen` may share their errors, as those of a city or a month
    do. They are held out together here too.
    """
    held = held.observations(MOST_ROWS)
    (ys, predictions, weights), every = held.by_output(), np.arange(len(held.places))
    if len(every) < FEWEST_ROWS:
        return ()
    ties = np.where(held.counts > 1, -1 - every, held.problem.folds.rows.ties[held.places])
    ties, exposure = held.folds if chosen else ties, held.exposure
    enough = len(every) >= LEAST_ROWS and len(np.unique(ties)) >= (2 if chosen else FEWEST_ROWS)
    ties = ties if enough else every  # one shape cannot learn which rows go together
    distinct = DistinctRows(every, weights / weights.mean(), np.ones(len(every)), ties, every)
    exposures = None if exposure is None else np.quantile(exposure, QUANTILES)
    encoded = extend(held.encoded(), exposure, exposures)
    all_ys = task.totals[rows.indices].reshape(len(rows.indices), -1).T
    all_weights = rows.scaled_weights() / (
        1 if task.exposure is None else task.exposure[rows.indices]
    )
    spreads = []
    for output in map(_Output, ys, predictions, all_ys, repeat(all_weights)):
        rich = enough and len(ys) <= MOST_OUTPUTS and clock.seconds_left() > 0
        spread = _fit_spread(output, distinct, held.problem, encoded, rich, steady, Runner(jobs))
        spreads.append(replace(spread, exposures=exposures))
    return tuple(spreads)


def _fit_spread(
    output: _Output,
    rows: DistinctRows,
    problem: TableProblem,
    encoded: Array,
    rich: bool,
    steady: bool,
    runner: Runner,
) -> Spread:
    """Unless `rich`, one shape serves all rows."""
    (y, prediction, all_y, all_weights), encoder, seed = output, problem.encoder, problem.seed
    rng, count, weights = np.random.default_rng(seed), len(y), rows.weights
    whole = bool((all_y % 1 == 0).all() and np.abs(all_y).max() < 2**40)
    bounds, ends = target_range(all_y, all_weights), piled_ends(all_y, all_weights, whole)
    residuals = y + whole * rng.uniform(-0.5, 0.5, count) - prediction
    unit = max(float(weights @ np.abs(residuals)) / count, 1e-12 * np.abs(all_y).max(), 1e-150)
    quantiles = np.quantile(prediction, QUANTILES)
    extended = extend(encoded, prediction, quantiles)
    folds = Folds(*rows.assign_folds(residuals, None, FOLDS, rng))

    log_scale, own_scale = None, np.zeros(count)
    if rich:  # the spread need not rise where the mean does
        free = replace(encoder, monotone=())
        fit = _fit_scale(np.abs(residuals) / unit, folds, free, extended, seed, runner)
        log_scale, own_scale[fit.held_out] = fit.mixture(), fit.prediction()

    exposure = np.arange(encoder.width, len(encoded), 2)
    inputs = np.append(encoder.direct_columns(smooth=False), exposure).astype(np.int32)
    X = locate(extended, inputs, prediction, unit, own_scale)
    # A target on a piled end stands for one beyond it, so that smoothing leaves the pile whole.
    z = ((prediction + residuals).clip(*ends) - prediction) / X.scale
    beyond = (1.0 * (y >= ends[1]) - (y <= ends[0])) * rng.uniform(*BEYOND, count)
    X = replace(X, y=y, z=z + beyond, ends=ends)
    fixed = target_bins(all_y, all_weights, whole) if rich and steady else None
    fit = _fit_shape(X, z, rich, fixed, folds, seed, runner)
    limits = bounds, np.array([all_y.min(), all_y.max()]), whole
    spread = Spread(quantiles, unit, log_scale, inputs, fit.mixture(), UNCALIBRATED, *limits)

    # F(y), drawn within any jump, is uniform where F is right.
    transforms = []
    for fold, (_, own) in enumerate(folds.splits):
        marginal = spread.marginal(X[own], np.ones(len(own)), fit.mixture([fold]))
        below, up_to = (marginal.cdf(y[own, None], inclusive) for inclusive in (False, True))
        transforms.append((below + rng.random(below.shape) * (up_to - below))[:, 0])
    calibration = Calibration.fit(np.concatenate(transforms), weights[fit.held_out])
    return replace(spread, calibration=calibration)


def _fit_scale(
    sizes: Array, folds: Folds, encoder: Encoder, extended: Array, seed: int, runner: Runner
) -> Crossfit:
    """The logarithm of the residuals' mean size, which is what the Poisson loss estimates."""
    weights = folds.rows.weights
    sizes = sizes.clip(1e-3, weighted_quantile(sizes, 0.995, weights) + 1)
    scaling = Poisson().standardise(sizes, weights, (), nonlinear=False)
    table = TableProblem(folds, scaling, weights, seed, Clock(), encoder=encoder, encoded=extended)
    entries = [EncodedEntry(model.name, model.sized(len(sizes), 1)) for model in SCALE_MODELS]
    return Crossfit.run(table, entries, Policy(tolerance=None), runner)


def _fit_shape(
    X: Located, z: Array, rich: bool, fixed: Bins | None, folds: Folds, seed: int, runner: Runner
) -> Crossfit:
    """The blend of histograms: of the residuals, and of the target if it has `fixed` bins."""
    assert X.z is not None
    weights = folds.rows.weights
    relative = residual_bins(X.z, weights)
    models = {"residuals": Neighbours(relative, 1, (1.0,), len(z))}
    if rich:
        models["neighbours"] = Neighbours(relative)
    if fixed is not None:
        models["targets"] = Neighbours(fixed, priors=(100.0, 3.0), least_rows=3)
    loss = CRPS(relative.edges[OUTER_BINS:-OUTER_BINS:2])
    entries = [Entry(name, model, Rows(X, z, weights, loss)) for name, model in models.items()]
    scaling = replace(unscaled(z, loss), constant=np.zeros(loss.thresholds.shape))
    # The CRPS of y is that of z, times the scale.
    problem = Problem(folds, scaling, weights * X.scale / X.scale.mean(), seed, Clock())
    return Crossfit.run(problem, entries, Policy(PENALTY, 0.0), runner)
