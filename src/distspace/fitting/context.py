"""What every method of `fit` shares: limits, the clock, the history and the progress bar."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

import numpy as np

from distspace.fitting.clock import Clock
from distspace.mixture import History
from distspace.solver import Solution, Status
from distspace.solver.iteration import Iterate, iterate
from distspace.support.arrays import require_count
from distspace.support.progress import Report


class Watched(Protocol):
    """A state that can be written into the history."""

    @property
    def loss(self) -> float: ...

    @property
    def record(self) -> tuple[float, int, float | None]:
        """The gap, the number of weighted components and the held-out loss."""


class _Iterate(Watched, Iterate, Protocol): ...


State = TypeVar("State", bound=_Iterate)

REASONS = {
    Status.STEP_LIMIT: "the step limit was reached",
    Status.TIME_LIMIT: "the time limit was reached",
}


@dataclass
class Context:
    """One call of `fit`. A limit of None is the method's own default."""

    rng: np.random.Generator
    report: Report
    tol: float | None
    max_steps: int | None
    clock: Clock
    max_components: int | None
    seeded: bool = True  # if not, a given basis uses a fixed validation split, to be repeatable
    warnings: list[str] = field(default_factory=list)  # `fit` issues them at its end
    entries: list[tuple[float, float, float, int, float | None]] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.tol is not None and not self.tol >= 0:
            raise ValueError(f"tol must be non-negative, not {self.tol}")
        if self.max_components is not None:
            require_count("max_components", self.max_components)

    def tolerance(self, default: float) -> float:
        return default if self.tol is None else self.tol

    def note(self, loss: float, gap: float, components: int, held_out: float | None = None) -> None:
        """Add one entry to the history."""
        self.entries.append((self.clock.seconds(), loss, gap, components, held_out))

    @property
    def history(self) -> History:
        seconds, loss, gap, components, held_out = map(np.array, zip(*self.entries, strict=True))
        return History(seconds, loss, gap, components, None if held_out[0] is None else held_out)

    def watch(self, state: Watched, share: float) -> None:
        """Record a state, and show it with the share of the steps or of the time that is spent."""
        self.note(state.loss, *state.record)
        share = max(share, self.clock.seconds() / (self.clock.limit or math.inf))
        self.report(min(share, 1), f"loss {state.loss:.6g}, {state.record[1]} components")

    def run(
        self, state: State, step: Callable[[State], State | None], default_steps: int
    ) -> tuple[State, Status]:
        """Iterate a solver of `fit`'s own, watching each state."""
        limit = default_steps if self.max_steps is None else self.max_steps
        run = iterate(
            state,
            step,
            max_steps=limit,
            max_seconds=self.clock.seconds_left(),
            callback=lambda steps, _, state: self.watch(state, steps / max(limit, 1)),
        )
        return run.state, run.status

    def warn_if_cut_short(self, status: Status) -> None:
        """Warn at the default step limit, but not at one that the caller set."""
        if status is Status.STEP_LIMIT and self.max_steps is None:
            self.warnings.append(f"fit was still improving when {status.value}")

    def report_on(self, solution: Solution) -> str:
        """Why a solve ended, with a warning if it stopped short."""
        if not solution.converged:
            gap, advice = solution.gap, solution.status.value
            self.warnings.append(f"fit stopped with a gap of {gap:.2g}: {advice}")
        return solution.status.value.partition(";")[0]
