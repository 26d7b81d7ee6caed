"""What the models share whose components are bumps at training rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from distspace.models.components import Components
from distspace.models.stages import Stage
from distspace.support.arrays import Array


def cosines(draws: Array, points: Array, outputs: int) -> Array:
    """`a·cos(ω·(point − c))` for each draw `[a, c, ω]`, (N, draws, outputs)."""
    amplitudes, rest = np.hsplit(np.asarray(draws), [outputs])
    centres, frequencies = np.hsplit(rest, 2)
    phases = points @ frequencies.T - (frequencies * centres).sum(axis=1)
    return np.asarray(np.cos(phases)[:, :, None] * amplitudes)


def add_amplitudes(stages: Sequence[Stage], weights: Array) -> tuple[Components, Array]:
    """Stages that share their centres, as one. A bump's weight is its size."""
    parts: list[Any] = [stage.components for stage in stages]
    amplitudes = np.tensordot(weights, [part.amplitudes for part in parts], axes=1)
    sizes = np.linalg.norm(amplitudes, axis=1) + 1e-30
    return replace(parts[0], amplitudes=(amplitudes / sizes[:, None]).astype(np.float32)), sizes
