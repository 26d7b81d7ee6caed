"""A mixture as an ordinary PyTorch module."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from distspace.models.pytorch.batches import TARGET_KEYS, Caller
from distspace.models.pytorch.calls import Recorder
from distspace.models.pytorch.prefix import cloned, recording, replaying


class Family(NamedTuple):
    """Members in a row that are copies of one module."""

    size: int
    caller: Caller
    frozen: Sequence[str]  # the parameters that they share
    skipped: Sequence[str]  # the submodules that only the first of them runs


class Averaged(nn.Module):
    """`Σ_j weights_j·members_j(x)`; of class probabilities, if `softmax`."""

    weights: Tensor

    def __init__(
        self, members: Iterable[nn.Module], weights: Tensor, softmax: bool, families: list[Family]
    ) -> None:
        super().__init__()
        self.members, self.softmax, self.families = nn.ModuleList(members), softmax, families
        self.register_buffer("weights", weights)

    def __add__(self, other: "Averaged") -> "Averaged":
        """All the members. Frozen parameters that the two have in common come to be shared."""
        if other.softmax != self.softmax:
            raise TypeError("one module cannot average both probabilities and raw outputs")
        ours, theirs = (dict(part.members[0].named_parameters()) for part in (self, other))
        shared = {
            id(theirs[name]): ours[name]
            for name in set(self.families[0].frozen) & set(other.families[0].frozen)
            if ours[name].dtype == theirs[name].dtype and torch.equal(ours[name], theirs[name])
        }
        for layer in other.modules():
            for name, tensor in list(layer.named_parameters(recurse=False)):
                if id(tensor) in shared:
                    setattr(layer, name, shared[id(tensor)])
        members, weights = [*self.members, *other.members], torch.cat([self.weights, other.weights])
        return Averaged(members, weights, self.softmax, self.families + other.families).eval()

    def forward(self, x: Any = None, /, *others: Any, **named: Any) -> Tensor:
        """Takes the module's own arguments, or a mapping of them."""
        args = () if x is None else (x, *others)
        if isinstance(x, Mapping):
            args, named = others, {**x, **named}
        named = {key: value for key, value in named.items() if key not in TARGET_KEYS}
        members = iter(self.members)
        each = [
            output
            for family in self.families
            for output in _outputs(family, list(islice(members, family.size)), args, named)
        ]
        outputs = torch.stack(each, dim=-1)
        return ((outputs.softmax(1) if self.softmax else outputs) * self.weights).sum(-1)


def _outputs(
    family: Family, members: list[nn.Module], args: tuple[Any, ...], named: dict[str, Any]
) -> list[Tensor]:
    """Each member's output. The others reuse what the first got from the frozen part."""

    def run(member: nn.Module) -> Any:  # a member may change its input in place
        return family.caller.call(member, cloned(args), cloned(named))

    if not family.skipped or len(members) == 1:
        return list(map(run, members))
    first, results, late = members[0], [], []
    varying = {id(t) for name, t in first.named_parameters() if name not in family.frozen}
    reads = Recorder(lambda call: not varying.isdisjoint(map(id, call.operands)))

    def note(name: str, result: Any) -> None:
        results.append((name, cloned(result)))
        late.extend(reads.calls)

    # Only a branch on the data can bring a varying parameter forward, and a trace has none.
    with nullcontext() if torch.compiler.is_compiling() else reads:
        output = run(recording(first, family.skipped, note))
    return [output, *(run(m if late else replaying(m, cloned(results))) for m in members[1:])]
