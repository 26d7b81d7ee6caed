"""Grow the families fold by fold, keep those that earn weight, and join them into a mixture."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from joblib.parallel import Parallel, delayed, get_active_backend

from distspace.mixture import Mixture
from distspace.models.components import Union
from distspace.models.tabular.family import Family, Path
from distspace.models.tabular.views import Member, View
from distspace.support.arrays import Array
from distspace.support.progress import Report
from distspace.support.threads import serial_blas, thread_map
from distspace.tables.blend import Blend, Paths
from distspace.tables.problem import Problem

TELLING_ROWS = 5000  # held out; with so many, one fold can tell which families earn weight


@dataclass(frozen=True)
class _Grown:
    """One fold's views, and a path for each family's number."""

    views: dict[bool, View]
    paths: dict[int, Path]

    @property
    def finished(self) -> bool:
        return all(path.finished for path in self.paths.values())


@dataclass(frozen=True)
class Crossfit:
    """The `folds` that predict, and the `blend` that was solved on the `held_rows`."""

    families: Sequence[Family]
    folds: list[_Grown]
    blend: Blend
    held_rows: Array

    @classmethod
    def run(
        cls,
        problem: Problem,
        families: Sequence[Family],
        tolerance: float = 0.0,
        jobs: int = 1,
        report: Report = lambda share, note: None,
    ) -> Self:
        """`tolerance` is the share of the loss that may be given up to leave families out."""
        every, racing = range(len(problem.splits)), dict(enumerate(families))
        folds: list[_Grown] = []
        # Every family runs on the scouts' folds; only those that earn weight run on the rest.
        scouts = 1 if len(every) > 2 and len(problem.splits[0][1]) >= TELLING_ROWS else 2
        with serial_blas():
            for stretch in (every[:scouts], every[scouts:]):
                if not stretch or (folds and problem.deadline.passed()):
                    break
                for grown in _grow(problem, racing, stretch, jobs, report):
                    if stretch.start and not grown.finished:
                        break  # a fold that the time limit cut short would spoil the average
                    folds.append(grown)
                held = np.concatenate([held for _, held in problem.splits[: len(folds)]])
                paths: Paths = {index: [fold.paths[index] for fold in folds] for index in racing}
                blend = Blend.of_every_stage(paths, problem.targets.take(held))
                blend = blend.without_the_idle(families).without_the_redundant(tolerance)
                racing = {index: families[index] for index in blend.paths}
            return cls(families, folds, blend, held)

    def repeated_on(self, problem: Problem, jobs: int) -> Self:
        """The same families at the same weights, grown on other folds to be scored there."""
        kept = {index: self.families[index] for index in self.blend.paths}
        with serial_blas():
            folds = _grow(problem, kept, range(len(problem.splits)), jobs, lambda share, note: None)
        held = np.concatenate([held for _, held in problem.splits])
        paths = {index: [fold.paths[index] for fold in folds] for index in kept}
        blend = replace(self.blend, paths=paths, targets=problem.targets.take(held))
        return replace(self, folds=folds, blend=blend, held_rows=held)

    def held_prediction(self) -> Array:
        """The blend's prediction of the standardised targets of the `held_rows`."""
        return self.blend.targets.prediction(self.blend.held_scores())

    def family_weights(self) -> dict[str, float]:
        """Each family's share of the mixture; the constant only scales them all."""
        weights = dict.fromkeys((family.name for family in self.families), 0.0)
        for index in self.blend.paths:
            weights[self.families[index].name] += self.blend.earned(index)
        total = sum(weights.values()) or 1.0
        return {name: weight / total for name, weight in weights.items()}

    def mixture(self, centre: Array, unit: Array) -> Mixture:
        """The folds' average at the solved weights, for targets `centre + unit·y`."""
        blend = self.blend
        offset = np.asarray(centre + unit * blend.targets.offset, np.float64)
        earned = {index: blend.earned(index) for index in blend.paths if blend.earned(index)}
        members, weights = [], []
        for index, part in (earned or {next(iter(blend.paths)): 1.0}).items():
            share = part / (sum(earned.values()) or 1.0)
            for fold in self.folds:
                path, view = fold.paths[index], fold.views[self.families[index].smooth]
                stage_weights = blend.stage_weights(index, len(path.held_scores))
                boldness = stage_weights.sum()
                stage_weights[0] += boldness == 0  # the constant won: any components, times zero
                inner, coefficients = path.blend(stage_weights / stage_weights.sum())
                # Σ c_i ψ_i is the mean of (Σc)·ψ under the weights c/Σc.
                amplitude = np.full(offset.shape, unit * boldness * coefficients.sum() / share)
                members.append(Member(inner, view, amplitude, offset))
                weights.append(coefficients / coefficients.sum() * share / len(self.folds))
        solved = blend.solution
        return Mixture(Union(tuple(members)), np.concatenate(weights), solved.loss, solved.gap)


def _grow(
    problem: Problem, families: dict[int, Family], folds: range, jobs: int, report: Report
) -> list[_Grown]:
    features = dict(zip(folds, thread_map(problem.learn_features, folds, jobs), strict=True))
    tasks = [(index, fold) for fold in folds for index in families]
    if folds.start == 0 or problem.deadline.at == np.inf:
        tasks.sort()  # slowest family first; under a time limit, whole folds matter more
    streams = get_active_backend(prefer="threads")[0].supports_return_generator
    return_as = "generator" if streams else "list"  # only the progress bar needs them one by one
    results = Parallel(jobs, prefer="threads", return_as=return_as, batch_size=1)(
        delayed(problem.grow)(families[index], fold, features[fold], index) for index, fold in tasks
    )
    grown = {fold: _Grown(features[fold].views, {}) for fold in folds}
    for done, ((index, fold), path) in enumerate(zip(tasks, results, strict=True), 1):
        grown[fold].paths[index] = path
        report((folds.start + done / len(families)) / len(problem.splits), families[index].name)
    return list(grown.values())
