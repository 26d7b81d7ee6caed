"""Choose a trend by how it forecasts the folds' later rows, and fit it to any rows.

The candidates are each smoothing length, continued level, or at the slope of the whole span or of
its last quarter. One solve on the simplex blends them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from distspace.fitting.blend import solve_penalised
from distspace.fitting.repeats import Split
from distspace.losses import Loss, Poisson, Squared
from distspace.losses.base import Scaling
from distspace.losses.rescaling import Offset
from distspace.models.tabular.screening import rank_by_relevance
from distspace.models.tabular.targets import Targets
from distspace.support.arrays import Array
from distspace.tables.encoding.encoder import YEAR, Encoder
from distspace.tables.time.series import find_series
from distspace.tables.time.smoothing import Smoother
from distspace.tables.time.trend import Series, Trend

KNOTS, MOST_ROWS, MOST_COVARIATES = 24, 200_000, 32
HARMONICS = {1.0: 6, 7.0: 3, YEAR: 6}  # for each period, in days
OWN_SEASONS = 4  # sines and cosines of the year, in which series may differ
PENALTY = 0.3  # of the loss; a fold's errors go together, however many rows it has
STEADY = 100.0  # on a number that is fixed in each series, which all but lifts its penalty


class _Form(NamedTuple):
    """What the curves are fitted to: the targets under their own loss, or their ratios."""

    multiplicative: bool
    loss: Loss
    y: Array


@dataclass(frozen=True)
class Detrending:
    """A problem's rows in time.

    Attributes
    ----------
    numbers : ndarray
        Each row's series.
    covariates : ndarray of shape (N, d)
    periods : ndarray of shape (d,)
        For a season's covariate, the span of time that is needed to learn it.
    form, blend
        The choice of trend, once it is made.
    """

    column: int
    times: Array
    series: Series
    numbers: Array
    covariates: Array
    periods: Array
    scaling: Scaling
    weights: Array
    form: _Form | None = None
    blend: Array | None = None

    @classmethod
    def of(
        cls,
        column: int,
        encoder: Encoder,
        values: Array,
        encoded: Array,
        scaling: Scaling,
        weights: Array,
    ) -> Self:
        times, targets = (
            values[column],
            Targets.of(scaling.loss, scaling.y, weights, scaling.constant),
        )
        residuals = targets.residuals()
        barred = {column, *dict(encoder.monotone)}
        series = find_series(encoder.columns, values, times, residuals[0].astype(float), barred)

        # A column that only rises, or only falls, is time under another name.
        inputs, numbers = np.r_[*encoder.blocks[1:3]], series.number(values)
        steps = (np.diff(own[order]) for order in [np.argsort(times)] for own in encoded[inputs])
        counters = np.array([not own.min() < 0 < own.max() for own in steps], bool)
        flags = 2 * len(encoder.signal_sources)  # where they start
        keys = [place for place in series.columns if encoder.columns[place].has_levels]
        sources = np.r_[encoder.signal_sources, encoder.flag_sources]
        inputs = inputs[~np.isin(sources, [column, *keys]) & ~(counters & (inputs < flags))]
        inputs = rank_by_relevance(encoded, inputs, np.arange(len(times)), residuals, weights)
        # What a shop's size explains of its level is left to the models, for new shops.
        examples, covariates = np.zeros(len(series) + 1, np.intp), []
        examples[numbers] = np.arange(len(times))
        for place in inputs[:MOST_COVARIATES]:
            fixed = place < flags and (encoded[place] == encoded[place, examples[numbers]]).all()
            covariates.append(encoded[place] * (STEADY if fixed else 1))
        periods = [0.0] * len(covariates)
        spacing = np.median(np.diff(np.unique(times)))
        for period, count in HARMONICS.items() if encoder.columns[column].kind == "date" else ():
            for turns in range(1, 1 + min(count, int(period / (2 * spacing) + 0.1))):
                angles = 2 * np.pi * turns / period * times
                covariates += [np.sin(angles), np.cos(angles)]
                periods += [period] * 2
        matrix = np.array(covariates, np.float32).reshape(len(periods), len(times)).T
        return cls(column, times, series, numbers, matrix, np.array(periods), scaling, weights)

    def choose(self, splits: Sequence[Split]) -> tuple[Self, list[Trend]]:
        """This, with the trend that forecasts the held-out rows best; and each split's trend."""
        scaling, held = self.scaling, np.concatenate([rows for _, rows in splits])
        forms, outputs = [_Form(False, scaling.loss, scaling.y)], scaling.constant.shape
        if isinstance(scaling.loss, Squared) and np.all(scaling.centre > 0):
            ratios = 1 + scaling.y * (scaling.unit / scaling.centre)
            forms += [_Form(True, Poisson(), ratios.clip(0))] if ratios.min() > -1e-5 else []
        working = Squared() if scaling.loss.of_residual else scaling.loss
        trials = []
        for form in forms:
            fits = [self._candidates(form, *split) for split in splits]
            columns = np.concatenate([forecasts for _, _, forecasts in fits])
            columns = columns.reshape(*columns.shape[:2], *outputs)
            y, weights = scaling.y[held], self.weights[held]
            solution = solve_penalised(columns, y, working, PENALTY * weights.sum(), weights)
            trials.append((solution.loss, form.multiplicative, form, solution.weights, fits))
        _, _, form, blend, fits = min(trials)
        chosen = replace(self, form=form, blend=blend)
        return chosen, [
            chosen._blended(*fit[:2], rows) for fit, (rows, _) in zip(fits, splits, strict=True)
        ]

    def fit(self) -> Trend:
        """The chosen trend, from every row."""
        assert self.form is not None
        rows = np.arange(len(self.times))
        return self._blended(*self._candidates(self.form, rows, rows[:0])[:2], rows)

    def offsets(self, trend: Trend, rows: Array) -> tuple[Array, Array]:
        """The level and the scale of these `rows`, in the shape of their predictions."""
        both = trend.level_and_scale(trend.curve(self.times[rows], self.numbers[rows]))
        level, scale = (own.reshape(-1, *self.scaling.constant.shape) for own in both)
        return level, scale

    def _blended(self, trend: Trend, candidates: Array, rows: Array) -> Trend:
        """With the constant that leaves the models none to learn on `rows`."""
        assert self.blend is not None
        trend = replace(trend, curves=np.tensordot(self.blend, candidates, 1))
        rows = rows[:: 1 + len(rows) // 20_000]
        loss = Offset(self.scaling.loss, self.scaling.y[rows], *self.offsets(trend, rows))
        shape, weights = self.scaling.constant.shape, self.weights[rows]
        if loss.loss.takes_labels:  # whose outputs cannot be solved one at a time
            return trend
        with np.errstate(all="ignore"):  # rows with no event have no finite constant
            constant = loss.start(np.arange(len(rows)), weights, shape).ravel()
        return replace(trend, constant=np.nan_to_num(constant).clip(-5, 5))

    def _candidates(self, form: _Form, rows: Array, held: Array) -> tuple[Trend, Array, Array]:
        """A trend's frame, each candidate's curves, and their forecasts, (held, k, outputs)."""
        rows = rows[np.argsort(self.times[rows], kind="stable")]
        first, last = self.times[rows[[0, -1]]]
        rows, span = rows[:: 1 + len(rows) // MOST_ROWS], (last - first) or 1.0
        count = int(np.clip(len(rows) / (2 * len(self.series) or 1), 2, KNOTS))
        # Knots are closer near the end, which a forecast starts from, but span three of the times.
        even = min(1, 3 * (count - 1) / len(np.unique(self.times[rows])))
        knots = -(ago := np.linspace(1, 0, count)) * (even + (1 - even) * ago)
        used = self.periods <= span
        means = self.covariates[rows].mean(axis=0)
        own, later = ((self.covariates[some] - means)[:, used] for some in (rows, held))
        yearly = np.flatnonzero(self.periods[used] == YEAR)[:OWN_SEASONS]
        times, series = (self.times[rows] - last) / span, self.numbers[rows]
        smoother = Smoother(knots, times, series, len(self.series), own, own[:, yearly])
        outputs = self.scaling.constant.shape
        smooths = smoother.fit(form.loss, form.y[rows], self.weights[rows], outputs)
        curves, slopes, seasons = (np.stack(part, axis=-1) for part in zip(*smooths, strict=True))

        recent = min(int(np.searchsorted(knots, -0.25)), count - 2)
        rises = [(curves[:, :, -1:] - curves[:, :, [k]]) / -knots[k] for k in (0, recent)]
        candidates = np.concatenate(
            [np.concatenate([curves, rise], axis=2) for rise in (0 * rises[0], *rises)]
        )
        centre, unit = (
            np.resize(own, curves.shape[-1]).astype(float)
            for own in (self.scaling.centre, self.scaling.unit)
        )
        frame = self.column, self.series, last + span * knots, candidates[0], form.multiplicative
        trend = Trend(*frame, centre, np.where(unit > 0, unit, 1.0), np.zeros(len(centre)))
        times, series = self.times[held], self.numbers[held]
        rests = later @ slopes + np.einsum("nh,knho->kno", later[:, yearly], seasons[:, series])
        forecasts = [
            trend.level_and_scale(replace(trend, curves=one).curve(times, series) + rest)[0]
            for one, rest in zip(candidates, [*rests] * 3, strict=True)
        ]
        return trend, candidates, np.stack(forecasts, axis=1)
