"""Distributions over a module's parameters: points, Gaussians and masks around some centres."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from distspace.models.components import Components
from distspace.models.pytorch.export import Averaged
from distspace.models.pytorch.forward import Draws, Forward, Link
from distspace.models.pytorch.inputs import as_inputs, sent, to_numpy
from distspace.models.pytorch.network import Network, State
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
    # Where to run, if not on the model's own device.
    device: torch.device | None = field(default=None, metadata={"stored": False})

    def __post_init__(self) -> None:
        model = Network(self.model) if isinstance(self.model, nn.Module) else self.model
        network = getattr(model, "network", model)
        if not isinstance(network, Network):
            raise ValueError(
                f"model must be a TorchModel or a module, not a {type(model).__name__}"
            )
        object.__setattr__(self, "model", network)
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
        found = [(name, a.shape) for name, a in (self.parameters | self.buffers).items()]
        found += [(name, (stacked, *a.shape)) for name, a in self.fixed.items()]
        wanted = [
            (n, (stacked, *t.shape)) for n, t in (network.parameters | network.buffers).items()
        ]
        if sorted(found) != sorted(wanted):
            only = [
                {name: shape[1:] for name, shape in these if (name, shape) not in those}
                for these, those in ((found, wanted), (wanted, found))
            ]
            raise ValueError(f"the networks have {only[0]} where the module has {only[1]}")

    @classmethod
    def points(
        cls, network: Network, names: Sequence[str], states: Sequence[State], seeds: Array
    ) -> Self:
        """A point mass at each of `states`, which hold the parameters `names` and the buffers."""

        def stacked(name: str) -> Array:
            return np.stack([to_numpy(state[name]) for state in states])

        count = len(states)
        return cls(
            network,
            "identity",
            parameters={name: stacked(name) for name in names},
            buffers={name: stacked(name) for name in network.buffers},
            fixed={n: to_numpy(t) for n, t in network.parameters.items() if n not in names},
            centres=np.arange(count),
            kinds=np.full(count, Kind.POINT.value),
            scales=np.zeros((count, len(names))),
            seeds=seeds,
            draws=np.ones(count, np.int64),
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
        fixed = {name: tensor.clone() for name, tensor in self._fixed.items()}
        states = ({name: t[j] for name, t in stacked.items()} | fixed for j in range(len(owners)))
        return [{key: state[name] for key, name in self.model.aliases.items()} for state in states]

    def evaluate(self, draws: list[State], X: Any) -> Array:
        def make(group: slice) -> State:
            return {
                name: torch.stack([self._placed(state[name]) for state in draws[group]])
                for name in self._stacked
            }

        return self._run(Draws(make, self._fixed, np.arange(len(draws)), np.ones(len(draws))), X)

    def to_torch(self, weights: Array) -> nn.Module:
        """The mean as a module in evaluation mode, with one copy of the user's for each draw."""
        owners, numbers = self._every_draw()
        members = [self.model.copy(self._device, s) for s in self.state_dicts(owners, numbers)]
        shares = self._placed((weights / self.draws)[owners])
        return Averaged(members, shares, self.link == "softmax").eval()

    @property
    def _device(self) -> torch.device:
        return self.device or self.model.device

    def _placed(self, values: Any) -> Tensor:
        placed: Tensor = self.model.placed(torch.as_tensor(values), self._device)
        return placed

    @cached_property
    def _stacked(self) -> State:
        return {name: self._placed(a) for name, a in (self.parameters | self.buffers).items()}

    @cached_property
    def _fixed(self) -> State:
        return {name: self._placed(values) for name, values in self.fixed.items()}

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
        return state

    def _sums(self, owners: Array, numbers: Array, sums: Array, weights: Array, X: Any) -> Array:
        def make(group: slice) -> State:
            return self._drawn(owners[group], numbers[group])

        return self._run(Draws(make, self._fixed, sums, weights), X)

    def _run(self, draws: Draws, X: Any) -> Array:
        return Forward(self.model, self._device, self.link, draws).sums(as_inputs(X)[0])


def _concatenated(first: dict[str, Array], second: dict[str, Array]) -> dict[str, Array]:
    return {name: np.concatenate([values, second[name]]) for name, values in first.items()}


def fresh_seeds(count: int, rng: np.random.Generator) -> Array:
    """Seeds that also tell components apart."""
    return rng.integers(1 << 62, size=count)
