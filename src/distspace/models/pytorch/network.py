"""A private copy of the user's module, and what running it on a few rows shows."""

import copy
import threading
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor, nn
from torch.func import functional_call

from distspace.models.pytorch.dense import Dense, Recorder
from distspace.support.stored import UserCode

State: TypeAlias = dict[str, Tensor]

_PROBING = threading.Lock()  # catching warnings changes the whole process


def checked_device(device: Any) -> torch.device:
    """`device`, if this machine has it."""
    checked = torch.device(device)
    if checked.type not in ("cpu", "cuda"):
        raise ValueError(f"device must be a CPU or a CUDA device, not {device!r}")
    if checked.type == "cuda" and (checked.index or 0) >= torch.cuda.device_count():
        raise ValueError(
            f"device is {device!r}, but PyTorch finds {torch.cuda.device_count()} CUDA devices"
        )
    return checked


@dataclass(frozen=True)
class Profile:
    """How a module runs on inputs of one shape.

    Attributes:
        outputs: The shape of one row's output.
        probabilities: Whether the outputs have been through a softmax.
        width: The most numbers that one row takes in any layer.
        dense: Its steps, if they are all linear layers or elementwise.
        batchable: Whether `vmap` runs it over many draws, without a slow fallback.
        channels_last: Whether to lay images out so, which makes pooling several times faster.
        overwrites: Whether it changes its input in place.
    """

    outputs: tuple[int, ...]
    probabilities: bool
    width: int
    dense: Dense | None
    batchable: bool
    channels_last: bool
    overwrites: bool

    def arranged(self, x: Tensor) -> Tensor:
        """`x`, ready to be given to the module once."""
        if self.channels_last:
            return torch.empty_like(x, memory_format=torch.channels_last).copy_(x)
        return x.clone() if self.overwrites else x


class Worker(NamedTuple):
    """What one thread runs draws with: `functional_call` swaps a module's tensors meanwhile."""

    module: nn.Module
    scratch: dict[int, Tensor]


class Network(UserCode):
    """The module as it was given, in evaluation mode. Only further copies of it are ever run."""

    def __init__(self, module: nn.Module, device: Any = None, bf16: bool = False) -> None:
        if not isinstance(module, nn.Module):
            raise TypeError(f"expected a torch.nn.Module, not a {type(module).__name__}")
        parameters = list(module.parameters())
        if not parameters or any(map(nn.parameter.is_lazy, parameters)):
            raise ValueError("the module has no parameters, or lazy ones that were never run")
        if not all(tensor.is_floating_point() for tensor in parameters):
            raise ValueError("the module's parameters must be real floating-point numbers")
        self.device = checked_device(parameters[0].device if device is None else device)
        self.dtype = torch.promote_types(parameters[0].dtype, torch.float32)
        self.bf16 = bf16
        self.module = copy.deepcopy(module).to("cpu", self.dtype).eval()
        self.module.zero_grad()
        saved = self.module.state_dict(keep_vars=True)
        self.parameters: State = {name: t.detach() for name, t in self.module.named_parameters()}
        self.buffers: State = {name: t for name, t in self.module.named_buffers() if name in saved}
        tensors = [*self.module.named_parameters(), *self.buffers.items()]
        names = {id(tensor): name for name, tensor in tensors}
        # Every key of the state dict, with the one name that its tensor has here: some are tied.
        self.aliases = {key: names[id(t)] for key, t in saved.items() if id(t) in names}
        self._idle: dict[torch.device, list[Worker]] = {}
        self._profiles: dict[Any, Profile] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_idle": {}, "_profiles": {}}

    def copy(self, device: torch.device, state: Mapping[str, Tensor] | None = None) -> nn.Module:
        """A new module on `device`, holding the values of `state`."""
        module = copy.deepcopy(self.module).to(device)
        tensors = module.state_dict()
        for name, values in (state or {}).items():
            tensors[name].copy_(values)
        return module

    @contextmanager
    def borrowed(self, device: torch.device) -> Iterator[Worker]:
        """A worker that no other thread has."""
        idle = self._idle.setdefault(device, [])
        try:
            worker = idle.pop()
        except IndexError:
            dtype = torch.bfloat16 if self.bf16 else self.dtype
            empty = partial(torch.empty, 0, dtype=dtype, device=device)
            worker = Worker(self.copy(device), defaultdict(empty))
        yield worker
        if device.type == "cuda":
            worker.scratch.clear()  # it is sized to the device, whose allocator has its own cache
        idle.append(worker)

    def precision(self, device: torch.device) -> torch.autocast:
        """The context for forward passes."""
        return torch.autocast(device.type, torch.bfloat16, self.bf16, cache_enabled=False)

    def placed(self, values: Tensor, device: torch.device) -> Tensor:
        """`values` on `device`; in the module's type, unless they are integers."""
        return values.to(device, self.dtype if values.is_floating_point() else None)

    def call(self, module: nn.Module, state: State, x: Tensor) -> Tensor:
        """The output of a borrowed `module` with the tensors of `state`."""
        tied = len(self.aliases) > len(self.parameters) + len(self.buffers)
        output: Tensor = functional_call(module, state, (x,), tie_weights=tied)
        return output

    def profile(self, example: Tensor, device: torch.device) -> Profile:
        """How the module runs on rows like those of `example`; or an error, if it does not."""
        key = (example.shape[1:], example.dtype, device)
        if key not in self._profiles:
            x = self.placed(example, device)[torch.arange(3) % len(example)]
            with _PROBING, torch.inference_mode(False), torch.no_grad():
                self._profiles[key] = self._probed(self.copy(device), x)
        return self._profiles[key]

    def _probed(self, module: nn.Module, x: Tensor) -> Profile:
        given = x.clone()
        try:
            with Recorder() as recorder:
                output = module(given)
        except torch.OutOfMemoryError:
            raise
        except (IndexError, RuntimeError, TypeError, ValueError) as error:
            raise ValueError(
                f"the module fails on {x.dtype} rows of shape {tuple(x.shape[1:])}: {error}"
            ) from error
        if not isinstance(output, Tensor):
            raise ValueError(f"the module must return one tensor, not a {type(output).__name__}")
        if output.shape[:1] != x.shape[:1] or output.ndim > 2 or not output.is_floating_point():
            raise ValueError(
                f"for {len(x)} rows the module returned {output.dtype} of shape "
                f"{tuple(output.shape)}; expected reals of shape (rows,) or (rows, outputs)"
            )

        def works(run: Any) -> bool:
            """Whether `run` gives the same output. `vmap` warns where it falls back to a loop."""
            try:
                with warnings.catch_warnings(record=True, action="always") as caught:
                    same = torch.allclose(run(), output, rtol=1e-2, atol=1e-3)
            except (AssertionError, RuntimeError, TypeError, ValueError):
                return False
            return same and not caught

        overwrites = given._version > 0
        pools = x.ndim == 4 and any("max_pool2d" in call.name for call in recorder.calls)
        last = pools and works(lambda: module(x.clone(memory_format=torch.channels_last)))
        pair = {
            name: torch.stack([tensor, tensor]).to(x.device)
            for name, tensor in (self.parameters | self.buffers).items()
        }
        names = {id(tensor): name for name, tensor in module.named_parameters()}
        dense = None if overwrites else Dense.of(recorder.calls, given, output, names)
        scratch: dict[int, Tensor] = defaultdict(lambda: output.new_empty(0))
        if dense and not works(lambda: dense(pair, x, scratch)[1].T.reshape(output.shape)):
            dense = None
        batched = torch.vmap(lambda state: self.call(module, state, x))
        batchable = not (dense or overwrites) and works(lambda: batched(pair))
        results = [call.result for call in recorder.calls if not dense or call.name == "linear"]
        parts = [r[0] if isinstance(r, tuple) and r else r for r in results]
        sizes = [p.numel() for p in parts if isinstance(p, Tensor) and len(x) in p.shape[:2]]
        width = max(*sizes, output.numel(), len(x)) // len(x)
        normalised = bool((output >= 0).all() and ((output.sum(-1) - 1).abs() < 1e-5).all())
        return Profile(
            tuple(output.shape[1:]), normalised, width, dense, batchable, last, overwrites
        )
