"""The driver: grow models fold by fold, keep those that earn weight, and join them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from joblib.parallel import Parallel, delayed, get_active_backend

from distspace.fitting.blend import Blend, Policy
from distspace.fitting.clock import Clock
from distspace.fitting.problem import Entry, Growth, Problem
from distspace.mixture import Mixture
from distspace.models.components import Union
from distspace.support.arrays import Array
from distspace.support.progress import Report
from distspace.support.threads import serial_blas, thread_map

DECISIVE_ROWS = 5000  # held out; with so many, one fold can tell which models earn weight


@dataclass(frozen=True)
class Runner:
    """Where folds are grown: on `jobs` threads, or as joblib is configured."""

    jobs: int | None = 1
    report: Report = lambda share, note: None
    prefer: str | None = "threads"

    def grow(
        self, problem: Problem, entries: dict[int, Entry], folds: range, known: Sequence[Any] = ()
    ) -> tuple[list[Any], dict[int, list[Growth]]]:
        """What each fold's models share, unless that is `known`, and each entry's growth on it."""
        shared = dict(zip(folds, known or thread_map(problem.share, folds, self.jobs), strict=True))
        tasks = [(number, fold) for fold in folds for number in entries]
        if folds.start == 0 or problem.clock.limit == np.inf:
            tasks.sort()  # the slowest models are listed first; under a time limit, whole folds are
        tasks.sort(key=lambda task: not entries[task[0]].model.thread_safe)
        calls = [partial(entries[n].grow, fold=f, shared=shared[f], stream=n) for n, f in tasks]
        together = sum(entries[number].model.thread_safe for number, _ in tasks)
        done: dict[tuple[int, int], Growth] = {}
        growths = self._run(problem, calls, together, all_needed=folds.start == 0)
        for task, growth in zip(tasks, growths, strict=True):
            done[task] = growth
            share = (folds.start + len(done) / len(entries)) / len(problem.folds.splits)
            self.report(share, entries[task[0]].name)
        return list(shared.values()), {n: [done[n, fold] for fold in folds] for n in entries}

    def _run(
        self, problem: Problem, calls: list[Any], together: int, all_needed: bool
    ) -> Iterator[Growth]:
        """The first calls run at the same time, and the others in turn on this thread.

        If `all_needed`, those share the time that is left, so that none has to start too late.
        """
        streams = get_active_backend(prefer=self.prefer)[0].supports_return_generator
        return_as = "generator" if streams else "list"  # the progress bar needs them one by one
        if together:
            pool = Parallel(self.jobs, prefer=self.prefer, return_as=return_as, batch_size=1)
            yield from pool(delayed(call)(problem) for call in calls[:together])
        for place in range(together, len(calls)):
            turns = len(calls) - place if all_needed else 1
            yield calls[place](replace(problem, clock=Clock(problem.clock.seconds_left() / turns)))


@dataclass(frozen=True)
class Crossfit:
    """A `blend`, and for each fold that went into it, what its models `shared`."""

    problem: Problem
    blend: Blend
    shared: list[Any]

    @classmethod
    def run(
        cls, problem: Problem, entries: Sequence[Entry], policy: Policy, runner: Runner
    ) -> "Crossfit":
        """Every model runs on the first folds; only those that earn weight run on the rest."""
        splits = problem.folds.splits
        first = 1 if len(splits) > 2 and len(splits[0][1]) >= DECISIVE_ROWS else 2
        first = max(first, -(-policy.evidence // len(splits[0][1])))
        first = len(splits) if policy.tolerance is None else min(first, len(splits))

        def solve(shared: list[Any], growths: dict[int, list[Growth]]) -> Crossfit:
            rows = problem.rows(_held_out(problem, len(shared)))
            with serial_blas():
                blend = Blend.solve(entries, growths, rows, problem.scaling.constant, policy)
            return cls(problem, blend, shared)

        try:
            fit = solve(*runner.grow(problem, dict(enumerate(entries)), range(first)))
            if first == len(splits) or not problem.clock.seconds_left():
                return fit
            kept = {number: entries[number] for number in fit.blend.growths}
            shared, later = runner.grow(problem, kept, range(first, len(splits)))
        except BaseException:
            problem.clock.stop()  # so that the other threads stop too
            raise
        # A fold that the time limit cut short would spoil the average.
        finished = [all(g.finished for g in fold) for fold in zip(*later.values(), strict=True)]
        count = [*finished, False].index(False)
        growths = {number: fit.blend.growths[number] + later[number][:count] for number in kept}
        return solve(fit.shared + shared[:count], growths)

    def repeat_on(self, problem: Problem, runner: Runner) -> Self:
        """The same models at the same weights, grown on other folds."""
        needed = dict.fromkeys(self.blend.growths, 1)
        needed |= {c.entry: c.stage + 1 for c, weight in self.blend.weights.items() if weight}
        kept = {n: replace(self.blend.entries[n], needed=count) for n, count in needed.items()}
        shared, growths = runner.grow(problem, kept, range(len(problem.folds.splits)))
        rows, constant = problem.rows(_held_out(problem, len(shared))), problem.scaling.constant
        blend = replace(self.blend, growths=growths, rows=rows, constant=constant)
        return replace(self, problem=problem, blend=blend, shared=shared)

    @property
    def held_out(self) -> Array:
        """The places of the blend's rows among the problem's."""
        return _held_out(self.problem, len(self.shared))

    def prediction(self) -> Array:
        """The blend's prediction of the `held_out` rows, in the user's units."""
        scaling = self.problem.scaling
        return np.asarray(scaling.centre + scaling.unit * self.blend.prediction())

    def weights_by_name(self) -> dict[str, float]:
        weights = dict.fromkeys((entry.name for entry in self.blend.entries), 0.0)
        for number, share in self.blend.shares().items():
            weights[self.blend.entries[number].name] += share
        return weights

    def mixture(self, folds: Sequence[int] | None = None) -> Mixture:
        """The average of the folds, or of some of them, at the solved weights."""
        blend, parts, weights = self.blend, [], []
        for number, share in blend.shares().items():
            for fold in range(len(self.shared)) if folds is None else folds:
                shared, growth = self.shared[fold], blend.growths[number][fold]
                coefficients = blend.stage_weights(number, len(growth.stages))
                components, own = blend.entries[number].assemble(
                    self.problem, shared, growth.stages, coefficients, share
                )
                parts.append(components)
                weights.append(own)
        joined = np.concatenate(weights, dtype=np.float64)
        code = tuple(e.model.code for e in blend.entries if e.model.code is not None)
        loss, gap = blend.solution.loss, blend.solution.gap
        return Mixture(Union(tuple(parts)), joined / joined.sum(), loss, gap, code=code)


def _held_out(problem: Problem, folds: int) -> Array:
    return np.concatenate([held for _, held in problem.folds.splits[:folds]])
