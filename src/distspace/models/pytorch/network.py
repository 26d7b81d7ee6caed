"""A private copy of the user's module, and the devices and precision that it runs in."""

import copy
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from distspace.models.pytorch.inputs import sent
from distspace.models.pytorch.profile import Profile, probe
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
        self.bf16, self.working_dtype = bf16, torch.bfloat16 if bf16 else self.dtype
        self.module = copy.deepcopy(module).to("cpu", self.dtype).eval()
        self.module.zero_grad()
        saved = self.module.state_dict(keep_vars=True)
        self.parameters: State = {name: t.detach() for name, t in self.module.named_parameters()}
        self.buffers: State = {name: t for name, t in self.module.named_buffers() if name in saved}
        tensors = [*self.module.named_parameters(), *self.buffers.items()]
        names = {id(tensor): name for name, tensor in tensors}
        # Every key of the state dict, with the one name that its tensor has here: some are tied.
        self.aliases = {key: names[id(t)] for key, t in saved.items() if id(t) in names}
        self._idle: dict[torch.device, list[nn.Module]] = {}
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
    def borrowed(self, device: torch.device) -> Iterator[nn.Module]:
        """A copy that no other thread has: its tensors are swapped or overwritten by draws."""
        idle = self._idle.setdefault(device, [])
        try:
            module = idle.pop()
        except IndexError:
            module = self.copy(device)
        yield module
        idle.append(module)

    def precision(self, device: torch.device) -> torch.autocast:
        """The context for forward passes."""
        return torch.autocast(device.type, torch.bfloat16, self.bf16, cache_enabled=False)

    def placed(self, values: Tensor, device: torch.device) -> Tensor:
        """`values` on `device`; in the module's type, unless they are integers."""
        return sent(values, device, self.dtype if values.is_floating_point() else None)

    def profile(self, example: Tensor, device: torch.device) -> Profile:
        """How the module runs on rows like those of `example`; or an error, if it does not."""
        key = (example.shape[1:], example.dtype, device)
        if key not in self._profiles:
            x = self.placed(example, device)[torch.arange(3) % len(example)]
            with _PROBING, torch.inference_mode(False), torch.no_grad():
                module = self.copy(device)
                own = module.state_dict(keep_vars=True)
                state = {name: own[name] for name in self.parameters | self.buffers}
                self._profiles[key] = probe(module, state, x, self.bf16)
        return self._profiles[key]
