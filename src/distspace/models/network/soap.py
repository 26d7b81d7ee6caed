"""SOAP (Vyas et al., 2024): Adam in the eigenbases of each layer's `E GGᵀ` and `E GᵀG`.

A step costs more than one of Adam, but a few hundred of them train a small network.
"""

import numpy as np

from distspace.support.arrays import Array
from distspace.support.compiled import kernel

f32 = np.float32


class Soap:
    """The optimiser of `layers`, which it changes in place."""

    def __init__(self, layers: tuple[Array, ...]) -> None:
        self.steps, self.next_turn = 0, 2
        self.states = tuple(_blank_state(layer) for layer in layers)

    def step(self, gradients: tuple[Array, ...], rate: float) -> None:
        self.steps += 1
        _step(self.states, gradients, self.steps, rate)
        if self.steps == self.next_turn:
            self.next_turn += min(self.steps, 24 + self.steps // 8)
            for state in self.states:
                _turn(*state[1:])


def _blank_state(layer: Array) -> tuple[Array, ...]:
    """The layer, Adam's two moments, the two bases, and the two outer products."""
    bases = [np.eye(size, dtype=f32) for size in layer.shape]
    return layer, np.zeros_like(layer), np.zeros_like(layer), *bases, *map(np.zeros_like, bases)


def _turn(mean: Array, square: Array, left: Array, right: Array, *outers: Array) -> None:
    """Move to the latest eigenbases, and carry the moments along."""
    new_left, new_right = (np.linalg.eigh(outer)[1] for outer in outers)
    left_turn, right_turn = new_left.T @ left, right.T @ new_right
    mean[:] = left_turn @ mean @ right_turn
    square[:] = left_turn**2 @ square @ right_turn**2
    left[:], right[:] = new_left, new_right
    for outer in outers:
        outer *= 0.4


@kernel
def _add(total: Array, term: Array) -> None:
    for row in range(len(total)):
        for k in range(total.shape[1]):
            total[row, k] += term[row, k]


@kernel
def _step(
    states: tuple[tuple[Array, ...], ...], gradients: tuple[Array, ...], step: int, rate: float
) -> None:
    size = f32(-rate * np.sqrt(1 - 0.98 ** float(step)) / (1 - 0.9 ** float(step)))
    for index in range(len(states)):
        layer, mean, square, left, right, left_outer, right_outer = states[index]
        gradient = gradients[index]
        if step % 2 == 0:
            _add(left_outer, np.dot(gradient, gradient.T))
            _add(right_outer, np.dot(gradient.T, gradient))
        turned = np.dot(np.dot(left.T, gradient), right)
        for row in range(len(turned)):
            for k in range(turned.shape[1]):
                g = turned[row, k]
                mean[row, k] += f32(0.1) * (g - mean[row, k])
                square[row, k] += f32(0.02) * (g * g + f32(1e-12) - square[row, k])
                turned[row, k] = size * mean[row, k] / (np.sqrt(square[row, k]) + f32(1e-4))
        _add(layer, np.dot(np.dot(left, turned), right.T))
