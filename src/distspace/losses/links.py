"""From a mixture's mean to a prediction, for a target with far values or with plain bounds."""

from dataclasses import dataclass

import numpy as np

from distspace.losses.base import Loss, Wrapper
from distspace.support.arrays import Array, require_array
from distspace.support.stored import stored

# In typical deviations of the target:
FAR = 12.0  # from the median
MARGIN = 2.0  # by which a prediction may pass the targets near it, and stay near them
LONGEST = 0.5  # that a stretch between two far knots may be, once it is compressed
ANCHORS = 7  # quantiles of the far targets
PILE_SHARE, PILE_ROWS = 0.05, 5  # at a target's least or greatest value, to make it a bound
UNBOUNDED = np.finfo(np.float64).max  # a model file holds no infinity


@stored("table/tail")
@dataclass(frozen=True, eq=False)
class Tail:
    """The far targets on one side of one output, compressed so that a fit can reach them.

    A robust loss has a bounded gradient, so a fit moves about one typical deviation a step. This
    map is increasing, so it keeps every quantile. It is linear between its knots, and the identity
    short of the first. Knots are in the target's units, times `side`.
    """

    output: int
    side: int  # 1 for the upper tail, −1 for the lower
    knots: Array
    images: Array

    def __post_init__(self) -> None:
        require_array("knots", self.knots, np.float64, (None,))
        require_array("images", self.images, np.float64, self.knots.shape)
        if self.side not in (-1, 1) or type(self.output) is not int or not len(self.knots):
            raise ValueError("a tail needs an output, a side and knots")

    def compress(self, y: Array) -> Array:
        return self._interpolate(y, self.knots, self.images)

    def expand(self, images: Array) -> Array:
        return self._interpolate(images, self.images, self.knots)

    def _interpolate(self, values: Array, knots: Array, images: Array) -> Array:
        result = np.array(values, np.float64).reshape(len(values), -1)
        own = self.side * result[:, self.output]
        mapped = np.interp(own, knots, images) + np.maximum(own - knots[-1], 0)
        result[:, self.output] = self.side * np.where(own > knots[0], mapped, own)
        return result.reshape(values.shape)


def far_tails(y: Array, medians: Array, units: Array) -> tuple[Tail, ...]:
    """A `Tail` for each side of each output on which `y` has far values."""
    tails = []
    for output, column in enumerate(y.reshape(len(y), -1).T):
        median, unit = medians.flat[output], units.flat[output] or 1.0
        for side in (-1, 1):
            distances = side * (column - median) / unit
            if distances.max() > FAR:
                both = (side * median + unit * knots for knots in _knots(np.sort(distances)))
                tails.append(Tail(output, side, *both))
    return tuple(tails)


def _knots(distances: Array) -> tuple[Array, Array]:
    """Knots around the far values' quantiles and the edges of their clusters, and their images."""
    far, first = distances[distances > FAR], distances[distances <= FAR][-1] + MARGIN
    gaps = np.flatnonzero(far[1:] > 1.5 * far[:-1])
    places = np.r_[np.linspace(0, len(far) - 1, ANCHORS).astype(int), gaps, gaps + 1]
    anchors = far[np.unique(places)]
    spacing = np.diff(anchors, prepend=-np.inf, append=2 * anchors[-1])
    reach = np.maximum(np.minimum(spacing[:-1], spacing[1:]) / 3, MARGIN)
    knots = np.unique(np.r_[first, anchors - reach, anchors, anchors + reach].clip(min=first))
    return knots, first + np.r_[0, np.minimum(np.diff(knots), LONGEST).cumsum()]


def plain_bounds(y: Array, weights: Array) -> Array:
    """The least and greatest value of each output where rows pile up at it, as zeros do."""
    bounds = []
    for end, unbounded in ((y.min(axis=0), -UNBOUNDED), (y.max(axis=0), UNBOUNDED)):
        at_end = y == end
        share = np.average(at_end, axis=0, weights=weights)
        piled = (share >= PILE_SHARE) & (at_end.sum(axis=0) >= PILE_ROWS)
        bounds.append(np.where(piled, end, unbounded))
    return np.array(bounds)


@stored("table/linked-loss")
@dataclass(frozen=True, eq=False)
class Linked(Wrapper):
    """A loss whose response expands the `tails`, and then keeps within the `bounds`."""

    bounds: Array  # lower and upper, each with the shape of one prediction
    tails: tuple[Tail, ...] = ()

    def __post_init__(self) -> None:
        require_array("bounds", self.bounds, np.float64, (2, *np.shape(self.bounds)[1:2]))
        outputs = range(self.bounds[0].size)
        known = all(isinstance(tail, Tail) and tail.output in outputs for tail in self.tails)
        if not (known and isinstance(self.loss, Loss)):
            raise ValueError("a linked loss needs a loss, and tails of its outputs")

    def compress(self, y: Array) -> Array:
        for tail in self.tails:
            y = tail.compress(y)
        return y

    def link(self, values: Array) -> Array:
        return self.loss.link(self.compress(values))

    def response(self, prediction: Array) -> Array:
        prediction = self.loss.response(prediction)
        for tail in self.tails:
            prediction = tail.expand(prediction)
        return np.asarray(prediction.clip(*self.bounds))
