"""Cosines with Student-t frequencies, whose mean is a Matérn-3/2 bump.

u_w(x) = a·cos(ω·(Mx − c)),   ω = z/√χ²₃   ⇒   E u_w(x) = a·(1 + r)·exp(−r),   r = ‖Mx − c‖
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from distspace.models.tabular.bumps import cosines
from distspace.models.tabular.components import FeatureComponents
from distspace.support.arrays import Array, require_array
from distspace.support.compiled import kernel
from distspace.support.elementary import decay
from distspace.support.lanes import load, splat, store
from distspace.support.products import LANES, copy_lanes, multiply
from distspace.support.stored import stored

f32 = np.float32


@stored("table/radial-bumps")
@dataclass(frozen=True, eq=False)
class RadialBumps(FeatureComponents):
    """One component a centre. A draw is `[a, c, ω]`, flat."""

    metric: Array  # M, (dimensions, width)
    centres: Array  # (bumps, dimensions)
    amplitudes: Array  # (bumps, outputs)

    def __post_init__(self) -> None:
        require_array("metric", self.metric, f32, (None, None))
        require_array("centres", self.centres, f32, (None, len(self.metric)))
        require_array("amplitudes", self.amplitudes, f32, (len(self.centres), None))

    @property
    def width(self) -> int:
        return int(self.metric.shape[1])

    @property
    def outputs(self) -> int:
        return int(self.amplitudes.shape[1])

    def __len__(self) -> int:
        return len(self.centres)

    def take(self, indices: Array) -> "RadialBumps":
        return replace(self, centres=self.centres[indices], amplitudes=self.amplitudes[indices])

    @cached_property
    def _lifted_centres(self) -> Array:
        return lift_centres(self.centres)

    def scores(self, weights: Array, features: Array) -> Array:
        amplitudes = np.multiply(self.amplitudes.T, weights, dtype=f32, order="C")
        return _bump_scores(self.metric, self._lifted_centres, amplitudes, features)

    def sample(self, indices: Array, rng: np.random.Generator) -> Array:
        normal = rng.standard_normal((len(indices), len(self.metric)))
        frequencies = normal / np.sqrt(rng.chisquare(3, (len(indices), 1)))
        return np.hstack([self.amplitudes[indices], self.centres[indices], frequencies])

    def evaluate(self, draws: Array, X: Array) -> Array:
        return cosines(draws, X @ self.metric.T, self.outputs)


# ‖p − c‖² = (−2c, ‖c‖², 1)·(p, 1, ‖p‖²), so that one matrix product gives every distance.
def lift_centres(centres: Array) -> Array:
    lifted = np.column_stack([-2 * centres, (centres**2).sum(axis=1), np.ones(len(centres), f32)])
    return np.ascontiguousarray(lifted)


def lift_points(points: Array) -> Array:
    return np.vstack([points, np.ones(points.shape[1], f32), (points**2).sum(axis=0)])


def bumps(squares: Array, rise: float = 1.0) -> Array:
    """Overwrite contiguous squared distances `r²` by `(1 + rise·r)·exp(−r)`."""
    _bump_of_squares(squares.reshape(-1), f32(rise))
    return squares


@kernel
def _bump_scores(metric: Array, lifted_centres: Array, amplitudes: Array, features: Array) -> Array:
    scores = np.empty((len(amplitudes), features.shape[1]), f32)
    block, points = np.empty((len(features), LANES), f32), np.empty((len(metric) + 2, LANES), f32)
    heights, sums = np.empty((len(lifted_centres), LANES), f32), np.empty((len(scores), LANES), f32)
    for start in range(0, features.shape[1], LANES):
        copy_lanes(features, start, block, 0)
        multiply(metric, block, points)
        square = splat(0, LANES)
        for k in range(len(metric)):
            square = square + load(points, k * LANES, LANES) * load(points, k * LANES, LANES)
        store(points, len(metric) * LANES, splat(1, LANES))
        store(points, (len(metric) + 1) * LANES, square)
        multiply(lifted_centres, points, heights)
        _bump_of_squares(heights.reshape(-1), f32(1))
        multiply(amplitudes, heights, sums)
        copy_lanes(sums, 0, scores, start)
    return scores


@kernel
def _bump_of_squares(values: Array, rise: np.float32) -> None:
    for i in range(len(values)):
        square = values[i] if values[i] < f32(900) else f32(900)
        r = np.sqrt(square if square > f32(0) else f32(0))
        values[i] = (f32(1) + rise * r) * decay(r)
