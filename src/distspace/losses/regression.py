"""Losses for quantities."""

from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from scipy.special import expit, huber

from distspace.losses.base import Loss, Scaling, register
from distspace.losses.classification import Logistic
from distspace.losses.links import UNBOUNDED, Linked, far_tails, plain_bounds
from distspace.losses.numerics import (
    softplus,
    standard_deviation,
    sum_outputs,
    typical_deviation,
    weighted_quantile,
)
from distspace.support.arrays import Array

GRID = 2.0**-20  # standardised targets are rounded to this, so that their units leave no trace
SMOOTHING = 0.01  # the quantile loss's width, as a share of the typical error
Width: TypeAlias = float | tuple[float, ...] | None  # one for all outputs, or one for each


def _standardise(y: Array, loss: Loss, link: Loss, centre: Array, unit: Array) -> Scaling:
    standard = np.round((y - centre) / np.where(unit > 0, unit, 1) / GRID) * GRID
    y = standard.clip(-1e12, 1e12).astype(np.float32)
    return Scaling(y, loss, link, np.zeros(y.shape[1:], np.float32), centre, unit)


@register
@dataclass(frozen=True)
class Squared(Loss):
    """`(p − y)²`, summed over outputs.

    Examples
    --------
    >>> ds.losses.Squared().value(np.array([1.0]), np.array([4.0]))
    array([9.])
    """

    score_name = "R²"
    error_name = "RMSE"
    name = "squared"
    non_negative = True
    quadratic = True
    of_residual = True

    def value(self, y: Array, prediction: Array) -> Array:
        return sum_outputs((prediction - y) ** 2)

    def gradient(self, y: Array, prediction: Array) -> Array:
        return np.asarray(2 * (prediction - y))

    def curvature(self, y: Array, prediction: Array) -> Array:
        return np.full_like(prediction, 2.0)

    def start(self, y: Array, weights: Array, outputs: tuple[int, ...]) -> Array:
        return np.asarray(np.average(y, axis=0, weights=weights))

    def unit(self, y: Array, weights: Array, outputs: tuple[int, ...]) -> Array:
        return standard_deviation(y, weights)

    def standardise(
        self, y: Array, weights: Array, outputs: tuple[int, ...], nonlinear: bool
    ) -> Scaling:
        centre, unit = self.start(y, weights, outputs), self.unit(y, weights, outputs)
        return _standardise(y, self, Linked(self, plain_bounds(y, weights)), centre, unit)

    def errors(self, y: Array, answers: Array) -> Array:
        return np.asarray((answers - y) ** 2)

    def summarise(self, mean_error: float) -> float:
        return float(mean_error**0.5)


class _Robust(Loss):
    """A loss of the residual whose gradient is bounded beyond some width."""

    non_negative = True
    of_residual = True

    def step_curvature(self, y: Array, prediction: Array) -> Array:
        """It is flat on most single rows, so the mean is a safer guide than each row's own."""
        curvature = self.curvature(y, prediction)
        return np.full_like(curvature, max(curvature.mean(), 0.5))

    def unit(self, y: Array, weights: Array, outputs: tuple[int, ...]) -> Array:
        return typical_deviation(y, weights)


def _scale_robustly(
    y: Array, weights: Array, loss: Loss, bounds: Array, level: float, unit: Array, warp: bool
) -> Scaling:
    tails = far_tails(y, weighted_quantile(y, 0.5, weights), unit) if warp else ()
    link = Linked(loss, bounds, tails)
    y = link.compress(y)
    return _standardise(y, loss, link, weighted_quantile(y, level, weights), unit)


def _as_width(values: Array, digits: str = ".17g") -> Width:
    """One number where every output has the same, and 1 where the target has no spread."""
    widths = [float(f"{v:{digits}}") if 0 < v < np.inf else 1.0 for v in np.ravel(values).tolist()]
    return widths[0] if len(set(widths)) == 1 else tuple(widths)


def _width(width: Width, default: float) -> Any:
    return np.array(width) if isinstance(width, tuple) else width or default


def _in_units(width: Width, unit: Array) -> Width:
    """Rounded, so that the target's units leave no trace."""
    return _as_width(_width(width, 1.0) / np.where(unit > 0, unit, 1), ".6g")


def _require_positive(name: str, width: Width) -> None:
    if width is not None and not all(0 < value < np.inf for value in np.ravel(width)):
        raise ValueError(f"{name} must be positive and finite, not {width}")


@register
@dataclass(frozen=True)
class Huber(_Robust):
    """`r²/2` for `|r| ≤ delta`, and `delta·(|r| − delta/2)` beyond, where `r = p − y`.

    Parameters
    ----------
    delta : float, optional
        In the target's unit. By default `solve` and `fit` use twice the typical error, which for
        normal errors is Huber's own 1.35 standard deviations. A fit with folds uses half the
        target's typical deviation. On its own the loss uses 1.

    Examples
    --------
    >>> ds.losses.Huber(2.0).value(np.zeros(2), np.array([1.0, 10.0]))
    array([ 0.5, 18. ])
    """

    delta: Width = None
    name = "huber"

    def __post_init__(self) -> None:
        _require_positive("delta", self.delta)

    def value(self, y: Array, prediction: Array) -> Array:
        slope = self.gradient(y, prediction)
        return sum_outputs(slope * (prediction - y - slope / 2))

    def gradient(self, y: Array, prediction: Array) -> Array:
        delta = _width(self.delta, 1.0)
        return np.asarray(np.clip(prediction - y, -delta, delta))

    def curvature(self, y: Array, prediction: Array) -> Array:
        return np.asarray(np.abs(prediction - y) <= _width(self.delta, 1.0), prediction.dtype)

    @property
    def needs_unit(self) -> bool:
        return self.delta is None

    def in_unit(self, unit: float) -> Loss:
        return replace(self, delta=self.delta or 2 * unit)

    def with_width(self, y: Array, weights: Array) -> Loss:
        return replace(self, delta=self.delta or _as_width(typical_deviation(y, weights) / 2))

    def standardise(
        self, y: Array, weights: Array, outputs: tuple[int, ...], nonlinear: bool
    ) -> Scaling:
        unit = typical_deviation(y, weights)
        loss = Huber(_in_units(self.delta, unit))
        return _scale_robustly(y, weights, loss, plain_bounds(y, weights), 0.5, unit, nonlinear)

    def errors(self, y: Array, answers: Array) -> Array:
        return np.asarray(huber(_width(self.delta, 1.0), answers - y))


@register
@dataclass(frozen=True)
class Quantile(_Robust):
    """The pinball loss, smoothed over a width `s`: `s·log(1 + exp(r/s)) − level·r`, `r = p − y`.

    Parameters
    ----------
    level : float, default 0.5
        The quantile to estimate, between 0 and 1.
    smoothing : float, optional
        `s`, in the target's unit. By default `solve` and `fit` use a hundredth of the typical
        error, and a fit with folds a fiftieth of the target's typical deviation. On its own the
        loss uses 0.01.

    Examples
    --------
    >>> ds.losses.Quantile(0.9).value(np.zeros(2), np.array([-1.0, 1.0])).round(6)
    array([0.9, 0.1])
    """

    level: float = 0.5
    smoothing: Width = None
    name = "quantile"
    unit_slack = 10.0

    def __post_init__(self) -> None:
        _require_positive("smoothing", self.smoothing)
        if not (isinstance(self.level, float | np.floating) and 0 < self.level < 1):
            raise ValueError(f"the quantile level must lie between 0 and 1, not {self.level!r}")

    def value(self, y: Array, prediction: Array) -> Array:
        residual, width = prediction - y, _width(self.smoothing, SMOOTHING)
        return sum_outputs(width * softplus(residual / width) - self.level * residual)

    def gradient(self, y: Array, prediction: Array) -> Array:
        return np.asarray(expit((prediction - y) / _width(self.smoothing, SMOOTHING)) - self.level)

    def curvature(self, y: Array, prediction: Array) -> Array:
        width = _width(self.smoothing, SMOOTHING)
        return np.asarray(Logistic().curvature(y, (prediction - y) / width) / width)

    def start(self, y: Array, weights: Array, outputs: tuple[int, ...]) -> Array:
        return weighted_quantile(y, self.level, weights)

    @property
    def needs_unit(self) -> bool:
        return self.smoothing is None

    def in_unit(self, unit: float) -> Loss:
        return replace(self, smoothing=self.smoothing or SMOOTHING * unit)

    def with_width(self, y: Array, weights: Array) -> Loss:
        width = self.smoothing or _as_width(typical_deviation(y, weights) / 50)
        return replace(self, smoothing=width)

    def standardise(
        self, y: Array, weights: Array, outputs: tuple[int, ...], nonlinear: bool
    ) -> Scaling:
        # A quantile is a value that the target can take, so it has the target's sign. Where
        # targets pile up at one end, the few others give no ground to pass the other end.
        least, greatest = y.min(axis=0), y.max(axis=0)
        piled = (np.abs(plain_bounds(y, weights)) < UNBOUNDED).any(axis=0)
        low = np.select([piled, least >= 0], [least, 0], -UNBOUNDED)
        high = np.select([piled, greatest <= 0], [greatest, 0], UNBOUNDED)
        unit = typical_deviation(y, weights)
        loss = Quantile(self.level, _in_units(self.smoothing, unit))
        return _scale_robustly(y, weights, loss, np.array([low, high]), self.level, unit, nonlinear)

    def shifts(self, residuals: Array, weights: Array) -> list[Array]:
        """Smoothing moves a quantile where noise is small; the plain pinball loss puts it back.

        A little more brings to a bound the predictions that smoothing scattered around it.
        """
        shift, width = self.start(residuals, weights, ()), _width(self.smoothing, SMOOTHING)
        return [shift + count * width for count in (0, -1, 1, -2, 2, -4, 4)]

    @property
    def error_name(self) -> str:
        return f"pinball loss at {self.level:g}"

    def errors(self, y: Array, answers: Array) -> Array:
        return np.asarray((y - answers) * (self.level - (y < answers)))
