"""A mixture as an ordinary PyTorch module."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn


class Averaged(nn.Module):
    """`Σ_j weights_j·members_j(x)`; of class probabilities, if `softmax`."""

    weights: Tensor

    def __init__(self, members: Iterable[nn.Module], weights: Tensor, softmax: bool) -> None:
        super().__init__()
        self.members, self.softmax = nn.ModuleList(members), softmax
        self.register_buffer("weights", weights)

    def __add__(self, other: "Averaged") -> "Averaged":
        if other.softmax != self.softmax:
            raise TypeError("one module cannot average both probabilities and raw outputs")
        weights = torch.cat([self.weights, other.weights])
        return Averaged([*self.members, *other.members], weights, self.softmax).eval()

    def forward(self, x: Tensor) -> Tensor:
        # A member may change its input in place.
        outputs = torch.stack([member(x.clone()) for member in self.members], dim=-1)
        return ((outputs.softmax(1) if self.softmax else outputs) * self.weights).sum(-1)
