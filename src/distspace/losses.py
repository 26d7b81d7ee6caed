"""Losses that are convex in the prediction.

`prediction` has shape (N,) or (N, outputs). `value` gives one number a row; the objective `J` is
their weighted mean. `gradient` and `curvature` have the shape of `prediction`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import reduce
from typing import ClassVar, TypeVar

import numpy as np
from scipy.special import expit, xlogy

from distspace.support.arrays import Array, unmasked
from distspace.support.stored import stored

SMOOTHING = 0.01  # the quantile loss's width, as a share of the typical error


class Loss(ABC):
    """Subclass this, with `value`, `gradient` and `curvature`, for a convex loss of your own."""

    name: ClassVar[str] = "custom"
    quadratic: ClassVar[bool] = False  # the curvature is constant
    of_residual: ClassVar[bool] = False  # depends on `prediction - y` alone
    needs_targets: ClassVar[bool] = True
    non_negative: ClassVar[bool] = False  # so the loss itself bounds the gap
    unit_slack: ClassVar[float] = 2.0  # how many times the typical error its unit may be

    @property
    def needs_unit(self) -> bool:
        """Whether it has a width that is still to be set from the data, by `in_unit`."""
        return False

    def in_unit(self, unit: float) -> "Loss":
        """This loss, with any unset width chosen for errors of about the size `unit`."""
        return self

    @abstractmethod
    def value(self, y: Array, prediction: Array) -> Array:
        """The loss of each row."""

    @abstractmethod
    def gradient(self, y: Array, prediction: Array) -> Array:
        """The derivative of each row's loss in its prediction."""

    @abstractmethod
    def curvature(self, y: Array, prediction: Array) -> Array:
        """The diagonal of each row's Hessian."""

    def root_hessian_times(self, y: Array, prediction: Array, block: Array) -> Array:
        """`R @ block` row by row, where `RᵀR` is the row's Hessian.

        `block` is (N, k) or (N, k, outputs). Override this where the Hessian is not diagonal.
        """
        root: Array = np.sqrt(self.curvature(y, prediction))[:, None]
        return root * block

    def checked_targets(self, y: Array, outputs: tuple[int, ...]) -> Array:
        """`y` as this loss takes it, for predictions of shape `(N, *outputs)`."""
        y = unmasked(y, np.float64)
        if y.ndim == 0 or y.shape[1:] != outputs:
            raise ValueError(f"y has shape {y.shape}, but each prediction has shape {outputs}")
        _refuse_rows(y, ~np.isfinite(y), "finite")
        return y

    def response(self, prediction: Array) -> Array:
        """The prediction on the target's scale: probabilities from logits, rates from logs."""
        return prediction


LOSSES: dict[str, type[Loss]] = {}
LossClass = TypeVar("LossClass", bound=type[Loss])


def _registered(cls: LossClass) -> LossClass:
    LOSSES[cls.name] = cls
    return stored(f"loss/{cls.name}")(cls)


def as_loss(loss: str | Loss) -> Loss:
    """The loss itself, or the one of that name with its default settings."""
    if isinstance(loss, Loss):
        return loss
    if not isinstance(loss, str) or loss not in LOSSES:
        raise ValueError(f"unknown loss {loss!r}; give a Loss or one of {', '.join(LOSSES)}")
    return LOSSES[loss]()


def _refuse_rows(y: Array, bad: Array, wanted: str) -> None:
    if bad.any():
        row = np.argwhere(bad)[0, 0]
        raise ValueError(f"y must be {wanted}; row {row} is {y[row]}")


def _sum_outputs(values: Array) -> Array:
    """NumPy's `sum` is slow along a short last axis."""
    return values if values.ndim == 1 else np.einsum("nc->n", values)


def _below_largest(logits: Array) -> Array:
    """Each row less its maximum. NumPy's `max` is slow along a short last axis."""
    largest = reduce(np.maximum, logits.T) if logits.shape[1] <= 16 else logits.max(axis=1)
    return np.asarray(logits - largest[:, None])


def _softplus(z: Array) -> Array:
    result: Array = np.maximum(z, 0) + np.log1p(np.exp(-np.abs(z)))
    return result


def _require_positive(name: str, value: float | None) -> None:
    if value is not None and not 0 < value < np.inf:
        raise ValueError(f"{name} must be positive and finite, not {value}")


@_registered
@dataclass(frozen=True)
class Squared(Loss):
    """`(p − y)²`, summed over outputs."""

    name = "squared"
    non_negative = True
    quadratic = True
    of_residual = True

    def value(self, y: Array, prediction: Array) -> Array:
        return _sum_outputs((prediction - y) ** 2)

    def gradient(self, y: Array, prediction: Array) -> Array:
        return np.asarray(2 * (prediction - y))

    def curvature(self, y: Array, prediction: Array) -> Array:
        return np.full_like(prediction, 2.0)


@_registered
@dataclass(frozen=True)
class Huber(Loss):
    """`r²/2` for `|r| ≤ delta`, and `delta·(|r| − delta/2)` beyond, where `r = p − y`.

    With no `delta`, `solve` and `fit` use twice the typical error: for normal errors that is
    Huber's own choice, 1.35 standard deviations. On its own the loss then uses 1.
    """

    delta: float | None = None
    name = "huber"
    non_negative = True
    of_residual = True

    def __post_init__(self) -> None:
        _require_positive("delta", self.delta)

    @property
    def needs_unit(self) -> bool:
        return self.delta is None

    def in_unit(self, unit: float) -> Loss:
        return replace(self, delta=self.delta or 2 * unit)

    def value(self, y: Array, prediction: Array) -> Array:
        slope = self.gradient(y, prediction)
        return _sum_outputs(slope * (prediction - y - slope / 2))

    def gradient(self, y: Array, prediction: Array) -> Array:
        delta = self.delta or 1.0
        return np.asarray(np.clip(prediction - y, -delta, delta))

    def curvature(self, y: Array, prediction: Array) -> Array:
        return np.asarray(np.abs(prediction - y) <= (self.delta or 1.0), dtype=prediction.dtype)


@_registered
@dataclass(frozen=True)
class Quantile(Loss):
    """The pinball loss, smoothed over a width `s`: `s·log(1 + exp(r/s)) − level·r`, `r = p − y`.

    With no `smoothing`, `solve` and `fit` use a hundredth of the typical error. On its own the
    loss then uses 0.01.
    """

    level: float = 0.5
    smoothing: float | None = None
    unit_slack = 10.0
    name = "quantile"
    non_negative = True
    of_residual = True

    def __post_init__(self) -> None:
        _require_positive("smoothing", self.smoothing)
        if not 0 < self.level < 1:
            raise ValueError(f"the quantile level must lie between 0 and 1, not {self.level}")

    @property
    def needs_unit(self) -> bool:
        return self.smoothing is None

    def in_unit(self, unit: float) -> Loss:
        return replace(self, smoothing=self.smoothing or SMOOTHING * unit)

    def value(self, y: Array, prediction: Array) -> Array:
        residual, width = prediction - y, self.smoothing or SMOOTHING
        return _sum_outputs(width * _softplus(residual / width) - self.level * residual)

    def gradient(self, y: Array, prediction: Array) -> Array:
        return np.asarray(expit((prediction - y) / (self.smoothing or SMOOTHING)) - self.level)

    def curvature(self, y: Array, prediction: Array) -> Array:
        width = self.smoothing or SMOOTHING
        return Logistic().curvature(y, (prediction - y) / width) / width


@_registered
@dataclass(frozen=True)
class Poisson(Loss):
    """Half the deviance, `exp(p) − y·p − y + y·log y`, of a log-rate `p` and a count `y ≥ 0`."""

    name = "poisson"
    non_negative = True

    def value(self, y: Array, prediction: Array) -> Array:
        return _sum_outputs(np.exp(prediction) - y * prediction - y + xlogy(y, y))

    def gradient(self, y: Array, prediction: Array) -> Array:
        return np.asarray(np.exp(prediction) - y)

    def curvature(self, y: Array, prediction: Array) -> Array:
        return self.response(prediction)

    def checked_targets(self, y: Array, outputs: tuple[int, ...]) -> Array:
        y = super().checked_targets(y, outputs)
        _refuse_rows(y, y < 0, "non-negative for the Poisson loss")
        return y

    def response(self, prediction: Array) -> Array:
        return np.asarray(np.exp(prediction))


@_registered
@dataclass(frozen=True)
class Logistic(Loss):
    """`log(1 + exp(p)) − y·p`, of a logit `p` and `0 ≤ y ≤ 1`."""

    name = "logistic"
    non_negative = True

    def value(self, y: Array, prediction: Array) -> Array:
        return _sum_outputs(_softplus(prediction) - y * prediction)

    def gradient(self, y: Array, prediction: Array) -> Array:
        return np.asarray(expit(prediction) - y)

    def curvature(self, y: Array, prediction: Array) -> Array:
        odds = np.exp(-np.abs(prediction))
        return np.asarray(odds / (1 + odds) ** 2)

    def checked_targets(self, y: Array, outputs: tuple[int, ...]) -> Array:
        y = super().checked_targets(y, outputs)
        _refuse_rows(y, (y < 0) | (y > 1), "between 0 and 1 for the logistic loss")
        return y

    def response(self, prediction: Array) -> Array:
        return np.asarray(expit(prediction))


def checked_labels(y: Array, classes: int) -> Array:
    """`y` as class numbers, each in `0 .. classes − 1`."""
    y = unmasked(y)
    if y.ndim != 1 or y.dtype.kind not in "biuf":
        raise ValueError(f"y must hold one class number a row; it is {y.dtype} of shape {y.shape}")
    _refuse_rows(y, ~np.isin(y, np.arange(classes)), f"a class number from 0 to {classes - 1}")
    return y.astype(np.intp)


@_registered
@dataclass(frozen=True)
class Softmax(Loss):
    """`log Σ_c exp(p_c) − p_y`, of one logit a class and a class number `y`."""

    name = "softmax"
    non_negative = True

    def value(self, y: Array, prediction: Array) -> Array:
        shifted = _below_largest(prediction)
        return np.asarray(np.log(_sum_outputs(np.exp(shifted))) - shifted[np.arange(len(y)), y])

    def gradient(self, y: Array, prediction: Array) -> Array:
        gradient = self.response(prediction)
        gradient[np.arange(len(y)), y] -= 1
        return gradient

    def curvature(self, y: Array, prediction: Array) -> Array:
        probability = self.response(prediction)
        return np.asarray(probability * (1 - probability))

    def root_hessian_times(self, y: Array, prediction: Array, block: Array) -> Array:
        # diag(q) − qqᵀ = RᵀR, with R = diag(√q)(I − 1qᵀ)
        probability = self.response(prediction)
        centred = block - np.einsum("nkc,nc->nk", block, probability)[:, :, None]
        return np.asarray(np.sqrt(probability)[:, None] * centred)

    def checked_targets(self, y: Array, outputs: tuple[int, ...]) -> Array:
        if len(outputs) != 1:
            raise ValueError("the softmax loss needs one logit a class in each prediction")
        return checked_labels(y, outputs[0])

    def response(self, prediction: Array) -> Array:
        odds = np.exp(_below_largest(prediction))
        return np.asarray(odds / _sum_outputs(odds)[:, None])


@_registered
@dataclass(frozen=True)
class LogScore(Loss):
    """`−log p`, of the likelihood `p > 0` that the mixture gives the row. `y` is not used."""

    name = "log_score"
    needs_targets = False

    def value(self, y: Array, prediction: Array) -> Array:
        with np.errstate(divide="ignore"):
            return np.asarray(-np.log(prediction))

    def gradient(self, y: Array, prediction: Array) -> Array:
        return -1 / prediction

    def curvature(self, y: Array, prediction: Array) -> Array:
        return prediction**-2.0

    def root_hessian_times(self, y: Array, prediction: Array, block: Array) -> Array:
        return np.asarray(block / prediction[:, None])  # squaring first could overflow
