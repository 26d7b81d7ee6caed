"""Small fully connected networks, as point masses."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from distspace.models.tabular.components import FeatureComponents
from distspace.support.arrays import Array, require_array, require_indices
from distspace.support.compiled import kernel
from distspace.support.products import LANES, copy_lanes, multiply
from distspace.support.stored import stored

f32 = np.float32
FREQUENCIES, WAVE_HEIGHT = np.array([2, 5], f32), 0.25  # saved models depend on these


@stored("table/networks")
@dataclass(frozen=True, eq=False)
class Networks(FeatureComponents):
    """One component a network. A draw is its layers, flat.

    The inputs are the features, then a sine and a cosine of each `periodic` feature at each of
    `FREQUENCIES`, which let a small network bend sharply along one column.
    A layer is a matrix (units, inputs + 1) whose last column is the bias. Between layers stands
    `z·(1 + z/√(z² + 1))/2`, which has the shape of GELU and needs no exponential.
    """

    sizes: tuple[int, ...]  # inputs, hidden units, outputs
    parameters: Array  # (networks, parameters)
    periodic: Array

    def __post_init__(self) -> None:
        if len(self.sizes) < 2 or not all(type(size) is int and size > 0 for size in self.sizes):
            raise ValueError("a network needs two or more positive layer sizes")
        require_array("parameters", self.parameters, f32, (None, parameter_count(self.sizes)))
        require_array("periodic", self.periodic, np.int32, (None,))
        require_indices("periodic", self.periodic, self.width)

    @property
    def width(self) -> int:
        return self.sizes[0] - 2 * len(FREQUENCIES) * len(self.periodic)

    @property
    def outputs(self) -> int:
        return self.sizes[-1]

    def __len__(self) -> int:
        return len(self.parameters)

    def take(self, indices: Array) -> "Networks":
        return replace(self, parameters=self.parameters[indices])

    def scores(self, weights: Array, features: Array) -> Array:
        inputs, sizes = network_inputs(features, self.periodic), np.array(self.sizes)
        scores = np.zeros((self.outputs, features.shape[1]), f32)
        for weight, parameters in zip(weights.tolist(), self.parameters, strict=True):
            scores += weight * network_scores(sizes, parameters, inputs)
        return scores

    def sample(self, indices: Array, rng: np.random.Generator) -> Array:
        return np.asarray(self.parameters[indices])

    def evaluate(self, draws: Array, X: Array) -> Array:
        return replace(self, parameters=np.asarray(draws, f32)).columns(X)

    def sum_of_draws(self, indices: Array, X: Array, rng: np.random.Generator) -> Array:
        return self.mean(np.bincount(indices, minlength=len(self)), X).astype(np.float64)


def parameter_count(sizes: tuple[int, ...]) -> int:
    return sum(units * (inputs + 1) for inputs, units in pairwise(sizes))


def layers_of(sizes: tuple[int, ...], parameters: Array) -> tuple[Array, ...]:
    """The layers, as views of the flat `parameters`."""
    layers, start = [], 0
    for inputs, units in pairwise(sizes):
        layers.append(parameters[start : start + units * (inputs + 1)].reshape(units, inputs + 1))
        start += layers[-1].size
    return tuple(layers)


def network_inputs(features: Array, periodic: Array) -> Array:
    """The features, their waves, and a row of ones for the bias."""
    count = len(FREQUENCIES) * len(periodic)
    inputs = np.empty((len(features) + 2 * count + 1, features.shape[1]), f32)
    inputs[: len(features)], inputs[-1] = features, 1
    if count:
        phases = (FREQUENCIES[:, None, None] * features[periodic]).reshape(count, -1)
        waves = inputs[len(features) : -1]
        np.sin(phases, out=waves[:count])
        np.cos(phases, out=waves[count:])
        waves *= WAVE_HEIGHT
    return inputs


@kernel
def network_scores(sizes: Array, parameters: Array, inputs: Array) -> Array:
    """One network's outputs, for padded `inputs`."""
    scores = np.empty((sizes[-1], inputs.shape[1]), f32)
    signal, sums = np.empty((sizes.max() + 1, LANES), f32), np.empty((sizes.max(), LANES), f32)
    for start in range(0, inputs.shape[1], LANES):
        copy_lanes(inputs, start, signal, 0)
        first = 0
        for index in range(1, len(sizes)):
            units, width = sizes[index], sizes[index - 1] + 1
            layer = parameters[first : first + units * width].reshape(units, width)
            multiply(layer, signal[:width], sums[:units])
            first += layer.size
            if index + 1 < len(sizes):
                activate(sums[:units], signal)
        copy_lanes(sums, 0, scores, start)
    return scores


@kernel
def activate(sums: Array, result: Array) -> None:
    """Write the activations over a row of ones, and overwrite `sums` by their derivatives."""
    units, rows = sums.shape
    for unit in range(units):
        for i in range(rows):
            z = sums[unit, i]
            sine = z / np.sqrt(z * z + f32(1))
            result[unit, i] = f32(0.5) * z * (f32(1) + sine)
            sums[unit, i] = f32(0.5) + sine * (f32(1) - f32(0.5) * sine * sine)
    for i in range(rows):
        result[units, i] = 1
