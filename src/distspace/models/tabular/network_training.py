"""Networks trained by Adam in the eigenbasis of each layer's gradients.

The optimiser is SOAP (Vyas et al., 2024). A step costs more than one of Adam, but a few hundred
of them are enough. The stages are running averages of the parameters.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from distspace.models.tabular.family import Family, Fold, Path, Targets
from distspace.models.tabular.networks import (
    Networks,
    activate,
    layers_of,
    network_scores,
    parameter_count,
    network_inputs,
)
from distspace.support.arrays import Array
from distspace.support.compiled import kernel

f32 = np.float32


@dataclass
class NetworkPath(Path):
    sizes: tuple[int, ...]
    waved: Array
    snapshots: list[Array]

    def blend(self, stage_weights: Array) -> tuple[Networks, Array]:
        used = np.flatnonzero(stage_weights)
        return Networks(self.sizes, np.array(self.snapshots)[used], self.waved), stage_weights[used]


@dataclass(frozen=True)
class NetworkFamily(Family):
    hidden: tuple[int, ...] = (40, 40, 40)
    steps: int = 600
    batch: int = 192
    rate: float = 0.03
    decay: float = 0.2
    sparsity: float = 0.07
    averaging: float = 0.15
    most_waved: int = 16

    name = "network"
    stages_share_components = False

    def grow(self, fold: Fold) -> NetworkPath:
        rng, rows = fold.rng, len(fold.targets)
        waved = self._waved(fold)
        inputs = np.ascontiguousarray(network_inputs(fold.features, waved).T)
        held_inputs = network_inputs(fold.held_features, waved)
        sizes = (len(held_inputs) - 1, *self.hidden, fold.targets.offset.size)
        parameters = np.zeros(parameter_count(sizes), f32)
        layers = layers_of(sizes, parameters)
        for layer in layers[:-1]:
            layer[:] = rng.standard_normal(layer.shape) / np.sqrt(layer.shape[1])
        optimisers = [_Soap(layer) for layer in layers]
        average = parameters.copy()

        path, next_stage = NetworkPath([], sizes, waved, []), 24.0
        losses = [fold.held_targets.mean_loss(fold.held_targets.zero_scores()) + 1e-30]
        for step, batch in zip(
            range(1, self.steps + 1), _batches(rows, self.batch, rng), strict=False
        ):
            gradients = backpropagate(
                layers, inputs.take(batch, axis=0).T, fold.targets.take(batch)
            )
            rate = self.rate * min(1, step / 10, 2 * (1 - step / self.steps) + 0.02)
            # As in a Bayesian fit, the pull towards zero is noise over evidence.
            pull = rate * (min(losses) / losses[0] * 3000 / max(rows, 1000)) ** 0.5
            for optimiser, gradient in zip(optimisers, gradients, strict=True):
                optimiser.step(gradient, step, rate)
            parameters *= max(0.9, 1 - pull * self.decay)
            _shrink_columns(layers[0], pull * self.sparsity)
            average += (parameters - average) / (1 + self.averaging * step)

            done = step == self.steps or fold.deadline.passed()
            if done or step >= next_stage:
                next_stage *= 1.5
                path.snapshots.append(average.copy())
                path.held_scores.append(network_scores(layers_of(sizes, average), held_inputs))
                losses.append(fold.held_targets.mean_loss(path.held_scores[-1]))
                if done or np.argmin(losses) < len(losses) - 2:
                    break
        return path

    def _waved(self, fold: Fold) -> Array:
        """Features with more than a few values; if too many, those most related to the target."""
        some = fold.features[:, :2000]
        varied = np.flatnonzero(np.count_nonzero(np.diff(np.sort(some)), axis=1) > 3)
        relation = np.linalg.norm(fold.features[varied] @ fold.targets.residuals().T, axis=1)
        return varied[np.argsort(-relation)[: self.most_waved]].astype(np.int32)


def _batches(rows: int, size: int, rng: np.random.Generator) -> Iterator[Array]:
    while True:
        yield from np.array_split(rng.permutation(rows), max(1, round(rows / size)))


@kernel
def _shrink_columns(layer: Array, amount: float) -> None:
    """The group lasso's step: an input that does not earn its weights loses them all."""
    norms = np.zeros(layer.shape[1], f32)
    for unit in range(len(layer)):
        for k in range(len(norms)):
            norms[k] += layer[unit, k] * layer[unit, k]
    for k in range(len(norms)):
        norms[k] = max(0.0, 1 - amount / np.sqrt(norms[k] / len(layer) + 1e-20))
    for unit in range(len(layer)):
        for k in range(len(norms)):
            layer[unit, k] *= norms[k]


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

    def step(self, gradient: Array, step: int, rate: float) -> None:
        if step % 2 == 0:
            self.left_outer += gradient @ gradient.T
            self.right_outer += gradient.T @ gradient
        if step == self.next_turn:
            self.next_turn += min(step, 32)
            self._turn()
        turned = self.left.T @ gradient @ self.right
        _adam(turned.reshape(-1), self.mean.reshape(-1), self.square.reshape(-1), step, rate)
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
