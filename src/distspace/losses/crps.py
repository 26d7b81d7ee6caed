"""The continuous ranked probability score, of a distribution function on a grid."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from distspace.losses.base import Loss
from distspace.losses.numerics import sum_outputs
from distspace.support.arrays import Array
from distspace.support.stored import stored


@stored("loss/crps")
@dataclass(frozen=True, eq=False)
class CRPS(Loss):
    """`∫ (F(t) − 1[y ≤ t])² dt`, by the trapezoid rule. It is quadratic in a mixture's weights.

    A prediction holds `F` at each threshold, and `y` one number a row.

    Parameters
    ----------
    thresholds : array-like of shape (K,)
        Increasing, and spanning the targets.

    Examples
    --------
    >>> from scipy.stats import norm
    >>> t, y = np.linspace(-6, 6, 100), np.random.default_rng(0).normal(size=2000)
    >>> forecasts = np.tile([norm.cdf(t), norm.cdf(t, 2)], (2000, 1, 1))
    >>> ds.solve(forecasts, y, loss=ds.losses.CRPS(t)).weights.round(1)
    array([1., 0.])
    """

    thresholds: Array
    name = "crps"
    non_negative = True
    quadratic = True

    def __post_init__(self) -> None:
        thresholds = np.array(self.thresholds, np.float64)
        steps = np.diff(thresholds) if thresholds.ndim == 1 else np.zeros(0)
        if not (len(steps) and np.isfinite(steps).all() and steps.min() > 0):
            raise ValueError("thresholds must be two or more finite numbers, in increasing order")
        object.__setattr__(self, "thresholds", thresholds)

    @cached_property
    def _widths(self) -> Array:
        return np.convolve(np.diff(self.thresholds), [0.5, 0.5])

    def _errors(self, y: Array, prediction: Array) -> Array:
        return np.asarray(prediction - (y[:, None] <= self.thresholds))

    def value(self, y: Array, prediction: Array) -> Array:
        return sum_outputs(self._errors(y, prediction) ** 2 * self._widths)

    def gradient(self, y: Array, prediction: Array) -> Array:
        return np.asarray(2 * self._widths * self._errors(y, prediction))

    def curvature(self, y: Array, prediction: Array) -> Array:
        return np.broadcast_to(2 * self._widths, prediction.shape)

    def checked_targets(self, y: Array, outputs: tuple[int, ...]) -> Array:
        if outputs != self.thresholds.shape:
            raise ValueError(
                f"a prediction has shape {outputs}, for {len(self.thresholds)} thresholds"
            )
        return super().checked_targets(y, ())
