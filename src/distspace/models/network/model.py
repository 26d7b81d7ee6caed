"""`Network`: trained on mini-batches. The stages are running averages of the parameters."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from distspace.models.network.backpropagation import Backpropagation
from distspace.models.network.components import (
    Networks,
    layers_of,
    network_inputs,
    network_scores,
    parameter_count,
)
from distspace.models.network.soap import Soap
from distspace.models.stages import Fold, Stage
from distspace.models.tabular.base import Features, TabularModel, output_factor, size_factor
from distspace.models.tabular.targets import Targets
from distspace.support.arrays import Array, blocks, require_count
from distspace.support.compiled import kernel
from distspace.support.products import LANES, padded
from distspace.support.stored import stored

MOST_ROWS = 500_000
FIRST_STAGE = 24  # steps; each later stage ends at 1.5 times as many
AVERAGING = 0.15  # about this share of the steps so far is in the running average
f32 = np.float32


@stored("model/network")
@dataclass(frozen=True, kw_only=True, repr=False)
class Network(TabularModel):
    """A small fully connected network, as a point mass, trained by SOAP.

    The blend chooses one stage of its training. With `g` the rows over 6,000, from 1 to 64,
    settings that are None grow with the table.

    Parameters
    ----------
    hidden : tuple of int, optional
        The units in each hidden layer: three of about `40·g^0.25`.
    steps : int, optional
        The most steps: `500·g^0.6`, and fewer below 3,000 rows.
    batch_size : int, optional
        About `192·g^0.4`.
    learning_rate : float, default 0.03
        SOAP's, at its peak.
    decay : float, default 0.2
        The strength of weight decay. It is scaled up with the noise and down with the rows.
    sparsity : float, default 0.07
        The strength, scaled likewise, of a group lasso that drops useless inputs.
    periodic_features : int, default 16
        The most columns that are also given as sines and cosines, for sharp bends.
    screened : bool, default False
        Read only the columns that matter beyond chance, alone or in pairs: 40 at most.

    Examples
    --------
    >>> X = np.random.default_rng(0).uniform(-1, 1, (300, 2))
    >>> mix = ds.fit(ds.Network(hidden=(16, 16)), X, 4 * X[:, 0] * X[:, 1], random_state=0)
    >>> mix.predict([[0.5, 0.5]]).round()
    array([1.])
    """

    hidden: tuple[int, ...] | None = None
    steps: int | None = None
    batch_size: int | None = None
    learning_rate: float = 0.03
    decay: float = 0.2
    sparsity: float = 0.07
    periodic_features: int = 16
    screened: bool = False

    stages_add = False

    def __post_init__(self) -> None:
        if self.hidden is not None:
            if np.ndim(self.hidden) != 1 or not len(self.hidden):
                raise ValueError(f"hidden must list each layer's units, not be {self.hidden!r}")
            for units in self.hidden:
                require_count("the units in a layer", units, 4096)
            object.__setattr__(self, "hidden", tuple(map(int, self.hidden)))
        self._require_counts(steps=np.inf, batch_size=np.inf)
        self._require_numbers(learning_rate=1)
        self._require_numbers(zero=True, decay=10, sparsity=10, periodic_features=10_000)

    def sized(self, rows: int, outputs: int, steps: int = 500, units: int = 40) -> Self:
        growth = size_factor(rows)
        units = int(units * growth**0.25 * output_factor(outputs)) // 8 * 8
        return replace(
            self,
            hidden=self.hidden or (units,) * 3,
            steps=self.steps or int(steps * min(1, rows / 3000) ** 0.25 * growth**0.6),
            batch_size=self.batch_size or int(6 * growth**0.4) * LANES,
        )

    def richer(self) -> Self:
        """Longer training pays only in a deeper network."""
        hidden = self.hidden or (8,)
        wider = min(hidden[0] + 8, 256)
        return replace(self, hidden=(wider,) * min(len(hidden) + 1, 6), steps=2 * (self.steps or 1))

    def grow(self, train: Features, held: Features, fold: Fold) -> Iterator[Stage]:
        some = slice(None, None, -(-len(train.targets) // MOST_ROWS))
        features, targets, steps = train.values[:, some], train.targets.take(some), self.steps or 1
        periodic = self._choose_periodic(features, targets)
        held_inputs = padded(network_inputs(held.values, periodic))
        sizes = (len(held_inputs) - 1, *(self.hidden or ()), targets.offset.size)
        parameters = np.zeros(parameter_count(sizes), f32)
        layers = layers_of(sizes, parameters)
        for layer in layers[:-1]:
            layer[:] = fold.rng.standard_normal(layer.shape) / np.sqrt(layer.shape[1])
        optimiser, average = Soap(layers), parameters.copy()
        size = min(self.batch_size or 1, len(targets))
        gradients = Backpropagation(layers, _inputs_by_row(features, periodic, sizes[0]), size)

        def snapshot(candidate: bool) -> Stage:
            network = Networks(sizes, average[None].copy(), periodic)
            scores = network_scores(np.array(sizes), average, held_inputs)
            return held.stage(network, np.ones(1), scores, patience=2, candidate=candidate)

        yield (untrained := snapshot(candidate=False))
        observations = max(float(targets.weights.sum()), 1000)
        unexplained, next_stage = 1.0, float(FIRST_STAGE)
        for step, batch in zip(
            range(1, steps + 1), _batches(len(targets), size, fold.rng), strict=False
        ):
            rate = self.learning_rate * min(1, step / 10, 2 * (1 - step / steps) + 0.02)
            optimiser.step(gradients(batch, targets), rate)
            # As in a Bayesian fit, the pull towards zero grows with noise and falls with evidence.
            pull = rate * (unexplained * 3000 / observations) ** 0.5
            amounts = pull * self.decay, pull * self.sparsity, 1 / (1 + AVERAGING * step)
            _regularise(parameters, layers[0], average, *amounts)
            if step == steps or step >= next_stage or not fold.seconds_left():
                next_stage *= 1.5
                yield (stage := snapshot(candidate=True))
                gain = (untrained.loss - stage.loss) / (abs(untrained.loss) + 1e-30)
                unexplained = min(unexplained, max(1 - gain, 0))

    def _choose_periodic(self, features: Array, targets: Targets) -> Array:
        """Features with more than a few values; if too many, those most related to the target."""
        some = features[:, :2000]
        varied = np.flatnonzero(np.count_nonzero(np.diff(np.sort(some)), axis=1) > 3)
        relation = np.linalg.norm(features @ targets.residuals().T, axis=1)[varied]
        return varied[np.argsort(-relation)[: int(self.periodic_features)]].astype(np.int32)


def _inputs_by_row(features: Array, periodic: Array, width: int) -> Array:
    """`network_inputs`, transposed a block at a time so that they are never held twice."""
    inputs = np.empty((features.shape[1], width + 1), f32)
    for rows in blocks(*inputs.shape, 1 << 17):
        inputs[rows] = network_inputs(features[:, rows], periodic).T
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
