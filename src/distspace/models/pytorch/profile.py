"""What running a module on a few rows shows: its shapes, and the fast ways that can run it."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call

from distspace.models.pytorch.dense import Dense, new_scratch
from distspace.models.pytorch.fused import Fused
from distspace.models.pytorch.steps import Call, Recorder, trace_steps


@dataclass(frozen=True)
class Profile:
    """How a module runs on inputs of one shape."""

    outputs: tuple[int, ...]  # the shape of one row's output
    probabilities: bool  # whether the outputs have been through a softmax
    width: int  # the most numbers that one row takes in any layer
    fused: Fused | None  # its tables, if the CPU kernel runs it
    dense: Dense | None  # its steps, if they are all linear layers or elementwise
    batchable: bool  # whether `vmap` runs it over many draws, without a slow fallback
    channels_last: bool  # whether to lay images out so, which makes pooling several times faster
    overwrites: bool  # whether it changes its input in place

    def arranged(self, x: Tensor) -> Tensor:
        """`x`, ready to be given to the module once."""
        if self.channels_last:
            return torch.empty_like(x, memory_format=torch.channels_last).copy_(x)
        return x.clone() if self.overwrites else x


def probe(module: nn.Module, state: dict[str, Tensor], x: Tensor, bf16: bool) -> Profile:
    """The profile of `module`, whose own tensors are `state`. Each way is tried on two draws."""
    given = x.clone()
    output, calls = _recorded(module, given)

    def works(run: Callable[[], Tensor]) -> bool:
        """Whether `run` gives the same output. `vmap` warns where it falls back to a loop."""
        try:
            with warnings.catch_warnings(record=True, action="always") as caught:
                same = torch.allclose(run(), output, rtol=1e-2, atol=1e-3)
        except (AssertionError, RuntimeError, TypeError, ValueError):
            return False
        return same and not caught

    def compiled(fused: Fused) -> Tensor:
        totals = np.zeros((len(x), 2, output[0].numel()))
        fused.add(pair, x, False, None, np.arange(2), np.ones(2), totals)
        return torch.tensor(totals[:, 1]).float().view(output.shape)

    def replayed(dense: Dense) -> Tensor:
        return dense(pair, x, new_scratch(output.dtype, x.device))[1].T.reshape(output.shape)

    overwrites = given._version > 0
    pair = {name: torch.stack([tensor, tensor]) for name, tensor in state.items()}
    names = {id(tensor): name for name, tensor in state.items()}
    steps = [] if overwrites else trace_steps(calls, given, output, names)
    fused = Fused.of(steps, state) if x.is_cpu and x.dtype == torch.float32 and not bf16 else None
    if fused and not works(partial(compiled, fused)):
        fused = None
    dense = Dense.of(steps)
    if dense and not works(partial(replayed, dense)):
        dense = None
    pools = x.ndim == 4 and any("max_pool2d" in call.name for call in calls)
    last = pools and works(lambda: module(x.clone(memory_format=torch.channels_last)))
    batched = torch.vmap(lambda draw: functional_call(module, draw, (x,)))
    batchable = not (dense or overwrites) and works(lambda: batched(pair))

    results = [call.result for call in calls if not dense or call.name == "linear"]
    parts = [r[0] if isinstance(r, tuple) and r else r for r in results]
    sizes = [p.numel() for p in parts if isinstance(p, Tensor) and len(x) in p.shape[:2]]
    width = max(*sizes, output.numel(), len(x)) // len(x)
    normalised = bool((output >= 0).all() and ((output.sum(-1) - 1).abs() < 1e-5).all())
    shape = tuple(output.shape[1:])
    return Profile(shape, normalised, width, fused, dense, batchable, last, overwrites)


def _recorded(module: nn.Module, x: Tensor) -> tuple[Tensor, list[Call]]:
    """The module's output and the calls that made it; or an error that says what is wrong."""
    try:
        with Recorder() as recorder:
            output = module(x)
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
    return output, recorder.calls
