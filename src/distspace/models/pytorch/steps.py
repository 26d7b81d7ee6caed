"""A module's forward pass as a list of steps, where it makes only calls that are known here."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

PRODUCTS = {"linear", "conv1d", "conv2d"}
LAYERS = {  # the names of their arguments after the first, as far as those may be tensors
    **dict.fromkeys(PRODUCTS, ("weight", "bias")),
    "batch_norm": ("running_mean", "running_var"),
    "layer_norm": ("normalized_shape",),
    "max_pool2d": (),
}
ELEMENTWISE = {
    *("relu", "leaky_relu", "elu", "selu", "gelu", "silu", "mish", "softplus", "tanh", "sigmoid"),
    *("sin", "cos", "exp", "abs", "neg", "square", "add", "sub", "rsub", "mul", "div"),
}
RESHAPES = {"flatten", "view", "reshape", "squeeze", "unsqueeze", "contiguous"}
QUERIES = {"get", "size", "dim", "len", "numel"}


class Call(NamedTuple):
    name: str
    function: Callable[..., Tensor]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any


class Recorder(TorchFunctionMode):
    """Keeps every call of a PyTorch function that is made in its context."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.calls.append(Call(func.__name__.strip("_"), func, args, kwargs or {}, result))
        return result


class Earlier(int):
    """In a step's arguments, the result of the step of this number; the input is step 0."""


class Step(NamedTuple):
    """A call without its tensors."""

    name: str
    function: Callable[..., Tensor]
    # The first is an `Earlier`. Those that `LAYERS` names have moved to the next two.
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    # The parameters and buffers that it takes: their names, by the argument's.
    tensors: dict[str, str]
    takes: torch.Size  # the shape of one row of the first argument
    gives: torch.Size  # the shape of one row of the result
    last: bool = False  # whether no later step needs the first argument

    @property
    def sources(self) -> list[Earlier]:
        return [part for part in self.args if isinstance(part, Earlier)]


def trace_steps(
    calls: list[Call], x: Tensor, output: Tensor, names: Mapping[int, str]
) -> list[Step]:
    """The steps from `x` to `output`, or none. `names` has the module's tensors by `id`."""
    known, steps = {id(x): Earlier(0)}, []
    for name, function, args, kwargs, result in calls:
        if name in QUERIES and not isinstance(result, Tensor):
            continue
        if not isinstance(result, Tensor) or result.shape[:1] != x.shape[:1]:
            return []
        if not args or id(args[0]) not in known:
            return []
        if name in RESHAPES or (name.startswith("dropout") and not kwargs.get("training", True)):
            known[id(result)] = known[id(args[0])]
            continue
        roles = LAYERS.get(name, ())
        named = dict(zip(roles, args[1:], strict=False)) | kwargs
        args = (args[0], *args[1 + len(roles) :])
        tensors = {role: part for role, part in named.items() if torch.is_tensor(part)}
        inputs = [part for part in args if torch.is_tensor(part)]
        if name in PRODUCTS:
            plain = result.ndim == tensors["weight"].ndim > 1 and all(
                tensor.shape[:1] == result.shape[1:2] for tensor in tensors.values()
            )
        elif name in ELEMENTWISE:
            plain = not tensors and all(tensor.shape == result.shape for tensor in inputs)
        else:  # `torch.batch_norm` and the like order their arguments differently
            plain = name in LAYERS and function.__module__ == "torch.nn.functional"
        if not plain or any(id(t) not in known for t in inputs):
            return []
        if any(id(tensor) not in names for tensor in tensors.values()):
            return []
        given = tuple(known[id(part)] if torch.is_tensor(part) else part for part in args)
        options = {key: part for key, part in named.items() if key not in {*tensors, "bias"}}
        own = {role: names[id(tensor)] for role, tensor in tensors.items()}
        steps.append(Step(name, function, given, options, own, args[0].shape[1:], result.shape[1:]))
        changed = given[0] if result is args[0] else None  # in place, so for its views too
        known = {key: Earlier(len(steps)) if at == changed else at for key, at in known.items()}
        known[id(result)] = Earlier(len(steps))
    if known.get(id(output)) != len(steps):
        return []
    last_use = {source: at for at, step in enumerate(steps) for source in step.sources}
    return [step._replace(last=last_use[step.args[0]] == at) for at, step in enumerate(steps)]
