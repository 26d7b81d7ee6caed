"""Networks trained by Adam in the eigenbasis of each layer's gradients.

The optimiser is SOAP (Vyas et al., 2024). A step costs more than one of Adam, but a few hundred
of them are enough. The stages are running averages of the parameters.
"""

from dataclasses import dataclass

import numpy as np

from distspace.models.tabular.family import Family, Fold, Path, Targets
from distspace.models.tabular.networks import (
    Networks,
    activate,
    layers_of,
    network_scores,
    parameter_count,
    with_ones,
)
from distspace.support.arrays import Array
from distspace.support.compiled import kernel

f32 = np.float32


@dataclass
class NetworkPath(Path):
    sizes: tuple[int, ...]
    snapshots: list[Array]

    def blend(self, stage_weights: Array) -> tuple[Networks, Array]:
        used = np.flatnonzero(stage_weights)
        return Networks(self.sizes, np.array(self.snapshots)[used]), stage_weights[used]


@dataclass(frozen=True)
class NetworkFamily(Family):
    hidden: tuple[int, ...] = (64, 64)
    steps: int = 600
    batch: int = 256
    rate: float = 0.02
    decay: float = 0.05
    first_scale: float = 1.0
    sparsity: float = 0.0
    noise: float = 0.0
    averaging: float = 0.15

    name = "network"
    stages_share_components = False

    def grow(self, fold: Fold) -> NetworkPath:
        rng, rows = fold.rng, len(fold.targets)
        sizes = (len(fold.features), *self.hidden, fold.targets.offset.size)
        parameters = np.zeros(parameter_count(sizes), f32)
        layers = layers_of(sizes, parameters)
        for layer in layers[:-1]:
            layer[:] = rng.standard_normal(layer.shape) / np.sqrt(layer.shape[1])
        layers[0] *= self.first_scale
        optimisers = [_Soap(layer) for layer in layers]
        average = parameters.copy()
        inputs = np.ascontiguousarray(with_ones(fold.features).T)
        batch, order = min(self.batch, rows), np.arange(0)

        path, losses, next_stage = NetworkPath([], sizes, []), [], 16.0
        for step in range(1, self.steps + 1):
            if len(order) < batch:
                order = rng.permutation(rows)
            chosen, order = order[:batch], order[batch:]
            x = inputs.take(chosen, axis=0).T
            if self.noise:
                x[:-1] += self.noise * rng.standard_normal((len(x) - 1, batch), f32)
            gradients = backpropagate(layers, x, fold.targets.take(chosen))
            rate = self.rate * min(1, step / 10, 2 * (1 - step / self.steps) + 0.02)
            for optimiser, gradient in zip(optimisers, gradients, strict=True):
                optimiser.step(gradient, step, rate, self.decay)
            if self.sparsity:
                norms = np.sqrt((layers[0] ** 2).mean(axis=0)) + 1e-12
                layers[0] *= np.maximum(0, 1 - rate * self.sparsity / norms)
            average += (parameters - average) / (1 + self.averaging * step)

            done = step == self.steps or fold.deadline.passed()
            if done or step >= next_stage:
                next_stage *= 1.5
                path.snapshots.append(average.copy())
                path.held_scores.append(
                    network_scores(layers_of(sizes, average), fold.held_features)
                )
                losses.append(fold.held_targets.mean_loss(path.held_scores[-1]))
                if done or np.argmin(losses) < len(losses) - 2:
                    break
        return path


def backpropagate(layers: list[Array], inputs: Array, targets: Targets) -> list[Array]:
    """The gradient of the summed loss in each layer. `inputs` ends with a row of ones."""
    signals, slopes = [inputs], []
    for layer in layers[:-1]:
        slopes.append(layer @ signals[-1])
        signals.append(activate(slopes[-1]))
    error = targets.gradient(layers[-1] @ signals[-1])
    gradients = [error @ signals.pop().T]
    for layer in layers[:0:-1]:
        error = np.dot(layer[:, :-1].T, error)
        error *= slopes.pop()
        gradients.append(error @ signals.pop().T)
    return gradients[::-1]


class _Soap:
    """One layer's optimiser. Adam's moments live in the eigenbases of `E GGᵀ` and `E GᵀG`."""

    def __init__(self, layer: Array) -> None:
        self.layer = layer
        self.mean, self.square = np.zeros_like(layer), np.zeros_like(layer)
        self.left, self.right = (np.eye(size, dtype=f32) for size in layer.shape)
        self.left_outer, self.right_outer = np.zeros_like(self.left), np.zeros_like(self.right)
        self.next_turn = 2

    def step(self, gradient: Array, step: int, rate: float, decay: float) -> None:
        if step % 2 == 0:
            self.left_outer += gradient @ gradient.T
            self.right_outer += gradient.T @ gradient
        if step == self.next_turn:
            self.next_turn += min(step, 32)
            self._turn()
        turned = self.left.T @ gradient @ self.right
        _adam(turned.reshape(-1), self.mean.reshape(-1), self.square.reshape(-1), step, rate)
        self.layer *= 1 - rate * decay
        self.layer -= self.left @ turned @ self.right.T

    def _turn(self) -> None:
        """Move to the latest eigenbases, and carry the moments along."""
        left, right = (np.linalg.eigh(outer)[1] for outer in (self.left_outer, self.right_outer))
        left_turn, right_turn = left.T @ self.left, self.right.T @ right
        self.mean = left_turn @ self.mean @ right_turn
        self.square = left_turn**2 @ self.square @ right_turn**2
        self.left, self.right = left, right
        self.left_outer *= 0.4
        self.right_outer *= 0.4


@kernel
def _adam(gradient: Array, mean: Array, square: Array, step: int, rate: float) -> None:
    """Update the moments, and overwrite `gradient` by the step."""
    size = f32(rate * np.sqrt(1 - 0.98**step) / (1 - 0.9**step))
    for i in range(len(gradient)):
        mean[i] += f32(0.1) * (gradient[i] - mean[i])
        square[i] += f32(0.02) * (gradient[i] * gradient[i] + f32(1e-12) - square[i])
        gradient[i] = size * mean[i] / (np.sqrt(square[i]) + f32(1e-4))
