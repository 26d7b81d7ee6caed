"""The neuron's closed form: `E max(z − b, 0)` over an offset `b` under any named envelope."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from distspace.basis import Basis
from distspace.basis.envelopes import Envelope, Gaussian
from distspace.models.bounded.components import BasisComponents
from distspace.models.neuron.interpolation import PIECES_PER_SCALE, TERMS, RidgeTable
from distspace.models.neuron.units import Units
from distspace.support.arrays import Array, blocks, distinct_rows
from distspace.support.stored import stored
from distspace.support.threads import thread_map

TABLE_EVALUATIONS = 1 << 24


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
    unscaled = np.array([[0.0], [1.0]]), np.zeros(1)
    return RidgeTable.of(
        np.ones((1, 1)), [span], lambda _, t: Gaussian().ramp(t)[:, None], *unscaled
    )


def _gaussian_ramp(t: Array) -> Array:
    """`Gaussian.ramp`, several times faster."""
    return _gaussian_table()(t.reshape(-1, 1)).reshape(t.shape)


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
        """With one output `a` stays fixed, and with one input `ω`: they only repeat the weight."""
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
        return known[1](self.model.checked_inputs(X)).reshape(-1, *self.model.units.level.shape)

    @cached_property
    def _table_of(self) -> list[tuple[bytes, RidgeTable | None] | None]:
        """The last weights that were predicted with, and their table."""
        return [None]

    def _table(self, weights: Array) -> RidgeTable | None:
        """None unless the components are Gaussian, and not too narrow for their range."""
        basis, units, gaussian = self.basis, self.model.units, Gaussian()
        scales = basis.scales[:, -1]
        if not (self.closed and basis.envelopes == (gaussian,) and scales.all()):
            return None
        a, directions, offsets = units.split(basis.centres)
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

        scaling, level = np.array([units.centre, units.radius]), units.level * weights.sum()
        return RidgeTable.of(directions, spans, profile, scaling, np.ravel(level))

    def integration_error(self, weights: Array, X: Any) -> float:
        return 0.0 if self.closed else super().integration_error(weights, X)
