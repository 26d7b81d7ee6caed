"""What every method of `fit` shares: limits, the clock, the history and the progress bar."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

import numpy as np

from distspace.mixture import History
from distspace.models.base import require_count
from distspace.solver import Solution, Status
from distspace.solver.driver import Iterate, iterate
from distspace.support.progress import Report


class Watched(Iterate, Protocol):
    """A state that can be written into the history."""

    @property
    def record(self) -> tuple[float, int, float | None]:
        """The gap, the number of weighted components and the held-out loss."""


State = TypeVar("State", bound=Watched)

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
    max_seconds: float | None
    max_components: int | None
    seeded: bool = True  # without a seed, a fit on a given basis still repeats
    warnings: list[str] = field(default_factory=list)  # `fit` issues them at its end
    started: float = field(default_factory=time.perf_counter)
    entries: list[tuple[float, float, float, int, float | None]] = field(default_factory=list)

    def __post_init__(self) -> None:
        for name, value in (("tol", self.tol), ("max_seconds", self.max_seconds)):
            if value is not None and not value >= 0:
                raise ValueError(f"{name} must be non-negative, not {value}")
        if self.max_components is not None:
            require_count("max_components", self.max_components)

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.started

    @property
    def seconds_left(self) -> float:
        return math.inf if self.max_seconds is None else max(0, self.max_seconds - self.seconds)

    def tolerance(self, default: float) -> float:
        return default if self.tol is None else self.tol

    def note(self, loss: float, gap: float, components: int, held_out: float | None = None) -> None:
        """Add one entry to the history."""
        self.entries.append((self.seconds, loss, gap, components, held_out))

    @property
    def history(self) -> History:
        seconds, loss, gap, components, held_out = map(np.array, zip(*self.entries, strict=True))
        return History(seconds, loss, gap, components, None if held_out[0] is None else held_out)

    def run(
        self, state: State, step: Callable[[State], State | None], default_steps: int
    ) -> tuple[State, Status]:
        """Iterate through the solver's driver, recording and showing each state."""
        limit = default_steps if self.max_steps is None else self.max_steps

        def watch(steps: int, _: float, state: State) -> None:
            self.note(state.loss, *state.record)
            share = max(steps / max(limit, 1), self.seconds / (self.max_seconds or math.inf))
            self.report(min(share, 1), f"loss {state.loss:.6g}, {state.record[1]} components")

        run = iterate(state, step, max_steps=limit, max_seconds=self.seconds_left, callback=watch)
        return run.state, run.status

    def warn_if_cut_short(self, status: Status) -> None:
        """A limit that the caller set is no surprise; a default one is."""
        if status is Status.STEP_LIMIT and self.max_steps is None:
            self.warnings.append(f"fit was still improving when {status.value}")

    def report_on(self, solution: Solution) -> str:
        """Why a solve ended, with a warning if it stopped short."""
        if not solution.converged:
            gap, advice = solution.gap, solution.status.value
            self.warnings.append(f"fit stopped with a gap of {gap:.2g}: {advice}")
        return solution.status.value.partition(";")[0]
