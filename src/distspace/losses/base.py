"""What every loss has. All but `value`, `gradient` and `curvature` follow from those three."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, TypeVar

import numpy as np

from distspace.losses.numerics import (
    LEAST_PROBABILITY,
    LEAST_RATE,
    centred_logits,
    checked_labels,
    find_root,
    refuse_rows,
    typical_deviation,
)
from distspace.support.arrays import Array, per_row, unmasked
from distspace.support.stored import stored

SAMPLE_ROWS = 2000


@dataclass(frozen=True, eq=False)
class Scaling:
    """Targets and a loss of about unit size. A fit `f` predicts `link.response(centre + unit·f)`.

    Attributes
    ----------
    constant : ndarray
        The best constant `f`, which has the shape of one prediction.
    factor : float
        Times `loss`, it is the user's loss; NaN where the two are not proportional.
    least : ndarray or None
        What has been taken from each row's loss, before that.
    """

    y: Array
    loss: "Loss"
    link: "Loss"
    constant: Array
    centre: Array
    unit: Array
    factor: float = np.nan
    least: Array | None = None


class Loss(ABC):
    """A loss of your own: subclass this with `value`, `gradient` and `curvature`.

    It must be convex, smooth, and finite for every prediction. Its link, unit and starting
    constant are then found numerically, and may be overridden.

    Attributes
    ----------
    quadratic : bool, default False
        The curvature is constant.
    of_residual : bool, default False
        It depends on `prediction - y` alone.
    needs_targets : bool, default True
    takes_labels : bool, default False
        `y` holds class numbers, and a prediction has one entry for each class.
    non_negative : bool, default False
        The loss itself then bounds the gap.

    Examples
    --------
    >>> class LogCosh(ds.Loss):
    ...     def value(self, y, prediction):
    ...         return np.logaddexp(prediction - y, y - prediction) - np.log(2)
    ...     def gradient(self, y, prediction):
    ...         return np.tanh(prediction - y)
    ...     def curvature(self, y, prediction):
    ...         return 1 - np.tanh(prediction - y) ** 2
    >>> print(LogCosh().start(np.array([1.0, 2.0, 3.0]), np.ones(3), ()).round(6))
    2.0
    """

    name: ClassVar[str] = "custom"
    quadratic: ClassVar[bool] = False
    of_residual: ClassVar[bool] = False
    needs_targets: ClassVar[bool] = True
    takes_labels: ClassVar[bool] = False
    non_negative: ClassVar[bool] = False
    unit_slack: ClassVar[float] = 2.0  # how many times the typical error its width's unit may be
    score_name: ClassVar[str] = "D²"  # of the share of a constant's error that a model removes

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
        if self.takes_labels:
            if len(outputs) != 1:
                raise ValueError(f"the {self.name} loss needs one logit a class in each prediction")
            return checked_labels(y, outputs[0])
        y = unmasked(y, np.float64)
        if y.ndim == 0 or y.shape[1:] != outputs:
            raise ValueError(f"y has shape {y.shape}, but each prediction has shape {outputs}")
        refuse_rows(y, ~np.isfinite(y), "finite")
        return y

    def step_curvature(self, y: Array, prediction: Array) -> Array:
        """What a step of boosting divides by. A loss that is nearly flat in places raises it."""
        return self.curvature(y, prediction)

    # The link, the starting constant and the unit

    def response(self, prediction: Array) -> Array:
        """The prediction on the target's scale: probabilities from logits, rates from logs."""
        return prediction

    def complement(self, prediction: Array) -> Array:
        """`1 − response`, where that is the probability of one of two classes."""
        return 1 - self.response(prediction)

    @property
    def has_link(self) -> bool:
        return type(self).response is not Loss.response

    def link(self, values: Array) -> Array:
        """The prediction whose `response` is `values`, or nearest them if none is."""
        if not self.has_link:
            return values
        if self.takes_labels:
            logits = centred_logits(values)
            if not np.allclose(self.response(logits), values, atol=0.02):
                raise ValueError(f"{type(self).__name__}'s response is no softmax; define its link")
            return logits
        with np.errstate(all="ignore"):
            low, high = (self.response(np.full(values.shape, end)) for end in (-1e150, 1e150))
        if (high - low < 1e100).all():  # as for a probability
            edge = LEAST_PROBABILITY * (high - low)
            values = values.clip(low + edge, high - edge)
        values = np.where(values > low, values, low + LEAST_RATE)
        return find_root(lambda prediction: self.response(prediction) - values, values.shape)

    def start(self, y: Array, weights: Array, outputs: tuple[int, ...]) -> Array:
        """The best constant prediction, of shape `outputs`."""

        def slope(constant: Array) -> Array:
            gradient = self.gradient(y, np.full((len(y), *outputs), constant))
            return np.asarray((per_row(weights, gradient) * gradient).sum(axis=0))

        return find_root(slope, outputs)

    def unit(self, y: Array, weights: Array, outputs: tuple[int, ...]) -> Array:
        """How far the rows' own best predictions are spread; 1 where most are infinite."""
        some = slice(None, None, -(-len(y) // SAMPLE_ROWS))
        y, weights, far = y[some], weights[some], np.full((len(y[some]), *outputs), 1e150)
        with np.errstate(all="ignore"):
            infinite = (self.gradient(y, far) <= 0) | (self.gradient(y, -far) >= 0)
        finite = ~infinite.reshape(len(y), -1).any(axis=1)
        if 2 * finite.sum() < len(y):
            return np.ones(outputs)
        best = find_root(lambda prediction: self.gradient(y, prediction), far.shape)
        spread = typical_deviation(best[finite], weights[finite])
        return np.where(spread > 0, spread, 1.0)

    def standardise(
        self, y: Array, weights: Array, outputs: tuple[int, ...], nonlinear: bool
    ) -> Scaling | None:
        """The problem at unit size, if it has a closed form. `nonlinear` allows a warped target."""
        return None

    # The width of a robust loss

    @property
    def needs_unit(self) -> bool:
        """Whether it has a width that is still to be set from the data, by `in_unit`."""
        return False

    def in_unit(self, unit: float) -> "Loss":
        """This loss, with any unset width chosen for errors of about the size `unit`."""
        return self

    def with_width(self, y: Array, weights: Array) -> "Loss":
        """This loss, with any unset width chosen from the spread of `y`, before any fit."""
        return self

    def shifts(self, residuals: Array, weights: Array) -> list[Array]:
        """Constants that might be added to a fit that leaves these residuals out of fold."""
        return []

    # The error that is reported

    @property
    def error_name(self) -> str:
        return f"{type(self).__name__} loss"

    def errors(self, y: Array, answers: Array) -> Array:
        """The error of each row, or of each output, for `answers` on the target's scale."""
        return self.value(y, self.link(answers))

    def summarise(self, mean_error: float) -> float:
        """The mean of `errors` as it is reported."""
        return mean_error


def require_shapes(loss: Loss, y: Array, outputs: tuple[int, ...]) -> None:
    """Try a loss on a few rows, since a wrong shape would fail far from its cause, or broadcast."""
    y = y[: 1 + max((2, *outputs))]
    at = np.ones((len(y), *outputs))
    for method, wanted in (("value", (len(y),)), ("gradient", at.shape), ("curvature", at.shape)):
        call = f"{type(loss).__name__}.{method}, given y {y.shape} and a prediction {at.shape},"
        try:
            with np.errstate(all="ignore"):
                shape = np.shape(getattr(loss, method)(y, at))
        except (IndexError, ValueError) as error:
            raise ValueError(f"{call} failed: {error}") from error
        if shape != wanted:
            raise ValueError(f"{call} must return shape {wanted}, not {shape}")


@dataclass(frozen=True, eq=False)
class Wrapper(Loss):
    """A loss that is another, but for what a subclass overrides."""

    loss: Loss

    def value(self, y: Array, prediction: Array) -> Array:
        return self.loss.value(y, prediction)

    def gradient(self, y: Array, prediction: Array) -> Array:
        return self.loss.gradient(y, prediction)

    def curvature(self, y: Array, prediction: Array) -> Array:
        return self.loss.curvature(y, prediction)

    def root_hessian_times(self, y: Array, prediction: Array, block: Array) -> Array:
        return self.loss.root_hessian_times(y, prediction, block)


LOSSES: dict[str, type[Loss]] = {}
LossClass = TypeVar("LossClass", bound=type[Loss])


def register(cls: LossClass) -> LossClass:
    LOSSES[cls.name] = cls
    return stored(f"loss/{cls.name}")(cls)


def as_loss(loss: str | Loss) -> Loss:
    """The loss itself, or the one of that name with its default settings."""
    if isinstance(loss, Loss):
        return loss
    if not isinstance(loss, str) or loss not in LOSSES:
        raise ValueError(f"unknown loss {loss!r}; give a Loss or one of {', '.join(LOSSES)}")
    return LOSSES[loss]()
