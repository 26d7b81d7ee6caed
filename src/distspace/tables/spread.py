"""The distribution of one output around a table model's prediction.

Two fits by the driver, on the rows that the model held out, give it:

1. a scale `s(x)`, from table models of the residuals' size;
2. a blend, by CRPS, of histograms of `z = (y − prediction)/s` and of `y` itself, each among a
   row's neighbours in random trees.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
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
from distspace.mixture import Mixture
from distspace.models.components import Union
from distspace.models.linear import Linear
from distspace.models.neighbours import Neighbours
from distspace.models.neighbours.components import Bins, Histograms, Located
from distspace.models.rows import Rows
from distspace.models.trees import Trees
from distspace.predictive.bins import OUTER_BINS, residual_bins, target_bins, target_range
from distspace.predictive.calibration import Calibration
from distspace.predictive.marginal import Marginal
from distspace.support.arrays import Array, require_array, require_indices
from distspace.support.products import padded
from distspace.support.stored import stored
from distspace.tables.encoding.encoder import Encoder
from distspace.tables.problem import EncodedEntry, TableProblem

FOLDS, PENALTY = 5, 15.0
SCALE_MODELS = (
    Trees(learning_rate=0.1, max_trees=192, leaves=16, l2=15.0),
    Linear(penalties=(300.0, 20.0)),
)
FEWEST_ROWS = 10  # to have a distribution at all
LEAST_ROWS, MOST_OUTPUTS = 60, 20  # to learn how it varies from row to row
MOST_ROWS = 20_000
UNCALIBRATED = Calibration(np.array([0.0, 1.0]), np.array([0.0, 1.0]), 0)


class HeldOut(NamedTuple):
    """The `rows` of `encoded`, (features, all rows), predicted by models that did not see them.

    `y` and `prediction` are (N, outputs).
    """

    encoded: Array
    rows: Array
    y: Array
    prediction: Array
    weights: Array
    ties: Array

    def thinned(self, rng: np.random.Generator) -> "HeldOut":
        if len(self.y) <= MOST_ROWS:
            return self
        kept = np.sort(rng.choice(len(self.y), MOST_ROWS, replace=False))
        return HeldOut(self.encoded, *(own[kept] for own in self[1:]))

    def misses(self, spreads: Sequence["Spread"]) -> Array:
        """The size of each residual, over its scale if there are `spreads`."""
        sizes = np.abs(self.y - self.prediction)
        for output, spread in enumerate(spreads):
            encoded = self.encoded.take(self.rows, axis=1)
            sizes[:, output] /= spread.locate(encoded, self.prediction[:, output]).scale
        return np.asarray(sizes)


@stored("table/spread")
@dataclass(frozen=True, eq=False)
class Spread:
    """What turns one output's prediction into a distribution.

    Attributes
    ----------
    quantiles : ndarray
        Of the predictions, which the models here read as ranks.
    unit : float
        The scale is this, times the exponential of the mean of `log_scale` if there is one.
    inputs : ndarray
        The encoded columns that the neighbours are found by.
    blend : Mixture
        Of `Histograms`. Its `loss` and `gap` are those of the CRPS, out of fold, in `unit`s.
    """

    quantiles: Array
    unit: float
    log_scale: Mixture | None
    inputs: Array
    blend: Mixture
    calibration: Calibration
    bounds: Array
    whole: bool

    def __post_init__(self) -> None:
        require_array("quantiles", self.quantiles, np.float64, (None,))
        require_array("inputs", self.inputs, np.int32, (None,))
        require_array("bounds", self.bounds, np.float64, (2,))
        parts = getattr(self.blend.components, "parts", [None])
        if not all(isinstance(part, Histograms) for part in parts):
            raise ValueError("a spread needs a blend of histograms")
        if len({(part.bins.relative, len(part.bins)) for part in parts}) > len(
            {p.bins.relative for p in parts}
        ):
            raise ValueError("a spread's histograms must share their bins")

    def locate(self, encoded: Array, prediction: Array) -> Located:
        extended = _extend(encoded, prediction, self.quantiles)
        require_indices("inputs", self.inputs, len(encoded))
        log_scale = np.zeros(len(prediction))
        if self.log_scale is not None:
            log_scale = self.log_scale.predict(padded(extended).T)[: len(prediction)]
        return _locate(extended, self.inputs, prediction, self.unit, log_scale)

    def marginal(self, X: Located, stretch: Array, blend: Mixture | None = None) -> Marginal:
        blend, sums = blend or self.blend, {}
        assert isinstance(blend.components, Union)
        for part, weights in blend.components.split(blend.weights):
            assert isinstance(part, Histograms)
            if part.bins.relative not in sums:
                sums[part.bins.relative] = (
                    part.bins,
                    np.zeros((len(X.centre), len(part.bins)), np.float32),
                )
            part.add_to(sums[part.bins.relative][1], weights, X)
        shape = self.calibration, stretch, self.bounds, self.whole
        return Marginal(X.centre, X.scale, list(sums.values()), *shape)


def _extend(encoded: Array, prediction: Array, quantiles: Array) -> Array:
    """The encoded columns, and the prediction as two more: its rank, and that about zero."""
    rank = np.interp(prediction, quantiles, np.linspace(0, 1, len(quantiles)))
    return np.vstack([encoded, rank, 3.5 * (rank - 0.5)], dtype=np.float32)


def _locate(
    extended: Array, inputs: Array, prediction: Array, unit: float, log_scale: Array
) -> Located:
    features = np.vstack([extended[inputs], extended[-2], log_scale], dtype=np.float32)
    return Located(features, prediction, unit * np.exp(log_scale.clip(-12, 12)))


def fit_spreads(
    held: HeldOut, encoder: Encoder, y: Array, weights: Array, seed: int, clock: Clock, jobs: int
) -> tuple[Spread, ...]:
    """One for each output, or none if the rows are too few. `y` and `weights` are of every row."""
    held = held.thinned(np.random.default_rng(seed))
    if len(np.unique(held.ties)) < FEWEST_ROWS:
        return ()
    encoded, spreads = held.encoded.take(held.rows, axis=1), []
    for output, own in enumerate(y.T):
        one = held._replace(
            encoded=encoded, y=held.y[:, output], prediction=held.prediction[:, output]
        )
        rich = len(held.y) >= LEAST_ROWS and y.shape[1] <= MOST_OUTPUTS and clock.seconds_left() > 0
        spreads.append(_fit_spread(one, encoder, own, weights, rich, seed, Runner(jobs)))
    return tuple(spreads)


def _fit_spread(
    held: HeldOut,
    encoder: Encoder,
    all_y: Array,
    all_weights: Array,
    rich: bool,
    seed: int,
    runner: Runner,
) -> Spread:
    """`held` has one output, and only its own rows. Unless `rich`, one shape serves all rows."""
    rng, count = np.random.default_rng(seed), len(held.y)
    weights, every = held.weights / held.weights.mean(), np.arange(count)
    whole = bool((all_y % 1 == 0).all() and np.abs(all_y).max() < 2**40)
    residuals = held.y + whole * rng.uniform(-0.5, 0.5, count) - held.prediction
    unit = max(float(weights @ np.abs(residuals)) / count, 1e-12 * np.abs(all_y).max(), 1e-150)
    quantiles = np.quantile(held.prediction, np.linspace(0, 1, 65))
    extended = _extend(held.encoded, held.prediction, quantiles)
    distinct = DistinctRows(every, weights, np.ones(count), held.ties, every)
    folds = Folds(*distinct.assign_folds(residuals, None, FOLDS, rng))

    log_scale, own_scale = None, np.zeros(count)
    if rich:
        fit = _fit_scale(np.abs(residuals) / unit, folds, encoder, extended, seed, runner)
        log_scale, own_scale[fit.held_out] = fit.mixture(), fit.prediction()

    inputs = encoder.direct_columns(smooth=False).astype(np.int32)
    X = replace(_locate(extended, inputs, held.prediction, unit, own_scale), y=held.y)
    fixed = target_bins(all_y, all_weights, whole) if rich else None
    fit = _fit_shape(X, residuals / X.scale, fixed, folds, seed, runner)
    bounds = target_range(all_y, all_weights)
    spread = Spread(quantiles, unit, log_scale, inputs, fit.mixture(), UNCALIBRATED, bounds, whole)

    # F(y), drawn within any jump, is uniform where F is right.
    transforms = []
    for fold, (_, own) in enumerate(folds.splits):
        marginal = spread.marginal(X[own], np.ones(len(own)), fit.mixture([fold]))
        below, up_to = (marginal.cdf(held.y[own, None], inclusive) for inclusive in (False, True))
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
    X: Located, z: Array, fixed: Bins | None, folds: Folds, seed: int, runner: Runner
) -> Crossfit:
    """The blend of histograms. Without the target's `fixed` bins, it is that of all residuals."""
    weights = folds.rows.weights
    relative = residual_bins(z, weights)
    models = {"residuals": Neighbours(relative, 1, (1.0,), len(z))}
    if fixed is not None:
        models["neighbours"] = Neighbours(relative)
        models["targets"] = Neighbours(fixed, priors=(100.0, 3.0), least_rows=3)
    loss = CRPS(relative.edges[OUTER_BINS:-OUTER_BINS:2])
    entries = [Entry(name, model, Rows(X, z, weights, loss)) for name, model in models.items()]
    scaling = replace(unscaled(z, loss), constant=np.zeros(loss.thresholds.shape))
    # The CRPS of y is that of z, times the scale.
    problem = Problem(folds, scaling, weights * X.scale / X.scale.mean(), seed, Clock())
    return Crossfit.run(problem, entries, Policy(PENALTY, 0.0), runner)
