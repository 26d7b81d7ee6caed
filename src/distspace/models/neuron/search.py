"""Growth for a neuron: a path from wide, weak components to narrow, strong ones.

A Gaussian offset of scale `σ` damps the frequency `k` by `exp(−k²σ²/2)`, and the amplitude bounds
what can be restored. So each stage admits a wider band of functions, and held-out rows say where
to stop. With few inputs a stage is a full grid; otherwise its ridges are found by ascent.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from distspace.basis import Basis
from distspace.models.components import Components
from distspace.models.neuron.bases import ridge_basis, signed_basis, unit_directions
from distspace.models.neuron.ridges import RidgeComponents
from distspace.models.rows import Rows, Weighed
from distspace.models.search import Reweigh, Search
from distspace.support.arrays import Array

FIRST_SCALE, SCALE_RATIO = 0.6, 0.8
FIRST_AMPLITUDE, LAST_AMPLITUDE = 4.0, 1e6  # larger columns would cancel to round-off
LAST_STAGE = 27
MARGIN = 2  # a grid's offsets extend this many scales beyond the data
LARGEST_GRID, MOST_ENTRIES = 4000, 1 << 26
# A solve costs the cube of the mixture's size, so growth ends at this many components;
# sooner once the loss is below PRECISE times that of a constant, when little is left to gain.
MOST_COMPONENTS, MOST_IF_PRECISE, PRECISE = 1200, 600, 1e-8
ASCENT_STARTS, ASCENT_STEPS = 48, 20
STAGE_PER_ASCENT = 0.5
FEW_PARAMETERS = 12  # with more, sliding costs more than the rounds that it saves
MOST_LINES = 64  # inputs × outputs up to which each input gets a linear component
MOST_ROWS = 50_000  # that components are grown on; the last solve takes all


class RidgeSearch(Search):
    """The search of a prepared `Neuron`."""

    def __init__(self, model: Any, rows: Rows, rng: np.random.Generator) -> None:
        self.model, self.rows, self.rng, self.units = model, rows, rng, model.units
        self.standard = self.units.standard(rows.X)
        self.inputs, self.outputs = self.standard.shape[1], self.units.level.size
        self.stage, self.on_grids = 0.0, True
        # Slower growth reaches narrower ridges, which adapt locally; one input can afford them.
        self.amplitude_ratio = 1.6 if self.inputs == 1 else 2.0

    @property
    def scale(self) -> float:
        return float(FIRST_SCALE * SCALE_RATIO**self.stage)

    def first(self) -> Components:
        return self._paired(self._grid() or self._with_lines(np.zeros((0, self.inputs)), []))

    def resume(self, earlier: Components) -> Components:
        if not isinstance(earlier, RidgeComponents) or not np.array_equal(
            earlier.model.bounds, self.model.bounds
        ):
            raise ValueError("a warm start needs a Neuron's mixture of the same inputs and outputs")
        self.units = earlier.model.units
        self.model = replace(self.model, units=self.units)
        self.standard = self.units.standard(self.rows.X)
        strength = earlier.model.amplitude * np.abs(self.units.split(earlier.basis.centres)[0])
        ratio = max(strength.max() / (FIRST_AMPLITUDE * self.units.size), 1)
        self.stage = float(np.log(ratio) / np.log(self.amplitude_ratio))
        if earlier.model.amplitude > (self.model.amplitude or np.inf):
            raise ValueError(f"the warm start has a larger amplitude, {earlier.model.amplitude}")
        return self.join(earlier, self.first())

    def propose(self, current: Weighed, seconds_left: float) -> Components | None:
        # An oscillation gains nothing until ridges are narrow enough: wait, while that is cheap.
        self.patience = 2 * LAST_STAGE if len(current.weights) < 40 else 3 if self.on_grids else 4
        self.stage += 1 if self.on_grids else STAGE_PER_ASCENT
        loss, spread = self.rows.loss, np.array([self.units.size])
        usual = loss.value(np.zeros(1), spread)[0] if loss.of_residual else self.units.size**2
        most = MOST_IF_PRECISE if current.loss < PRECISE * usual else MOST_COMPONENTS
        constant = not np.ptp(self.rows.y, axis=0).any()
        if self.stage > LAST_STAGE or len(current.weights) > most or constant:
            return None
        return self._paired(self._grid() or self._find_ridges(current))

    def join(self, old: Components, new: Components) -> Components:
        assert isinstance(old, RidgeComponents)
        assert isinstance(new, RidgeComponents)
        amplitude = max(old.model.amplitude, new.model.amplitude)
        first, second = (
            self._scale_outputs(c.basis, c.model.amplitude / amplitude) for c in (old, new)
        )
        return RidgeComponents(replace(self.model, amplitude=amplitude), first | second)

    def slide(self, current: Weighed, reweigh: Reweigh) -> Weighed:
        # Class labels are too noisy for moving the ridges to be worth its cost.
        labels = self.rows.loss.takes_labels
        if self.on_grids or labels or self.inputs + self.outputs > FEW_PARAMETERS:
            return current
        return current.components.slide(current, reweigh, self.rng, steps=2)

    def estimated_gap(self, current: Weighed) -> float:
        assert isinstance(current.components, RidgeComponents)
        directions, offsets, correlation = self._ascend(current, 0.01)
        # The extreme neurons lie on the faces of the box.
        stretch = 1 / np.abs(directions).max(axis=1)
        extreme = -np.sign(correlation), directions * stretch[:, None], offsets * stretch
        columns = current.components.evaluate(
            ridge_basis(*extreme, 0.0, "point").centres, current.rows.X
        )
        return current.gap_to(current.gradient(columns).min())

    def _scale_outputs(self, basis: Basis, factor: float) -> Basis:
        centres = basis.centres.copy()
        centres[:, : self.outputs] *= factor
        return replace(basis, centres=centres)

    def _paired(self, basis: Basis) -> Components:
        """`basis` at this stage's amplitude, but never above one that the user gave."""
        wanted = min(FIRST_AMPLITUDE * self.amplitude_ratio**self.stage, LAST_AMPLITUDE)
        wanted *= self.units.size
        amplitude = self.model.amplitude or wanted
        basis = self._scale_outputs(basis, min(1, wanted / amplitude))
        return RidgeComponents(replace(self.model, amplitude=amplitude), basis)

    def _with_lines(self, directions: Array, offsets: Any) -> Basis:
        """These ridges, and those whose bend lies outside the data: a constant and lines."""
        sloped = self.inputs if self.inputs * self.outputs <= MOST_LINES else 0
        lines = np.eye(sloped + 1, self.inputs, k=-1)
        directions = np.concatenate([directions, lines])
        offsets = np.concatenate([offsets, np.full(len(lines), self.model.bounds[-1, 0])])
        return signed_basis(directions, offsets, self.scale, "gaussian", self.outputs)

    def _grid(self) -> Basis | None:
        """Ridges one scale apart in offset, and about as close in angle; None if too many."""
        self.on_grids = False
        if self.inputs > 3:
            return None
        count = 2 * int(np.ceil(self.scale ** (1 - self.inputs)))
        most = min(LARGEST_GRID, MOST_ENTRIES // (len(self.rows) * self.outputs))
        if count / self.scale > most:
            return None
        directions = unit_directions(self.inputs, count, self.rng)
        z = self.standard.clip(-1, 1) @ directions.T
        low, high = z.min(axis=0) - MARGIN * self.scale, z.max(axis=0) + MARGIN * self.scale
        counts = ((high - low) / self.scale).astype(int) + 2
        if 2 * self.outputs * counts.sum() > most:
            return None
        self.on_grids = True
        offsets = np.concatenate([np.linspace(*e) for e in zip(low, high, counts, strict=True)])
        return self._with_lines(directions.repeat(counts, axis=0), offsets)

    def _find_ridges(self, current: Weighed) -> Basis:
        directions, offsets, correlation = self._ascend(current, self.scale)
        a = -correlation / np.maximum(np.abs(correlation).max(axis=1, keepdims=True), 1e-300)
        scales = self.scale * _radii((self.standard - self.standard.mean(axis=0)) @ directions.T)
        found = ridge_basis(a, directions, offsets, scales, "gaussian")
        return found | self._with_lines(np.zeros((0, self.inputs)), [])

    def _ascend(self, current: Weighed, scale: float) -> tuple[Array, Array, Array]:
        """Unit directions and offsets that locally maximise the norm of `Σ J'·max(ω·x̃ − b, 0)`.

        Also that sum, one for each output. The bend is smoothed by a parabola, which is cheap.
        """
        every = -(-len(current.rows) // MOST_ROWS)
        standard = self.units.standard(current.rows.X[::every])
        slope = current.slope[::every].reshape(len(standard), -1)
        slope = (slope / (np.abs(slope).max() or 1)).astype(np.float32)
        mean = standard.mean(axis=0)
        centred = np.column_stack([standard - mean, -np.ones(len(standard))]).astype(np.float32)
        # Each ascent starts from the plane through one random row, facing another.
        one, other = centred[self.rng.integers(len(centred), size=(2, ASCENT_STARTS)), :-1]
        directions = other - one + 1e-3 * self.rng.normal(size=one.shape)
        planes = np.column_stack([directions, (directions * one).sum(axis=1)]).astype(np.float32)
        for step in range(ASCENT_STEPS + 1):
            planes /= np.linalg.norm(planes[:, :-1], axis=1, keepdims=True) + 1e-30
            z = centred[:, :-1] @ planes[:, :-1].T
            radii = _radii(z)
            # Over |z| < h the ramp is a parabola: h·gate·(2u − gate), with u = (z + h)/2h.
            half = 2 * scale * radii
            z += half - planes[:, -1]
            z /= half
            gate = np.clip(z, 0, 2) / 2
            z -= gate
            z *= gate
            correlation = half[:, None] * (z.T @ slope)
            if step < ASCENT_STEPS:
                gate *= np.dot(slope, correlation.T, out=z)
                ascent = gate.T @ centred
                along = (ascent * planes)[:, :-1].sum(axis=1, keepdims=True)
                ascent[:, :-1] -= along * planes[:, :-1]
                ascent /= np.linalg.norm(ascent, axis=1, keepdims=True) + 1e-30
                ascent[:, -1] *= radii
                planes += 0.4 * 0.85**step * ascent
        directions = planes[:, :-1].astype(np.float64)
        return directions, planes[:, -1] + directions @ mean, correlation.astype(np.float64)


def _radii(z: Array) -> Array:
    """The half-range that each column of `z`, of mean zero, would have if it were uniform."""
    return np.asarray(np.maximum(np.sqrt(3 / len(z) * np.einsum("nk,nk->k", z, z)), 1e-3))
