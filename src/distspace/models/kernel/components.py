"""Cosines whose mean is a smooth bump, or a product of cusps, at a training row.

    u_w(x) = a·cos(ω·(x − c)),   ω = scales[0]·z/√χ²₅  or  scales[1]·(independent Cauchy draws)
    E u_w(x) = a·(share·(1 + r + r²/3)·exp(−r) + (1 − share)·exp(−s))

with `r = ‖scales[0]·(x − c)‖₂` and `s = ‖scales[1]·(x − c)‖₁`.
"""

from dataclasses import dataclass, replace

import numpy as np

from distspace.models.tabular.bumps import cosines
from distspace.models.tabular.components import FeatureComponents
from distspace.support.arrays import Array, blocks, require_array, require_indices
from distspace.support.compiled import kernel
from distspace.support.elementary import decay
from distspace.support.stored import stored

f32 = np.float32


@stored("table/kernel-bumps")
@dataclass(frozen=True, eq=False)
class KernelBumps(FeatureComponents):
    """One component a centre, over the `used` ones of `inputs` features. A draw is `[a, c, ω]`."""

    inputs: int
    used: Array
    scales: Array  # (2, used)
    share: float
    centres: Array  # (used, bumps)
    amplitudes: Array  # (bumps, outputs)

    def __post_init__(self) -> None:
        require_array("used", self.used, np.int32, (None,))
        require_indices("used", self.used, self.inputs)
        require_array("scales", self.scales, f32, (2, len(self.used)))
        require_array("centres", self.centres, f32, (len(self.used), None))
        require_array("amplitudes", self.amplitudes, f32, (self.centres.shape[1], None))

    @property
    def width(self) -> int:
        return self.inputs

    @property
    def outputs(self) -> int:
        return int(self.amplitudes.shape[1])

    def __len__(self) -> int:
        return len(self.amplitudes)

    def take(self, indices: Array) -> "KernelBumps":
        centres = self.centres.take(indices, axis=1)
        return replace(self, centres=centres, amplitudes=self.amplitudes[indices])

    def heights(self, features: Array) -> Array:
        """Each unit bump at each row, (N, bumps)."""
        return _heights(features[self.used], self.centres, self.scales, f32(self.share))

    def scores(self, weights: Array, features: Array) -> Array:
        # Amplitudes of opposite signs nearly cancel, so they are summed in double precision.
        amplitudes = np.ascontiguousarray(self.amplitudes.T * weights)
        spans = blocks(features.shape[1], len(self), 1 << 18)
        return np.hstack([_sums(self.heights(features[:, rows]), amplitudes) for rows in spans])

    def sample(self, indices: Array, rng: np.random.Generator) -> Array:
        shape = len(indices), len(self.used)
        smooth = rng.standard_normal(shape) / np.sqrt(rng.chisquare(5, (shape[0], 1)))
        choices = self.scales[0] * smooth, self.scales[1] * rng.standard_cauchy(shape)
        frequencies = np.where(rng.random((shape[0], 1)) < self.share, *choices)
        return np.hstack([self.amplitudes[indices], self.centres.T[indices], frequencies])

    def evaluate(self, draws: Array, X: Array) -> Array:
        return cosines(draws, X[:, self.used], self.outputs)


@kernel
def _heights(points: Array, centres: Array, scales: Array, share: np.float32) -> Array:
    count = centres.shape[1]
    heights, squares, sums = (
        np.empty((points.shape[1], count), f32),
        np.zeros(count, f32),
        np.zeros(count, f32),
    )
    for row in range(len(heights)):
        for k in range(len(centres)):
            x, own, smooth, rough = points[k, row], centres[k], scales[0, k] ** 2, scales[1, k]
            for j in range(count):
                squares[j] += smooth * (x - own[j]) * (x - own[j])
                sums[j] += rough * abs(x - own[j])
        out = heights[row]
        for j in range(count):
            r = np.sqrt(squares[j])
            bump = (f32(1) + r + squares[j] * f32(1 / 3)) * decay(r)
            out[j] = share * bump + (f32(1) - share) * decay(sums[j])
            squares[j], sums[j] = 0, 0
    return heights


@kernel
def _sums(heights: Array, amplitudes: Array) -> Array:
    sums = np.empty((len(amplitudes), len(heights)), f32)
    for row in range(len(heights)):
        for output in range(len(amplitudes)):
            total = 0.0
            for j in range(heights.shape[1]):
                total += heights[row, j] * amplitudes[output, j]
            sums[output, row] = total
    return sums
