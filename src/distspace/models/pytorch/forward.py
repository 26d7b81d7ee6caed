"""Weighted sums of many draws' outputs over a stream of rows, in bounded memory."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Literal, NoReturn, TypeAlias

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor, nn
from torch.func import functional_call

from distspace.models.pytorch.dense import new_scratch
from distspace.models.pytorch.fused import Fused
from distspace.models.pytorch.inputs import Inputs, sent
from distspace.models.pytorch.kernels import LEAST_LOG_LIKELIHOOD
from distspace.models.pytorch.network import Network, State
from distspace.models.pytorch.profile import Profile
from distspace.support.arrays import Array, blocks

Link: TypeAlias = Literal["identity", "softmax"]

CACHE_ENTRIES = 1 << 20  # of a layer's activations, or of draws: 4 MB stay in a CPU's cache
BLOCK_ENTRIES = 1 << 22  # of the inputs that a CPU reads at once, or of their sums
BATCHED_ROWS = 512
LEAST_LOOPED_ROWS = 64  # a convolution rearranges its weights on every call
LEAST_VMAPPED = 4  # draws; a call of vmap costs several plain ones
OVERHEAD_ENTRIES = 1 << 15  # below this a call costs more than its arithmetic, and vmap pays

_pools = cache(ThreadpoolController)


def linked(outputs: Tensor, link: Link, labels: Tensor | None = None) -> Tensor:
    """What is averaged: the outputs along axis 1, class probabilities, or the labels' own."""
    if link == "identity":
        return outputs
    if labels is None:
        return outputs.softmax(1)
    logs = outputs.log_softmax(1).gather(1, labels)
    return logs.double().clamp(min=LEAST_LOG_LIKELIHOOD).exp()


def refuse_non_finite(values: Array, rows: Inputs, x: Tensor, cause: str) -> NoReturn:
    """Name the first row whose `values` are not finite, and blame its input or else `cause`."""
    place = int(np.argwhere(~np.isfinite(values))[0, 0])
    if not x[place].isfinite().all():
        cause = "that row of X is not finite"
    raise ValueError(f"the module's output is not finite for row {rows.rows[place]}: {cause}")


@dataclass(frozen=True, eq=False)
class Draws:
    """Draw `j` adds `weights[j]` times its output to the sum numbered `sums[j]`."""

    # The tensors of a range of the draws, stacked along a first axis.
    make: Callable[[slice], State]
    fixed: State  # the tensors that all the draws share
    sums: Array
    weights: Array


class Forward:
    """Runs draws on one device, in batches that shrink whenever its memory runs out."""

    def __init__(self, network: Network, device: torch.device, link: Link, draws: Draws) -> None:
        self.network, self.device, self.link, self.draws = network, device, link, draws
        self.count = int(draws.sums[-1]) + 1
        self.cache, self.block = CACHE_ENTRIES, BLOCK_ENTRIES
        if device.type == "cuda":
            # Not from its free memory, which would change the order of sums from call to call.
            self.cache = torch.cuda.get_device_properties(device).total_memory // 512
            self.block = self.cache // 4
        self.most_draws = self.cache // sum(map(torch.numel, network.parameters.values())) or 1
        self.most_rows = self.block

    def sums(self, X: Inputs) -> Array:
        """The sums, (N, sums) or (N, sums, outputs)."""
        outputs = self.network.profile(X.example, self.device).outputs
        if self.link == "softmax" and X.labels is not None:
            outputs = ()
        result = np.zeros((len(X), self.count, math.prod(outputs)))
        fitting = self.block // max(X.example[0].numel(), result[0].size)
        places = list(blocks(len(X), 1, min(fitting, X.source.most_rows)))
        # Outside the caller's inference mode, whose tensors could not be written to again later.
        with (
            torch.inference_mode(False),
            torch.no_grad(),
            self.network.borrowed(self.device) as module,
        ):
            for place, (rows, x) in zip(places, X.batches(places), strict=True):
                if not self._within_memory(module, rows, x, result[place]):
                    bad = np.argwhere(~np.isfinite(result[place]))[0, 1]
                    cause = f" of column {bad}" if self.count > 1 else ""
                    cause = f"check the module and the parameters{cause}"
                    refuse_non_finite(result[place], rows, x, cause)
        return result.reshape(len(X), self.count, *outputs)

    def _within_memory(self, module: nn.Module, rows: Inputs, x: Tensor, into: Array) -> bool:
        """Write one block's sums, and say whether they are finite."""
        profile = self.network.profile(x, self.device)
        if profile.fused and profile.fused.pays(len(x)):
            return self._fused(profile.fused, rows, x, into)
        while len(x) <= self.most_rows:
            run, draws, span = self._plan(module, profile, len(x))
            try:
                return self._summed(run, draws, span, rows, x, into)
            except torch.OutOfMemoryError:
                if draws > 1:
                    self.most_draws = draws // 2
                    self.cache = min(self.cache, len(x) * draws * profile.width) // 2 or 1
                elif len(x) > 1:
                    self.most_rows = len(x) // 2
                else:
                    raise
        parts = blocks(len(x), 1, self.most_rows)
        return all(self._within_memory(module, rows[at], x[at], into[at]) for at in parts)

    def _with_fixed(self, state: State) -> State:
        k = len(next(iter(state.values())))
        return state | {name: t.expand(k, *t.shape) for name, t in self.draws.fixed.items()}

    def _fused(self, fused: Fused, rows: Inputs, x: Tensor, into: Array) -> bool:
        draws, threads = self.draws, torch.get_num_threads()
        # PyTorch's threads spin for milliseconds after a call, on the cores that the kernel needs.
        with _pools().limit(limits=1, user_api="openmp"):
            x = self.network.placed(x, self.device)
            for group in blocks(len(draws.sums), 1, self.most_draws):
                state = self._with_fixed(draws.make(group))
                shares = draws.sums[group], draws.weights[group]
                fused.add(state, x, self.link == "softmax", rows.labels, *shares, into, threads)
        return bool(np.isfinite(into).all())

    def _plan(
        self, module: nn.Module, profile: Profile, count: int
    ) -> tuple[Callable[[State, Tensor], Tensor], int, int]:
        """The way to run stacked draws on some of `count` rows; how many draws; how many rows.

        The choice rests on sizes and never on timings, so that results repeat.
        """
        dense, fixed = profile.dense, self.draws.fixed
        most = min(self.most_draws, len(self.draws.sums))
        scratch = new_scratch(self.network.working_dtype, self.device)

        def replayed(state: State, x: Tensor) -> Tensor:
            assert dense is not None
            return dense(self._with_fixed(state), x, scratch)

        def one(state: State, x: Tensor) -> Tensor:
            output: Tensor = functional_call(module, state | fixed, (profile.arranged(x),))
            return output.reshape(len(x), -1).T

        on_cpu = self.device.type == "cpu"
        gains = most >= LEAST_VMAPPED and not (on_cpu and count * profile.width > OVERHEAD_ENTRIES)
        # Pairs of a row and a draw. Only the replay reuses its tensors from layer to layer.
        pairs = self.cache // (profile.width * (1 if dense else 4)) or 1
        if dense or (profile.batchable and gains):
            draws = min(most, pairs // min(count, BATCHED_ROWS) or 1)
            return replayed if dense else torch.vmap(one, (0, None)), draws, pairs // draws

        own = dict([*module.named_parameters(), *module.named_buffers()])
        for name, tensor in fixed.items():
            own[name].copy_(tensor)

        def looped(state: State, x: Tensor) -> Tensor:
            outputs, parts = [], x.tensor_split(math.ceil(len(x) / max(pairs, LEAST_LOOPED_ROWS)))
            for draw in zip(*state.values(), strict=True):
                for name, tensor in zip(state, draw, strict=True):
                    own[name].copy_(tensor)
                each = [module(profile.arranged(part)).reshape(len(part), -1) for part in parts]
                outputs.append(torch.cat(each).T)
            return torch.stack(outputs)

        return looped, min(most, self.cache // (count * math.prod(profile.outputs)) or 1), count

    def _summed(
        self,
        run: Callable[[State, Tensor], Tensor],
        draws: int,
        span: int,
        rows: Inputs,
        x: Tensor,
        into: Array,
    ) -> bool:
        """As `_within_memory`, by one plan. Only the sums leave the device."""
        x = self.network.placed(x, self.device)
        sums = sent(self.draws.sums, self.device)
        weights = sent(self.draws.weights, self.device)[:, None, None]
        labels = None if rows.labels is None else sent(rows.labels, self.device)
        spans = list(blocks(len(x), 1, math.ceil(len(x) / math.ceil(len(x) / span))))
        totals: list[Tensor] = []
        for group in blocks(len(sums), 1, draws):
            state = self.draws.make(group)
            for number, at in enumerate(spans):
                with self.network.precision(self.device):
                    outputs = run(state, x[at])
                chosen = None if labels is None else labels[at].expand(len(outputs), 1, -1)
                values = linked(outputs.to(self.network.dtype), self.link, chosen)
                if number == len(totals):
                    totals.append(values.new_zeros(self.count, *values.shape[1:]))
                scaled = values.mul_ if self.link == "softmax" else values.mul  # a softmax is ours
                totals[number].index_add_(0, sums[group], scaled(weights[group].to(values)))
        total = torch.cat([part.permute(2, 0, 1) for part in totals]).double()
        torch.from_numpy(into).copy_(total)
        return math.isfinite(total.abs_().max())
