"""Steps of training replayed as CUDA graphs: a small network's launches cost more than its work.

A graph repeats the calls that it captured, whatever the module's Python would do next. So the
module is watched for some steps first, and now and then afterwards. Graphs are given up if its
calls ever differ, or if one of them is not known to stay on the GPU.
"""

import threading
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from typing import Any, TypeAlias

import torch
from torch import Tensor

from distspace.models.pytorch.inputs import sent
from distspace.models.pytorch.steps import ELEMENTWISE, LAYERS, QUERIES, RESHAPES, Recorder

Function: TypeAlias = Callable[[Tensor], Tensor]
# (module, inputs, slope). `slope` goes to the host, so a step is one graph before it and one after.
TrainingStep: TypeAlias = Callable[[Function, list[Tensor], Function], None]

CAPTURABLE = {
    *(*ELEMENTWISE, *LAYERS, *QUERIES, *RESHAPES),
    *("group_norm", "dropout", "dropout1d", "dropout2d"),
    *("max_pool1d", "avg_pool1d", "avg_pool2d", "adaptive_avg_pool2d"),
    *("cat", "mean", "sum", "matmul", "permute", "transpose", "softmax", "log_softmax"),
}
WATCHED_STEPS = 8
STEPS_BETWEEN_WATCHES = 100
MOST_GRAPHS = 4  # one a shape of batch, each with its own memory
MOST_ENTRIES = 1 << 24  # of all activations; launches cost little beside more

_stream = cache(torch.cuda.Stream)  # cuBLAS keeps a workspace for each stream that it meets


class _Graph:
    """One step, captured for inputs of one shape. Capturing does not take the step."""

    def __init__(self, step: TrainingStep, module: Function, inputs: list[Tensor]) -> None:
        device = inputs[0].device
        self.inputs = [tensor.to(device, copy=True) for tensor in inputs]
        self.forward, self.backward = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        options: Any = {"stream": _stream(device), "capture_error_mode": "thread_local"}

        def pause(values: Tensor) -> Tensor:
            capture.close()
            self.values, self.seed = values, torch.empty_like(values)
            capture.enter_context(torch.cuda.graph(self.backward, self.forward.pool(), **options))
            return self.seed

        with torch.cuda.device(device), ExitStack() as capture:
            capture.enter_context(torch.cuda.graph(self.forward, **options))
            step(module, self.inputs, pause)

    def __call__(self, inputs: list[Tensor], slope: Function) -> None:
        for kept, given in zip(self.inputs, inputs, strict=True):
            kept.copy_(given, non_blocking=True)
        self.forward.replay()
        self.seed.copy_(slope(self.values), non_blocking=True)
        self.backward.replay()


class Stepper:
    """Takes steps: from graphs where it may, and otherwise plainly."""

    def __init__(self, module: Function, device: torch.device) -> None:
        self.module, self.device = module, device
        self.steady = (
            device.type == "cuda" and threading.current_thread() is threading.main_thread()
        )
        self.graphs: dict[torch.Size, _Graph] = {}
        self._calls: dict[torch.Size, list[str]] = {}
        self._seen: Counter[torch.Size] = Counter()

    def close(self) -> None:
        """Drop the graphs. Left to the garbage collector, they might go during a later capture."""
        self.steady, self.graphs = False, {}

    def __call__(self, step: TrainingStep, inputs: list[Tensor], slope: Function) -> None:
        """The first of `inputs` is the module's, and is on the device."""
        shape = inputs[0].shape
        self._seen[shape] += 1
        seen = self._seen[shape]
        if self.steady and seen == WATCHED_STEPS + 1 and len(self.graphs) < MOST_GRAPHS:
            self.graphs[shape] = _Graph(step, self._watched, inputs)
        watches = self.steady and (seen <= WATCHED_STEPS or seen % STEPS_BETWEEN_WATCHES == 0)
        if self.steady and shape in self.graphs and not watches:
            return self.graphs[shape](inputs, slope)
        placed = [sent(tensor, self.device) for tensor in inputs]
        step(self._watched if watches else self.module, placed, slope)

    def _watched(self, x: Tensor) -> Tensor:
        with Recorder() as recorder:
            output = self.module(x)
        made = [call.result for call in recorder.calls if torch.is_tensor(call.result)]
        calls = [
            str([call.name, *(a for a in (*call.args, *call.kwargs.values()) if _plain(a))])
            for call in recorder.calls
        ]
        if (
            calls != self._calls.setdefault(x.shape, calls)
            or any(call.name not in CAPTURABLE for call in recorder.calls)
            or not all(tensor.is_cuda for tensor in made)
            or sum(map(torch.numel, made)) > MOST_ENTRIES
        ):
            self.close()
        return output


def _plain(argument: Any) -> bool:
    """Whether it holds no tensor."""
    parts = argument if isinstance(argument, tuple | list) else [argument]
    return not any(map(torch.is_tensor, parts))
