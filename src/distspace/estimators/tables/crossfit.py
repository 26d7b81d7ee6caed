"""Grow every family on each fold, then weigh their stages on the rows that were held out.

A column is one stage of one family: on each row, the prediction of the fold that did not see it.
One solve over the simplex picks both the blend of families and how far to follow each.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed

from distspace.estimators.tables.encoding import Encoder
from distspace.estimators.tables.fold_features import FoldFeatures
from distspace.estimators.tables.folding import Split
from distspace.mixture import Mixture
from distspace.models.components import Union
from distspace.models.tabular.family import Deadline, Family, Fold, Path, Targets
from distspace.models.tabular.products import padded
from distspace.models.tabular.views import Member, View
from distspace.solver import Solution, solve_quietly
from distspace.support.arrays import Array
from distspace.support.progress import Report
from distspace.support.threads import serial_blas, thread_map

SCOUT_FOLDS = 2  # every family runs on these; only those that earn weight run on the rest
LEAST_WEIGHT = 0.04  # a family with less is not worth its time, in fitting or in predicting
ENOUGH_EVIDENCE = 800  # held-out rows; on fewer, a small gain cannot be told from none
PENALTY = 15.0  # times loss·‖α‖²/N, because an exact optimum overfits the held-out rows
STRETCH = 1.3  # each family's last stage is also offered this much bolder: a mean shrinks
MOST_SOLVED_ENTRIES = 200_000


@dataclass(frozen=True)
class Problem:
    """The encoded table with its targets, and how it is to be folded."""

    encoder: Encoder
    encoded: Array
    targets: Targets
    splits: Sequence[Split]
    seed: int
    deadline: Deadline
    refit: bool = True  # on every row, if the folds leave some that none grows on

    def learn_features(self, fold: int) -> FoldFeatures:
        rows, rng = self.splits[fold][0], np.random.default_rng([self.seed, fold])
        return FoldFeatures.learn(self.encoder, self.encoded, rows, self.targets.take(rows), rng)

    def grow(self, family: Family, fold: int, features: FoldFeatures, stream: int) -> Path:
        rows, held = self.splits[fold]
        view = features.views[family.smooth]
        rng = np.random.default_rng([self.seed, fold, stream + 1])
        with serial_blas():
            grown_on = features.own_rows(view, self.encoded, rows)
            held_features = view.features(padded(self.encoded.take(held, axis=1)))[:, : len(held)]
            held_out = held_features, self.targets.take(held)
            path = family.grow(
                Fold(grown_on, self.targets.take(rows), *held_out, rng, self.deadline)
            )
        path.finished = not self.deadline.passed()
        return path


class Candidate(NamedTuple):
    """One column of the solve."""

    family: int
    stage: int
    factor: float


class Crossfit:
    """The paths grown so far, and the weights that they earn."""

    def __init__(
        self, problem: Problem, families: Sequence[Family], tolerance: float = 0.0
    ) -> None:
        self.problem, self.families, self.tolerance = problem, families, tolerance
        self.paths: dict[int, list[Path]] = {index: [] for index in range(len(families))}
        self.views: list[dict[bool, View]] = []
        self.refitted: tuple[dict[int, list[Path]], list[dict[bool, View]]] | None = None

    def run(self, jobs: int, report: Report) -> None:
        folds = range(len(self.problem.splits))
        for stretch in (folds[:SCOUT_FOLDS], folds[SCOUT_FOLDS:]):
            if not stretch or (self.views and self.problem.deadline.passed()):
                break
            for fold, paths, views in self._grow(stretch, jobs, report):
                if fold >= SCOUT_FOLDS and not all(path.finished for path in paths):
                    break  # a fold that the time limit cut short would spoil the average
                self.views.append(views)
                for index, path in zip(self.paths, paths, strict=True):
                    self.paths[index].append(path)
            self._weigh(self._candidates())
            self._drop_the_idle()
            if self.tolerance:
                self._drop_the_redundant()
        self._refit_if_rows_went_unused(jobs)

    def _refit_if_rows_went_unused(self, jobs: int) -> None:
        """Time-ordered folds never grow on the latest rows, which matter most.

        One more growth, on every row, then takes the folds' place at the weights that they earned.
        """
        problem, used = self.problem, np.zeros(len(self.problem.targets), bool)
        for rows, _ in problem.splits:
            used[rows] = True
        if used.all() or not problem.refit or problem.deadline.passed():
            return
        whole = replace(problem, splits=[(np.arange(len(used)), problem.splits[-1][1])])
        features = whole.learn_features(0)
        paths = thread_map(lambda i: whole.grow(self.families[i], 0, features, i), self.paths, jobs)
        if all(path.finished for path in paths):
            self.refitted = (
                {i: [path] for i, path in zip(self.paths, paths, strict=True)},
                [features.views],
            )

    def _grow(
        self, folds: range, jobs: int, report: Report
    ) -> list[tuple[int, list[Path], dict[bool, View]]]:
        features = dict(
            zip(folds, thread_map(self.problem.learn_features, folds, jobs), strict=True)
        )
        tasks = [(index, fold) for fold in folds for index in self.paths]
        if folds.start == 0 or self.problem.deadline.at == np.inf:
            tasks.sort()  # slowest family first; under a time limit, whole folds matter more
        results = Parallel(jobs, prefer="threads", return_as="generator", batch_size=1)(
            delayed(self.problem.grow)(self.families[index], fold, features[fold], index)
            for index, fold in tasks
        )
        grown = {}
        for task, path in zip(tasks, results, strict=True):
            grown[task] = path
            done = folds.start + len(folds) * len(grown) / len(tasks)
            report(done / len(self.problem.splits), self.families[task[0]].name)
        return [(k, [grown[index, k] for index in self.paths], features[k].views) for k in folds]

    @property
    def held_rows(self) -> Array:
        return np.concatenate([held for _, held in self.problem.splits[: len(self.views)]])

    def _candidates(self) -> list[Candidate]:
        candidates = []
        for index, paths in self.paths.items():
            stages = max(len(path.held_scores) for path in paths)
            candidates += [Candidate(index, stage, 1.0) for stage in range(stages)]
            candidates.append(Candidate(index, stages - 1, STRETCH))
        return candidates

    def _scores(self, candidate: Candidate) -> Array:
        """A fold that stopped before the stage stands at its last one."""
        stages = [path.held_scores[: candidate.stage + 1] for path in self.paths[candidate.family]]
        return np.hstack([candidate.factor * scores[-1] for scores in stages])

    def _weigh(self, candidates: list[Candidate]) -> None:
        """The first column is the constant, which lets the others shrink."""
        held = self.held_rows
        some = slice(
            None, None, -(-len(held) * self.problem.targets.offset.size // MOST_SOLVED_ENTRIES)
        )
        targets = self.problem.targets.take(held[some])
        stages = [targets.zero_scores(), *(self._scores(c)[:, some] for c in candidates)]
        columns = np.stack([targets.prediction(scores) for scores in stages], 1, dtype=np.float64)
        penalty = PENALTY * min(map(targets.mean_loss, stages)) / float(targets.weights.sum())
        self.solution: Solution = solve_quietly(
            columns, targets.y, loss=targets.loss, sample_weight=targets.weights, l2=max(penalty, 0)
        )
        self.weights = dict(zip(candidates, self.solution.weights[1:], strict=True))

    def _earned(self, index: int) -> float:
        return float(sum(w for candidate, w in self.weights.items() if candidate.family == index))

    def _drop_the_idle(self) -> None:
        """Leave out families of little weight, and all but one of a family's separate stages."""
        least = min(LEAST_WEIGHT, max(map(self._earned, self.paths)))
        self.paths = {i: paths for i, paths in self.paths.items() if self._earned(i) >= least}
        kept = []
        for index in self.paths:
            own = [candidate for candidate in self.weights if candidate.family == index]
            if not self.families[index].stages_share_components:
                stage = max(own, key=self.weights.__getitem__).stage
                own = [Candidate(index, stage, factor) for factor in (1.0, STRETCH)]
            kept += own
        if kept != list(self.weights):
            self._weigh(kept)

    def _drop_the_redundant(self) -> None:
        """Leave out each family that the others can stand in for, the lightest first."""
        if self.problem.targets.weights[self.held_rows].sum() < ENOUGH_EVIDENCE:
            return
        allowed = self.solution.loss * (1 + self.tolerance)
        for index in sorted(self.paths, key=self._earned)[:-1]:
            before = self.solution, self.weights
            self._weigh([candidate for candidate in self.weights if candidate.family != index])
            if self.solution.loss <= allowed:
                del self.paths[index]
            else:
                self.solution, self.weights = before

    def held_scores(self) -> Array:
        """The blend's scores on `held_rows`."""
        return np.asarray(sum(w * self._scores(candidate) for candidate, w in self.weights.items()))

    def family_weights(self) -> dict[str, float]:
        """Each family's share of the mixture; the constant only scales them all."""
        weights = dict.fromkeys((family.name for family in self.families), 0.0)
        for index in self.paths:
            weights[self.families[index].name] += self._earned(index)
        total = sum(weights.values()) or 1.0
        return {name: weight / total for name, weight in weights.items()}

    def mixture(self, centre: Array, unit: Array) -> Mixture:
        """The folds' average at the solved weights, for targets `centre + unit·y`."""
        offset = np.asarray(centre + unit * self.problem.targets.offset, np.float64)
        earned = {index: self._earned(index) for index in self.paths if self._earned(index)}
        paths, fold_views = self.refitted or (self.paths, self.views)
        members, weights = [], []
        for index, part in (earned or {next(iter(self.paths)): 1.0}).items():
            share = part / (sum(earned.values()) or 1.0)
            for path, views in zip(paths[index], fold_views, strict=True):
                stage_weights = np.zeros(len(path.held_scores))
                for (family, stage, factor), weight in self.weights.items():
                    if family == index:
                        stage_weights[min(stage, len(stage_weights) - 1)] += weight * factor
                boldness = stage_weights.sum()
                stage_weights[0] += boldness == 0  # the constant won: any components, times zero
                inner, coefficients = path.blend(stage_weights / stage_weights.sum())
                # Σ c_i ψ_i is the mean of (Σc)·ψ under the weights c/Σc.
                amplitude = np.full(offset.shape, unit * boldness * coefficients.sum() / share)
                members.append(Member(inner, views[self.families[index].smooth], amplitude, offset))
                weights.append(coefficients / coefficients.sum() * share / len(fold_views))
        solved = self.solution
        return Mixture(Union(tuple(members)), np.concatenate(weights), solved.loss, solved.gap)
