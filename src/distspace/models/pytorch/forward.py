"""Weighted sums of many draws' outputs over a stream of rows, in bounded memory."""

import math
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Literal, NoReturn, TypeAlias, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from distspace.models.pytorch.batches import Batch, sent
from distspace.models.pytorch.inputs import Inputs
from distspace.models.pytorch.network import Network, State
from distspace.models.pytorch.prefix import Unrepeatable
from distspace.models.pytorch.profile import naming_failures
from distspace.models.pytorch.sources import Spool
from distspace.support.arrays import Array, blocks

Link: TypeAlias = Literal["identity", "softmax"]
Result = TypeVar("Result")

CACHE_ENTRIES = 1 << 20  # of a layer's activations, or of draws: 4 MB stay in a CPU's cache
BLOCK_ENTRIES = 1 << 22  # of the inputs that a CPU holds at once, or of their sums
LEAST_ROWS = 64  # a convolution rearranges its weights on every call
LEAST_VMAPPED = 4  # draws; a call of vmap costs several plain ones
OVERHEAD_ENTRIES = 1 << 15  # below this a call costs more than its arithmetic, and vmap pays
LEAST_LOG_LIKELIHOOD = -300.0  # so that its reciprocal can be squared


def apply_link(outputs: Tensor, link: Link, labels: Tensor | None = None) -> Tensor:
    """What is averaged: the outputs along axis 1, class probabilities, or the labels' own."""
    if link == "identity":
        return outputs
    if labels is None:
        return outputs.softmax(1)
    logs = outputs.log_softmax(1).gather(1, labels)
    return logs.double().clamp(min=LEAST_LOG_LIKELIHOOD).exp()


class NotFinite(ValueError):
    """The module's output is infinite or NaN, for an input that is not."""


def refuse_non_finite(values: Array, X: Inputs, cause: str) -> NoReturn:
    """Name the first row whose `values` are not finite, and blame its input or else `cause`."""
    place = np.argwhere(~np.isfinite(values))[0, :1]
    message = f"the module's output is not finite for row {X.rows[place[0]]}"
    if not all(t.isfinite().all() for t in next(X.read([place]))[1].tensors):
        raise ValueError(f"{message}: that row of X is not finite")
    raise NotFinite(f"{message}: {cause}")


@dataclass(frozen=True, eq=False)
class Draws:
    """Draw `j` adds `weights[j]` times its output to the sum numbered `sums[j]`."""

    # The tensors of a range of the draws, stacked along a first axis.
    make: Callable[[slice], State]
    names: Collection[str]  # of those tensors
    sums: Array
    weights: Array


class Forward:
    """Runs a network over `X` on one device, in batches that shrink when its memory runs out."""

    def __init__(
        self,
        network: Network,
        varying: Collection[str],
        device: torch.device,
        X: Inputs,
        shares_prefix: bool = True,
    ) -> None:
        self.network, self.varying, self.device, self.X = network, varying, device, X
        self.profile = network.profile(X.example, varying, device)
        self.prefix = self.profile.prefix if shares_prefix else None
        self.cache, self.block = CACHE_ENTRIES, BLOCK_ENTRIES
        if device.type == "cuda":
            # Not from its free memory, which would change the order of sums from call to call.
            self.cache = torch.cuda.get_device_properties(device).total_memory // 512
            self.block = self.cache // 4
        self.stored = X.after(self.prefix)
        self.width = self.profile.width if self.stored is X else self.profile.replayed_width
        most = max(self.cache // (4 * self.width), LEAST_ROWS)
        self.most_rows = min(most, len(X), self.block // X.example.take([0]).entries or 1)
        self.most_draws = self.cache // sum(network.parameters[n].numel() for n in varying) or 1

    def _within_memory(self, work: Callable[[], Result]) -> Result:
        while True:
            try:
                # Outside the caller's inference mode, whose tensors could not be written to later.
                with torch.inference_mode(False), torch.no_grad():
                    return work()
            except torch.OutOfMemoryError:
                if self.most_draws == self.most_rows == 1:
                    raise
                self.most_rows = self.most_rows // 2 if self.most_draws == 1 else self.most_rows
                self.most_draws, self.block = self.most_draws // 4 or 1, self.block // 2 or 1

    @contextmanager
    def _running(self, batch: Batch) -> Iterator[None]:
        with naming_failures(batch), self.network.precision(self.device):
            yield

    def _batches(self) -> Iterator[tuple[Array, Batch]]:
        """Places and their inputs, on the device, and past the prefix wherever it can be shared."""
        batches = self.stored.read(self.stored.in_order(self.most_rows))
        if self.prefix is None or self.stored is not self.X:
            yield from ((at, self.network.placed(batch, self.device)) for at, batch in batches)
            return
        with self.network.borrowed(self.device, self.varying) as module:
            for name, tensor in module.named_parameters():
                if name in self.varying:  # so that it shows, should the prefix read one
                    tensor.fill_(torch.nan)
            for places, given in batches:
                batch = self.network.placed(given, self.device)
                with self._running(batch), suppress(Unrepeatable):
                    batch = self.prefix.record(module, self.profile.arranged(batch))
                yield places, batch

    def cached(self) -> Inputs:
        """`X` with its prefix's results in a temporary file, if they repeat and there is room."""
        if self.prefix is None or self.stored is not self.X or self.X.source.random:
            return self.X
        room = shutil.disk_usage(tempfile.gettempdir()).free / 2 / len(self.X)

        def recorded() -> Iterator[tuple[Array, Batch]]:
            spare = 0.0
            for places, batch in self._batches():
                spare += room * len(batch) - batch.entries * self.network.dtype.itemsize
                if not batch.saved or spare < 0:
                    raise Unrepeatable
                yield self.X.rows[places], batch

        with suppress(Unrepeatable):
            spool = self._within_memory(lambda: Spool(recorded()))
            return replace(self.X, cache=(self.prefix, spool))
        return self.X

    def collect(self, run: Callable[[Batch], Tensor]) -> Tensor:
        """`run` of each batch, joined in the order of the rows, on the host."""

        def work() -> Tensor:
            order, parts = [], []
            for places, batch in self._batches():
                with self._running(batch):
                    parts.append(run(self.profile.arranged(batch)).cpu())
                order.append(places)
            return torch.cat(parts)[np.argsort(np.concatenate(order))].to(self.network.dtype)

        return self._within_memory(work)

    def sums(self, draws: Draws, link: Link) -> Array:
        """The sums, (N, sums) or (N, sums, outputs)."""
        count, X = int(draws.sums[-1]) + 1, self.X
        outputs = () if link == "softmax" and X.labels is not None else self.profile.outputs
        result = np.zeros((len(X), count, math.prod(outputs)))
        self.most_draws = min(self.most_draws, len(draws.sums))
        self.most_rows = min(self.most_rows, self.block // result[0].size or 1)

        def work() -> None:
            block, entries = [], 0
            for places, batch in self._batches():
                block.append((places, batch))
                entries += batch.entries + len(batch) * result[0].size
                if entries >= self.block:
                    self._sum_block(draws, link, block, result)
                    block, entries = [], 0
            if block:
                self._sum_block(draws, link, block, result)

        self._within_memory(work)
        if not np.isfinite(result).all():
            column = f" of column {np.argwhere(~np.isfinite(result))[0, 1]}" if count > 1 else ""
            refuse_non_finite(result, X, f"check the module and the parameters{column}")
        if link == "softmax" and outputs:  # single precision leaves their total 1e-7 off
            totals = np.maximum(result.sum(2, keepdims=True), np.finfo(float).tiny)
            result *= np.bincount(draws.sums, draws.weights)[:, None] / totals
        return result.reshape(len(X), count, *outputs)

    def _merged(self, block: list[tuple[Array, Batch]]) -> Iterator[tuple[Array, Batch]]:
        """Past the prefix a row may take far less memory, so that more rows can share a call."""
        count = max(self.profile.width // self.profile.replayed_width, 1)
        for (*_, saved), alike in groupby(block, lambda pair: pair[1].form):
            pairs = list(alike)
            for part in blocks(len(pairs), 1, count if saved else 1):
                places, batches = zip(*pairs[part], strict=True)
                tensors = map(torch.cat, zip(*(batch.tensors for batch in batches), strict=True))
                merged = batches[0].holding(tensors) if len(batches) > 1 else batches[0]
                yield np.concatenate(places), merged

    def _sum_block(
        self, draws: Draws, link: Link, block: list[tuple[Array, Batch]], result: Array
    ) -> None:
        """Each group of draws is made once for all these batches. Only sums leave the device."""
        if self.stored is self.X:
            block = list(self._merged(block))
        sums, labels = sent(draws.sums, self.device), self.X.labels
        weights = sent(draws.weights, self.device, self.network.dtype)[:, None, None]
        chosen = [None if labels is None else sent(labels[at], self.device) for at, _ in block]
        rows = max(len(batch) for _, batch in block)
        # The choice rests on sizes and never on timings, so that results repeat.
        many = min(self.most_draws, self.cache // (4 * rows * self.profile.replayed_width))
        pays = self.device.type == "cuda" or rows * self.profile.replayed_width <= OVERHEAD_ENTRIES
        alike = all(bool(batch.saved) == bool(self.profile.prefix) for _, batch in block)
        vmapped = self.profile.batchable and many >= LEAST_VMAPPED and pays and alike
        if not vmapped:
            outputs = sum(len(batch) for _, batch in block) * math.prod(self.profile.outputs)
            many = min(self.most_draws, self.cache // outputs or 1)
        totals: dict[int, Tensor] = {}
        with self.network.borrowed(self.device, draws.names) as module:
            run = partial(self._vmapped if vmapped else self._looped, module)
            for group in blocks(len(sums), 1, many):
                for at, stacked in enumerate(run(draws.make(group), [x for _, x in block])):
                    own = None if (c := chosen[at]) is None else c.expand(len(stacked), 1, -1)
                    values = apply_link(stacked.to(self.network.dtype).mT, link, own)
                    if at not in totals:
                        totals[at] = values.new_zeros(result.shape[1], *values.shape[1:])
                    totals[at].index_add_(0, sums[group], values * weights[group])
        for at, (places, _) in enumerate(block):
            result[places] = totals[at].permute(2, 0, 1).numpy(force=True)

    def _vmapped(self, module: nn.Module, draws: State, batches: list[Batch]) -> Iterator[Tensor]:
        """For each batch, the outputs as (draws, rows, outputs)."""
        for batch in batches:
            with self._running(batch):
                outputs = self.profile.run_many(module, draws, batch)
            yield outputs.reshape(len(outputs), len(batch), -1)

    def _looped(self, module: nn.Module, draws: State, batches: list[Batch]) -> Iterator[Tensor]:
        """The same, one draw at a time."""
        own = dict([*module.named_parameters(), *module.named_buffers()])
        outputs: list[list[Tensor]] = [[] for _ in batches]
        for draw in zip(*draws.values(), strict=True):
            for name, tensor in zip(draws, draw, strict=True):
                own[name].copy_(tensor)
            for batch, each in zip(batches, outputs, strict=True):
                with self._running(batch):
                    output = self.profile.run(module, self.profile.arranged(batch))
                each.append(output.reshape(len(batch), -1).clone())  # it may view a parameter
        return map(torch.stack, outputs)
