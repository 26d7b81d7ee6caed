"""The distribution of one output for each row, from its histograms.

    F(y) = calibration(Σ_z α·F_z((y − centre)/scale) + Σ_y α·F_y(y))

It is then stretched about its median, held within the target's range, and perhaps rounded.
Mass beyond an end of that range is a point mass there. If no target lay on that end, it is drawn
in between the end `b` and the nearest target `m` instead: `y → b + (m − b)²/(2m − b − y)`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from distspace.models.neighbours.components import Bins
from distspace.predictive.calibration import Calibration
from distspace.predictive.knots import interpolate, pool
from distspace.support.arrays import Array, blocks
from distspace.support.threads import thread_map

BLOCK_ROWS = 512
BY_ROW = ("centre", "scale", "stretch", "multiple")
Knots = tuple[Array, Array]


@dataclass(frozen=True, eq=False)
class Marginal:
    """Each method takes points of shape (N, k), and gives that shape.

    Attributes
    ----------
    histograms : list of (Bins, ndarray)
        At most one that is relative, and one that is not. Together, a row's add up to one.
    stretch : ndarray of shape (N,)
        The factor on each row's distance from its median.
    multiple : ndarray of shape (N,)
        The factor on each row's exposure. It multiplies the centre, and the spread by itself or
        its root, whichever is larger: either way a mass at zero stays there.
    bounds, extremes : ndarray of shape (2,)
        The target's range, and its least and greatest value in training.
    whole : bool
        The target is a whole number, and the histograms are of what rounds to it.
    """

    centre: Array
    scale: Array
    histograms: list[tuple[Bins, Array]]
    calibration: Calibration
    stretch: Array
    multiple: Array
    bounds: Array
    extremes: Array
    whole: bool
    n_jobs: int | None = 1

    @staticmethod
    def join(parts: Sequence["Marginal"], n_jobs: int | None) -> "Marginal":
        """The rows of each part in turn. They must come from one model."""
        rows: Any = {name: np.concatenate([getattr(own, name) for own in parts]) for name in BY_ROW}
        histograms = [
            (own[0][0], np.concatenate([values for _, values in own]))
            for own in zip(*(part.histograms for part in parts), strict=True)
        ]
        return replace(parts[0], histograms=histograms, n_jobs=n_jobs, **rows)

    def take(self, rows: Array | slice) -> Self:
        histograms = [(bins, values[rows]) for bins, values in self.histograms]
        own: Any = {name: getattr(self, name)[rows] for name in BY_ROW}
        return replace(self, histograms=histograms, **own)

    def _knots(self) -> Knots:
        centre, none = self.centre[:, None], np.zeros((len(self.centre), 1))
        relative, fixed = (centre, none), (np.zeros(0), none)
        for bins, values in self.histograms:
            if bins.relative:
                relative = centre + self.scale[:, None] * bins.edges, bins.cumulate(values)
            else:
                fixed = bins.edges, bins.cumulate(values)
        places, sums = pool(*relative, *fixed)
        if (self.stretch != 1).any():
            median = interpolate(sums, places, none + 0.5, False)[0]
            stretched = median + self.stretch[:, None] * (places - median)
            places = np.where(self.stretch[:, None] == 1, places, stretched)
        if ((k := self.multiple[:, None]) != 1).any():
            multiplied = np.where(k > 1, k * places, k * centre + np.sqrt(k) * (places - centre))
            places = np.where(k == 1, places, multiplied)
        for end, nearest in zip(self.bounds, self.extremes, strict=True):
            if 0 < abs(room := nearest - end) < 1e300:
                beyond = np.maximum((nearest - places) / room, 0)
                places = np.where(beyond > 0, end + room / (1 + beyond), places)
        return places, sums

    def _by_block(self, answer: Callable[[Knots, Array], Array], points: Array) -> Array:
        def of_block(rows: slice) -> Array:
            return answer(self.take(rows)._knots(), np.array(points[rows], np.float64, order="C"))

        spans = blocks(len(self.centre), 1, BLOCK_ROWS)
        return np.concatenate(thread_map(of_block, spans, self.n_jobs))

    def ppf(self, levels: Array) -> Array:
        def answer(knots: Knots, levels: Array) -> Array:
            values = interpolate(knots[1], knots[0], self.calibration.to_raw(levels), False)[0]
            return (np.ceil(values - 0.5) + 0.0 if self.whole else values).clip(*self.bounds)

        return self._by_block(answer, levels)

    def quantiles(self, levels: Any) -> Array:
        """At the same `levels` in every row."""
        return self.ppf(np.broadcast_to(levels, (len(self.centre), len(levels))))

    def _below(self, knots: Knots, y: Array, inclusive: bool) -> Array:
        """`P(Y ≤ y)`, or `P(Y < y)`."""
        points = y if not self.whole else np.floor(y) + 0.5 if inclusive else np.ceil(y) - 0.5
        share = self.calibration.from_raw(interpolate(*knots, points, inclusive)[0])
        low, high = self.bounds
        none, every = (y < low, y >= high) if inclusive else (y <= low, y > high)
        return np.select([np.isnan(y), none, every], [np.nan, 0.0, 1.0], share)

    def cdf(self, y: Array, inclusive: bool = True) -> Array:
        return self._by_block(lambda knots, y: self._below(knots, y, inclusive), y)

    def logpdf(self, y: Array) -> Array:
        """Of the probability where `y` has any, and otherwise of the density."""

        def answer(knots: Knots, y: Array) -> Array:
            mass = self._below(knots, y, True) - self._below(knots, y, False)
            raw, slope = interpolate(*knots, y, True)
            inside = (self.bounds[0] <= y) & (y <= self.bounds[1]) & (not self.whole)
            density = np.where(inside, slope * self.calibration.slope(raw), 0.0)
            with np.errstate(divide="ignore"):
                return np.asarray(np.log(np.where(mass <= 1e-14 * (not self.whole), density, mass)))

        return self._by_block(answer, y)
