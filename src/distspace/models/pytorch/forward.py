"""Weighted sums of many draws' outputs over a stream of rows, in bounded memory."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NoReturn, TypeAlias

import numpy as np
import torch
from torch import Tensor

from distspace.models.pytorch.inputs import Inputs, to_numpy
from distspace.models.pytorch.network import Network, Profile, State, Worker
from distspace.support.arrays import Array, blocks

Link: TypeAlias = Literal["identity", "softmax"]

CACHE_ENTRIES = (
    1 << 20
)  # of one layer's activations, or of drawn parameters: 4 MB stay in a CPU's cache
BLOCK_ENTRIES = 1 << 22  # of the inputs that are read at once, or of their sums
BATCHED_ROWS = 512
OVERHEAD_ENTRIES = 1 << 15  # below this a call costs more than its arithmetic, and vmap pays
LEAST_LOG_LIKELIHOOD = -300.0  # so that its reciprocal can be squared


def linked(outputs: Tensor, link: Link, labels: Array | None) -> Tensor:
    """What is averaged, (k, outputs, rows): outputs, class probabilities, or the labels' own."""
    if link == "identity":
        return outputs
    if labels is None:
        return outputs.softmax(1)
    chosen = torch.tensor(labels, device=outputs.device).expand(len(outputs), 1, -1)
    logs = outputs.log_softmax(1).gather(1, chosen)
    return logs.double().clamp(min=LEAST_LOG_LIKELIHOOD).exp()


def refuse_non_finite(values: Array, rows: Inputs, x: Tensor, cause: str) -> NoReturn:
    """Name the first row whose `values` are not finite, and blame its input or else `cause`."""
    place = int(np.argwhere(~np.isfinite(values))[0, 0])
    if not x[place].isfinite().all():
        cause = "that row of X is not finite"
    raise ValueError(f"the module's output is not finite for row {rows.rows[place]}: {cause}")


@dataclass(frozen=True, eq=False)
class Draws:
    """Draw `j` adds `weights[j]` times its output to the sum numbered `sums[j]`.

    Attributes:
        make: The tensors of a range of the draws, stacked along a first axis.
        fixed: The tensors that all the draws share.
    """

    make: Callable[[slice], State]
    fixed: State
    sums: Array
    weights: Array


class Forward:
    """Runs draws on one device, in batches that shrink whenever its memory runs out."""

    def __init__(self, network: Network, device: torch.device, link: Link, draws: Draws) -> None:
        self.network, self.device, self.link, self.draws = network, device, link, draws
        self.count = int(draws.sums[-1]) + 1
        self.cache = CACHE_ENTRIES
        if device.type == "cuda":
            # A forward pass holds several layers at once, at four bytes a number.
            self.cache = min(torch.cuda.mem_get_info(device)[0] // 64, 1 << 28)
        self.most_draws = self.cache // sum(map(torch.numel, network.parameters.values())) or 1
        self.most_rows = BLOCK_ENTRIES

    def sums(self, X: Inputs) -> Array:
        """The sums, (N, sums) or (N, sums, outputs)."""
        outputs = self.network.profile(X.example, self.device).outputs
        if self.link == "softmax" and X.labels is not None:
            outputs = ()
        result = np.empty((len(X), self.count, math.prod(outputs)))
        places = list(blocks(len(X), max(X.example[0].numel(), result[0].size), BLOCK_ENTRIES))
        # Outside the caller's inference mode, whose tensors could not be written to again later.
        with (
            torch.inference_mode(False),
            torch.no_grad(),
            self.network.borrowed(self.device) as worker,
        ):
            for place, (rows, x) in zip(places, X.batches(places), strict=True):
                values = self._within_memory(worker, rows, x)
                if not np.isfinite(values).all():
                    bad = np.argwhere(~np.isfinite(values))[0, 1]
                    cause = f" of column {bad}" if self.count > 1 else ""
                    refuse_non_finite(
                        values, rows, x, f"check the module and the parameters{cause}"
                    )
                result[place] = values
        return result.reshape(len(X), self.count, *outputs)

    def _within_memory(self, worker: Worker, rows: Inputs, x: Tensor) -> Array:
        profile = self.network.profile(x, self.device)
        while len(x) <= self.most_rows:
            run, draws, span = self._plan(worker, profile, len(x))
            try:
                return self._summed(run, draws, span, rows, x)
            except torch.OutOfMemoryError:
                worker.scratch.clear()
                if draws > 1:
                    self.most_draws = draws // 2
                elif len(x) > 1:
                    self.most_rows = len(x) // 2
                else:
                    raise
        parts = blocks(len(x), 1, self.most_rows)
        return np.concatenate([self._within_memory(worker, rows[at], x[at]) for at in parts])

    def _plan(
        self, worker: Worker, profile: Profile, count: int
    ) -> tuple[Callable[[State, Tensor], Tensor], int, int]:
        """The way to run stacked draws on some of `count` rows; how many draws; how many rows.

        The choice rests on sizes and never on timings, so that results repeat.
        """
        fixed, dense = self.draws.fixed, profile.dense
        most = min(self.most_draws, len(self.draws.sums))

        def one(state: State, x: Tensor) -> Tensor:
            output = self.network.call(worker.module, state | fixed, profile.arranged(x))
            return output.reshape(len(x), -1).T

        def looped(state: State, x: Tensor) -> Tensor:
            each = zip(*(tensor.unbind() for tensor in state.values()), strict=True)
            return torch.stack([one(dict(zip(state, draw, strict=True)), x) for draw in each])

        def perceptron(state: State, x: Tensor) -> Tensor:
            assert dense is not None
            k = len(next(iter(state.values())))
            shared = {name: tensor.expand(k, *tensor.shape) for name, tensor in fixed.items()}
            return dense(state | shared, x, worker.scratch)

        on_cpu = self.device.type == "cpu"
        gains = most > 1 and not (on_cpu and count * profile.width > OVERHEAD_ENTRIES)
        if dense or (profile.batchable and gains):
            # vmap keeps several tensors for each layer.
            pairs = self.cache // (profile.width * (1 if dense else 4)) or 1
            draws = min(most, pairs // min(count, BATCHED_ROWS) or 1)
            return perceptron if dense else torch.vmap(one, (0, None)), draws, pairs // draws
        span = max(self.cache // (2 * profile.width), 16)  # a layer's input and its output
        return looped, min(most, self.cache // (count * math.prod(profile.outputs)) or 1), span

    def _summed(
        self, run: Callable[[State, Tensor], Tensor], draws: int, span: int, rows: Inputs, x: Tensor
    ) -> Array:
        """The sums for one block, (rows, sums, outputs). Only they leave the device."""
        x = self.network.placed(x, self.device)
        sums = torch.tensor(self.draws.sums, device=self.device)
        weights = torch.tensor(self.draws.weights, device=self.device)[:, None, None]
        spans = list(blocks(len(x), 1, math.ceil(len(x) / math.ceil(len(x) / span))))
        totals: list[Tensor] = []
        for group in blocks(len(sums), 1, draws):
            state = self.draws.make(group)
            for number, at in enumerate(spans):
                with self.network.precision(self.device):
                    outputs = run(state, x[at])
                labels = None if rows.labels is None else rows.labels[at]
                values = linked(outputs.to(self.network.dtype), self.link, labels)
                if number == len(totals):
                    totals.append(values.new_zeros(self.count, *values.shape[1:]))
                scaled = values.mul_ if self.link == "softmax" else values.mul  # a softmax is ours
                totals[number].index_add_(0, sums[group], scaled(weights[group].to(values)))
        return to_numpy(torch.cat(totals, dim=2)).transpose(2, 0, 1)
