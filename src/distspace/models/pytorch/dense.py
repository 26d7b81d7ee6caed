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
    """`values + pending`. Adding a bias costs a pass over memory, so it is deferred if possible."""

    values: Tensor
    pending: Tensor | None = None

    def with_bias(self) -> Tensor:
        if self.pending is not None:
            self.values, self.pending = self.values.add_(self.pending), None
        return self.values

    def linear(self, out: Tensor, weight: Tensor, bias: Tensor | None = None) -> "_Value":
        # W(h + pending) + b = Wh + (W·pending + b)
        pending = weight.new_zeros(*weight.shape[:2], 1) if bias is None else bias[:, :, None]
        if self.pending is not None:
            pending = torch.baddbmm(pending, weight, self.pending)
        h, weight = self.values.to(out), weight.to(out)
        out.resize_(*weight.shape[:2], h.shape[-1])
        if h.ndim == 2:
            torch.mm(weight.flatten(0, 1), h, out=out.flatten(0, 1))
        else:
            torch.bmm(weight, h, out=out)
        return _Value(out, pending)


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
            in_place = step.last and first.values.ndim == 3
            if step.name == "linear":
                tensors = {role: state[name] for role, name in step.tensors.items()}
                held[at] = first.linear(scratch[at], **tensors)
            elif step.name == "relu" and in_place and first.pending is not None:
                # max(h + pending, 0) = max(h, −pending) + pending
                floor = -first.pending.to(first.values)
                torch.maximum(first.values, floor, out=first.values)
                held[at] = _Value(first.values, first.pending)
            else:
                args = (held[a].with_bias() if isinstance(a, Earlier) else a for a in step.args)
                function = step.function
                if in_place and not step.kwargs:
                    function = getattr(Tensor, f"{step.name}_", function)
                held[at] = _Value(function(*args, **step.kwargs))
            if step.last:
                del held[step.args[0]]
        return held[len(self.steps)].with_bias()
