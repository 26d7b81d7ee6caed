"""Many draws of a plain multilayer perceptron at once, twice as fast as `vmap` runs them.

Activations are laid out (draws, units, rows), so each layer is one batched product with its bias,
and the first layer is a single product for all the draws.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

IN_PLACE = {nn.ReLU: torch.relu_, nn.Tanh: torch.tanh_, nn.Sigmoid: torch.sigmoid_}
ELEMENTWISE = (nn.ELU, nn.GELU, nn.LeakyReLU, nn.Mish, nn.SELU, nn.SiLU, nn.Softplus)
IDLE = (nn.Dropout, nn.Identity)  # in evaluation mode


class _Linear(NamedTuple):
    weight: str
    bias: str | None


def _layers(module: nn.Module) -> Iterator[nn.Module]:
    if type(module) is nn.Sequential:
        for layer in module:
            yield from _layers(layer)
    elif type(module) not in IDLE:
        yield module


@dataclass(frozen=True)
class Dense:
    """Linear layers and activations, in order, and the most units in any of them."""

    steps: list[_Linear | Callable[[Tensor], Tensor]]
    width: int

    @classmethod
    def of(cls, module: nn.Module, x: Tensor) -> Self | None:
        """The steps of `module`, if it is an `nn.Sequential` of nothing else on inputs like `x`."""
        parts = list(module.modules())
        if any(m._forward_hooks or m._forward_pre_hooks or "forward" in vars(m) for m in parts):
            return None
        layers = list(_layers(module))
        first = layers[0]
        if type(first) is nn.Flatten and (first.start_dim, first.end_dim) == (1, -1):
            del layers[0]
        elif x.ndim != 2:
            return None
        names = {id(tensor): name for name, tensor in module.named_parameters()}
        steps: list[_Linear | Callable[[Tensor], Tensor]] = []
        width = 0
        for layer in layers:
            if type(layer) is nn.Linear:
                steps.append(_Linear(names[id(layer.weight)], names.get(id(layer.bias))))
                width = max(width, layer.out_features)
            elif steps and type(layer) in (*IN_PLACE, *ELEMENTWISE):
                steps.append(IN_PLACE.get(type(layer), layer.forward))
            else:
                return None
        return cls(steps, width)

    def __call__(self, state: Mapping[str, Tensor], x: Tensor) -> Tensor:
        """The outputs, (k, outputs, rows), of `k` stacked sets of all the parameters."""
        h = x.flatten(1).T
        for step in self.steps:
            if not isinstance(step, _Linear):
                h = step(h)
                continue
            weight = state[step.weight]
            bias = state[step.bias] if step.bias else weight.new_zeros(weight.shape[:2])
            if h.ndim == 2:
                h = torch.addmm(bias.reshape(-1, 1), weight.flatten(0, 1), h)
                h = h.view(len(weight), -1, len(x))
            else:
                h = torch.baddbmm(bias[:, :, None], weight, h)
        return h
