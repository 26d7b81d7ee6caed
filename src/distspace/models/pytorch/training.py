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

from distspace.models.pytorch.batches import Batch, sent, to_numpy
from distspace.models.pytorch.calls import part_named, patched
from distspace.models.pytorch.forward import Link, apply_link, refuse_non_finite
from distspace.models.pytorch.graphs import Function, Stepper
from distspace.models.pytorch.network import Network
from distspace.models.pytorch.noise import WINDOWS, windows
from distspace.models.pytorch.profile import Profile
from distspace.models.rows import Rows
from distspace.support.arrays import Array, per_row

FIRST_SPREAD = 0.05  # spreads are σ over the root mean square of the tensor
PRIOR_SPREAD = 0.5
SPREAD_RATE = 0.02
AVERAGING = 5  # step t of T counts as (t/T)^(AVERAGING − 1) in the averaged centre
WARM_UP = 20  # steps; the first full ones of Adam can undo what a network was pretrained to do
BATCH_SIZES = (32, 128)
STEPS_A_PASS = 60  # the default batch size aims at this many


@dataclass(frozen=True)
class Recipe:
    """What to train, and how."""

    network: Network
    names: tuple[str, ...]
    link: Link
    device: torch.device
    learning_rate: float | None
    batch_size: int | None
    steps: int | None
    profile: Profile | None = None  # known once there are rows
    arity: int = 1
    keys: tuple[str, ...] = ()

    @property
    def skipped(self) -> tuple[str, ...]:
        return self.profile.prefix.skipped if self.profile and self.profile.prefix else ()

    @property
    def settings(self) -> dict[str, Any]:
        """The fields that it decides of the `Networks` which it makes."""
        return {
            name: getattr(self, name) for name in ("link", "device", "arity", "keys", "skipped")
        }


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


class Trainer:
    """Adam on the centre and on one log-spread a tensor, from the module as it was given.

    Left alone the spreads would fall to zero, so `kl_weight·KL(component ‖ prior)` is added, where
    the prior is a Gaussian of spread `PRIOR_SPREAD` at the same centre.

    After a frozen part the weights are taken to be pretrained, and noise would undo what they
    know. The component is then a point, and the frozen part's features have `dropout` instead.
    """

    def __init__(
        self,
        recipe: Recipe,
        rows: Rows,
        objective: JointObjective,
        rate: float,
        rng: np.random.Generator,
    ) -> None:
        self.recipe, self.rows, self.objective, self.rng = recipe, rows, objective, rng
        assert recipe.profile is not None
        self.profile, self.rate = recipe.profile, rate
        self.X = rows.X.after(self.profile.prefix)
        self.module = _for_training(recipe)
        self.noisy, self.dropout = not self.profile.first_varying, nn.Dropout(0.0)
        if self.profile.first_varying:
            dropping = partial(_with_dropout, self.dropout)
            self.module = patched(self.module, {self.profile.first_varying: dropping})
        self.live = [dict(self.module.named_parameters())[name] for name in recipe.names]
        self.centre = torch.cat([tensor.detach().flatten() for tensor in self.live])
        self.mean_centre, self.means = self.centre.clone(), self._split(self.centre)
        if not self.noisy:
            for live, mean in zip(self.live, self.means, strict=True):
                live.data = mean
        self.lengths = [tensor.numel() for tensor in self.live]
        self.counts = self.centre.new_tensor(self.lengths)
        self.sizes = torch.empty_like(self.counts)  # each tensor's root mean square
        self.log_spread = torch.full_like(self.counts, math.log(FIRST_SPREAD))
        self.gradients = torch.zeros_like(self.centre), torch.zeros_like(self.log_spread)
        self.centre.grad, self.log_spread.grad = self.gradients
        self.warm_rate = torch.tensor(rate, dtype=torch.float32, device=recipe.device)
        groups: Any = [
            {"params": [self.centre], "lr": self.warm_rate},
            {"params": [self.log_spread]},
        ]
        self.optimiser = torch.optim.Adam(groups, SPREAD_RATE, fused=True)
        self.average = dict(zip(recipe.names, self._split(self.mean_centre), strict=True))
        self.average |= {n: part_named(self.module, n).clone() for n in recipe.network.buffers}
        # The buffers of layers in evaluation mode stay as they are.
        layers = dict(self.module.named_modules())
        self.moving = [n for n in recipe.network.buffers if layers[n.rpartition(".")[0]].training]
        usual = int(np.clip(len(rows) // STEPS_A_PASS, *BATCH_SIZES))
        self.steps, self.batch_size = 0, recipe.batch_size or usual
        self.tracks_inputs = False
        self.stepper = Stepper(recipe.device)
        if self.X is not rows.X or not self.noisy:
            self.stepper.close()
        self._batches = self._passes()

    def _split(self, flat: Tensor) -> list[Tensor]:
        parts = flat.split([tensor.numel() for tensor in self.live])
        return [part.view(live.shape) for part, live in zip(parts, self.live, strict=True)]

    @property
    def spreads(self) -> Array:
        return to_numpy(self.log_spread.exp()).astype(np.float64)

    def _passes(self) -> Iterator[tuple[Array, Batch, float]]:
        """Batches without end: places, inputs, and the mean number of rows in a batch."""
        weighted = np.flatnonzero(self.rows.weights)
        while True:
            batches = self.X.shuffled(weighted, self.batch_size, self.rng)
            for places, batch in self.X.read(batches):
                yield places, batch, len(weighted) / len(batches)

    def advance(self, steps: int, decay: float, kl_weight: float, deadline: float) -> None:
        """Take `steps` steps, or as many as start before `deadline`, and at least one."""
        network, device = self.recipe.network, self.recipe.device
        self.sizes.copy_(torch.stack([mean.norm() for mean in self.means]) / self.counts.sqrt())
        noises = windows(len(self.centre) if self.noisy else 1, device)
        stop = self.steps + steps
        while self.steps < stop:
            rate = self.rate * min((self.steps + 1) / WARM_UP, 1)
            averaged = AVERAGING / (self.steps + AVERAGING)
            settings = [kl_weight, rate, max(1 - rate * decay, 0.5), averaged]
            try:
                places, batch, size = next(self._batches)
                batch, labels = self.profile.arranged(network.placed(batch, device)), self.X.labels
                inputs = [
                    noises[self.rng.integers(WINDOWS)].to(network.dtype),
                    torch.tensor(settings, dtype=network.dtype),
                    torch.zeros(1) if labels is None else torch.from_numpy(labels[places, None]),
                    *batch.tensors,
                ]
                run, slope = partial(self._run, batch), partial(self._slope, places, size)
                self.stepper(self._step, run, inputs, slope)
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

    def _run(self, like: Batch, *tensors: Tensor) -> Tensor:
        batch = like.holding(tensors)
        if self.tracks_inputs:
            batch = batch.holding(
                t.detach().requires_grad_().clone()
                if t.is_floating_point() and not t.is_meta
                else t
                for t in tensors
            )
        output: Tensor = self.profile.run(self.module, batch)
        return output

    def _slope(self, places: Array, size: float, values: Tensor) -> Tensor:
        """`∂J/∂values`, from the loss's own NumPy code, so that any `Loss` can train a network."""
        own = to_numpy(values).astype(np.float64).reshape(-1, *self.objective.prediction.shape[1:])
        with np.errstate(all="ignore"):
            slope = self.objective.gradient(self.rows, places, own)
        if not np.isfinite(own + slope).all():
            cause = "training diverged; lower learning_rate"
            refuse_non_finite(own + slope, self.rows.X[places], cause)
        slope *= per_row(self.rows.shares[places] * len(self.rows) / size, slope)
        return torch.from_numpy(slope).to(values.dtype).reshape(values.shape)

    @torch.no_grad()
    def _step(self, module: Function, inputs: list[Tensor], slope: Function) -> None:
        """Only `slope` leaves the device. All that varies is in `inputs`, or changes in place."""
        network = self.recipe.network
        noise, (kl_weight, rate, kept, averaged), labels, *x = inputs
        spread = self.log_spread.exp()
        scales, noises = spread * self.sizes, noise.split(self.lengths) if self.noisy else ()
        for live, mean, z, scale in zip(self.live, self.means, noises, scales, strict=False):
            torch.addcmul(mean, z.view(mean.shape), scale, out=live)
        for name, live, mean in zip(self.recipe.names, self.live, self.means, strict=True):
            if name in network.signed:
                live.diagonal(0, -2, -1).copy_(mean.diagonal(0, -2, -1))
            elif mean.ndim > 1:
                mean.mul_(kept)  # weight decay
            live.grad = None
        with torch.enable_grad():
            with network.precision(noise.device):
                outputs = module(*x)
            outputs = outputs.to(network.dtype).reshape(len(x[0]), -1)
            values = apply_link(outputs, self.recipe.link, labels)
            tangent = (values * sent(slope(values.detach()), noise.device)).sum()
        if tangent.requires_grad:
            tangent.backward()
        reached = [live.grad is not None for live in self.live]
        if self.tracks_inputs and not any(reached):
            raise ValueError("no gradient reaches the varying parameters from the module's output")
        # Reentrant checkpointing gives no gradients within a part whose inputs need none.
        self.tracks_inputs |= not all(reached)
        gradients = [
            torch.zeros_like(t) if t.grad is None else t.grad.to_dense() for t in self.live
        ]

        # ∂J/∂μ = ∂J/∂w;  ∂J/∂log σ = σ·⟨∂J/∂w, z⟩;  ∂KL/∂log σ = count·(σ²/σ_prior² − 1)
        flat = [gradient.flatten() for gradient in gradients]
        torch.cat(flat, out=self.gradients[0])
        if self.noisy:
            along = torch.stack(list(map(torch.dot, flat, noises)))
            pull = kl_weight * self.counts * ((spread / PRIOR_SPREAD) ** 2 - 1)
            torch.addcmul(pull, scales, along, out=self.gradients[1])

        self.warm_rate.copy_(rate)
        for group in self.optimiser.param_groups:  # fused steps are the same either way
            group["capturable"] = noise.is_cuda and torch.cuda.is_current_stream_capturing()
        self.optimiser.step()
        self.mean_centre.lerp_(self.centre, averaged)
        for name in self.moving:
            mean, latest = self.average[name], part_named(self.module, name)
            if latest.is_floating_point():  # equal entries may be infinite, as in an attention mask
                latest = torch.where(mean == latest, latest, mean.lerp(latest, averaged))
            mean.copy_(latest)


def _with_dropout(dropout: nn.Dropout, forward: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`forward`, with dropout on its first argument if that holds features."""
    if args and isinstance(args[0], Tensor) and args[0].is_floating_point():
        args = (dropout(args[0]), *args[1:])
    return forward(*args, **kwargs)


def _for_training(recipe: Recipe) -> nn.Module:
    """A copy in training mode, but for the prefix and for fixed layers that keep statistics."""
    module = recipe.network.copy(recipe.device, recipe.names).train()
    for name, tensor in module.named_parameters():
        tensor.requires_grad_(name in recipe.names)
    for layer in module.modules():
        trained = [tensor.requires_grad for tensor in layer.parameters()]
        if trained and not any(trained) and dict(layer.named_buffers(recurse=False)):
            layer.eval()
    for name in recipe.skipped:
        part_named(module, name).eval()
        while name := name.rpartition(".")[0]:  # these might drop layers at random
            part_named(module, name).training = False
    return module
