"""A private copy of the user's module, and the devices and precision that it runs in."""

import copy
import hashlib
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from distspace.models.pytorch.batches import Batch, Caller, sent, to_numpy
from distspace.models.pytorch.profile import Profile, probe
from distspace.support.arrays import Array
from distspace.support.stored import UserCode

State: TypeAlias = dict[str, Tensor]

CPU = torch.device("cpu")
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


def to_stored(tensor: Tensor) -> Array:
    """As a model file holds it: a complex number is a pair of reals."""
    return to_numpy(torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor)


def copy_module(module: nn.Module, reused: Mapping[int, Tensor] | None = None) -> nn.Module:
    """A deep copy, in which the tensors that have these `id`s are replaced by those given."""
    memo: dict[int, Any] = {
        # Pruning and the hooks for weight and spectral norm leave results that cannot be copied.
        id(value): value.detach().clone()
        for layer in module.modules()
        for value in vars(layer).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    with torch.inference_mode(False), torch.no_grad():
        return copy.deepcopy(module, memo | dict(reused or {}))


class Network(UserCode):
    """The module as it was given, in evaluation mode.

    Only further copies of it are ever run, and they share its frozen parameters.
    """

    def __init__(
        self,
        module: nn.Module,
        device: Any = None,
        bf16: bool = False,
        output: Callable[[Any], Tensor] | None = None,
        cache: bool = True,
    ) -> None:
        if not isinstance(module, nn.Module):
            raise TypeError(f"expected a torch.nn.Module, not a {type(module).__name__}")
        parameters = list(module.parameters())
        if not parameters or any(map(nn.parameter.is_lazy, parameters)):
            raise ValueError("the module has no parameters, or lazy ones that were never run")
        self.device = checked_device(parameters[0].device if device is None else device)
        double = parameters[0].dtype == torch.float64
        self.dtype = torch.float64 if double else torch.float32
        self.bf16, self.cache, self.caller = bf16, cache, Caller.of(module, output)
        with torch.inference_mode(False):
            own = copy_module(module).cpu().eval()
            self.module = own.double() if double else own.float()  # which spare complex tensors
        self.module.zero_grad()
        self._index()

    def _index(self) -> None:
        saved = self.module.state_dict(keep_vars=True)
        self.parameters: State = {name: t.detach() for name, t in self.module.named_parameters()}
        self.buffers: State = {name: t for name, t in self.module.named_buffers() if name in saved}
        tensors = [*self.module.named_parameters(), *self.buffers.items()]
        names = {id(tensor): name for name, tensor in tensors}
        # Every key of the state dict, with the one name that its tensor has here: some are tied.
        self.aliases = {key: names[id(t)] for key, t in saved.items() if id(t) in names}
        self._placed: dict[torch.device, nn.Module] = {}
        self._idle: dict[Any, list[nn.Module]] = {}
        self._profiles: dict[Any, Profile] = {}

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = vars(self) | {"_placed": {}, "_idle": {}, "_profiles": {}}
        return {name: value for name, value in state.items() if name != "arrays"}

    @cached_property
    def arrays(self) -> dict[str, Array]:
        """Views of the parameters and buffers."""
        return {name: to_stored(t) for name, t in (self.parameters | self.buffers).items()}

    @cached_property
    def signed(self) -> list[str]:
        """The parameters whose diagonal holds signs, which noise or decay would truncate to zero.

        So `parametrizations.orthogonal` keeps a product of Householder reflections.
        """
        originals = [
            id(chain.original)
            for chain in self.module.modules()
            if isinstance(chain, nn.utils.parametrize.ParametrizationList)
            and getattr(getattr(chain[0], "orthogonal_map", None), "name", "") == "householder"
        ]
        return [name for name, t in self.module.named_parameters() if id(t) in originals]

    def digest(self, varying: Collection[str]) -> str:
        """A checksum of the frozen parameters."""
        digest = hashlib.sha256()
        for name in sorted(self.parameters.keys() - varying):
            digest.update(np.ascontiguousarray(self.arrays[name]).data)
        return digest.hexdigest()

    def restored(self, name: str, values: Array, device: torch.device = CPU) -> Tensor:
        """The inverse of `to_stored`, for values of the tensor `name`, which may be stacked."""
        like = self.parameters[name] if name in self.parameters else self.buffers[name]
        tensor = torch.as_tensor(values)
        if like.is_complex():
            tensor = torch.view_as_complex(tensor.contiguous())
        return sent(tensor, device, like.dtype)

    def holding(self, values: Mapping[str, Array]) -> Self:
        """This network with other values in some of its tensors."""
        other = copy.copy(self)
        other.module = copy_module(self.module)
        for name, tensor in [*other.module.named_parameters(), *other.module.named_buffers()]:
            if name in values:
                tensor.data = self.restored(name, values[name])
        other._index()
        return other

    def copy(self, device: torch.device, own: Collection[str] = ()) -> nn.Module:
        """A new module on `device`, without gradients. It shares every parameter but `own`."""
        with torch.inference_mode(False):
            if device not in self._placed:
                shared = {
                    id(t): nn.Parameter(t.detach().to(device), requires_grad=False)
                    for t in self.module.parameters()
                }
                self._placed[device] = copy_module(self.module, shared).to(device)
            base = self._placed[device]
            shared = {id(t): t for name, t in base.named_parameters() if name not in own}
            module = copy_module(base, shared).to(device)  # which compacts a recurrent layer
        for tensor in module.parameters():
            tensor.requires_grad_(False)
        return module

    @contextmanager
    def borrowed(self, device: torch.device, own: Collection[str]) -> Iterator[nn.Module]:
        """A copy that no other thread has: the tensors `own` are overwritten by draws."""
        idle = self._idle.setdefault((device, *own), [])
        try:
            module = idle.pop()
        except IndexError:
            module = self.copy(device, own)
        yield module
        idle.append(module)

    def precision(self, device: torch.device) -> torch.autocast:
        """The context for forward passes."""
        return torch.autocast(device.type, torch.bfloat16, self.bf16, cache_enabled=False)

    def placed(self, batch: Batch, device: torch.device) -> Batch:
        """`batch` on `device`, with its real inputs in the module's type."""
        inputs = len(batch.inputs)
        return batch.holding(
            t
            if t.is_meta
            else sent(t, device, self.dtype if at < inputs and t.is_floating_point() else None)
            for at, t in enumerate(batch.tensors)
        )

    def profile(self, example: Batch, varying: Collection[str], device: torch.device) -> Profile:
        """How the module runs on rows like those of `example`; or an error, if it does not."""
        # Integers are as a rule tokens, and every batch of those has its own length.
        forms = [(t.shape[1:] if t.is_floating_point() else t.ndim) for t in example.tensors]
        key = (*forms, *(t.dtype for t in example.tensors), example.keys, tuple(varying), device)
        with _PROBING, torch.inference_mode(False), torch.no_grad():
            if key not in self._profiles:
                batch = self.placed(example, device).take([at % len(example) for at in range(3)])
                module = self.copy(device, varying)
                self._profiles[key] = probe(module, varying, self.caller, batch, self.cache)
        return self._profiles[key]
