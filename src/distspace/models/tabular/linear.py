"""Linear models, which are networks with no hidden layer: hard to beat on small, noisy tables."""

from dataclasses import dataclass

import numpy as np

from distspace.models.tabular.family import Family, Fold, Path
from distspace.models.tabular.networks import Networks, network_inputs
from distspace.models.tabular.ridge import ridge_path
from distspace.support.arrays import Array

NO_WAVES = np.zeros(0, np.int32)


@dataclass
class LinearPath(Path):
    layers: list[Array]  # one for each penalty

    def blend(self, stage_weights: Array) -> tuple[Networks, Array]:
        layer = np.tensordot(stage_weights, self.layers, axes=1).astype(np.float32)
        sizes = layer.shape[1] - 1, len(layer)
        return Networks(sizes, layer.reshape(1, -1), NO_WAVES), np.ones(1)


@dataclass(frozen=True)
class LinearFamily(Family):
    penalties: tuple[float, ...] = (300.0, 20.0, 1.0, 0.001)

    name = "linear"

    def grow(self, fold: Fold) -> LinearPath:
        path = ridge_path(network_inputs(fold.features, NO_WAVES), fold.targets, self.penalties)
        layers = [coefficients.T for coefficients in path]
        held = network_inputs(fold.held_features, NO_WAVES)
        return LinearPath([layer @ held for layer in layers], layers)
