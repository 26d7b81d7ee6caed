"""Losses for counts and amounts, whose prediction is the logarithm of the mean."""

from dataclasses import dataclass
from numbers import Real

import numpy as np
from scipy.special import kl_div, xlogy

from distspace.losses.base import Loss, Scaling, register
from distspace.losses.links import Linked, plain_bounds
from distspace.losses.numerics import LEAST_RATE, refuse_rows, sum_outputs
from distspace.support.arrays import Array


class LogLink(Loss):
    """Half a deviance, of `p = log(mean)` and a target `y ≥ 0`."""

    non_negative = True

    def checked_targets(self, y: Array, outputs: tuple[int, ...]) -> Array:
        y = super().checked_targets(y, outputs)
        refuse_rows(y, y < 0, f"non-negative for the {type(self).__name__} loss")
        return y

    def response(self, prediction: Array) -> Array:
        return np.asarray(np.exp(prediction))

    def link(self, values: Array) -> Array:
        return np.asarray(np.log(np.maximum(values, LEAST_RATE)))

    def start(self, y: Array, weights: Array, outputs: tuple[int, ...]) -> Array:
        return np.asarray(np.log(np.maximum(np.average(y, axis=0, weights=weights), 1e-300)))

    def unit(self, y: Array, weights: Array, outputs: tuple[int, ...]) -> Array:
        return np.ones(outputs)

    def standardise(
        self, y: Array, weights: Array, outputs: tuple[int, ...], nonlinear: bool
    ) -> Scaling:
        """A change of the target's unit is a shift of the logarithm."""
        centre, link = self.start(y, weights, outputs), Linked(self, plain_bounds(y, weights))
        y = np.maximum(y / np.exp(centre), 1e-30 * (y > 0)).astype(np.float32)
        return Scaling(y, self, link, np.zeros(outputs, np.float32), centre, np.ones(outputs))

    @property
    def error_name(self) -> str:
        return f"{type(self).__name__} deviance"


@register
@dataclass(frozen=True)
class Poisson(LogLink):
    """Half the deviance, `exp(p) − y·p − y + y·log y`, of a log-rate `p` and a count `y ≥ 0`.

    Examples
    --------
    >>> ds.losses.Poisson().value(np.array([0.0, 1.0]), np.zeros(2))
    array([1., 0.])
    """

    name = "poisson"

    def value(self, y: Array, prediction: Array) -> Array:
        return sum_outputs(np.exp(prediction) - y * prediction - y + xlogy(y, y))

    def gradient(self, y: Array, prediction: Array) -> Array:
        return np.asarray(np.exp(prediction) - y)

    def curvature(self, y: Array, prediction: Array) -> Array:
        return self.response(prediction)

    def errors(self, y: Array, answers: Array) -> Array:
        return np.asarray(2 * kl_div(y, np.maximum(answers, 1e-300)))


@register
@dataclass(frozen=True)
class Tweedie(LogLink):
    """Half the deviance of an amount `y ≥ 0` that is often zero, such as a policy's claims.

    With the mean `μ = exp(p)`, `a = 2 − power` and `b = power − 1`, it is
    `μᵃ/a + y/(b·μᵇ) − yᵃ/(a·b)`.

    Parameters
    ----------
    power : float, default 1.5
        The variance is proportional to `μ` to this power: between Poisson's 1 and gamma's 2.

    Examples
    --------
    >>> ds.losses.Tweedie().value(np.array([0.0, 1.0]), np.zeros(2))
    array([2., 0.])
    """

    power: float = 1.5
    name = "tweedie"

    def __post_init__(self) -> None:
        if not (isinstance(self.power, Real) and 1 < self.power < 2):
            raise ValueError(
                f"the Tweedie power must lie between 1 and 2, not {self.power!r}; "
                'those ends are the losses "poisson" and "gamma"'
            )

    def _terms(self, y: Array, prediction: Array) -> tuple[Array, Array]:
        return np.exp((2 - self.power) * prediction), y * np.exp((1 - self.power) * prediction)

    def _halves(self, y: Array, prediction: Array) -> Array:
        (rising, falling), a, b = self._terms(y, prediction), 2 - self.power, self.power - 1
        return np.asarray(rising / a + falling / b - y**a / (a * b))

    def value(self, y: Array, prediction: Array) -> Array:
        return sum_outputs(self._halves(y, prediction))

    def gradient(self, y: Array, prediction: Array) -> Array:
        return np.asarray(np.subtract(*self._terms(y, prediction)))

    def curvature(self, y: Array, prediction: Array) -> Array:
        rising, falling = self._terms(y, prediction)
        return np.asarray((2 - self.power) * rising + (self.power - 1) * falling)

    def errors(self, y: Array, answers: Array) -> Array:
        return np.asarray(2 * self._halves(y, np.log(np.maximum(answers, 1e-300))))


@register
@dataclass(frozen=True)
class Gamma(LogLink):
    """Half the deviance, `r − log r − 1` with `r = y/exp(p)`, of a skewed amount `y > 0`.

    Examples
    --------
    >>> ds.losses.Gamma().value(np.array([1.0, np.e]), np.zeros(2)).round(3)
    array([0.   , 0.718])
    """

    name = "gamma"

    def value(self, y: Array, prediction: Array) -> Array:
        return sum_outputs(y * np.exp(-prediction) - np.log(y) + prediction - 1)

    def gradient(self, y: Array, prediction: Array) -> Array:
        return np.asarray(1 - y * np.exp(-prediction))

    def curvature(self, y: Array, prediction: Array) -> Array:
        return np.asarray(y * np.exp(-prediction))

    def step_curvature(self, y: Array, prediction: Array) -> Array:
        """Far above a target the loss is nearly straight; its expected curvature is one."""
        return np.asarray((1 + self.curvature(y, prediction)) / 2)

    def checked_targets(self, y: Array, outputs: tuple[int, ...]) -> Array:
        y = Loss.checked_targets(self, y, outputs)
        refuse_rows(y, y <= 0, 'positive for the Gamma loss ("tweedie" takes zeros)')
        return y

    def errors(self, y: Array, answers: Array) -> Array:
        ratio = y / np.maximum(answers, 1e-300)
        return np.asarray(2 * (ratio - np.log(ratio) - 1))
