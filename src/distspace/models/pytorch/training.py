"""Train one Gaussian component, `w = μ + σ·z`, by reparameterisation."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from distspace.models.pytorch.forward import Link, linked, refuse_non_finite
from distspace.models.pytorch.graphs import Function, Stepper
from distspace.models.pytorch.inputs import Inputs, sent, to_numpy
from distspace.models.pytorch.network import Network
from distspace.models.pytorch.noise import WINDOWS, windows
from distspace.models.rows import Rows
from distspace.support.arrays import Array, per_row

FIRST_SPREAD = 0.05  # spreads are σ over the root mean square of the tensor
PRIOR_SPREAD = 0.5
SPREAD_RATE = 0.02
AVERAGING = 5  # step t of T counts as (t/T)^(AVERAGING − 1) in the averaged centre
ADAM: Any = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0}
ADAM |= {"fused": True, "amsgrad": False, "maximize": False}


@dataclass(frozen=True)
class Recipe:
    """What to train, and how."""

    network: Network
    names: tuple[str, ...]
    link: Link
    device: torch.device
    learning_rate: float
    batch_size: int
    steps: int


@dataclass(frozen=True, eq=False)
class JointObjective:
    """What a new network `u` minimises, if it is to join the mixture with the weight `share`.

    The objective is `(1 − t)·J[u] + t/share·J[(1 − share)·prediction + share·u]`, where `t` is
    `joint_weight` and `prediction` is the mixture's.
    """

    prediction: Array
    share: float
    joint_weight: float

    def gradient(self, rows: Rows, batch: Array, own: Array) -> Array:
        """Each row's derivative of the objective in `u`, for the rows numbered in `batch`."""
        y, joint = rows.y[batch], (1 - self.share) * self.prediction[batch] + self.share * own
        alone, together = rows.loss.gradient(y, own), rows.loss.gradient(y, joint)
        return (1 - self.joint_weight) * alone + self.joint_weight * together


class _Adam:
    """Adam on one tensor. `torch.optim.Adam` would spend a second importing the compiler."""

    def __init__(self, tensor: Tensor, rate: float) -> None:
        self.gradient, first, second = (torch.zeros_like(tensor) for _ in range(3))
        steps = tensor.new_zeros((), dtype=torch.float32)
        state: Any = [tensor], [self.gradient], [first], [second], [], [steps]
        self.step = partial(adam, *state, lr=rate, **ADAM)


class Trainer:
    """Adam on the centre and on one log-spread a tensor, from the module as it was given.

    Left alone the spreads would fall to zero, so `kl_weight·KL(component ‖ prior)` is added, where
    the prior is a Gaussian of spread `PRIOR_SPREAD` at the same centre.
    """

    def __init__(
        self, recipe: Recipe, rows: Rows, objective: JointObjective, rng: np.random.Generator
    ) -> None:
        self.recipe, self.rows, self.objective, self.rng = recipe, rows, objective, rng
        self.module = _for_training(recipe)
        self.live = [self.module.get_parameter(name) for name in recipe.names]
        self.centre = torch.cat([tensor.detach().flatten() for tensor in self.live])
        self.mean_centre, self.means = self.centre.clone(), self._split(self.centre)
        self.lengths = [tensor.numel() for tensor in self.live]
        self.counts = self.centre.new_tensor(self.lengths)
        self.sizes = torch.empty_like(self.counts)  # each tensor's root mean square
        self.log_spread = torch.full_like(self.counts, math.log(FIRST_SPREAD))
        self.adams = _Adam(self.centre, recipe.learning_rate), _Adam(self.log_spread, SPREAD_RATE)
        self.average = dict(zip(recipe.names, self._split(self.mean_centre), strict=True))
        self.average |= {n: self.module.get_buffer(n).clone() for n in recipe.network.buffers}
        self.steps, self.batch_size = 0, recipe.batch_size
        self.stepper = Stepper(self.module, recipe.device)
        self._batches = self._passes()

    def _split(self, flat: Tensor) -> list[Tensor]:
        parts = flat.split([tensor.numel() for tensor in self.live])
        return [part.view(live.shape) for part, live in zip(parts, self.live, strict=True)]

    @property
    def spreads(self) -> Array:
        return to_numpy(self.log_spread.exp()).astype(np.float64)

    def _passes(self) -> Iterator[tuple[Array, Inputs, Tensor]]:
        weighted = np.flatnonzero(self.rows.weights)
        while True:
            # Even batches: batch normalisation fails on a last batch of one row.
            count = len(weighted) // self.batch_size or 1
            batches = np.array_split(self.rng.permutation(weighted), count)
            for batch, (inputs, x) in zip(batches, self.rows.X.batches(batches), strict=True):
                yield batch, inputs, x

    def advance(self, steps: int, decay: float, kl_weight: float, deadline: float) -> None:
        """Take `steps` steps, or as many as start before `deadline`, and at least one."""
        network, device = self.recipe.network, self.recipe.device
        self.sizes.copy_(torch.stack([mean.norm() for mean in self.means]) / self.counts.sqrt())
        noises = windows(len(self.centre), device)
        kept = max(1 - self.recipe.learning_rate * decay, 0.5)
        stop = self.steps + steps
        while self.steps < stop:
            settings = [kl_weight, kept, AVERAGING / (self.steps + AVERAGING)]
            try:
                batch, rows, x = next(self._batches)
                inputs = [
                    network.profile(x, device).arranged(network.placed(x, device)),
                    noises[self.rng.integers(WINDOWS)].to(network.dtype),
                    torch.tensor(settings, dtype=network.dtype),
                    *([] if rows.labels is None else [torch.from_numpy(rows.labels[:, None])]),
                ]
                self.stepper(self._step, inputs, partial(self._slope, batch, rows, x))
            except torch.OutOfMemoryError:
                if self.batch_size == 1:
                    raise
                self.stepper.close()
                self.batch_size = min(self.batch_size, len(self.rows)) // 2 or 1
                self._batches = self._passes()
                continue
            self.steps += 1
            if time.perf_counter() >= deadline:
                break

    def _slope(self, batch: Array, inputs: Inputs, x: Tensor, values: Tensor) -> Tensor:
        """`∂J/∂values`, from the loss's own NumPy code, so that any `Loss` can train a network."""
        own = to_numpy(values).astype(np.float64).reshape(-1, *self.objective.prediction.shape[1:])
        with np.errstate(all="ignore"):
            slope = self.objective.gradient(self.rows, batch, own)
        if not np.isfinite(own + slope).all():
            refuse_non_finite(own + slope, inputs, x, "training diverged; lower learning_rate")
        slope *= per_row(self.rows.shares[batch] * len(self.rows) / len(batch), slope)
        return torch.from_numpy(slope).to(values.dtype).reshape(values.shape)

    @torch.no_grad()
    def _step(self, module: Function, inputs: list[Tensor], slope: Function) -> None:
        """Only `slope` leaves the device. All that varies is in `inputs`, or changes in place."""
        network = self.recipe.network
        x, noise, (kl_weight, kept, rate), *labels = inputs
        spread = self.log_spread.exp()
        scales, noises = spread * self.sizes, noise.split(self.lengths)
        for live, mean, z, scale in zip(self.live, self.means, noises, scales, strict=True):
            torch.addcmul(mean, z.view(mean.shape), scale, out=live)
        with torch.enable_grad():
            with network.precision(x.device):
                outputs = module(x)
            outputs = outputs.to(network.dtype).reshape(len(x), -1)
            values = linked(outputs, self.recipe.link, *labels)
            tangent = (values * sent(slope(values.detach()), x.device)).sum()
        gradients = torch.autograd.grad(tangent, self.live, materialize_grads=True)

        # ∂J/∂μ = ∂J/∂w;  ∂J/∂log σ = σ·⟨∂J/∂w, z⟩;  ∂KL/∂log σ = count·(σ²/σ_prior² − 1)
        flat = [gradient.flatten() for gradient in gradients]
        along = torch.stack(list(map(torch.dot, flat, noises)))
        pull = kl_weight * self.counts * ((spread / PRIOR_SPREAD) ** 2 - 1)
        torch.cat(flat, out=self.adams[0].gradient)
        torch.addcmul(pull, scales, along, out=self.adams[1].gradient)

        for mean in self.means:
            if mean.ndim > 1:
                mean.mul_(kept)  # weight decay
        for optimiser in self.adams:
            optimiser.step()
        self.mean_centre.lerp_(self.centre, rate)
        for name in network.buffers:
            mean, latest = self.average[name], self.module.get_buffer(name)
            if latest.is_floating_point():  # equal entries may be infinite, as in an attention mask
                latest = torch.where(mean == latest, latest, mean.lerp(latest, rate))
            mean.copy_(latest)


def _for_training(recipe: Recipe) -> nn.Module:
    """A copy in training mode, but for layers with statistics whose parameters are all fixed."""
    module = recipe.network.copy(recipe.device).train()
    for name, tensor in module.named_parameters():
        tensor.requires_grad_(name in recipe.names)
    for layer in module.modules():
        trained = [tensor.requires_grad for tensor in layer.parameters()]
        if trained and not any(trained) and dict(layer.named_buffers(recurse=False)):
            layer.eval()
    return module
