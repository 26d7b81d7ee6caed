"""Steps of training replayed as CUDA graphs: a small network's launches cost more than its work.

A graph repeats the calls that it captured, whatever the module's Python would do next. So the
module is watched for some steps first, and now and then afterwards. Graphs are given up if its
calls ever differ, or if one of them is not known to stay on the GPU.
"""

import threading
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from typing import Any, TypeAlias

import torch
from torch import Tensor

from distspace.models.pytorch.batches import sent
from distspace.models.pytorch.calls import Recorder, tensors_in

Function: TypeAlias = Callable[..., Tensor]
# (module, inputs, slope). `slope` goes to the host, so a step is one graph before it and one after.
TrainingStep: TypeAlias = Callable[[Function, list[Tensor], Function], None]

CAPTURABLE = {
    *("linear", "conv1d", "conv2d", "batch_norm", "layer_norm", "max_pool2d"),
    *("relu", "leaky_relu", "elu", "selu", "gelu", "silu", "mish", "softplus", "tanh", "sigmoid"),
    *("sin", "cos", "exp", "abs", "neg", "square", "add", "sub", "rsub", "mul", "div"),
    *("flatten", "view", "reshape", "squeeze", "unsqueeze", "contiguous"),
    *("get", "size", "dim", "len", "numel"),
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

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.steady = (
            device.type == "cuda" and threading.current_thread() is threading.main_thread()
        )
        self.graphs: dict[Any, _Graph] = {}
        self._calls: dict[Any, list[str]] = {}
        self._seen: Counter[Any] = Counter()

    def reset(self) -> None:
        """Drop the graphs, and start watching again."""
        self.graphs = {}
        self._seen.clear()

    def close(self) -> None:
        """Drop the graphs. Left to the garbage collector, they might go during a later capture."""
        self.steady, self.graphs = False, {}

    def __call__(
        self, step: TrainingStep, module: Function, inputs: list[Tensor], slope: Function
    ) -> None:
        """The first of `inputs` is on the device."""
        shape = tuple(tensor.shape for tensor in inputs)
        watched = partial(self._watched, module, shape)
        self._seen[shape] += 1
        seen = self._seen[shape]
        if self.steady and seen == WATCHED_STEPS + 1 and len(self.graphs) < MOST_GRAPHS:
            self.graphs[shape] = _Graph(step, watched, inputs)
        watches = self.steady and (seen <= WATCHED_STEPS or seen % STEPS_BETWEEN_WATCHES == 0)
        if self.steady and shape in self.graphs and not watches:
            return self.graphs[shape](inputs, slope)
        placed = [t if t.is_meta else sent(t, self.device) for t in inputs]
        step(watched if watches else module, placed, slope)

    def _watched(self, module: Function, shape: Any, *inputs: Tensor) -> Tensor:
        with Recorder() as recorder:
            output = module(*inputs)
        made = [call.result for call in recorder.calls if torch.is_tensor(call.result)]
        calls = [
            str([call.name, *(a for a in (*call.args, *call.kwargs.values()) if not tensors_in(a))])
            for call in recorder.calls
        ]
        if (
            calls != self._calls.setdefault(shape, calls)
            or any(call.name not in CAPTURABLE for call in recorder.calls)
            or not all(tensor.is_cuda for tensor in made)
            or sum(map(torch.numel, made)) > MOST_ENTRIES
        ):
            self.close()
        return output
