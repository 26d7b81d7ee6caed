"""The one rule that says when a model has grown enough."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from distspace.fitting.clock import Clock
from distspace.models.stages import Stage
from distspace.solver import Status
from distspace.solver.iteration import iterate


@dataclass(frozen=True)
class Path:
    """The stages that one model has yielded on one fold.

    Attributes
    ----------
    marked : tuple of Stage
        Those before `last` that offered themselves to the blend.
    stale : int
        How many in a row, up to `last`, have gained nothing.
    """

    last: Stage
    best: Stage
    marked: tuple[Stage, ...] = ()
    stale: int = 0

    def extend(self, stage: Stage) -> "Path":
        gain = stage.gain_over(self.best)
        marked = (*self.marked, self.last) if self.last.candidate else self.marked
        stale = 0 if gain > stage.tol else self.stale + 1
        return Path(stage, stage if gain > 0 else self.best, marked, stale)

    @property
    def candidates(self) -> tuple[Stage, ...]:
        return (*self.marked, self.last) if self.marked or self.last.candidate else (self.best,)

    @property
    def loss(self) -> float:
        return self.best.loss

    @property
    def converged(self) -> bool:
        return self.last.ended is not None or self.stale >= self.last.patience


def follow(
    stages: Iterator[Stage],
    clock: Clock,
    max_steps: int | None = None,
    watch: Callable[[Stage, float], None] = lambda stage, share: None,
) -> tuple[Path, Status]:
    """Take stages until they stop gaining or a limit is met. `watch` sees each."""
    first = next(stages)
    limit = first.max_stages if max_steps is None else max_steps

    def step(path: Path) -> Path | None:
        stage = next(stages, None) if clock.seconds_left() else None
        return None if stage is None else path.extend(stage)

    run = iterate(
        Path(first, first),
        step,
        max_steps=limit,
        callback=lambda steps, _, path: watch(path.last, steps / max(limit, 1)),
    )
    late = run.status is Status.STALLED and not clock.seconds_left()
    return run.state, Status.TIME_LIMIT if late else run.status
