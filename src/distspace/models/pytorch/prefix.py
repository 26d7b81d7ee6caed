"""The part of a forward pass that precedes the first varying parameter: run once, then replayed.

It is found by watching one pass. The submodules that end before any varying parameter is read are
skipped in a replay, and return what they returned before. The module's own code between them runs
as usual, so nothing is compiled and any Python is allowed. Most of their results only feed other
skipped submodules. Those are not kept: a NaN of the same shape stands in, and would show if used.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.utils._pytree import TreeSpec, tree_flatten, tree_map_only, tree_unflatten

from distspace.models.pytorch.batches import Batch, Caller
from distspace.models.pytorch.calls import Call, Recorder, Trace, part_named, patched, tensors_in

FAILURES = (AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)


class Unrepeatable(ValueError):
    """The frozen part takes another course on these rows than on those that it was found on."""


class _Finished(BaseException):
    """Ends a forward pass where the frozen part ends."""


class _Form(NamedTuple):
    """What a skipped submodule returned, less its tensors."""

    name: str
    spec: TreeSpec
    leaves: list[Any]  # `Tensor` marks a tensor. Objects, such as a cache of keys, become None

    @classmethod
    def of(cls, name: str, value: Any) -> Self:
        leaves, spec = tree_flatten(value)
        plain = [leaf if isinstance(leaf, int | float | str) else None for leaf in leaves]
        marks = zip(leaves, plain, strict=True)
        return cls(name, spec, [Tensor if torch.is_tensor(leaf) else own for leaf, own in marks])

    def filled(self, tensors: Iterator[Tensor]) -> Any:
        return tree_unflatten([next(tensors) if x is Tensor else x for x in self.leaves], self.spec)


def cloned(value: Any) -> Any:
    """A copy that later steps cannot change in place."""
    return tree_map_only(Tensor, torch.clone, value)


def recording(
    module: nn.Module, skipped: Iterable[str], note: Callable[[str, Any], None]
) -> nn.Module:
    """A view of `module` that tells `note` what each of these submodules returns."""
    depth = 0

    def noted(name: str, forward: Any, /, *args: Any, **kwargs: Any) -> Any:
        nonlocal depth
        depth += 1
        result = forward(*args, **kwargs)
        depth -= 1
        if not depth:
            note(name, result)
        return result

    return patched(module, {name: partial(noted, name) for name in skipped})


def replaying(
    module: nn.Module, results: Iterable[tuple[str, Any]], entry: str | None = None
) -> nn.Module:
    """A view of `module` whose submodules return these results; `entry` takes its as arguments."""
    by_name = defaultdict(list)
    for name, result in results:
        by_name[name].append(result)

    def replayed(name: str, own: Iterator[Any], forward: Any, /, *_: Any, **kwargs: Any) -> Any:
        return forward(*next(own), **kwargs) if name == entry else next(own)

    # Gradient checkpointing asks for each result a second time.
    return patched(module, {n: partial(replayed, n, cycle(own)) for n, own in by_name.items()})


@dataclass(frozen=True, eq=False)
class Prefix:
    """Which submodules a replay skips, and which of their results it needs."""

    caller: Caller
    skipped: tuple[str, ...]
    # The first layer that varies, if its arguments are kept too: they may be a small part of the
    # last result, such as its first token.
    entry: str | None
    forms: Sequence[_Form] = ()
    axes: Sequence[int | None] = ()  # of the rows in each result; None if it has none
    needed: Sequence[bool] = ()  # for each input, and then each result

    def _results(self, module: nn.Module, batch: Batch) -> tuple[list[_Form], list[Tensor]]:
        forms: list[_Form] = []
        tensors: list[Tensor] = []

        def note(name: str, value: Any) -> None:
            forms.append(_Form.of(name, value))
            for tensor in tensors_in(value):
                place = len(batch.tensors) + len(tensors)
                unneeded = place < len(self.needed) and not self.needed[place]
                tensors.append(_shape_of(tensor) if unneeded else tensor.clone())
            if len(forms) == len(self.forms):
                raise _Finished

        def entered(forward: Any, /, *args: Any, **kwargs: Any) -> Any:
            note(str(self.entry), args)
            return forward(*args, **kwargs)

        view = module if self.entry is None else patched(module, {self.entry: entered})
        with suppress(_Finished):
            self.caller(recording(view, self.skipped, note), batch.holding(cloned(batch.tensors)))
        return forms, tensors

    def record(self, module: nn.Module, batch: Batch) -> Batch:
        """`batch` with the results that a replay needs, each with its rows first."""
        forms, results = self._results(module, batch)
        if forms != self.forms or any(t.isnan().any() for t in results if not t.is_meta):
            raise Unrepeatable
        rows = len(batch)
        inputs = zip(batch.tensors, self.needed, strict=False)
        saved = [
            t.expand(rows, *t.shape) if at is None else t.unflatten(at, (rows, -1)).movedim(at, 0)
            for t, at in zip(results, self.axes, strict=True)
        ]
        tensors = (*(t if needed else _shape_of(t) for t, needed in inputs), *saved)
        return Batch(tensors, batch.keys, len(saved))

    def replay(self, module: nn.Module, batch: Batch) -> Any:
        """The module's output, for a batch that `record` made."""
        device = next(t.device for t in batch.tensors if not t.is_meta)
        batch = batch.holding(
            torch.full((), torch.nan, dtype=t.dtype, device=device).expand(t.shape)
            if t.is_meta
            else t
            for t in batch.tensors
        )
        tensors = (
            t[0] if at is None else t.movedim(0, at).flatten(at, at + 1)
            for t, at in zip(batch.tensors[len(batch.inputs) :], self.axes, strict=True)
        )
        results = [(form.name, form.filled(tensors)) for form in self.forms]
        return self.caller(replaying(module, results, self.entry), batch)


def _shape_of(tensor: Tensor) -> Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")


def find_prefix(
    module: nn.Module, varying: Collection[str], caller: Caller, batch: Batch, seen: Trace
) -> Prefix | None:
    """The prefix in `seen`, a pass over the three rows of `batch`, if it replays rightly."""
    skipped, entry = _frozen_submodules(module, varying, seen)
    if not any(list(part_named(module, name).parameters()) for name in skipped):
        return None
    with suppress(*FAILURES):
        prefix = Prefix(caller, skipped, entry)
        forms, three = prefix._results(module, batch)
        two = replace(prefix, forms=forms)._results(module, batch.take([0, 1]))[1]
        axes = [_row_axis(a.shape, b.shape) for a, b in zip(three, two, strict=True)]
        everything = [True] * (len(batch.tensors) + len(three))
        prefix = replace(prefix, forms=forms, axes=axes, needed=everything)
        # What TorchScript reads cannot be watched.
        rest = (part_named(module, v.name) for v in seen.visits if v.name not in skipped)
        opaque = any(isinstance(layer, torch.jit.ScriptModule) for layer in rest)
        fewer = [] if opaque else [_reaching_output(prefix, module, batch)]
        for needed in (*fewer, everything):
            with suppress(*FAILURES):
                trial = replace(prefix, needed=needed)
                # Other rows, in another order: state that the recording left behind cannot help.
                output = trial.replay(module, trial.record(module, batch).take([2, 0]))
                if agree(output, seen.output[[2, 0]]):
                    return trial
    return None


def agree(output: Tensor, expected: Tensor) -> bool:
    """Whether two ways to run a module differ by no more than rounding."""
    tolerance = 1e-4 if expected.is_cpu else 1e-2  # a GPU may compute in TF32
    return bool((output - expected).abs().max() <= tolerance * expected.abs().max())


def _frozen_submodules(
    module: nn.Module, varying: Collection[str], seen: Trace
) -> tuple[tuple[str, ...], str | None]:
    """The outermost submodules that end before a varying parameter is read; and the `entry`."""
    ids = {id(tensor) for name, tensor in module.named_parameters() if name in varying}
    layers = {visit.name: part_named(module, visit.name) for visit in seen.visits}
    holders = {name for name, own in layers.items() if ids & set(map(id, own.parameters()))}
    cut = next(
        (at for at, call in enumerate(seen.calls) if ids & set(map(id, call.operands))),
        len(seen.calls),
    )
    unfrozen, entry, begun = set(holders), None, False
    for visit in seen.visits:
        if visit.name in holders and not begun:
            entry = visit if visit.start <= cut < visit.end else entry
            # TorchScript reads its parameters unseen.
            begun = isinstance(layers[visit.name], torch.jit.ScriptModule)
        if begun or visit.end > cut:
            unfrozen.add(visit.name)
    outermost = [
        visit
        for visit in seen.visits
        if visit.name not in unfrozen and visit.parent and visit.parent.name in unfrozen
    ]
    results = {id(tensor) for visit in outermost for tensor in tensors_in(visit.result)}
    if entry and (
        begun
        or any(layers[entry.name].children())
        or Counter(visit.name for visit in seen.visits)[entry.name] > 1
        or results & set(map(id, tensors_in(entry.args)))
    ):
        entry = None
    return tuple(dict.fromkeys(visit.name for visit in outermost)), entry.name if entry else None


def _row_axis(three: torch.Size, two: torch.Size) -> int | None:
    """Where the rows lie in a tensor that has these shapes for three rows and for two."""
    axes = [axis for axis, sizes in enumerate(zip(three, two, strict=True)) if len(set(sizes)) > 1]
    if len(axes) > 1 or any(2 * three[axis] != 3 * two[axis] for axis in axes):
        raise Unrepeatable
    return axes[0] if axes else None


def _reaching_output(prefix: Prefix, module: nn.Module, batch: Batch) -> list[bool]:
    """For each input and result, whether a replay may read its values. Integers are kept.

    A gradient finds those that reach the output, or a call such as `mask == 0`, which would hide
    a NaN and may still be right on these three rows.
    """
    recorded = prefix.record(module, batch)
    leaves = [t.clone().requires_grad_(t.is_floating_point()) for t in recorded.tensors]
    with torch.enable_grad(), suppress(RuntimeError):
        with Recorder(_ends_gradient) as ends:
            output = prefix.replay(module, recorded.holding(cloned(leaves)))
        read = [output, *(t for call in ends.calls for t in call.operands)]
        torch.autograd.backward([t.sum() for t in read if t.requires_grad])
        return [not leaf.requires_grad or leaf.grad is not None for leaf in leaves]
    return [True] * len(leaves)


def _ends_gradient(call: Call) -> bool:
    copies_shape = call.name.endswith("_like") or call.name.startswith("new_")
    return not (copies_shape or any(t.requires_grad for t in tensors_in(call.result)))
