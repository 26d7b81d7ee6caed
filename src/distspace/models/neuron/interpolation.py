"""Fast prediction: all the smooth ridges along one direction add up to one function of `ω·x̃`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from distspace.support.arrays import Array, blocks
from distspace.support.compiled import kernel
from distspace.support.threads import thread_map

# Degree 7 on pieces a quarter of a Gaussian's scale wide is exact to 1e-13 of that scale.
TERMS, PIECES_PER_SCALE = 8, 4
FARTHEST = 32.0  # where scaled inputs are cut off
_STRIP = 256  # rows that the kernel scales at a time
_NODES = np.cos(np.pi * (np.arange(TERMS) + 0.5) / TERMS) / 2
_TO_COEFFICIENTS = np.linalg.inv(np.vander(_NODES))


@dataclass(frozen=True, eq=False)
class RidgeTable:
    """Piecewise polynomials, one for each direction, which continue as straight lines."""

    planes: Array  # (directions, d + 1), giving a row's place in units of pieces
    starts: Array  # where each direction's pieces begin in `coefficients`, then their total
    coefficients: Array  # (outputs, pieces, TERMS), highest power first
    scaling: Array  # (2, d), the centre and the radius in `x̃ = (x − centre)/radius`
    level: Array  # (outputs,), a constant

    @classmethod
    def of(
        cls,
        directions: Array,
        spans: Sequence[tuple[float, float, int]],
        profile: Callable[[int, Array], Array],
        scaling: Array,
        level: Array,
    ) -> Self:
        """Interpolate `profile(j, z)`, (len(z), outputs), which is linear outside `spans[j]`."""
        planes, parts = [], []
        for j, (low, high, pieces) in enumerate(spans):
            width = (high - low) / pieces
            z = low + width * (np.arange(-1, pieces + 1)[:, None] + 0.5 + _NODES)
            values = profile(j, z.ravel()).T.reshape(-1, pieces + 2, TERMS)
            middle = values.mean(axis=2, keepdims=True)
            coefficients = (values - middle) @ _TO_COEFFICIENTS.T
            coefficients[..., -1:] += middle
            coefficients[:, [0, -1], :-2] = 0
            parts.append(coefficients)
            planes.append(np.append(directions[j], width - low) / width)
        starts = np.cumsum([0, *(part.shape[1] for part in parts)])
        return cls(np.array(planes), starts, np.concatenate(parts, axis=1), scaling, level)

    def __call__(self, X: Array) -> Array:
        """`level` plus the sum over directions, of shape (N, outputs)."""
        result = np.full((len(X), len(self.level)), self.level)
        pieces = self.planes, self.starts, self.coefficients

        def fill(rows: slice) -> None:
            part = np.require(X[rows], requirements=["C", "W"])  # one array type to compile for
            scratch = np.empty((X.shape[1] + 1, _STRIP))
            _add_pieces(part, self.scaling, *pieces, scratch, result[rows])

        parts = list(blocks(len(X), len(self.planes) + X.shape[1], 1 << 18))
        if len(parts) == 1:  # setting up threads would cost as much as the work
            fill(parts[0])
        else:
            thread_map(fill, parts)
        return result


@kernel
def _add_pieces(
    X: Array,
    scaling: Array,
    planes: Array,
    starts: Array,
    coefficients: Array,
    scratch: Array,
    out: Array,
) -> None:
    inputs, places = X.shape[1], scratch[-1]
    for first in range(0, len(X), _STRIP):
        strip, sums = X[first : first + _STRIP], out[first : first + _STRIP]
        for axis in range(inputs):
            standard, centre, radius = scratch[axis], scaling[0, axis], scaling[1, axis]
            for i in range(len(strip)):
                standard[i] = min(max((strip[i, axis] - centre) / radius, -FARTHEST), FARTHEST)
        for j in range(len(planes)):
            for i in range(len(strip)):
                places[i] = planes[j, inputs]
            for axis in range(inputs):
                standard, slope = scratch[axis], planes[j, axis]
                for i in range(len(strip)):
                    places[i] += slope * standard[i]
            for output in range(len(coefficients)):
                own = coefficients[output, starts[j] : starts[j + 1]]
                last = len(own) - 1.0
                for i in range(len(strip)):
                    piece = np.uint32(min(places[i], last) if places[i] > 0 else 0.0)
                    t, value = places[i] - piece - 0.5, own[piece, 0]
                    for power in range(1, TERMS):
                        value = value * t + own[piece, power]
                    sums[i, output] += value
