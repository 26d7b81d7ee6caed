"""Losses for classes and for likelihoods."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy.special import expit, logit

from distspace.losses.base import Loss, Scaling, Wrapper, register
from distspace.losses.numerics import (
    LEAST_PROBABILITY,
    centred_logits,
    refuse_rows,
    softplus,
    sum_outputs,
)
from distspace.support.arrays import Array
from distspace.support.stored import stored

PRIOR_COUNT = 0.1  # added to each class, so that an absent one has a finite logit


def _below_largest(logits: Array) -> Array:
    """Each row less its maximum. NumPy's `max` is slow along a short last axis."""
    largest = reduce(np.maximum, logits.T) if logits.shape[1] <= 16 else logits.max(axis=1)
    return np.asarray(logits - largest[:, None])


class _OfLogits(Loss):
    """Logits need no unit."""

    def unit(self, y: Array, weights: Array, outputs: tuple[int, ...]) -> Array:
        return np.ones(outputs)

    def standardise(
        self, y: Array, weights: Array, outputs: tuple[int, ...], nonlinear: bool
    ) -> Scaling:
        constant = self.start(y, weights, outputs).astype(np.float32)
        y = y if self.takes_labels else y.astype(np.float32)
        return Scaling(y, self, self, constant, np.zeros(()), np.ones(()), factor=1.0)


@register
@dataclass(frozen=True)
class Logistic(_OfLogits):
    """`log(1 + exp(p)) − y·p`, of a logit `p` and `0 ≤ y ≤ 1`.

    Examples
    --------
    >>> ds.losses.Logistic().response(np.zeros(1))
    array([0.5])
    """

    name = "logistic"
    non_negative = True

    def value(self, y: Array, prediction: Array) -> Array:
        return sum_outputs(softplus(prediction) - y * prediction)

    def gradient(self, y: Array, prediction: Array) -> Array:
        return np.asarray(expit(prediction) - y)

    def curvature(self, y: Array, prediction: Array) -> Array:
        odds = np.exp(-np.abs(prediction))
        return np.asarray(odds / (1 + odds) ** 2)

    def checked_targets(self, y: Array, outputs: tuple[int, ...]) -> Array:
        y = super().checked_targets(y, outputs)
        refuse_rows(y, (y < 0) | (y > 1), "between 0 and 1 for the logistic loss")
        return y

    def response(self, prediction: Array) -> Array:
        return np.asarray(expit(prediction))

    def complement(self, prediction: Array) -> Array:
        return self.response(-prediction)

    def link(self, values: Array) -> Array:
        return np.asarray(logit(values.clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)))

    def start(self, y: Array, weights: Array, outputs: tuple[int, ...]) -> Array:
        return np.asarray(np.log((weights @ y + PRIOR_COUNT) / (weights @ (1 - y) + PRIOR_COUNT)))


@register
@dataclass(frozen=True)
class Softmax(_OfLogits):
    """`log Σ_c exp(p_c) − p_y`, of one logit a class and a class number `y`.

    Examples
    --------
    >>> ds.losses.Softmax().response(np.zeros((1, 4)))
    array([[0.25, 0.25, 0.25, 0.25]])
    """

    takes_labels = True
    name = "softmax"
    non_negative = True

    def value(self, y: Array, prediction: Array) -> Array:
        shifted = _below_largest(prediction)
        return np.asarray(np.log(sum_outputs(np.exp(shifted))) - shifted[np.arange(len(y)), y])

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

    def response(self, prediction: Array) -> Array:
        odds = np.exp(_below_largest(prediction))
        return np.asarray(odds / sum_outputs(odds)[:, None])

    def link(self, values: Array) -> Array:
        return centred_logits(values)

    def start(self, y: Array, weights: Array, outputs: tuple[int, ...]) -> Array:
        logits = np.log(np.bincount(y, weights, outputs[0]) + PRIOR_COUNT)
        return np.asarray(logits - logits.mean())


@stored("loss/on-logit")
@dataclass(frozen=True, eq=False)
class OnLogit(Wrapper, Logistic):
    """A user's loss for two classes, with all else that it needs from the logistic loss."""

    non_negative = False


@stored("loss/on-logits")
@dataclass(frozen=True, eq=False)
class OnLogits(Wrapper, Softmax):
    """A user's loss of one logit a class, with all else that it needs from the softmax loss."""

    non_negative = False


@register
@dataclass(frozen=True)
class LogScore(Loss):
    """`−log p`, of the likelihood `p > 0` that the mixture gives the row. `y` is not used.

    Examples
    --------
    >>> ds.losses.LogScore().value(None, np.exp([-2.0]))
    array([2.])
    """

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
