"""Many draws at once of a module that only has linear layers and elementwise steps.

The module's calls are recorded once, and replayed on activations laid out (draws, units, rows).
Each layer is then one batched product, and the first a single product for all the draws. On a CPU
that is up to twice as fast as `vmap`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

ELEMENTWISE = {
    *("relu", "leaky_relu", "elu", "selu", "gelu", "silu", "mish", "softplus", "tanh", "sigmoid"),
    *("sin", "cos", "exp", "abs", "neg", "square", "add", "sub", "rsub", "mul", "div"),
}
RESHAPES = {"flatten", "view", "reshape", "squeeze", "unsqueeze", "contiguous"}
QUERIES = {"get", "size", "dim", "len", "numel"}


class Call(NamedTuple):
    function: Callable[..., Tensor]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any

    @property
    def name(self) -> str:
        return self.function.__name__.strip("_")


class Recorder(TorchFunctionMode):
    """Keeps every call of a PyTorch function that is made in its context."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.calls.append(Call(func, args, kwargs or {}, result))
        return result


class _Earlier(int):
    """In a step's arguments, the result of the step of this number; the input is step 0."""


@dataclass
class _Value:
    """`values + owed`. Adding a bias costs a pass over memory, so it is put off where it can be."""

    values: Tensor
    owed: Tensor | None = None

    def settled(self) -> Tensor:
        if self.owed is not None:
            self.values, self.owed = self.values.add_(self.owed), None
        return self.values

    def linear(self, weight: Tensor, bias: Tensor | None, out: Tensor) -> "_Value":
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
    """Calls whose arguments are earlier results and parameter names, and whose result is unset.

    Attributes:
        last_use: For each result, the last step that needs it.
    """

    steps: list[Call]
    last_use: dict[int, int]

    @classmethod
    def of(
        cls, calls: list[Call], x: Tensor, output: Tensor, names: Mapping[int, str]
    ) -> Self | None:
        """The replay from `x` to `output`, if there is one. `names` has the parameters by `id`."""
        known, steps = {id(x): _Earlier(0)}, []
        for call in calls:
            name, args, result = call.name, call.args, call.result
            if name in QUERIES and not isinstance(result, Tensor):
                continue
            tensors = [part for part in (*args, *call.kwargs.values()) if isinstance(part, Tensor)]
            if not isinstance(result, Tensor) or result.shape[:1] != x.shape[:1] or not args:
                return None
            if id(args[0]) not in known or any(map(torch.is_tensor, call.kwargs.values())):
                return None
            if name in RESHAPES or (name == "dropout" and not call.kwargs.get("training", True)):
                known[id(result)] = known[id(args[0])]
                continue
            if name == "linear" and result.ndim == 2 and all(id(t) in names for t in tensors[1:]):
                args = (known[id(args[0])], *(names[id(tensor)] for tensor in tensors[1:]))
            elif name in ELEMENTWISE and all(
                id(tensor) in known and tensor.shape == result.shape for tensor in tensors
            ):
                args = tuple(known[id(part)] if torch.is_tensor(part) else part for part in args)
            else:
                return None
            steps.append(call._replace(args=args, result=None))
            known[id(result)] = _Earlier(len(steps))
        if known.get(id(output)) != len(steps):
            return None
        uses = ((part, at) for at, step in enumerate(steps, 1) for part in step.args)
        return cls(steps, {int(part): at for part, at in uses if isinstance(part, _Earlier)})

    def __call__(
        self, state: Mapping[str, Tensor], x: Tensor, scratch: Mapping[int, Tensor]
    ) -> Tensor:
        """The outputs, (k, outputs, rows), of `k` stacked sets of all the parameters.

        `scratch` gives each step a tensor to resize and write to, of the type to compute in.
        Fresh memory for every call would cost a third more, in page faults.
        """
        held = {0: _Value(x.reshape(len(x), -1).T)}
        for at, step in enumerate(self.steps, 1):
            first = held[step.args[0]]
            spare = self.last_use[step.args[0]] == at and first.values.ndim == 3
            if step.name == "linear":
                weight, *bias = (state[name] for name in step.args[1:])
                held[at] = first.linear(weight, bias[0] if bias else None, scratch[at])
            elif step.name == "relu" and spare and first.owed is not None:
                # max(h + owed, 0) = max(h, −owed) + owed
                floor = -first.owed.to(first.values)
                held[at] = _Value(torch.maximum(first.values, floor, out=first.values), first.owed)
            else:
                args = (held[a].settled() if isinstance(a, _Earlier) else a for a in step.args)
                function = step.function
                if spare and not step.kwargs:
                    function = getattr(Tensor, f"{step.name}_", function)
                held[at] = _Value(function(*args, **step.kwargs))
            held = {n: value for n, value in held.items() if self.last_use.get(n, at + 1) > at}
        return held[len(self.steps)].settled()
