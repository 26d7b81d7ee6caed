"""The neuron's closed form: `E max(z − b, 0)` over an offset `b` under any named envelope."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from distspace.basis import Basis
from distspace.basis.basis import require_small_grid
from distspace.basis.envelopes import Envelope, Gaussian, as_envelope
from distspace.losses import LOSSES, Poisson
from distspace.models.base import Rows
from distspace.models.bounded.integrated import BasisComponents
from distspace.models.neuron.table import PIECES_PER_SCALE, TERMS, RidgeTable
from distspace.support.arrays import Array, blocks, require_array
from distspace.support.stored import stored
from distspace.support.threads import thread_map

FARTHEST = 32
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
        if self.level.ndim:
            activity = activity[..., None] * (amplitude * a)
        else:
            activity *= amplitude * a[:, 0]
        activity += self.level
        return activity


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
    t = (z - centres) / width
    inside = np.clip(t, low, high)
    ramp, start = envelope.ramp(inside), envelope.ramp(low)
    assert ramp is not None
    bent = ramp - start - below * (inside - low)
    return np.asarray(width * (bent / mass + np.maximum(t - high, 0)))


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

    def activity(self, standard: Array) -> Array:
        """`E max(ω·x̃ − b, 0)`, (N, n). Components that differ only in `a` are computed once."""
        basis, units = self.basis, self.model.units
        ridges = np.column_stack(
            [basis.centres[:, units.level.size :], basis.scales[:, -1], basis.kinds]
        )
        _, distinct, owner = np.unique(ridges, axis=0, return_index=True, return_inverse=True)
        directions = units.split(basis.centres[distinct])[1]
        result = np.empty((len(standard), len(basis)))

        def fill(rows: slice) -> None:
            z = standard[rows] @ directions.T
            for envelope, places in basis.by_envelope(distinct):
                z[:, places] = mean_ramp(z[:, places], basis, distinct[places], envelope)
            np.take(z, owner.ravel(), axis=1, out=result[rows], mode="clip")

        thread_map(fill, blocks(len(standard), len(distinct), 1 << 16))
        return result

    def columns(self, X: Any) -> Array:
        if not self.closed:
            return super().columns(X)
        units = self.model.units
        activity = self.activity(units.standard(self.model.checked_inputs(X)))
        a = units.split(self.basis.centres)[0]
        return np.asarray(units.outputs(activity, a, self.model.amplitude))

    def mean(self, weights: Array, X: Any) -> Array:
        known = self._table_of[0]
        if known is None or not np.array_equal(known[0], weights):
            self._table_of[0] = known = weights.copy(), self._table(weights)
        if known[1] is None:
            return super().mean(weights, X)
        units = self.model.units
        total = known[1](self.model.checked_inputs(X), units.standard)
        total += units.level * weights.sum()
        return total.reshape(len(total), *units.level.shape)

    @cached_property
    def _table_of(self) -> list[tuple[Array, RidgeTable | None] | None]:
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
