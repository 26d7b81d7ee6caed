"""What running a module on three rows shows: its shapes, its frozen part and how to run it fast."""

import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from distspace.models.pytorch.batches import Batch, Caller
from distspace.models.pytorch.calls import Trace, part_named, tensors_in, trace
from distspace.models.pytorch.prefix import FAILURES, Prefix, agree, cloned, find_prefix

MOST_BATCHED_ENTRIES = 1 << 22  # of two draws; `vmap` saves calls, which cost little beside more


@dataclass(frozen=True)
class Profile:
    """How a module runs on inputs of one form, when certain parameters vary."""

    caller: Caller
    outputs: tuple[int, ...]  # the shape of one row's output
    probabilities: bool  # whether the outputs have been through a softmax
    width: int  # the most numbers that one row takes in any layer
    replayed_width: int  # the same, after the prefix
    prefix: Prefix | None
    head: str | None  # the `nn.Linear` that gives the output, if it varies
    first_varying: str | None  # the submodule that takes the frozen part's features
    overwrites: bool  # whether it changes its input in place
    channels_last: bool = False  # whether to lay images out so, which makes pooling much faster
    batchable: bool = False  # whether `vmap` runs it over many draws, without a slow fallback

    def arranged(self, batch: Batch) -> Batch:
        """`batch`, ready to be given to the module once."""
        if self.channels_last and not batch.saved:
            return batch.holding(
                torch.empty_like(t, memory_format=torch.channels_last).copy_(t)
                if t.ndim == 4
                else t.clone()
                for t in batch.tensors
            )
        if self.overwrites or batch.saved:
            return batch.holding(t if t.is_meta else t.clone() for t in batch.tensors)
        return batch

    def run(self, module: nn.Module, batch: Batch) -> Any:
        """The module's output for an arranged batch."""
        if self.prefix and batch.saved:
            return self.prefix.replay(module, batch)
        return self.caller(module, batch)

    def run_many(self, module: nn.Module, draws: dict[str, Tensor], batch: Batch) -> Tensor:
        """The outputs of stacked draws, by `vmap`."""
        runner = _Runner(module, lambda: self.run(module, self.arranged(batch)))
        named = {f"module.{name}": tensor for name, tensor in draws.items()}
        outputs: Tensor = torch.vmap(partial(torch.func.functional_call, runner, args=()))(named)
        return outputs


class _Runner(nn.Module):
    """Lets `functional_call` swap a module's tensors around any use of it."""

    def __init__(self, module: nn.Module, forward: Callable[[], Any]) -> None:
        super().__init__()
        self.module, self.forward = module, forward


@contextmanager
def naming_failures(batch: Batch) -> Iterator[None]:
    """Says which inputs the module failed on."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except FAILURES as error:
        raise ValueError(f"the module fails on {batch}: {error}") from error


def probe(
    module: nn.Module, varying: Collection[str], caller: Caller, batch: Batch, cache: bool
) -> Profile:
    """The profile of `module`. Each shortcut is tried, and must give the same output."""
    given = batch.holding(cloned(batch.tensors))
    with naming_failures(batch):
        seen = trace(module, partial(caller, batch=given))
    output = _checked_output(seen.output, len(batch))

    def works(run: Callable[[], Tensor]) -> bool:
        """`vmap` warns where it falls back to a loop."""
        try:
            with warnings.catch_warnings(record=True, action="always") as caught:
                return agree(run(), output) and not caught
        except FAILURES:
            return False

    with warnings.catch_warnings(action="ignore"):
        prefix = find_prefix(module, varying, caller, batch, seen)
    first_varying = (prefix.entry or _first_varying(module, varying, seen)) if prefix else None
    prefix = prefix if cache else None
    replayed = max((v.end for v in seen.visits if prefix and v.name in prefix.skipped), default=0)
    widths = [
        max([t.numel() for t in tensors_in(call.result) if len(batch) in t.shape[:2]], default=0)
        for call in seen.calls
    ]
    profile = Profile(
        caller,
        outputs=tuple(output.shape[1:]),
        probabilities=bool((output >= 0).all() and ((output.sum(-1) - 1).abs() < 1e-5).all()),
        width=max([*widths, output.numel()]) // len(batch),
        replayed_width=max([*widths[replayed:], output.numel()]) // len(batch),
        prefix=prefix,
        head=_linear_head(module, varying, seen),
        first_varying=first_varying,
        overwrites=any(tensor._version for tensor in given.tensors),
    )
    last = replace(profile, channels_last=True)
    pools = any("max_pool2d" in call.name for call in seen.calls)
    if pools and works(lambda: caller(module, last.arranged(batch))):
        profile = last
    tensors = [*module.named_parameters(), *module.named_buffers()]
    fixed = dict(module.named_parameters()).keys() - varying
    pair = {name: t.expand(2, *t.shape) for name, t in tensors if name not in fixed}
    batch = prefix.record(module, batch) if prefix else batch
    small = sum(map(torch.numel, pair.values())) <= MOST_BATCHED_ENTRIES
    return replace(
        profile, batchable=small and works(lambda: profile.run_many(module, pair, batch))
    )


def _checked_output(output: Any, rows: int) -> Tensor:
    if not isinstance(output, Tensor):
        raise ValueError(
            f"the module must return one tensor, not a {type(output).__name__} without logits; "
            "or give TorchModel an output= function that picks the tensor from it"
        )
    if output.shape[:1] != (rows,) or output.ndim > 2 or not output.is_floating_point():
        raise ValueError(
            f"for {rows} rows the module returned {output.dtype} of shape "
            f"{tuple(output.shape)}; expected reals of shape (rows,) or (rows, outputs)"
        )
    return output


def _first_varying(module: nn.Module, varying: Collection[str], seen: Trace) -> str | None:
    """The first submodule whose parameters all vary."""
    for visit in seen.visits:
        names = dict(part_named(module, visit.name).named_parameters(visit.name)).keys()
        if names and names <= set(varying):
            return visit.name
    return None


def _linear_head(module: nn.Module, varying: Collection[str], seen: Trace) -> str | None:
    """The layer whose result is the output, if it is linear, varies and is used nowhere else."""
    output, used = seen.output, [id(t) for call in seen.calls for t in call.operands]
    for visit in reversed(seen.visits):
        layer = part_named(module, visit.name)
        if type(layer) is nn.Linear and visit.args and visit.args[0].ndim == 2:
            own, result = dict(layer.named_parameters(visit.name)), visit.result
            same = (result.data_ptr(), result.numel()) == (output.data_ptr(), output.numel())
            plain = all(n in varying and used.count(id(t)) == 1 for n, t in own.items())
            if same and plain and not result._version and isinstance(layer.weight, nn.Parameter):
                return visit.name
    return None
