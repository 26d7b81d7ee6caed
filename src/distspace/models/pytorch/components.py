"""Distributions over a module's parameters: points, Gaussians and masks around some centres."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from distspace.models.components import Components
from distspace.models.pytorch.batches import sent
from distspace.models.pytorch.calls import part_named
from distspace.models.pytorch.export import Averaged, Family
from distspace.models.pytorch.forward import Draws, Forward, Link
from distspace.models.pytorch.inputs import Inputs, as_inputs
from distspace.models.pytorch.network import Network, State, copy_module, to_stored
from distspace.models.pytorch.noise import Kind, perturb
from distspace.support.arrays import Array, require_array, require_indices
from distspace.support.stored import stored

MOST_DRAWS = 1 << 12
EACH = ("centres", "kinds", "scales", "seeds", "draws")  # the fields with one entry a component


@stored("torch/networks")
@dataclass(frozen=True, eq=False, repr=False)
class Networks(Components):
    """Component `i` is uniform over `draws[i]` networks, which its seed makes again when needed.

    Its column is therefore exact, and the weights are solved for just the networks that predict.
    """

    model: Any  # the `Network`; `load` gives a `TorchModel` or a module instead
    link: Link  # what is averaged: the module's outputs, or their softmax
    parameters: dict[str, Array]  # the parameters that vary, each stacked over the centres
    # The module's buffers, likewise: each centre has its own batch-norm statistics.
    buffers: dict[str, Array]
    # The other parameters, so that a file needs nothing of the module but its code.
    fixed: dict[str, Array]
    centres: Array  # which centre each component has
    kinds: Array  # each component's `Kind`
    scales: Array  # (components, parameter tensors): standard deviations, or rates of dropping
    seeds: Array
    draws: Array
    arity: int = 1  # how many inputs the module was fitted on
    keys: tuple[str, ...] = ()  # their names, if they came as a mapping
    picks_output: bool = False  # whether a function of the user's picks the module's output
    skipped: tuple[str, ...] = ()  # the submodules that precede the first varying parameter
    digest: str = ""  # stands for `fixed`, in a file that leaves those out
    # Where to run, if not on the model's own device.
    device: torch.device | None = field(default=None, metadata={"stored": False})

    def __post_init__(self) -> None:
        model = Network(self.model) if isinstance(self.model, nn.Module) else self.model
        network = getattr(model, "network", model)
        if not isinstance(network, Network):
            raise ValueError(
                f"model must be a TorchModel or a module, not a {type(model).__name__}"
            )
        if self.picks_output and network.caller.output is None:
            raise ValueError(
                "it was fitted with output=; give model=TorchModel(module, output=...)"
            )
        require_array("centres", self.centres, np.int64, (None,))
        if not len(self) or not self.parameters:
            raise ValueError("networks need a component, and a parameter that varies")
        for name in ("kinds", "seeds", "draws"):
            require_array(name, getattr(self, name), np.int64, (len(self),))
        require_array("scales", self.scales, np.float64, (len(self), len(self.parameters)))
        stacked = len(next(iter(self.parameters.values())))
        require_indices("centres", self.centres, stacked)
        require_indices("kinds", self.kinds, len(Kind))
        require_indices("draws", self.draws, MOST_DRAWS + 1, 1)
        if (self.scales < 0).any() or (self.scales[self.kinds > Kind.GAUSSIAN] >= 1).any():
            raise ValueError("scales must be non-negative, and rates of dropping below one")
        frozen = network.parameters.keys() - self.parameters.keys()
        fixed = {name: network.arrays[name] for name in frozen} if self.digest else self.fixed
        found = [(name, a.shape) for name, a in (self.parameters | self.buffers).items()]
        found += [(name, (stacked, *a.shape)) for name, a in fixed.items()]
        wanted = [(name, (stacked, *a.shape)) for name, a in network.arrays.items()]
        if sorted(found) != sorted(wanted):
            only = [
                {name: shape[1:] for name, shape in these if (name, shape) not in those}
                for these, those in ((found, set(wanted)), (wanted, set(found)))
            ]
            raise ValueError(f"the networks have {only[0]} where the module has {only[1]}")
        if self.digest and self.digest != network.digest(self.parameters):
            raise ValueError(
                "it leaves the frozen parameters out, and the module's are not those that it was "
                "fitted with"
            )
        if not all(_same(network.arrays[name], values) for name, values in fixed.items()):
            network = network.holding(fixed | {n: a[0, ...] for n, a in self.buffers.items()})
        # The frozen parameters stand once in memory, in the network.
        fixed = {name: network.arrays[name] for name in network.parameters if name in fixed}
        for name, value in (("model", network), ("fixed", fixed), ("digest", "")):
            object.__setattr__(self, name, value)

    def without_frozen(self) -> Self:
        """A copy to be saved, which has a checksum in place of the frozen parameters."""
        light = copy.copy(self)
        vars(light).update(fixed={}, digest=self.model.digest(self.parameters))
        return light

    @classmethod
    def points(
        cls, network: Network, names: Sequence[str], states: Sequence[State], seeds: Array
    ) -> Self:
        """A point mass at each of `states`, which hold the parameters `names` and the buffers."""

        def stacked(name: str) -> Array:
            return np.stack([to_stored(state[name]) for state in states])

        count = len(states)
        return cls(
            network,
            "identity",
            parameters={name: stacked(name) for name in names},
            buffers={name: stacked(name) for name in network.buffers},
            fixed={n: network.arrays[n] for n in network.parameters if n not in names},
            centres=np.arange(count),
            kinds=np.full(count, Kind.POINT.value),
            scales=np.zeros((count, len(names))),
            seeds=seeds,
            draws=np.ones(count, np.int64),
            picks_output=network.caller.output is not None,
        )

    def add_noisy(self, like: Array, kind: Kind, scales: Array, seeds: Array, draws: int) -> Self:
        """These components, and then one of `kind` at the centre of each of those in `like`."""
        scales = np.broadcast_to(scales, (len(like), len(self.parameters)))
        same = np.ones_like(like)
        new = (self.centres[like], same * kind.value, scales, seeds, same * draws)
        return self._followed_by(dict(zip(EACH, new, strict=True)))

    def join(self, other: Self) -> Self:
        """These components, and then those of `other`."""
        stacked = len(next(iter(self.parameters.values())))
        each = {name: getattr(other, name) for name in EACH} | {"centres": other.centres + stacked}
        return self._followed_by(
            each,
            parameters=_concatenated(self.parameters, other.parameters),
            buffers=_concatenated(self.buffers, other.buffers),
        )

    def _followed_by(self, each: dict[str, Array], **others: Any) -> Self:
        changes: Any = _concatenated({name: getattr(self, name) for name in EACH}, each)
        return replace(self, **changes, **others)

    def __len__(self) -> int:
        return len(self.centres)

    def __repr__(self) -> str:
        counts = [f"{(self.kinds == kind).sum()} {kind.name.lower()}" for kind in Kind]
        return f"<Networks: {', '.join(counts)}>"

    @property
    def labels(self) -> list[str]:
        """Each component's kind and centre, in words."""
        pairs = zip(self.kinds, self.centres, strict=True)
        return [f"{Kind(kind).name.lower()} at centre {centre}" for kind, centre in pairs]

    def take(self, indices: Array) -> Self:
        used, centres = np.unique(self.centres[indices], return_inverse=True)
        each: Any = {name: getattr(self, name)[indices] for name in EACH} | {"centres": centres}
        return replace(
            self,
            parameters={name: values[used] for name, values in self.parameters.items()},
            buffers={name: values[used] for name, values in self.buffers.items()},
            **each,
        )

    def columns(self, X: Any) -> Array:
        owners, numbers = self._every_draw()
        return self._sums(owners, numbers, owners, 1 / self.draws[owners], X)

    def mean(self, weights: Array, X: Any) -> Array:
        owners, numbers = self._every_draw()
        return self._sums(owners, numbers, 0 * owners, (weights / self.draws)[owners], X)[:, 0]

    def sum_of_draws(self, indices: Array, X: Any, rng: np.random.Generator) -> Array:
        pairs = np.stack([indices, rng.integers(self.draws[indices])])
        (owners, numbers), repeats = np.unique(pairs, axis=1, return_counts=True)
        return self._sums(owners, numbers, 0 * owners, 1.0 * repeats, X)[:, 0]

    def sample(self, indices: Array, rng: np.random.Generator) -> list[State]:
        """One state dict for each of `indices`."""
        return self.state_dicts(indices, rng.integers(self.draws[indices]))

    def state_dicts(self, owners: Array, numbers: Array) -> list[State]:
        """Draw `numbers[j]` of component `owners[j]`, each as the module's state dict."""
        stacked = self._drawn(owners, numbers)
        given = (self.model.parameters | self.model.buffers).items()
        fixed = {name: t.to(self._device, copy=True) for name, t in given if name not in stacked}
        states = ({name: t[j] for name, t in stacked.items()} | fixed for j in range(len(owners)))
        return [{key: state[name] for key, name in self.model.aliases.items()} for state in states]

    def evaluate(self, draws: list[State], X: Any) -> Array:
        def make(group: slice) -> State:
            return {
                name: torch.stack([torch.as_tensor(state[name]).to(like) for state in draws[group]])
                for name, like in self._stacked.items()
            }

        return self._run(make, np.arange(len(draws)), np.ones(len(draws)), X)

    def to_torch(self, weights: Array) -> nn.Module:
        """The mean as a module in evaluation mode, whose members share all that is frozen."""
        owners, numbers = self._every_draw()
        with torch.inference_mode(False), torch.no_grad():
            base, members = copy_module(self.model.module).to(self._device), []
            shared = {id(t): t for name, t in _tensors(base).items() if name not in self._stacked}
            for at in range(len(owners)):
                members.append(copy_module(base, shared).to(self._device))
                own = _tensors(members[-1])
                for name, values in self._drawn(owners[at, None], numbers[at, None]).items():
                    own[name].copy_(values[0])
        shares = sent((weights / self.draws)[owners], self._device, self.model.dtype)
        skipped = self.skipped if self._shares_prefix and self.model.cache else ()
        family = Family(len(members), self.model.caller, list(self.fixed), skipped)
        return Averaged(members, shares, self.link == "softmax", [family]).eval()

    @property
    def _device(self) -> torch.device:
        return self.device or self.model.device

    @cached_property
    def _stacked(self) -> State:
        """The tensors in which a centre may differ from the module."""
        given = self.model.arrays
        changed = {n: a for n, a in self.buffers.items() if not all(_same(given[n], b) for b in a)}
        stacked = self.parameters | changed
        return {name: self.model.restored(name, a, self._device) for name, a in stacked.items()}

    @cached_property
    def _shares_prefix(self) -> bool:
        """Whether every buffer that differs belongs to a layer which has a varying parameter."""
        layers = {name.rpartition(".")[0] for name in self._stacked if name in self.buffers}
        return layers <= {name.rpartition(".")[0] for name in self.parameters} and not any(
            list(part_named(self.model.module, name).children()) for name in layers
        )

    def _every_draw(self) -> tuple[Array, Array]:
        owners = np.repeat(np.arange(len(self)), self.draws)
        return owners, np.arange(len(owners)) - (np.cumsum(self.draws) - self.draws)[owners]

    def _drawn(self, owners: Array, numbers: Array) -> State:
        """The varying tensors of these draws, stacked. Each run of one kind is made at once."""
        centres = sent(self.centres[owners], self._device)
        state = {name: tensor.index_select(0, centres) for name, tensor in self._stacked.items()}
        changes = np.flatnonzero(np.diff(self.kinds[owners])) + 1
        for run in map(slice, [0, *changes], [*changes, len(owners)]):
            own = owners[run]
            if (kind := Kind(self.kinds[own[0]])) != Kind.POINT:
                means = [state[name][run] for name in self.parameters]
                perturb(means, kind, self.scales[own], self.seeds[own], numbers[run])
        for name in self.parameters.keys() & self.model.signed:
            signs = self._stacked[name].diagonal(0, -2, -1).index_select(0, centres)
            state[name].diagonal(0, -2, -1).copy_(signs)
        return state

    def _sums(self, owners: Array, numbers: Array, sums: Array, weights: Array, X: Any) -> Array:
        def make(group: slice) -> State:
            return self._drawn(owners[group], numbers[group])

        if isinstance(X, Inputs) and X.out_of_fold.keys() >= set(seeds := self.seeds[owners]):
            columns = np.stack([X.out_of_fold[seed] for seed in seeds], axis=-1)
            totals: Array = columns @ (np.eye(sums[-1] + 1)[sums] * weights[:, None])
            return np.moveaxis(totals, -1, 1)
        return self._run(make, sums, weights, X)

    def _run(self, make: Callable[[slice], State], sums: Array, weights: Array, X: Any) -> Array:
        inputs = as_inputs(X, self.arity)[0]
        given = inputs.example.keys or self.keys[: len(inputs.example.tensors)]
        if missing := [key for key in self.keys if key not in given]:
            # A module takes an absent mask for none, and would answer otherwise in silence.
            raise ValueError(f"X lacks {missing}, which the module was fitted with")
        forward = Forward(self.model, self.parameters, self._device, inputs, self._shares_prefix)
        return forward.sums(Draws(make, self._stacked, sums, weights), self.link)


def _same(first: Array, second: Array) -> bool:
    return first is second or np.array_equal(first, second, equal_nan=True)


def _tensors(module: nn.Module) -> State:
    return dict([*module.named_parameters(), *module.named_buffers()])


def _concatenated(first: dict[str, Array], second: dict[str, Array]) -> dict[str, Array]:
    return {name: np.concatenate([values, second[name]]) for name, values in first.items()}


def fresh_seeds(count: int, rng: np.random.Generator) -> Array:
    """Seeds that also tell components apart."""
    return rng.integers(1 << 62, size=count)
