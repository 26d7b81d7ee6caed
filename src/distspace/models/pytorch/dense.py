"""Many draws at once of a module that only has linear layers and elementwise steps.

Its steps are replayed on activations laid out (draws, units, rows). Each layer is then one batched
product, and the first a single product for all the draws. That is up to twice as fast as `vmap`.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from distspace.models.pytorch.steps import ELEMENTWISE, Earlier, Step


def new_scratch(dtype: torch.dtype, device: torch.device) -> dict[int, Tensor]:
    """For each step, a tensor to resize and write to, of the type to compute in.

    Fresh memory for every batch would double the time on a CPU, in page faults.
    """
    return defaultdict(lambda: torch.empty(0, dtype=dtype, device=device))


@dataclass
class _Value:
    """`values + owed`. Adding a bias costs a pass over memory, so it is put off where it can be."""

    values: Tensor
    owed: Tensor | None = None

    def settled(self) -> Tensor:
        if self.owed is not None:
            self.values, self.owed = self.values.add_(self.owed), None
        return self.values

    def linear(self, out: Tensor, weight: Tensor, bias: Tensor | None = None) -> "_Value":
        # W(h + owed) + b = Wh + (W·owed + b)
        owed = weight.new_zeros(*weight.shape[:2], 1) if bias is None else bias[:, :, None]
        if self.owed is not None:
            owed = torch.baddbmm(owed, weight, self.owed)
        h, weight = self.values.to(out), weight.to(out)
        out.resize_(*weight.shape[:2], h.shape[-1])
        if h.ndim == 2:
            torch.mm(weight.flatten(0, 1), h, out=out.flatten(0, 1))
        else:
            torch.bmm(weight, h, out=out)
        return _Value(out, owed)


@dataclass(frozen=True)
class Dense:
    """Steps that are all linear layers or elementwise."""

    steps: list[Step]

    @classmethod
    def of(cls, steps: list[Step]) -> Self | None:
        known = steps and all(step.name in {"linear", *ELEMENTWISE} for step in steps)
        return cls(steps) if known else None

    def __call__(
        self, state: Mapping[str, Tensor], x: Tensor, scratch: Mapping[int, Tensor]
    ) -> Tensor:
        """The outputs, (k, outputs, rows), of `k` stacked sets of all the parameters."""
        held = {0: _Value(x.reshape(len(x), -1).T)}
        for at, step in enumerate(self.steps, 1):
            first = held[step.args[0]]
            spare = step.last and first.values.ndim == 3
            if step.name == "linear":
                tensors = {role: state[name] for role, name in step.tensors.items()}
                held[at] = first.linear(scratch[at], **tensors)
            elif step.name == "relu" and spare and first.owed is not None:
                # max(h + owed, 0) = max(h, −owed) + owed
                floor = -first.owed.to(first.values)
                held[at] = _Value(torch.maximum(first.values, floor, out=first.values), first.owed)
            else:
                args = (held[a].settled() if isinstance(a, Earlier) else a for a in step.args)
                function = step.function
                if spare and not step.kwargs:
                    function = getattr(Tensor, f"{step.name}_", function)
                held[at] = _Value(function(*args, **step.kwargs))
            if step.last:
                del held[step.args[0]]
        return held[len(self.steps)].settled()
