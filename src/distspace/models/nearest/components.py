"""A neighbour, drawn at random, whose mean is the weighted average of the nearest rows' values.

    E u_w(x) = gain·Σ p_j·value_j,   p_j ∝ mass_j·(exp(−sharpness·d_j) − exp(−sharpness·d_last))

`d_j = ‖Mx − c_j‖`. The last of the nearest rows has no weight, so the mean is continuous.
"""

from dataclasses import dataclass, replace

import numpy as np

from distspace.models.tabular.components import FeatureComponents
from distspace.support.arrays import Array, blocks, require_array
from distspace.support.compiled import kernel
from distspace.support.products import multiply, padded
from distspace.support.stored import stored

NEAREST = 32
f32 = np.float32


@stored("table/nearest-rows")
@dataclass(frozen=True, eq=False)
class NearestRows(FeatureComponents):
    """One component for each sharpness and gain. A draw is `[sharpness, gain, a uniform]`."""

    metric: Array  # M, (dimensions, width)
    centres: Array  # (dimensions, rows)
    masses: Array
    values: Array  # (rows, outputs)
    sharpness: Array
    gains: Array

    def __post_init__(self) -> None:
        require_array("metric", self.metric, f32, (None, None))
        require_array("centres", self.centres, f32, (len(self.metric), None))
        require_array("masses", self.masses, f32, self.centres.shape[1:])
        require_array("values", self.values, f32, (len(self.masses), None))
        require_array("sharpness", self.sharpness, np.float64, (None,))
        require_array("gains", self.gains, np.float64, self.sharpness.shape)
        if not len(self.masses):
            raise ValueError("neighbours need rows")

    @property
    def width(self) -> int:
        return int(self.metric.shape[1])

    @property
    def outputs(self) -> int:
        return int(self.values.shape[1])

    def __len__(self) -> int:
        return len(self.gains)

    def take(self, indices: Array) -> "NearestRows":
        return replace(self, sharpness=self.sharpness[indices], gains=self.gains[indices])

    def find(self, features: Array) -> tuple[Array, Array]:
        """Each row's nearest rows, and their distances, in order."""
        wide = padded(features)
        points = np.empty((len(self.metric), wide.shape[1]), f32)
        multiply(self.metric, wide, points)
        count = min(NEAREST, len(self.masses))
        return _nearest(np.ascontiguousarray(points.T[: features.shape[1]]), self.centres, count)

    def chances(self, rows: Array, distances: Array, sharpness: float) -> Array:
        heights = np.exp(f32(sharpness) * (distances[:, :1] - distances))
        heights = (heights - heights[:, -1:] + f32(1e-6)) * self.masses[rows]
        return np.asarray(heights / heights.sum(axis=1, keepdims=True))

    def average(self, rows: Array, chances: Array) -> Array:
        """Of the `rows`' values, (outputs, N)."""
        spans = blocks(len(rows), NEAREST * self.outputs)
        parts = [(chances[span, :, None] * self.values[rows[span]]).sum(axis=1) for span in spans]
        return np.ascontiguousarray(np.vstack(parts).T, f32)

    def scores(self, weights: Array, features: Array) -> Array:
        found, terms = self.find(features), zip(weights * self.gains, self.sharpness, strict=True)
        chances = np.sum([size * self.chances(*found, own) for size, own in terms], axis=0)
        return self.average(found[0], chances)

    def sample(self, indices: Array, rng: np.random.Generator) -> Array:
        return np.column_stack(
            [self.sharpness[indices], self.gains[indices], rng.random(len(indices))]
        )

    def evaluate(self, draws: Array, X: Array) -> Array:
        (rows, distances), columns = self.find(X.T), []
        for sharpness, gain, level in draws:
            passed = self.chances(rows, distances, sharpness).cumsum(axis=1)[:, :-1] <= level
            columns.append(gain * self.values[rows[np.arange(len(X)), passed.sum(axis=1)]])
        return np.stack(columns, axis=1)


@kernel
def _nearest(points: Array, centres: Array, count: int) -> tuple[Array, Array]:
    rows, squares = (
        np.zeros((len(points), count), np.int32),
        np.full((len(points), count), np.inf, f32),
    )
    run = np.empty(512, f32)
    for start in range(0, centres.shape[1], len(run)):  # so that these centres stay in the cache
        size = min(len(run), centres.shape[1] - start)
        for i in range(len(points)):
            own, found, last = squares[i], rows[i], squares[i, count - 1]
            for j in range(size):
                run[j] = 0
            for k in range(len(centres)):
                x, others = points[i, k], centres[k, start:]
                for j in range(size):
                    run[j] += (x - others[j]) * (x - others[j])
            for j in range(size):
                if run[j] < last:
                    place = count - 1
                    while place and own[place - 1] > run[j]:
                        own[place], found[place] = own[place - 1], found[place - 1]
                        place -= 1
                    own[place], found[place] = run[j], start + j
                    last = own[count - 1]
    return rows, np.sqrt(squares)
