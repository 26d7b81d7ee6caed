"""The gradient of a batch's loss in a network's layers."""

import numpy as np

from distspace.models.network.components import activate
from distspace.models.tabular.targets import Targets
from distspace.support.arrays import Array
from distspace.support.compiled import kernel

f32 = np.float32


class Backpropagation:
    """The gradient of a batch's summed loss in each of `layers`. `inputs` is row-major."""

    def __init__(self, layers: tuple[Array, ...], inputs: Array, batch: int) -> None:
        self.layers, self.inputs = layers, inputs
        self.signals = tuple(np.ones((layer.shape[1], batch), f32) for layer in layers)
        self.sums = tuple(np.empty((len(layer), batch), f32) for layer in layers)
        self.gradients = tuple(np.empty_like(layer) for layer in layers)

    def __call__(self, rows: Array, targets: Targets) -> tuple[Array, ...]:
        _forward(self.layers, self.inputs, rows, self.signals, self.sums)
        error = targets.take(rows).gradient(self.sums[-1])
        _backward(self.layers, error, self.signals, self.sums, self.gradients)
        return self.gradients


@kernel
def _forward(
    layers: tuple[Array, ...],
    inputs: Array,
    rows: Array,
    signals: tuple[Array, ...],
    sums: tuple[Array, ...],
) -> None:
    first = signals[0]
    for i in range(len(rows)):
        row = np.uint64(rows[i])
        for k in range(len(first)):
            first[k, i] = inputs[row, k]
    for index in range(len(layers)):
        np.dot(layers[index], signals[index], sums[index])
        if index + 1 < len(layers):
            activate(sums[index], signals[index + 1])


@kernel
def _backward(
    layers: tuple[Array, ...],
    error: Array,
    signals: tuple[Array, ...],
    slopes: tuple[Array, ...],
    gradients: tuple[Array, ...],
) -> None:
    for index in range(len(layers) - 1, -1, -1):
        np.dot(error, signals[index].T, gradients[index])
        if index:
            back, error = np.dot(layers[index].T, error), slopes[index - 1]
            for unit in range(len(error)):
                for i in range(error.shape[1]):
                    error[unit, i] *= back[unit, i]
