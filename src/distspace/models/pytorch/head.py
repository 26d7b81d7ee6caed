"""A linear head on fixed features: a convex problem, solved along a path of ridge penalties."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from distspace.losses import Loss, Softmax
from distspace.models.pytorch.batches import Batch
from distspace.models.pytorch.calls import part_named, patched
from distspace.models.pytorch.forward import LEAST_LOG_LIKELIHOOD, Forward, refuse_non_finite
from distspace.models.pytorch.network import State
from distspace.models.pytorch.training import Recipe
from distspace.models.rows import Rows
from distspace.support.arrays import Array

MOST_FEATURES = 4096
MOST_ENTRIES = 1 << 27  # of the features and of all the heads' outputs, which stay in memory
PENALTIES = 10.0 ** -np.arange(0, 10, 0.5)  # over the loss's curvature along the widest direction
PATIENCE = 2
ITERATIONS = 30
SCALES = (1.0, 1.15, 1.35)  # a penalty that ranks the classes well leaves the logits too small


def can_solve_head(recipe: Recipe, rows: Rows) -> bool:
    """Whether a linear head varies, the loss is convex in its output, and it fits in memory."""
    if recipe.profile is None or recipe.profile.head is None:
        return False
    outputs, features = part_named(recipe.network.module, recipe.profile.head).weight.shape
    small = features <= MOST_FEATURES and len(rows) * (features + 100 * outputs) <= MOST_ENTRIES
    return small and (rows.loss.needs_targets or rows.X.labels is not None)


def solve_heads(
    recipe: Recipe, rows: Rows, held_out: Rows | Array, deadline: float
) -> tuple[list[State], list[Array]]:
    """Heads that are fitted to `rows`, and the column of each on rows that it has not seen.

    `held_out` is those rows, or a fold number for each of `rows`. The columns are then those of
    heads with the same penalty that leave each fold out.
    """
    assert recipe.profile is not None
    parts = [rows, held_out] if isinstance(held_out, Rows) else [rows]
    features = torch.cat([_features(recipe, part) for part in parts])
    classes = rows.X.labels is not None
    y = np.concatenate([part.X.labels if classes else part.y for part in parts])
    # One column of `shares` for each fit. The last has all of `rows`.
    if isinstance(held_out, Rows):
        shares = np.pad(rows.shares, (0, len(held_out)))[:, None]
        judged = np.arange(len(rows), len(y)), np.zeros(len(held_out), int)
    else:
        shares = rows.shares[:, None] * (held_out[:, None] != np.arange(held_out.max() + 2))
        judged = np.arange(len(rows)), held_out
    loss = Softmax() if classes else rows.loss
    layer = part_named(recipe.network.module, str(recipe.profile.head))
    given = {name: t.detach() for name, t in layer.named_parameters(str(recipe.profile.head))}
    weight, *bias = given.values()
    deviations = features.std(0)
    deviations = deviations.where(deviations > 1e-4 * features.abs().amax(0), 1)

    states, columns = [], []
    # The penalty treats the features as they are, and then as if they had equal spreads.
    for units in (torch.ones_like(deviations), deviations):
        ridge, losses = _Ridge(features / units, y, shares, loss, recipe.profile.outputs), []
        for found, intercept, outputs in ridge.path(weight * units, *bias):
            for scale in SCALES if loss.takes_labels or loss.name == "logistic" else (1.0,):
                column = scale * outputs[judged]
                if classes:
                    column = np.exp((-loss.value(y[judged[0]], column)).clip(LEAST_LOG_LIKELIHOOD))
                head = scale * found / units, scale * intercept
                states.append(dict(zip(given, head, strict=False)))
                columns.append(column)
                if scale == 1:
                    losses.append(parts[-1].objective(column))
            if time.perf_counter() >= deadline:
                return states, columns
            if len(losses) - np.argmin(losses) > PATIENCE:
                break
    return states, columns


def _features(recipe: Recipe, rows: Rows) -> Tensor:
    """What the head is given for each row, by the module as it was given."""
    forward, taken = Forward(recipe.network, recipe.names, recipe.device, rows.X), []

    def take(layer: Any, features: Tensor) -> Any:
        taken.append(features)
        return layer(features)

    module = patched(recipe.network.copy(recipe.device), {str(forward.profile.head): take})

    def run(batch: Batch) -> Tensor:
        forward.profile.run(module, batch)
        return taken.pop()

    features = forward.collect(run)
    if not features.isfinite().all():
        refuse_non_finite(features.numpy(), rows.X, "check the module")
    return features


@dataclass(frozen=True, eq=False)
class _Ridge:
    """Fit `k` minimises `Σ_n shares[n, k]·loss(y_n, W·x_n + b) + λ/2·‖W − W₀‖²`.

    `W₀` is the given head if that beats a constant, and otherwise zero. All the fits run in one
    L-BFGS, along the features' principal axes, where the Hessian is nearly diagonal.
    """

    features: Tensor
    y: Array
    shares: Array
    loss: Loss
    outputs: tuple[int, ...]

    def _at(self, function: Any, outputs: Tensor) -> Array:
        """A method of the loss on (rows, fits, outputs), times the rows' shares."""
        rows, fits = self.shares.shape
        flat = outputs.double().numpy().reshape(rows * fits, *self.outputs)
        with np.errstate(all="ignore"):
            values = function(np.repeat(self.y, fits, axis=0), flat).reshape(rows, fits, -1)
            return np.where(self.shares[..., None] > 0, values * self.shares[..., None], 0)

    def path(
        self, weight: Tensor, bias: Tensor | None = None
    ) -> Iterator[tuple[Tensor, Tensor, Array]]:
        """For each penalty, strongest first: the last fit's `W` and `b`, and all the outputs."""
        x, (rows, fits), last = self.features, self.shares.shape, self.shares[:, -1]
        own = x.new_tensor(last)
        mean = own @ x if bias is not None else torch.zeros_like(x[0])
        centred = x - mean
        variances, axes = torch.linalg.eigh((centred.T @ (own[:, None] * centred)).double())
        variances, axes = variances.clamp(min=0).to(x), axes.to(x)
        design = torch.cat([centred @ axes, x.new_full((rows, 1), bias is not None)], dim=1)
        variances = torch.cat([variances, x.new_ones(1)])[:, None, None]

        def spread(outputs: Tensor) -> Tensor:
            return outputs.expand(rows, -1)[:, None].expand(-1, fits, -1)

        start = x.new_zeros(len(weight))
        if bias is not None:
            start += x.new_tensor(self.loss.start(self.y, last, self.outputs)).flatten()
        given = spread(torch.nn.functional.linear(x, weight, bias))
        if self._at(self.loss.value, given).sum() < self._at(self.loss.value, spread(start)).sum():
            base, start = given, start if bias is None else bias
        else:
            base, weight = spread(start), torch.zeros_like(weight)

        # The loss's own unit: what a Newton step in every row's output would gain.
        curvature = self._at(self.loss.step_curvature, base)[:, -1].sum(0).mean() or 1.0
        slopes = self._at(lambda y, p: self.loss.gradient(y, p) ** 2, base)
        unit = float(slopes[:, -1].sum() / curvature) or 1.0
        change, outputs = x.new_zeros(len(variances), fits, len(weight)), base
        for relative in PENALTIES:
            penalty = torch.full_like(variances, relative * curvature * variances[:-1].max() or 1.0)
            penalty[-1] = 0
            bends = x.new_tensor(self._at(self.loss.step_curvature, outputs).sum(0))
            steps = (unit / (bends.clamp(min=1e-3 * curvature) * variances + penalty)).sqrt()
            change = self._minimise(design, base, change, penalty, steps, unit)
            outputs = base + torch.tensordot(design, change, 1)
            moved = (axes @ change[:-1, -1]).T
            shaped = outputs.double().numpy().reshape(rows, fits, *self.outputs)
            yield weight + moved, start + change[-1, -1] - moved @ mean, shaped

    def _minimise(
        self,
        design: Tensor,
        base: Tensor,
        change: Tensor,
        penalty: Tensor,
        steps: Tensor,
        unit: float,
    ) -> Tensor:
        """The best `change`, searched for in multiples of `steps`."""
        scaled = (change / steps).contiguous()

        def objective() -> float:
            change = scaled * steps
            outputs = base + torch.tensordot(design, change, 1)
            value = self._at(self.loss.value, outputs).sum()
            value += float((penalty * change**2).sum(dtype=torch.float64)) / 2
            slopes = torch.from_numpy(self._at(self.loss.gradient, outputs)).to(design)
            scaled.grad = (torch.tensordot(design.T, slopes, 1) + penalty * change) * steps / unit
            return float(value / unit)

        options: Any = {"history_size": 10, "line_search_fn": "strong_wolfe"}
        torch.optim.LBFGS([scaled], 1, ITERATIONS, tolerance_change=1e-5, **options).step(objective)
        return scaled * steps
