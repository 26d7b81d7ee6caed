"""A module's inputs for some rows, how a loader's items become them, and how it is called."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from distspace.support.arrays import Array, unmasked

TARGET_KEYS = ("labels", "label")


def to_numpy(values: Any) -> Array:
    """An array on the host. NumPy has no bfloat16."""
    if not isinstance(values, Tensor):
        return unmasked(values)
    return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)


def sent(values: Any, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """A tensor on `device`. Sending it to a GPU does not wait for the work that is queued there."""
    tensor = values if isinstance(values, Tensor) else torch.tensor(values)
    return tensor.to(device, dtype, non_blocking=device.type == "cuda")


@dataclass(frozen=True, eq=False)
class Batch:
    """Tensors with the rows first. One on the "meta" device has a shape and no values."""

    tensors: tuple[Tensor, ...]
    keys: tuple[str, ...] = ()  # the inputs' names, if they have any
    saved: int = 0  # how many tensors, after the inputs, are results of the module's `Prefix`

    def __len__(self) -> int:
        return len(self.tensors[0])

    def holding(self, tensors: Iterable[Tensor]) -> Self:
        return replace(self, tensors=tuple(tensors))

    def take(self, places: list[int]) -> Self:
        return self.holding(torch.stack([t[at] for at in places]) for t in self.tensors)

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return self.tensors[: len(self.tensors) - self.saved]

    @property
    def form(self) -> tuple[Any, ...]:
        """Equal for batches whose rows could be joined."""
        return tuple((t.shape[1:], t.dtype, t.is_meta) for t in self.tensors), self.keys, self.saved

    @property
    def entries(self) -> int:
        """How many numbers it holds."""
        return sum(tensor.numel() for tensor in self.tensors if not tensor.is_meta)

    def __str__(self) -> str:
        forms = [f"{t.dtype} rows of shape {tuple(t.shape[1:])}" for t in self.inputs]
        return ", ".join(map(": ".join, zip(self.keys, forms, strict=True)) if self.keys else forms)


def checked_inputs(X: Any) -> tuple[list[Tensor | Array], tuple[str, ...], Any]:
    """The arrays of one input, a tuple or a mapping; their names; and a mapping's targets."""
    keys, y = tuple[str, ...](), None
    if isinstance(X, Mapping):
        y = next((X[key] for key in TARGET_KEYS if key in X), None)
        keys = tuple(key for key in X if key not in TARGET_KEYS)
        named = {f"X[{key!r}]": X[key] for key in keys}
    elif isinstance(X, tuple) and any(map(torch.is_tensor, X)):
        named = {f"X[{place}]": part for place, part in enumerate(X)}
    else:
        named = {"X": X}
    arrays = [_checked_array(name, part) for name, part in named.items()]
    if len(set(map(len, arrays))) != 1:
        counts = dict(zip(named, map(len, arrays), strict=True))
        raise ValueError(f"X needs inputs with equally many rows, not {counts}")
    return arrays, keys, y


def _checked_array(name: str, part: Any) -> Tensor | Array:
    try:
        values = part.detach() if isinstance(part, Tensor) else unmasked(part)
    except ValueError as error:
        raise ValueError(
            f"the rows of {name} differ in length; pad them, or give a DataLoader that does"
        ) from error
    if isinstance(values, np.ndarray) and values.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, not {values.dtype}")
    if values.ndim == 0 or len(values) == 0:
        raise ValueError(f"{name} has no rows: its shape is {tuple(values.shape)}")
    return values


def split_item(item: Any, arity: int | None) -> tuple[Batch, Any]:
    """The inputs that a loader yields at once, and their targets or None.

    A tuple ends with the targets, unless the module is known to take that many inputs.
    """
    x, y = item, None
    if isinstance(item, tuple | list):
        parts = list(item)
        if len(parts) > 1 and not (len(parts) == arity and torch.is_tensor(parts[0])):
            y = parts.pop()
        x = parts[0] if len(parts) == 1 else parts
    arrays, keys, labels = checked_inputs(tuple(x) if isinstance(x, list) else x)
    tensors = (a if isinstance(a, Tensor) else torch.tensor(a) for a in arrays)
    return Batch(tuple(tensors), keys), labels if y is None else y


@dataclass(frozen=True)
class Caller:
    """Gives a module its inputs, and picks one tensor from its result."""

    output: Callable[[Any], Any] | None
    sole: str | None  # the name of the module's argument, if it requires exactly one

    @classmethod
    def of(cls, module: nn.Module, output: Callable[[Any], Any] | None) -> Self:
        if not (output is None or callable(output)):
            raise TypeError(f"output must be a function of the module's result, not {output!r}")
        if isinstance(module, torch.jit.ScriptModule):
            return cls(output, None)
        required = [
            name
            for name, argument in inspect.signature(module.forward).parameters.items()
            if argument.default is argument.empty and argument.kind < argument.VAR_POSITIONAL
        ]
        return cls(output, required[0] if len(required) == 1 else None)

    def __call__(self, module: nn.Module, batch: Batch) -> Any:
        named = dict(zip(batch.keys, batch.inputs, strict=False))
        return self.call(module, () if named else batch.inputs, named)

    def call(self, module: nn.Module, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
        whole = not args and self.sole is not None and self.sole not in named
        result = module(named) if whole else module(*args, **named)
        if self.output is not None:
            return self.output(result)
        if isinstance(result, Mapping):
            return result.get("logits", result)
        return result if isinstance(result, Tensor) else getattr(result, "logits", result)
