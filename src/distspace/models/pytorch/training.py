"""Train one Gaussian component, `w = μ + σ·z`, by reparameterisation."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from distspace.models.base import Rows
from distspace.models.pytorch.forward import Link, linked, refuse_non_finite
from distspace.models.pytorch.inputs import Inputs, to_numpy
from distspace.models.pytorch.network import Network, State
from distspace.models.pytorch.noise import WINDOWS, windows
from distspace.support.arrays import Array, per_row

FIRST_SPREAD = 0.05  # spreads are σ over the root mean square of the tensor
PRIOR_SPREAD = 0.5
SPREAD_RATE = 0.02
AVERAGING = 5  # step t of T counts as (t/T)^(AVERAGING − 1) in the averaged centre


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
class Partner:
    """The current mixture, which a new network `u` is to join with the weight `share`.

    The objective is `(1 − trust)·J[u] + trust/share·J[(1 − share)·prediction + share·u]`.
    """

    prediction: Array
    share: float
    trust: float

    def gradient(self, rows: Rows, batch: Array, own: Array) -> Array:
        """Each row's derivative of the objective in `u`, for the rows numbered in `batch`."""
        y, joint = rows.y[batch], (1 - self.share) * self.prediction[batch] + self.share * own
        alone, together = rows.loss.gradient(y, own), rows.loss.gradient(y, joint)
        return (1 - self.trust) * alone + self.trust * together


class Trainer:
    """Adam on the centre and on one log-spread a tensor, from the module as it was given.

    Left alone the spreads would fall to zero, so `coldness·KL(component ‖ prior)` is added, where
    the prior is a Gaussian of spread `PRIOR_SPREAD` at the same centre.
    """

    def __init__(
        self, recipe: Recipe, rows: Rows, partner: Partner, rng: np.random.Generator
    ) -> None:
        self.recipe, self.rows, self.partner, self.rng = recipe, rows, partner, rng
        self.module = _for_training(recipe)
        self.live = [self.module.get_parameter(name) for name in recipe.names]
        self.centre = [tensor.detach().clone() for tensor in self.live]
        self.log_spread = self.centre[0].new_full((len(self.centre),), math.log(FIRST_SPREAD))
        self.counts = torch.tensor([t.numel() for t in self.centre]).to(self.log_spread)
        groups = [
            {"params": [tensor for tensor in self.centre if tensor.ndim > 1]},
            {"params": [tensor for tensor in self.centre if tensor.ndim <= 1]},
            {"params": [self.log_spread], "lr": SPREAD_RATE},
        ]
        self.adam = torch.optim.AdamW(groups, recipe.learning_rate, weight_decay=0, fused=True)
        self.average = {name: tensor.clone() for name, tensor in self._state().items()}
        self.steps, self.batch_size = 0, recipe.batch_size
        self._batches = self._passes()

    def _state(self) -> State:
        buffers = {name: self.module.get_buffer(name) for name in self.recipe.network.buffers}
        return dict(zip(self.recipe.names, self.centre, strict=True)) | buffers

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

    def advance(self, steps: int, decay: float, coldness: float, deadline: float) -> None:
        """Take `steps` steps, or as many as start before `deadline`, and at least one."""
        self.adam.param_groups[0]["weight_decay"] = decay
        sizes = torch.stack([tensor.norm() for tensor in self.centre]) / self.counts.sqrt()
        stop = self.steps + steps
        while self.steps < stop:
            try:
                self._step(*next(self._batches), sizes, coldness)
            except torch.OutOfMemoryError:
                if self.batch_size == 1:
                    raise
                self.batch_size = min(self.batch_size, len(self.rows)) // 2 or 1
                self._batches = self._passes()
                continue
            if time.perf_counter() >= deadline:
                break

    @torch.no_grad()
    def _step(self, batch: Array, inputs: Inputs, x: Tensor, sizes: Tensor, cold: float) -> None:
        network, device, rows = self.recipe.network, self.recipe.device, self.rows
        spread = self.log_spread.exp()
        scales = spread * sizes
        noise = windows(self.rng.integers(WINDOWS, size=1), [mean[None] for mean in self.centre])
        for live, mean, z, scale in zip(
            self.live, self.centre, noise, scales.tolist(), strict=True
        ):
            torch.add(mean, z[0], alpha=scale, out=live)
        with torch.enable_grad():
            with network.precision(device):
                outputs = self.module(
                    network.profile(x, device).arranged(network.placed(x, device))
                )
            outputs = outputs.to(network.dtype).reshape(len(x), -1).T[None]
            values = linked(outputs, self.recipe.link, inputs.labels)[0].T

        # The loss is differentiated by its own NumPy code, so every `Loss` can train a network.
        own = to_numpy(values).astype(np.float64).reshape(-1, *self.partner.prediction.shape[1:])
        with np.errstate(all="ignore"):
            slope = self.partner.gradient(rows, batch, own)
        if not np.isfinite(own + slope).all():
            refuse_non_finite(own + slope, inputs, x, "training diverged; lower learning_rate")
        slope *= per_row(rows.shares[batch] * len(rows) / len(batch), slope)
        seed = torch.from_numpy(slope).to(values).reshape(values.shape)
        gradients = torch.autograd.grad(values, self.live, seed, materialize_grads=True)

        # ∂J/∂μ = ∂J/∂w;  ∂J/∂log σ = σ·⟨∂J/∂w, z⟩;  ∂KL/∂log σ = count·(σ²/σ_prior² − 1)
        along = []
        for mean, gradient, z in zip(self.centre, gradients, noise, strict=True):
            mean.grad = torch.empty_like(mean).copy_(gradient)  # fused Adam needs the same strides
            along.append(mean.grad.flatten() @ z.flatten())
        pull = cold * self.counts * ((spread / PRIOR_SPREAD) ** 2 - 1)
        self.log_spread.grad = scales * torch.stack(along) + pull
        self.adam.step()
        self.steps += 1
        for name, tensor in self._state().items():
            if tensor.is_floating_point():
                self.average[name].lerp_(tensor, AVERAGING / (self.steps + AVERAGING - 1))
            else:
                self.average[name].copy_(tensor)


def _for_training(recipe: Recipe) -> nn.Module:
    """A copy in training mode, but for layers with statistics whose parameters are all fixed."""
    module = recipe.network.copy(recipe.device).train()
    for name, tensor in module.named_parameters():
        tensor.requires_grad_(name in recipe.names)
    for layer in module.modules():
        trained = [tensor.requires_grad for tensor in layer.parameters()]
        if trained and not any(trained) and list(layer.buffers(recurse=False)):
            layer.eval()
    return module
