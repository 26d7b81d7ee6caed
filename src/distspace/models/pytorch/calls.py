"""Watch a forward pass, and stand in for parts of it, without changing the module."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.jit import ScriptModule
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves


def part_named(module: nn.Module, name: str) -> Any:
    """A submodule or a buffer. TorchScript has no `get_submodule`."""
    return reduce(getattr, name.split("."), module) if name else module


def tensors_in(value: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


class Call(NamedTuple):
    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any

    @property
    def operands(self) -> list[Tensor]:
        """The tensors whose values it may read."""
        asks = self.name in {"get", "size", "dim", "len", "numel", "is_floating_point"}
        return [] if asks and not tensors_in(self.result) else tensors_in((self.args, self.kwargs))


class Recorder(TorchFunctionMode):
    """Keeps the calls of PyTorch functions that are made in its context; all, unless `wanted`."""

    def __init__(self, wanted: Callable[[Call], bool] = bool) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self.wanted = wanted

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if self.wanted(call := Call(func.__name__.strip("_"), args, kwargs or {}, result)):
            self.calls.append(call)
        return result


def patched(module: nn.Module, wrappers: Mapping[str, Callable[..., Any]]) -> nn.Module:
    """A view of `module`, whose named submodules run `wrapper(forward, *args, **kwargs)`."""
    views = {"": _view(module)}
    for name, wrapper in wrappers.items():
        path, parent = "", views[""]
        for part in name.split(".") if name else ():
            path = f"{path}.{part}"
            if path not in views:
                views[path] = parent._modules[part] = _view(part_named(parent, part))
            parent = views[path]
        vars(parent)["forward"] = partial(wrapper, parent.forward)
    return views[""]


def _view(module: nn.Module) -> nn.Module:
    view = object.__new__(type(module))
    vars(view).update(vars(module))
    if not isinstance(module, ScriptModule):
        vars(view)["_modules"] = dict(module._modules)
    return view


@dataclass(eq=False)
class Visit:
    """One call of a submodule. It made the PyTorch calls from `start` up to `end`."""

    name: str
    parent: "Visit | None"
    args: tuple[Any, ...]
    start: int
    end: int = 0
    result: Any = None


class Trace(NamedTuple):
    """One forward pass. Its visits are in the order in which they began."""

    output: Any
    calls: list[Call]
    visits: list[Visit]


def trace(module: nn.Module, run: Callable[[nn.Module], Any]) -> Trace:
    """What happens in `run(module)`."""
    visits: list[Visit] = []
    stack: list[Visit | None] = [None]

    def note(name: str, forward: Any, /, *args: Any, **kwargs: Any) -> Any:
        visits.append(visit := Visit(name, stack[-1], args, len(recorder.calls)))
        stack.append(visit)
        visit.result = forward(*args, **kwargs)
        visit.end = len(recorder.calls)
        stack.pop()
        return visit.result

    view = patched(module, {name: partial(note, name) for name in _names(module, "")})
    with Recorder() as recorder:
        output = run(view)
    return Trace(output, recorder.calls, visits)


def _names(module: nn.Module, name: str) -> Iterator[str]:
    """Every submodule that Python calls; TorchScript calls its own."""
    yield name
    if not isinstance(module, ScriptModule):
        for part, child in module._modules.items():
            if child is not None:
                yield from _names(child, f"{name}.{part}" if name else part)
