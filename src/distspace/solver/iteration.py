"""The iteration loop: limits, clock, non-finite checks and status. A method supplies one step."""

import enum
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Generic, Protocol, TypeVar


class ConvergenceWarning(UserWarning):
    """`solve` or `fit` stopped before it reached its tolerance. The message says what to try.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     solution = ds.solve([[0.0, 4.0]], [1.0], max_steps=0)
    >>> caught[0].category is ds.ConvergenceWarning
    True
    """


class Status(enum.Enum):
    """Why an iteration stopped. The value says what to try next."""

    CONVERGED = "the gap is within the tolerance, or negligible and within round-off"
    ROUND_OFF = "round-off hides any further gain; drop or rescale large columns that cancel"
    STEP_LIMIT = "the step limit was reached; raise max_steps or tol"
    TIME_LIMIT = "the time limit was reached; raise max_seconds or tol"
    STALLED = "no step lowers the loss; raise tol, or check that the loss is smooth and convex"


class Iterate(Protocol):
    """What `iterate` reads from a method's state."""

    @property
    def loss(self) -> float: ...

    @property
    def converged(self) -> bool: ...


State = TypeVar("State", bound=Iterate)


@dataclass(frozen=True)
class Run(Generic[State]):
    """The last state, and how it was reached."""

    state: State
    status: Status
    steps: int
    seconds: float


def iterate(
    state: State,
    step: Callable[[State], State | None],
    *,
    max_steps: int,
    max_seconds: float | None = None,
    callback: Callable[[int, float, State], None] | None = None,
) -> Run[State]:
    """Apply `step` until the state has converged, a limit is reached, or `step` returns None.

    `callback(steps, seconds, state)` sees every state, the first included.
    """
    if not isinstance(max_steps, Integral) or max_steps < 0:
        raise ValueError(f"max_steps must be a non-negative integer, not {max_steps!r}")
    if max_seconds is not None and not max_seconds >= 0:
        raise ValueError(f"max_seconds must be non-negative, not {max_seconds!r}")
    start, steps = time.perf_counter(), 0
    while True:
        seconds = time.perf_counter() - start
        if not math.isfinite(state.loss):
            raise FloatingPointError(f"the loss is {state.loss} after {steps} steps")
        if callback is not None:
            callback(steps, seconds, state)
        if state.converged:
            return Run(state, Status.CONVERGED, steps, seconds)
        if steps >= max_steps:
            return Run(state, Status.STEP_LIMIT, steps, seconds)
        if max_seconds is not None and seconds >= max_seconds:
            return Run(state, Status.TIME_LIMIT, steps, seconds)
        following = step(state)
        if following is None:
            return Run(state, Status.STALLED, steps, time.perf_counter() - start)
        state, steps = following, steps + 1
