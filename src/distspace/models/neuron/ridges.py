"""The neuron's closed form: `E max(z − b, 0)` over an offset `b` under any named envelope."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Self

import numpy as np

from distspace.basis import Basis
from distspace.basis.basis import require_small_grid
from distspace.basis.envelopes import Envelope, Gaussian, as_envelope
from distspace.losses import LOSSES, Poisson
from distspace.models.base import Rows
from distspace.models.bounded.integrated import BasisComponents, distinct_rows
from distspace.models.neuron.table import FARTHEST, PIECES_PER_SCALE, TERMS, RidgeTable
from distspace.support.arrays import Array, blocks, require_array
from distspace.support.stored import stored
from distspace.support.threads import thread_map

TABLE_EVALUATIONS = 1 << 24


@stored("neuron-units")
@dataclass(frozen=True, eq=False)
class Units:
    """What makes a neuron's parameters free of units.

    Attributes:
        centre: (d,), the middle of each input's range.
        radius: (d,), half of each range.
        level: () or (outputs,), the prediction of a neuron that is off.
        size: The spread of the targets about `level`.
    """

    centre: Array
    radius: Array
    level: Array
    size: float

    def __post_init__(self) -> None:
        require_array("centre", self.centre, np.float64, (None,))
        require_array("radius", self.radius, np.float64, self.centre.shape)
        require_array("level", self.level, np.float64, (None,) * min(np.ndim(self.level), 1))
        if not ((self.radius > 0).all() and self.size > 0):
            raise ValueError("a neuron's units must be positive")

    @classmethod
    def of(cls, rows: Rows, outputs: tuple[int, ...]) -> Self:
        # A few far outliers must not squeeze all the other rows into one point.
        halves = rows.X / 2
        first, last = np.quantile(
            halves[:: len(rows) // 10_000 + 1], [0.02, 0.98], axis=0, method="nearest"
        )
        fence = np.where(last > first, last - first, np.inf)
        low = np.maximum(halves.min(axis=0), first - fence)
        high = np.minimum(halves.max(axis=0), last + fence)
        level, size = np.zeros(outputs), 1.0
        if isinstance(rows.loss, Poisson):
            level = np.log(np.maximum(rows.shares @ rows.y, 1e-6))
        elif rows.loss.of_residual or rows.loss.name not in LOSSES:
            level = rows.shares @ rows.y
            size = float(np.sqrt(np.mean(rows.shares @ (rows.y - level) ** 2))) or 1.0
        radius = np.where(high > low, high - low, np.maximum(np.abs(high), 1))
        return cls(low + high, radius, np.asarray(level, dtype=np.float64), size)

    def standard(self, X: Array) -> Array:
        """`x̃`, transposed in memory so that NumPy's inner loops are long."""
        standard = np.subtract(X.T, self.centre[:, None], order="C")
        standard /= self.radius[:, None]
        return np.asarray(np.clip(standard, -FARTHEST, FARTHEST, out=standard).T)

    def split(self, w: Array) -> tuple[Array, Array, Array]:
        """`a`, (k, outputs); `ω`, (k, d); and `b`, (k,)."""
        return w[:, : self.level.size], w[:, self.level.size : -1], w[:, -1]

    def outputs(self, activity: Array, a: Array, amplitude: float | None) -> Array:
        """`level + amplitude·a·activity`. It may overwrite `activity`, (N, k)."""
        count, level = len(a), self.level
        if level.ndim:  # flat, so that NumPy's inner loops are long
            activity, level = activity.repeat(level.size, axis=1), np.tile(level, count)
        activity *= amplitude * a.ravel()
        activity += level
        return activity.reshape(len(activity), count, *self.level.shape)


def ridge_bounds(inputs: int, outputs: int) -> Array:
    """Offsets reach one unit past the corners of the standard box."""
    reach = np.sqrt(inputs) + 1
    return np.array([(-1.0, 1.0)] * (outputs + inputs) + [(-reach, reach)])


def unit_directions(inputs: int, count: int, rng: np.random.Generator) -> Array:
    """Directions that differ by more than sign: evenly spaced in the plane, random beyond."""
    if inputs == 1:
        return np.ones((1, 1))
    if inputs == 2:
        angles = np.arange(count) * np.pi / count
        return np.column_stack([np.cos(angles), np.sin(angles)])
    directions = rng.normal(size=(count, inputs))
    return np.asarray(directions / np.linalg.norm(directions, axis=1, keepdims=True))


def ridge_basis(a: Array, directions: Array, offsets: Array, scales: Any, shape: Any) -> Basis:
    """Components that are spread along the offset alone."""
    bounds = ridge_bounds(directions.shape[1], a.shape[1])
    centres = np.clip(np.column_stack([a, directions, offsets]), *bounds.T)
    widths = np.zeros_like(centres)
    widths[:, -1] = scales
    return Basis.at(bounds, centres, widths, shape)


def signed(directions: Array, offsets: Array, scales: Any, shape: Any, outputs: int) -> Basis:
    """Each ridge with each sign on each output."""
    signs = np.concatenate([np.eye(outputs), -np.eye(outputs)])
    ridges = np.tile(np.arange(len(offsets)), len(signs))
    scales = np.broadcast_to(scales, offsets.shape)[ridges]
    a = signs.repeat(len(offsets), axis=0)
    return ridge_basis(a, directions[ridges], offsets[ridges], scales, shape)


def signed_grid(offsets: int, shape: Any, inputs: int, directions: int) -> Basis:
    if min(offsets - 1, inputs, directions) < 1:
        raise ValueError("a neuron's grid needs two or more offsets, and inputs and directions")
    axes = unit_directions(inputs, directions, np.random.default_rng(0))
    require_small_grid(2 * offsets * len(axes))
    # A margin lets the outermost components bend the function at the edge of the data.
    reach = np.sqrt(inputs) + min(1, 8 * np.sqrt(inputs) / offsets)
    places, spacing = np.linspace(-reach, reach, offsets, retstep=True)
    scale = spacing * as_envelope(shape).scale_per_spacing
    return signed(axes.repeat(offsets, axis=0), np.tile(places, len(axes)), scale, shape, 1)


def mean_ramp(z: Array, basis: Basis, own: Array, envelope: Envelope) -> Array:
    """`E max(z − b, 0)` for `z`, (N, k), where `b` is the last parameter of components `own`.

    With `t = (z − centre)/scale` cut to the bounds `[l, h]`, and `R = ∫F` the envelope's ramp:

        scale·(R(t) − R(l) − F(l)(t − l)) / (F(h) − F(l))  +  max(z − upper bound, 0)
    """
    centres, scales = basis.centres[own, -1], basis.scales[own, -1]
    width = np.where(scales > 0, scales, 1)
    low, high = np.clip((basis.bounds[-1, :, None] - centres) / width, *envelope.knots[[0, -1]])
    low, high = np.where(scales > 0, low, 0), np.where(scales > 0, high, 0)
    below, mass = envelope.cdf(low), np.where(scales > 0, envelope.cdf(high) - envelope.cdf(low), 1)
    ramp: Any = _gaussian_ramp if envelope == Gaussian() else envelope.ramp
    t = z - centres
    t /= width
    inside = np.minimum(np.maximum(t, low), high)
    bent = ramp(inside)
    bent -= ramp(low) - below * low
    bent -= np.multiply(inside, below, out=inside)
    bent /= mass
    bent += np.maximum(np.subtract(t, high, out=t), 0, out=t)
    return np.asarray(np.multiply(bent, width, out=bent))


@cache
def _gaussian_table() -> RidgeTable:
    """Pieces an eighth of a scale wide are exact to round-off."""
    low, high = Gaussian().knots[[0, -1]]
    span = low, high, round(8 * (high - low))
    return RidgeTable.of(np.ones((1, 1)), [span], lambda _, t: Gaussian().ramp(t)[:, None])


def _gaussian_ramp(t: Array) -> Array:
    """`Gaussian.ramp`, several times faster."""
    return _gaussian_table()(t.reshape(-1, 1), np.zeros(1), np.ones(1)).reshape(t.shape)


@stored("neuron-components")
@dataclass(frozen=True, eq=False)
class RidgeComponents(BasisComponents):
    """A `Neuron` under a basis. Quadrature serves only where there is no closed form."""

    model: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(getattr(self.model, "units", None), Units) or not self.model.amplitude:
            raise ValueError("these components need a fitted Neuron")

    @cached_property
    def closed(self) -> bool:
        ramps = [envelope.ramp(np.zeros(1)) for envelope in self.basis.envelopes]
        return not self.basis.scales[:, :-1].any() and all(ramp is not None for ramp in ramps)

    @property
    def movable(self) -> Array:
        """A lone output's `a` does what the weight does, and a lone input's `ω` what both do."""
        movable, units = super().movable, self.model.units
        movable[:, :, 0] &= units.level.size > 1
        movable[:, :, -2] &= len(units.centre) > 1
        return movable

    @cached_property
    def _distinct(self) -> tuple[Array, Array]:
        """One of each group of components that differ only in `a`, and each component's group."""
        basis, outputs = self.basis, self.model.units.level.size
        ridges = np.column_stack([basis.centres[:, outputs:], basis.scales[:, -1], basis.kinds])
        return distinct_rows(ridges)

    def columns(self, X: Any) -> Array:
        if not self.closed:
            return super().columns(X)
        X, basis, units = self.model.checked_inputs(X), self.basis, self.model.units
        (a, directions, _), (distinct, owner) = units.split(basis.centres), self._distinct
        result = np.empty((len(X), len(basis), *units.level.shape))

        def fill(rows: slice) -> None:
            z = units.standard(X[rows]) @ directions[distinct].T
            for envelope, places in basis.by_envelope(distinct):
                own = slice(None) if len(places) == len(distinct) else places
                z[:, own] = mean_ramp(z[:, own], basis, distinct[own], envelope)
            result[rows] = units.outputs(z.take(owner, axis=1), a, self.model.amplitude)

        thread_map(fill, blocks(len(X), len(distinct), 1 << 16))
        return result

    def mean(self, weights: Array, X: Any) -> Array:
        known = self._table_of[0]
        if known is None or known[0] != weights.tobytes():
            self._table_of[0] = known = weights.tobytes(), self._table(weights)
        if known[1] is None:
            return super().mean(weights, X)
        units = self.model.units
        total = known[1](self.model.checked_inputs(X), units.centre, units.radius)
        total += units.level * weights.sum()
        return total.reshape(len(total), *units.level.shape)

    @cached_property
    def _table_of(self) -> list[tuple[bytes, RidgeTable | None] | None]:
        """The last weights that were predicted with, and their table."""
        return [None]

    def _table(self, weights: Array) -> RidgeTable | None:
        """None unless the components are Gaussian, and not too narrow for their range."""
        basis, gaussian = self.basis, Gaussian()
        scales = basis.scales[:, -1]
        if not (self.closed and basis.envelopes == (gaussian,) and scales.all()):
            return None
        a, directions, offsets = self.model.units.split(basis.centres)
        directions, owner = np.unique(directions, axis=0, return_inverse=True)
        groups = [np.flatnonzero(owner.ravel() == j) for j in range(len(directions))]
        ends = np.clip(offsets + np.outer(gaussian.knots[[0, -1]], scales), *basis.bounds[-1])
        spans, evaluations = [], 0.0
        for own in groups:
            low, high = ends[0, own].min(), ends[1, own].max()
            pieces = np.ceil((high - low) / scales[own].min() * PIECES_PER_SCALE)
            if not pieces or (evaluations := evaluations + pieces * TERMS * len(own)) > (
                TABLE_EVALUATIONS
            ):
                return None
            spans.append((low, high, int(pieces)))
        strengths = self.model.amplitude * weights[:, None] * a

        def profile(j: int, z: Array) -> Array:
            own, parts = groups[j], blocks(len(z), len(groups[j]), 1 << 16)
            ramps = (mean_ramp(z[part, None], basis, own, gaussian) for part in parts)
            return np.concatenate([ramp @ strengths[own] for ramp in ramps])

        return RidgeTable.of(directions, spans, profile)

    def integration_error(self, weights: Array, X: Any) -> float:
        return 0.0 if self.closed else super().integration_error(weights, X)
