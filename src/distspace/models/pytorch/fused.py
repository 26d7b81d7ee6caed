"""A small network's steps as the tables that the CPU kernel runs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from distspace.models.pytorch import kernels
from distspace.models.pytorch.dense import Dense
from distspace.models.pytorch.kernels import LANES, LAYER, ROLES, add_outputs
from distspace.models.pytorch.steps import PRODUCTS, Step
from distspace.support.arrays import Array, blocks
from distspace.support.threads import thread_map

MOST_PRODUCTS = 1 << 21  # a row; PyTorch's own kernels are as fast on larger networks
MOST_DENSE_PRODUCTS = 1 << 15  # and on these, where a layer is one product for many draws
TASK_PRODUCTS = 1 << 20
CURVES = {"tanh": kernels.TANH, "sigmoid": kernels.SIGMOID, "silu": kernels.SILU}
CURVES |= {"gelu": kernels.GELU}
KINDS = CURVES | dict.fromkeys(PRODUCTS, kernels.AFFINE)
KINDS |= {"relu": kernels.MAXIMUM, "max_pool2d": kernels.MAXIMUM, "add": kernels.SUM}
KINDS |= {"batch_norm": kernels.BATCH_NORM, "layer_norm": kernels.LAYER_NORM}


@dataclass(frozen=True, eq=False)
class Fused:
    """The tables of one network."""

    layers: Array  # records of the type `LAYER`
    taps: Array  # each layer's (positions, taps), flattened
    names: list[str]  # the tensors of a draw, in the order in which the layers place them
    products: int  # the multiplications for one row

    @classmethod
    def of(cls, steps: list[Step], state: Mapping[str, Tensor]) -> Self | None:
        """The tables, if the kernel knows these steps and they are small."""
        products = sum(
            step.gives.numel() * state[step.tensors["weight"]][0].numel()
            for step in steps
            if step.name in PRODUCTS
        )
        most = MOST_DENSE_PRODUCTS if Dense.of(steps) else MOST_PRODUCTS
        if not 0 < products <= most or any(step.name not in KINDS for step in steps):
            return None
        names = list(dict.fromkeys(name for step in steps for name in step.tensors.values()))
        starts = np.cumsum([0, *(state[name].numel() for name in names)])
        places: dict[str | None, int] = dict(zip(names, starts, strict=False))
        end = 1 + steps[0].takes.numel()
        units, layers, taps = [torch.arange(1, end)], np.empty(0, LAYER), np.empty(0, np.uint32)
        for at, step in enumerate(steps):
            follows = step.last and step.args[0] == at > 0 and steps[at - 1].name not in CURVES
            if step.name == "relu" and follows:
                layers["floor"][-1] = 0
                units.append(units[-1])
                continue
            table = _taps(step, [units[source].double() for source in step.sources], state)
            if table is None:
                return None
            size, (positions, count) = step.gives.numel(), table.shape
            layer = (KINDS[step.name], end, size // positions, positions, len(taps), count)
            tensors = (places.get(step.tensors.get(role), -1) for role in ROLES)
            record = (*layer, *tensors, -np.inf, step.kwargs.get("eps", 0))
            layers = np.append(layers, np.array(record, LAYER))
            taps = np.append(taps, table.round().numpy().astype(np.uint32))
            units.append(torch.arange(end, end + size))
            end += size
        return cls(layers, taps, names, products)

    def pays(self, rows: int) -> bool:
        """Whether this many rows fill enough of the kernel's lanes."""
        return self.products * kernels.PART <= MOST_PRODUCTS * rows

    def add(
        self,
        state: Mapping[str, Tensor],
        x: Tensor,
        softmax: bool,
        labels: Array | None,
        sums: Array,
        weights: Array,
        totals: Array,
        threads: int = 1,
    ) -> None:
        """`add_outputs` for the stacked draws of `state`."""
        draws = torch.cat([state[name].flatten(1) for name in self.names], dim=1).numpy()
        inputs = x.reshape(len(x), -1).contiguous().numpy()
        chosen = np.empty(0, np.intp) if labels is None else labels

        def task(tiles: slice) -> None:
            at = slice(tiles.start * LANES, tiles.stop * LANES)
            network = (self.layers, self.taps, draws)
            add_outputs(*network, inputs[at], softmax, chosen[at], sums, weights, totals[at])

        tasks = blocks(math.ceil(len(x) / LANES), self.products * len(draws), TASK_PRODUCTS)
        thread_map(task, tasks, threads)


def _taps(step: Step, sources: list[Tensor], state: Mapping[str, Tensor]) -> Tensor | None:
    """(positions, taps), found by running the step's geometry on the numbers of its units.

    None if the step has a setting that the kernel lacks.
    """
    first, options = sources[0], step.kwargs
    channels = first.view(-1, 1, *step.takes[1:])
    match step.name:
        case "linear":
            return first[None]
        case "relu":
            return torch.stack([first, 0 * first], dim=1)
        case "add" if len(sources) == len(step.args) and not options:
            return torch.stack(sources, dim=1)
        case name if name in CURVES and options.get("approximate", "none") == "none":
            return first[None, :1]
        case "layer_norm" if len(step.takes) == len(options["normalized_shape"]):
            return first[None, :1]
        case "batch_norm" if not options["training"]:
            return channels[0].view(-1, 1)
        case "conv1d" | "conv2d":
            _, inputs, *window = state[step.tensors["weight"]].shape
            if inputs == len(channels):  # no groups
                picks = torch.eye(math.prod(window)).double().view(-1, 1, *window)
                table = step.function(channels, picks, None, *step.args[1:], **options)
                return table.flatten(0, 1).flatten(1).T
        case "max_pool2d" if len(step.args) == 2 and not options.get("ceil_mode"):
            size: Any = step.args[1]
            geometry = {key: options[key] for key in ("padding", "dilation") if key in options}
            stride = options.get("stride") or size
            table = torch.nn.functional.unfold(channels, size, stride=stride, **geometry)
            table = table.transpose(1, 2).flatten(0, 1)
            return torch.where(table > 0, table, table.amax(1, keepdim=True))  # padding never wins
    return None
