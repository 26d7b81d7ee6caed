"""Train one Gaussian component, `w = μ + σ·z`, by reparameterisation."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from distspace.models.base import Rows
from distspace.models.pytorch.forward import Link, linked, refuse_non_finite
from distspace.models.pytorch.inputs import Inputs, to_numpy
from distspace.models.pytorch.network import Network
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
        self.centre = torch.cat([tensor.detach().flatten() for tensor in self.live])
        self.centre.grad, self.mean_centre = torch.zeros_like(self.centre), self.centre.clone()
        self.counts = self.centre.new_tensor([tensor.numel() for tensor in self.live])
        self.log_spread = torch.full_like(self.counts, math.log(FIRST_SPREAD))
        groups: list[dict[str, Any]] = [
            {"params": [self.centre]},
            {"params": [self.log_spread], "lr": SPREAD_RATE},
        ]
        self.adam = torch.optim.Adam(groups, recipe.learning_rate, fused=True)
        self.means, self.gradients = self._split(self.centre), self._split(self.centre.grad)
        self.average = dict(zip(recipe.names, self._split(self.mean_centre), strict=True))
        self.average |= {n: self.module.get_buffer(n).clone() for n in recipe.network.buffers}
        self.steps, self.batch_size = 0, recipe.batch_size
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

    def advance(self, steps: int, decay: float, coldness: float, deadline: float) -> None:
        """Take `steps` steps, or as many as start before `deadline`, and at least one."""
        sizes = torch.stack([mean.norm() for mean in self.means]) / self.counts.sqrt()
        kept = max(1 - self.recipe.learning_rate * decay, 0.5)
        stop = self.steps + steps
        while self.steps < stop:
            try:
                self._differentiate(*next(self._batches), sizes, coldness)
            except torch.OutOfMemoryError:
                if self.batch_size == 1:
                    raise
                self.batch_size = min(self.batch_size, len(self.rows)) // 2 or 1
                self._batches = self._passes()
                continue
            self._update(kept)
            if time.perf_counter() >= deadline:
                break

    @torch.no_grad()
    def _differentiate(
        self, batch: Array, inputs: Inputs, x: Tensor, sizes: Tensor, cold: float
    ) -> None:
        network, device, rows = self.recipe.network, self.recipe.device, self.rows
        spread = self.log_spread.exp()
        scales = spread * sizes
        noise = windows(self.rng.integers(WINDOWS, size=1), [mean[None] for mean in self.means])
        for live, mean, z, scale in zip(self.live, self.means, noise, scales.tolist(), strict=True):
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
        parts = zip(self.gradients, gradients, noise, strict=True)
        along = torch.stack([into.copy_(new).flatten() @ z.flatten() for into, new, z in parts])
        pull = cold * self.counts * ((spread / PRIOR_SPREAD) ** 2 - 1)
        self.log_spread.grad = scales * along + pull

    def _update(self, kept: float) -> None:
        """One step of Adam, after weight decay has kept the share `kept` of each matrix."""
        for mean in self.means:
            if mean.ndim > 1 and kept < 1:
                mean.mul_(kept)
        self.adam.step()
        self.steps += 1
        rate = AVERAGING / (self.steps + AVERAGING - 1)
        self.mean_centre.lerp_(self.centre, rate)
        for name in self.recipe.network.buffers:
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
