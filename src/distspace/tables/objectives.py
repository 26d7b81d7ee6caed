"""For each regression loss: its link, unit, starting constant and score."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import huber, kl_div

from distspace.losses import Huber, Poisson, Quantile, Squared
from distspace.support.arrays import Array, require_array
from distspace.support.stored import stored
from distspace.tables.links import UNBOUNDED, Linked, far_tails, plain_bounds

GRID = 2.0**-20  # standardised targets are rounded to this, so that their units leave no trace
HUBER_THRESHOLD, SMOOTHING = 0.5, 0.02  # in typical deviations


class Scaling(NamedTuple):
    """A fit `f` to the standardised `y` predicts `loss.response(centre + unit·f)`."""

    y: Array
    loss: Linked
    centre: Array
    unit: Array


class Objective(ABC):
    """What a regression estimates. Targets and answers are (N,) or (N, outputs), in their units."""

    score_name = "D²"  # the share of the best constant's loss that a model removes

    @property
    @abstractmethod
    def name(self) -> str:
        """The name of `error`."""

    @abstractmethod
    def losses(self, y: Array, answers: Array) -> Array:
        """The loss of each answer."""

    @abstractmethod
    def scaling(self, y: Array, weights: Array) -> Scaling: ...

    def error(self, mean_loss: float) -> float:
        """The mean loss as it is reported."""
        return mean_loss

    def best_constant(self, y: Array, weights: Array) -> Array:
        return np.asarray(np.average(y, axis=0, weights=weights))

    def checked(self, y: Array) -> Array:
        return y

    def fitted(self, y: Array, weights: Array) -> "Objective":
        """The same, with any setting that depends on the targets' scale filled in."""
        return self

    def shifts(self, residuals: Array, weights: Array, unit: Array) -> list[Array]:
        """Constants that might be added to a fit that leaves these residuals out of fold."""
        return [np.zeros_like(unit)]


@stored("table/mean-objective")
@dataclass(frozen=True)
class MeanObjective(Objective):
    name = "RMSE"
    score_name = "R²"

    def losses(self, y: Array, answers: Array) -> Array:
        return np.asarray((answers - y) ** 2)

    def error(self, mean_loss: float) -> float:
        return float(mean_loss**0.5)

    def scaling(self, y: Array, weights: Array) -> Scaling:
        loss = Linked(Squared(), plain_bounds(y, weights))
        return _standardised(y, loss, self.best_constant(y, weights), _deviation(y, weights))


@stored("table/poisson-objective")
@dataclass(frozen=True)
class PoissonObjective(Objective):
    name = "Poisson deviance"

    def losses(self, y: Array, answers: Array) -> Array:
        return np.asarray(2 * kl_div(y, np.maximum(answers, 1e-300)))

    def checked(self, y: Array) -> Array:
        return Poisson().checked_targets(y, y.shape[1:])

    def scaling(self, y: Array, weights: Array) -> Scaling:
        """A change of unit is a shift of the log-rate."""
        mean = np.maximum(self.best_constant(y, weights), 1e-300)
        loss = Linked(Poisson(), plain_bounds(y, weights))
        return Scaling((y / mean).astype(np.float32), loss, np.log(mean), np.ones(y.shape[1:]))


@stored("table/huber-objective")
@dataclass(frozen=True, eq=False)
class HuberObjective(Objective):
    thresholds: Array  # one for each output

    name = "Huber loss"

    def __post_init__(self) -> None:
        require_array("thresholds", self.thresholds, np.float64, (None,))

    def losses(self, y: Array, answers: Array) -> Array:
        return np.asarray(huber(self.thresholds, answers - y))

    def best_constant(self, y: Array, weights: Array) -> Array:
        """By bisection on the gradient; the optimum is within a threshold of a median."""
        constant, step = weighted_quantile(y, 0.5, weights), self.thresholds.reshape(y.shape[1:])
        for _ in range(24):
            step = step / 2
            pull = weights @ (y - constant).clip(-self.thresholds, self.thresholds)
            constant = constant + step * np.sign(pull)
        return constant

    def fitted(self, y: Array, weights: Array) -> Objective:
        return HuberObjective(HUBER_THRESHOLD * _typical_deviation(y, weights).reshape(-1))

    def scaling(self, y: Array, weights: Array) -> Scaling:
        return _robust(y, weights, Linked(Huber(HUBER_THRESHOLD), plain_bounds(y, weights)), 0.5)


@stored("table/quantile-objective")
@dataclass(frozen=True)
class QuantileObjective(Objective):
    level: float

    def __post_init__(self) -> None:
        if not (isinstance(self.level, float | np.floating) and 0 < self.level < 1):
            raise ValueError(f"the quantile level must lie between 0 and 1, not {self.level!r}")

    @property
    def name(self) -> str:
        return f"pinball loss at {self.level:g}"

    def losses(self, y: Array, answers: Array) -> Array:
        return np.asarray((y - answers) * (self.level - (y < answers)))

    def best_constant(self, y: Array, weights: Array) -> Array:
        return weighted_quantile(y, self.level, weights)

    def shifts(self, residuals: Array, weights: Array, unit: Array) -> list[Array]:
        """Smoothing moves a quantile where noise is small; the plain pinball loss puts it back.

        A little more brings to a bound the predictions that smoothing scattered around it.
        """
        shift = self.best_constant(residuals, weights)
        return [shift + widths * SMOOTHING * unit for widths in (0, -1, 1, -2, 2, -4, 4)]

    def scaling(self, y: Array, weights: Array) -> Scaling:
        # A quantile is a value that the target can take, so it has the target's sign. Where
        # targets pile up at one end, the few others give no ground to pass the other end.
        least, greatest = y.min(axis=0), y.max(axis=0)
        piled = (np.abs(plain_bounds(y, weights)) < UNBOUNDED).any(axis=0)
        low = np.select([piled, least >= 0], [least, 0], -UNBOUNDED)
        high = np.select([piled, greatest <= 0], [greatest, 0], UNBOUNDED)
        loss = Linked(Quantile(self.level, SMOOTHING), np.array([low, high]))
        return _robust(y, weights, loss, self.level)


def as_objective(loss: str | None, quantile: float | None) -> Objective:
    """With no `loss`, the quantile loss if a level is given, and otherwise the squared."""
    objectives = {
        "squared": MeanObjective(),
        "huber": HuberObjective(np.ones(1)),
        "quantile": QuantileObjective(0.5 if quantile is None else quantile),
        "poisson": PoissonObjective(),
    }
    if loss is None:
        loss = "squared" if quantile is None else "quantile"
    if not isinstance(loss, str) or loss not in objectives:
        raise ValueError(f"loss must be one of {', '.join(objectives)}, not {loss!r}")
    if quantile is not None and loss != "quantile":
        raise ValueError(f"quantile is for the quantile loss; with loss={loss!r}, leave it None")
    return objectives[loss]


def weighted_quantile(values: Array, level: float | Array, weights: Array) -> Array:
    return np.asarray(np.quantile(values, level, axis=0, weights=weights, method="inverted_cdf"))


def _deviation(y: Array, weights: Array) -> Array:
    mean = np.average(y, axis=0, weights=weights)
    return np.asarray(np.sqrt(np.average((y - mean) ** 2, axis=0, weights=weights)))


def _typical_deviation(y: Array, weights: Array) -> Array:
    """The 68th percentile of the distance from the median: for a Gaussian, its deviation."""
    distances = np.abs(y - weighted_quantile(y, 0.5, weights))
    near, typical = weighted_quantile(distances, np.array([0.25, 0.68]), weights)
    # Where over a third of the rows are far away, the percentile measures only how far.
    typical = np.where((near > 0) & (typical > 100 * near), 3 * near, typical)
    # Where most rows are at the median, the others set the scale, by their own scatter. With none,
    # the target is free of noise, and any small part of their distance will do.
    elsewhere = (weights * (distances > 0).T).T + 1e-300
    others = weighted_quantile(distances, 0.5, elsewhere)
    scatter = weighted_quantile(np.abs(distances - others), 0.68, elsewhere)
    fallback = np.minimum(np.maximum(scatter, 1e-5 * others), _deviation(y, weights))
    return np.where(typical > 0, typical, fallback)


def _robust(y: Array, weights: Array, loss: Linked, level: float) -> Scaling:
    unit = _typical_deviation(y, weights)
    loss = replace(loss, tails=far_tails(y, weighted_quantile(y, 0.5, weights), unit))
    y = loss.drawn_in(y)
    return _standardised(y, loss, weighted_quantile(y, level, weights), unit)


def _standardised(y: Array, loss: Linked, centre: Array, unit: Array) -> Scaling:
    standard = np.round((y - centre) / np.where(unit > 0, unit, 1) / GRID) * GRID
    return Scaling(standard.clip(-1e12, 1e12).astype(np.float32), loss, centre, unit)
