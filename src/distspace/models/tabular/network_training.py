"""Networks trained on mini-batches. The stages are running averages of the parameters."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from distspace.models.tabular.family import Family, Fold, Path, Targets
from distspace.models.tabular.networks import (
    Networks,
    activate,
    layers_of,
    network_inputs,
    network_scores,
    parameter_count,
)
from distspace.models.tabular.products import padded
from distspace.models.tabular.soap import Soap
from distspace.support.arrays import Array, blocks
from distspace.support.compiled import kernel

MOST_ROWS = 500_000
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
        some = slice(None, None, -(-len(fold.targets) // MOST_ROWS))
        fold = replace(fold, features=fold.features[:, some], targets=fold.targets.take(some))
        rng, rows, observations = fold.rng, len(fold.targets), fold.targets.weights.sum()
        waved = self._waved(fold)
        held_inputs = padded(network_inputs(fold.held_features, waved))
        sizes = (len(held_inputs) - 1, *self.hidden, fold.targets.offset.size)
        parameters = np.zeros(parameter_count(sizes), f32)
        layers = layers_of(sizes, parameters)
        for layer in layers[:-1]:
            layer[:] = rng.standard_normal(layer.shape) / np.sqrt(layer.shape[1])
        optimiser, average, size = Soap(layers), parameters.copy(), min(self.batch, rows)
        gradients = Backpropagation(layers, _inputs_by_row(fold.features, waved, sizes[0]), size)

        path, next_stage = NetworkPath([], sizes, waved, []), 24.0
        losses = [fold.held_targets.mean_loss(fold.held_targets.zero_scores()) + 1e-30]
        for step, batch in enumerate(_batches(rows, size, rng), 1):
            rate = self.rate * min(1, step / 10, 2 * (1 - step / self.steps) + 0.02)
            optimiser.step(gradients(batch, fold.targets), rate)
            # As in a Bayesian fit, the pull towards zero grows with noise and falls with evidence.
            pull = rate * (min(losses) / losses[0] * 3000 / max(float(observations), 1000)) ** 0.5
            amounts = pull * self.decay, pull * self.sparsity, 1 / (1 + self.averaging * step)
            _regularise(parameters, layers[0], average, *amounts)

            done = step == self.steps or fold.deadline.passed()
            if done or step >= next_stage:
                next_stage *= 1.5
                path.snapshots.append(average.copy())
                scores = network_scores(np.array(sizes), average, held_inputs)
                path.held_scores.append(scores[:, : len(fold.held_targets)])
                losses.append(fold.held_targets.mean_loss(path.held_scores[-1]))
                if done or np.argmin(losses) < len(losses) - 2:
                    break
        return path

    def _waved(self, fold: Fold) -> Array:
        """Features with more than a few values; if too many, those most related to the target."""
        some = fold.features[:, :2000]
        varied = np.flatnonzero(np.count_nonzero(np.diff(np.sort(some)), axis=1) > 3)
        relation = np.linalg.norm(fold.features @ fold.targets.residuals().T, axis=1)[varied]
        return varied[np.argsort(-relation)[: self.most_waved]].astype(np.int32)


def _inputs_by_row(features: Array, waved: Array, width: int) -> Array:
    """`network_inputs`, transposed a block at a time so that they are never held twice."""
    inputs = np.empty((features.shape[1], width + 1), f32)
    for rows in blocks(*inputs.shape, 1 << 17):
        inputs[rows] = network_inputs(features[:, rows], waved).T
    return inputs


def _batches(rows: int, size: int, rng: np.random.Generator) -> Iterator[Array]:
    while True:
        yield from rng.permutation(rows)[: rows // size * size].reshape(-1, size)


@kernel
def _regularise(
    parameters: Array, layer: Array, average: Array, decay: float, amount: float, blend: float
) -> None:
    """The group lasso on the first `layer`'s inputs, decay, and a step of the running average."""
    norms = np.zeros(layer.shape[1], f32)
    for unit in range(len(layer)):
        for k in range(len(norms)):
            norms[k] += layer[unit, k] * layer[unit, k]
    for k in range(len(norms)):
        norms[k] = max(0.0, 1 - amount / np.sqrt(norms[k] / len(layer) + 1e-20))
    for unit in range(len(layer)):
        for k in range(len(norms)):
            layer[unit, k] *= norms[k]
    for k in range(len(parameters)):
        parameters[k] *= f32(1 - decay)
        average[k] += f32(blend) * (parameters[k] - average[k])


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
