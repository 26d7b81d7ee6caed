"""Any loss at unit size, so that models with fixed step sizes and penalties can use it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from distspace.losses.base import Loss, Scaling, Wrapper, require_shapes
from distspace.losses.numerics import find_root
from distspace.support.arrays import Array

MOST_CURVATURE = 20.0  # of one row, over the typical; a kink would hold its leaf still


@dataclass(frozen=True, eq=False)
class Rescaled(Wrapper):
    """`loss(y, centre + scale·f) / factor`, as a function of `f`."""

    centre: Array
    scale: Array
    factor: float
    robust: bool  # of the residual alone, and not quadratic: it may be flat far from the target

    @property
    def quadratic(self) -> bool:  # type: ignore[override]
        return self.loss.quadratic

    def checked_targets(self, y: Array, outputs: tuple[int, ...]) -> Array:
        return self.loss.checked_targets(y, outputs)

    def value(self, y: Array, prediction: Array) -> Array:
        return self.loss.value(y, self.centre + self.scale * prediction) / self.factor

    def gradient(self, y: Array, prediction: Array) -> Array:
        gradient = self.loss.gradient(y, self.centre + self.scale * prediction)
        return np.asarray(gradient * (self.scale / self.factor))

    def curvature(self, y: Array, prediction: Array) -> Array:
        curvature = self.loss.curvature(y, self.centre + self.scale * prediction)
        return np.asarray(curvature * (self.scale**2 / self.factor))

    def root_hessian_times(self, y: Array, prediction: Array, block: Array) -> Array:
        at = self.centre + self.scale * prediction
        return self.loss.root_hessian_times(y, at, block * (self.scale / self.factor**0.5))

    def step_curvature(self, y: Array, prediction: Array) -> Array:
        curvature = self.curvature(y, prediction)
        if not self.robust:
            return curvature
        least = max(curvature.mean(), 1.0)
        return np.asarray(curvature.clip(least, max(least, MOST_CURVATURE)))


@dataclass(frozen=True, eq=False)
class Excess(Wrapper):
    """The loss above the least that each row could have. Its targets are the numbers of the rows.

    Penalties and tolerances are shares of the loss, so a constant in its formula must not count.
    """

    y: Array
    least: Array

    def checked_targets(self, y: Array, outputs: tuple[int, ...]) -> Array:
        return y

    def value(self, y: Array, prediction: Array) -> Array:
        return np.asarray(self.loss.value(self.y[y], prediction) - self.least[y])

    def gradient(self, y: Array, prediction: Array) -> Array:
        return self.loss.gradient(self.y[y], prediction)

    def curvature(self, y: Array, prediction: Array) -> Array:
        return self.loss.curvature(self.y[y], prediction)

    def step_curvature(self, y: Array, prediction: Array) -> Array:
        return self.loss.step_curvature(self.y[y], prediction)

    def root_hessian_times(self, y: Array, prediction: Array, block: Array) -> Array:
        return self.loss.root_hessian_times(self.y[y], prediction, block)


@dataclass(frozen=True, eq=False)
class Offset(Wrapper):
    """`loss(y, level + scale·f)`, with a level and a scale for each row. Targets number rows."""

    y: Array
    level: Array
    scale: Array

    @classmethod
    def of(cls, scaling: Scaling, level: Array, scale: Array) -> Scaling:
        loss = cls(scaling.loss, scaling.y, level.astype(np.float32), scale.astype(np.float32))
        return replace(scaling, y=np.arange(len(level)), loss=loss)

    @cached_property
    def quadratic(self) -> bool:  # type: ignore[override]
        return self.loss.quadratic and not np.ptp(self.scale)

    def checked_targets(self, y: Array, outputs: tuple[int, ...]) -> Array:
        return y

    def restore(self, rows: Array, prediction: Array) -> Array:
        return np.asarray(self.level[rows] + self.scale[rows] * prediction)

    def value(self, y: Array, prediction: Array) -> Array:
        return self.loss.value(self.y[y], self.restore(y, prediction))

    def gradient(self, y: Array, prediction: Array) -> Array:
        return np.asarray(
            self.scale[y] * self.loss.gradient(self.y[y], self.restore(y, prediction))
        )

    def curvature(self, y: Array, prediction: Array) -> Array:
        at = self.restore(y, prediction)
        return np.asarray(self.scale[y] ** 2 * self.loss.curvature(self.y[y], at))

    def step_curvature(self, y: Array, prediction: Array) -> Array:
        at = self.restore(y, prediction)
        return np.asarray(self.scale[y] ** 2 * self.loss.step_curvature(self.y[y], at))

    def root_hessian_times(self, y: Array, prediction: Array, block: Array) -> Array:
        at = self.restore(y, prediction)
        return self.loss.root_hessian_times(self.y[y], at, block * self.scale[y][:, None])


def from_zero(scaling: Scaling) -> Scaling:
    """The same problem, with a loss that a perfect prediction brings to zero."""
    y, loss = scaling.y, scaling.loss
    if scaling.link.non_negative or not loss.needs_targets or scaling.link.takes_labels:
        return scaling
    best = find_root(lambda f: loss.gradient(y, f), (len(y), *scaling.constant.shape))
    with np.errstate(all="ignore"):
        least = np.nan_to_num(loss.value(y, best), posinf=0, neginf=0)
    return replace(scaling, y=np.arange(len(y)), loss=Excess(loss, y, least), least=least)


def rescale(
    loss: Loss, y: Array, weights: Array, outputs: tuple[int, ...], like: Scaling | None = None
) -> Scaling:
    """The same problem, with its best constant at zero and a typical curvature of one.

    With `like`, it has the centre and the unit of that.
    """
    require_shapes(loss, y, outputs)
    centre = like.centre if like else loss.start(y, weights, outputs)
    unit = like.unit if like else loss.unit(y, weights, outputs)
    unit, at = np.where(unit > 0, unit, 1.0), np.full((len(y), *outputs), centre)
    step = unit * np.resize([1, -1], outputs)  # softmax would not notice a step of every output
    rise = (loss.gradient(y, at + step) - loss.gradient(y, at - step)) * step / 2
    factor = float(np.average(rise, axis=0, weights=weights).mean())
    if not 0 < factor < np.inf:
        raise ValueError(
            f"the gradient of the {loss.error_name} must be finite and rise with the prediction; "
            "check that it is convex, and that gradient is the derivative of value"
        )
    with np.errstate(all="ignore"):
        robust = not loss.quadratic and y.shape == at.shape
        robust = robust and np.allclose(loss.value(y + unit, at + unit), loss.value(y, at), atol=0)
    rescaled = Rescaled(loss, centre, unit, factor, robust)
    zero = np.zeros(outputs, np.float32)
    return from_zero(Scaling(y, rescaled, loss, zero, centre, unit, factor))
