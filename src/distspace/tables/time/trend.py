"""A trend for each series, about which the models predict.

    f(x) = level(t) + scale(t)·(g(x) + constant)

`g` is the models' mean, and everything is in the standardised target's terms. The trend's curve `b`
is straight between knots, and beyond the last. An additive trend has `level = b` and `scale = 1`.
A multiplicative one has `scale = exp(b)`, and the level is that many times the target's mean.
"""

from dataclasses import dataclass

import numpy as np

from distspace.fitting.repeats import row_keys
from distspace.support.arrays import Array, require_array, require_indices
from distspace.support.stored import stored


@stored("table/series")
@dataclass(frozen=True, eq=False)
class Series:
    """The `columns` that tell series apart, and their values in each: (columns, series)."""

    columns: Array
    values: Array

    def __post_init__(self) -> None:
        require_array("columns", self.columns, np.int64, (None,))
        require_array("values", self.values, np.float64, (len(self.columns), None))

    def __len__(self) -> int:
        return int(self.values.shape[1])

    def number(self, values: Array) -> Array:
        """Each row's series; −1 for a new one."""
        numbers = np.full(values.shape[1], -1)
        if len(self):
            known, keys = (
                row_keys(own, own.shape[1]) for own in (self.values, values[self.columns])
            )
            order = np.argsort(known)
            places = order[np.searchsorted(known[order], keys).clip(max=len(self) - 1)]
            numbers = np.where(known[places] == keys, places, -1)
        return numbers


def between_knots(knots: Array, times: Array) -> tuple[Array, Array]:
    """The knot before each time, and how far the time is on its way to the next."""
    places = np.interp(times, knots, np.arange(len(knots)))
    before = places.astype(np.intp).clip(max=len(knots) - 2)
    return before, places - before


@stored("table/trend")
@dataclass(frozen=True, eq=False)
class Trend:
    """The trend of each series along the `column` of time.

    Attributes
    ----------
    curves : ndarray of shape (series + 1, knots + 1, outputs)
        `b` at each knot, and then its rise over a further span as long as the knots'. The last
        curve is the common one, which a new series follows.
    centre, unit, constant : ndarray of shape (outputs,)
        A prediction is `centre + unit·f`.
    """

    column: int
    series: Series
    knots: Array
    curves: Array
    multiplicative: bool
    centre: Array
    unit: Array
    constant: Array

    def __post_init__(self) -> None:
        require_array("knots", self.knots, np.float64, (None,))
        require_indices("the number of knots", np.array(len(self.knots)), 1000, 2)
        shape = len(self.series) + 1, len(self.knots) + 1, None
        require_array("curves", self.curves, np.float64, shape)
        for name in ("centre", "unit", "constant"):
            require_array(name, getattr(self, name), np.float64, self.curves.shape[2:])

    def curve(self, times: Array, series: Array) -> Array:
        """`b`, (N, outputs). A missing time is taken for the last."""
        first, last = self.knots[[0, -1]]
        times = np.where(np.isnan(times), last, times)
        before, part = between_knots(self.knots, times)
        low, high = self.curves[series, before], self.curves[series, before + 1]
        rise = self.curves[series, -1] * (np.maximum(times - last, 0) / (last - first))[:, None]
        if self.multiplicative:  # growth compounds until it has made a factor of e, and no further
            rise = np.where(rise > 1, 1 + np.log(np.maximum(rise, 1)), rise)
        return np.asarray(low + part[:, None] * (high - low) + rise)

    def level_and_scale(self, curve: Array) -> tuple[Array, Array]:
        """`f = level + scale·g`, where the trend's curve is `curve`."""
        if not self.multiplicative:
            return curve + self.constant, np.ones_like(curve)
        scale = np.exp(curve.clip(-30, 30))
        return (scale - 1) * (self.centre / self.unit) + scale * self.constant, scale

    def restore(self, mean: Array, values: Array) -> Array:
        """The prediction of a table's `values`, from the mixture's `mean`, `centre + unit·g`."""
        curve = self.curve(values[self.column], self.series.number(values))
        level, scale = self.level_and_scale(curve)
        about = mean.reshape(curve.shape) - self.centre
        return np.asarray(self.centre + self.unit * level + scale * about).reshape(mean.shape)
