"""Small fully connected networks, as point masses."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from distspace.models.tabular.family import FamilyComponents, row_stable_product
from distspace.support.arrays import Array, blocks, require_array
from distspace.support.compiled import kernel
from distspace.support.stored import stored

f32 = np.float32


@stored("table/networks")
@dataclass(frozen=True, eq=False)
class Networks(FamilyComponents):
    """One component a network. A draw is its layers, flat.

    A layer is a matrix (units, inputs + 1) whose last column is the bias. Between layers stands
    `z·(1 + z/√(z² + 1))/2`, which has the shape of GELU and needs no exponential.
    """

    sizes: tuple[int, ...]  # inputs, hidden units, outputs
    parameters: Array  # (networks, parameters)

    def __post_init__(self) -> None:
        if len(self.sizes) < 2 or not all(type(size) is int and size > 0 for size in self.sizes):
            raise ValueError("a network needs two or more positive layer sizes")
        require_array("parameters", self.parameters, f32, (None, parameter_count(self.sizes)))

    @property
    def width(self) -> int:
        return self.sizes[0]

    @property
    def outputs(self) -> int:
        return self.sizes[-1]

    def __len__(self) -> int:
        return len(self.parameters)

    def take(self, indices: Array) -> "Networks":
        return Networks(self.sizes, self.parameters[indices])

    def scores(self, weights: Array, features: Array) -> Array:
        return np.asarray(
            sum(
                f32(weight) * network_scores(layers_of(self.sizes, parameters), features)
                for weight, parameters in zip(weights, self.parameters, strict=True)
            )
        )

    def sample(self, indices: Array, rng: np.random.Generator) -> Array:
        return np.asarray(self.parameters[indices])

    def evaluate(self, draws: Array, X: Array) -> Array:
        return Networks(self.sizes, np.asarray(draws, f32)).columns(X)


def parameter_count(sizes: tuple[int, ...]) -> int:
    return sum(units * (inputs + 1) for inputs, units in pairwise(sizes))


def layers_of(sizes: tuple[int, ...], parameters: Array) -> list[Array]:
    """The layers, as views of the flat `parameters`."""
    layers, start = [], 0
    for inputs, units in pairwise(sizes):
        layers.append(parameters[start : start + units * (inputs + 1)].reshape(units, inputs + 1))
        start += layers[-1].size
    return layers


def with_ones(features: Array) -> Array:
    result = np.ones((len(features) + 1, features.shape[1]), f32)
    result[:-1] = features
    return result


def network_scores(layers: list[Array], features: Array) -> Array:
    scores = np.empty((len(layers[-1]), features.shape[1]), f32)
    for rows in blocks(features.shape[1], 1, 512):
        signal = with_ones(features[:, rows])
        for layer in layers[:-1]:
            signal = activate(row_stable_product(layer, signal))
        scores[:, rows] = row_stable_product(layers[-1], signal)
    return scores


@kernel
def activate(sums: Array) -> Array:
    """The activations, over a row of ones. `sums` is overwritten by their derivatives."""
    units, rows = sums.shape
    result = np.empty((units + 1, rows), f32)
    for unit in range(units):
        for i in range(rows):
            z = sums[unit, i]
            sine = z / np.sqrt(z * z + f32(1))
            result[unit, i] = f32(0.5) * z * (f32(1) + sine)
            sums[unit, i] = f32(0.5) + sine * (f32(1) - f32(0.5) * sine * sine)
    for i in range(rows):
        result[units, i] = 1
    return result
