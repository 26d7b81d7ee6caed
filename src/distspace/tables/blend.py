"""Weights for the families' stages, solved on the rows that were held out.

A column is one stage of one family: on each row, the prediction of the fold that did not see it.
One solve over the simplex picks both the blend of families and how far to follow each.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from distspace.models.tabular.family import Family, Path, Targets
from distspace.solver import Solution, solve_quietly
from distspace.support.arrays import Array

LEAST_WEIGHT = 0.04  # a family with less is not worth its time, in fitting or in predicting
ENOUGH_EVIDENCE = 800  # held-out rows; on fewer, a small gain cannot be told from none
PENALTY = 15.0  # times loss·‖α‖²/N, because an exact optimum overfits the held-out rows
STRETCH = 1.3  # each family's last stage is also offered this much bolder: a mean shrinks
MOST_SOLVED_ENTRIES = 200_000

Paths = dict[int, list[Path]]  # for each family's number, its growth on each fold


class Candidate(NamedTuple):
    """One column of the solve."""

    family: int
    stage: int
    factor: float

    def scores(self, paths: Paths) -> Array:
        """A fold that stopped before the stage stands at its last one."""
        stages = [path.held_scores[: self.stage + 1] for path in paths[self.family]]
        return np.hstack([self.factor * scores[-1] for scores in stages])


@dataclass(frozen=True)
class Blend:
    """`targets` are those of the folds' held-out rows, end to end."""

    paths: Paths
    targets: Targets
    weights: dict[Candidate, float]
    solution: Solution

    @classmethod
    def of_every_stage(cls, paths: Paths, targets: Targets) -> Self:
        candidates = []
        for family, own in paths.items():
            stages = max(len(path.held_scores) for path in own)
            candidates += [Candidate(family, stage, 1.0) for stage in range(stages)]
            candidates.append(Candidate(family, stages - 1, STRETCH))
        return cls.solved(paths, targets, candidates)

    @classmethod
    def solved(cls, paths: Paths, targets: Targets, candidates: list[Candidate]) -> Self:
        """The first column is the constant, which lets the others shrink."""
        some = slice(None, None, -(-len(targets) * targets.offset.size // MOST_SOLVED_ENTRIES))
        sample = targets.take(some)
        stages = [sample.zero_scores(), *(c.scores(paths)[:, some] for c in candidates)]
        columns = np.stack([sample.prediction(scores) for scores in stages], 1, dtype=np.float64)
        penalty = PENALTY * min(map(sample.mean_loss, stages)) / float(sample.weights.sum())
        solution = solve_quietly(
            columns, sample.y, loss=sample.loss, sample_weight=sample.weights, l2=max(penalty, 0)
        )
        used = {candidate.family: paths[candidate.family] for candidate in candidates}
        return cls(
            used, targets, dict(zip(candidates, solution.weights[1:], strict=True)), solution
        )

    def earned(self, family: int) -> float:
        return float(sum(w for candidate, w in self.weights.items() if candidate.family == family))

    def without_the_idle(self, families: Sequence[Family]) -> Self:
        """Leave out families of little weight, and all but one of a family's separate stages."""
        least, kept = min(LEAST_WEIGHT, max(map(self.earned, self.paths))), []
        for family in (family for family in self.paths if self.earned(family) >= least):
            own = [candidate for candidate in self.weights if candidate.family == family]
            if not families[family].stages_share_components:
                stage = max(own, key=self.weights.__getitem__).stage
                own = [Candidate(family, stage, factor) for factor in (1.0, STRETCH)]
            kept += own
        return self if kept == list(self.weights) else self.solved(self.paths, self.targets, kept)

    def without_the_redundant(self, tolerance: float) -> Self:
        """Leave out each family that the others can stand in for, the lightest first."""
        blend = self
        if tolerance and self.targets.weights.sum() >= ENOUGH_EVIDENCE:
            for family in sorted(self.paths, key=self.earned)[:-1]:
                others = [candidate for candidate in blend.weights if candidate.family != family]
                trial = self.solved(self.paths, self.targets, others)
                if trial.solution.loss <= self.solution.loss * (1 + tolerance):
                    blend = trial
        return blend

    def held_scores(self) -> Array:
        return np.asarray(sum(w * c.scores(self.paths) for c, w in self.weights.items()))

    def stage_weights(self, family: int, stages: int) -> Array:
        """The coefficient of each stage, for a path of that `family` with so many `stages`."""
        weights = np.zeros(stages)
        for candidate, weight in self.weights.items():
            if candidate.family == family:
                weights[min(candidate.stage, stages - 1)] += weight * candidate.factor
        return weights
