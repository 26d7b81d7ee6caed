"""Weights for the models' stages, solved on the rows that were held out.

A column is one stage of one model: on each row, the prediction of the fold that did not see it.
One solve over the simplex picks both the blend of models and how far to follow each.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from distspace.fitting.problem import Entry, Growth
from distspace.losses import Loss
from distspace.models.rows import Rows
from distspace.solver import Solution, solve_quietly
from distspace.support.arrays import Array, checked_sample_weight

LEAST_WEIGHT = 0.04  # a model with less is not worth its time, in fitting or in predicting
ENOUGH_EVIDENCE = 800  # held-out rows; on fewer, a small gain cannot be told from none
STRETCH = 1.3  # a scalable model's last stage is also offered scaled up, to undo its shrinkage
MOST_SOLVED_ENTRIES = 200_000


@dataclass(frozen=True)
class Policy:
    """How a blend is solved.

    Attributes
    ----------
    penalty : float
        Times `loss·‖α‖²/N`, because an exact optimum overfits the held-out rows.
    tolerance : float or None
        The share of the loss that may be given up to leave models out. With None, every model
        runs on every fold, and the weights are solved on every row.
    evidence : int
        Every model runs on two folds or more, until so many rows have been held out.
    """

    penalty: float = 15.0
    tolerance: float | None = 0.0
    evidence: int = 0


def solve_penalised(
    columns: Any,
    y: Any,
    loss: str | Loss,
    penalty: float,
    sample_weight: Any = None,
    size: float | None = None,
) -> Solution:
    """`solve` with `l2 = penalty·J/N`. `J` is `size`, or else the unpenalised optimum.

    The noise that the weights can fit is of the order of `J/N` for each column. Sample weights
    `w` count as repeated rows, but `N` is at least `(Σw)²/Σw²`, since they may sum to one.
    """
    if not 0 <= penalty < np.inf:
        raise ValueError(f"penalty must be non-negative and finite, not {penalty}")
    init = None
    if size is None:
        exact = solve_quietly(columns, y, loss=loss, sample_weight=sample_weight)
        if not penalty:
            return exact
        size, init, loss = exact.loss, exact.weights, exact.loss_function
    weight = checked_sample_weight(sample_weight, len(columns))
    rows = max(weight.sum(), 1 / np.square(weight / weight.sum()).sum())
    l2 = penalty * max(size, 0) / rows
    return solve_quietly(columns, y, loss=loss, sample_weight=sample_weight, init=init, l2=l2)


class Candidate(NamedTuple):
    """One column of the solve."""

    entry: int
    stage: int
    factor: float = 1.0


@dataclass(frozen=True)
class Blend:
    """Weights over candidates. The rest of the weight, if any, is the constant's.

    Attributes
    ----------
    growths : dict
        For each entry's number, its growth on each fold.
    rows : Rows
        The folds' held-out rows, end to end.
    """

    entries: Sequence[Entry]
    growths: dict[int, list[Growth]]
    rows: Rows
    constant: Array
    policy: Policy
    weights: dict[Candidate, float]
    solution: Solution

    @classmethod
    def solve(
        cls,
        entries: Sequence[Entry],
        growths: dict[int, list[Growth]],
        rows: Rows,
        constant: Array,
        policy: Policy,
    ) -> Self:
        """The blend of every stage, less the models that are not worth keeping."""
        candidates = []
        for entry, folds in growths.items():
            stages = max(len(growth.stages) for growth in folds)
            candidates += [Candidate(entry, stage) for stage in range(stages)]
            candidates += [Candidate(entry, stages - 1, STRETCH)] * entries[entry].scalable
        unsolved: Any = None
        blend = cls(entries, growths, rows, constant, policy, {}, unsolved)._solve(candidates)
        if policy.tolerance is None:
            return blend
        return blend._drop_light()._drop_redundant(policy.tolerance)

    def _column(self, candidate: Candidate, some: slice = slice(None)) -> Array:
        """A fold that stopped before the stage stands at its last one."""
        reached = (fold.stages[: candidate.stage + 1][-1] for fold in self.growths[candidate.entry])
        column = np.concatenate([stage.prediction for stage in reached])[some]
        if candidate.factor == 1:
            return column
        return np.asarray(self.constant + candidate.factor * (column - self.constant))

    def _solve(self, candidates: list[Candidate]) -> Self:
        rows, thrifty = self.rows, self.policy.tolerance is not None
        entries = len(rows) * self.constant.size
        some = slice(None, None, -(-entries // MOST_SOLVED_ENTRIES) if thrifty else 1)
        rows = replace(rows, y=rows.y[some], weights=rows.weights[some])
        columns = [self._column(candidate, some) for candidate in candidates]
        if any(self.entries[candidate.entry].scalable for candidate in candidates):
            columns.append(np.broadcast_to(self.constant, columns[0].shape))  # lets those shrink
        size = min(map(rows.objective, columns)) if thrifty and rows.loss.needs_targets else None
        y = rows.y if rows.loss.needs_targets or columns[0].ndim > 1 else None
        matrix = np.stack(columns, axis=1, dtype=np.float64)
        solution = solve_penalised(matrix, y, rows.loss, self.policy.penalty, rows.weights, size)
        return replace(
            self,
            growths={candidate.entry: self.growths[candidate.entry] for candidate in candidates},
            weights=dict(zip(candidates, solution.weights.tolist(), strict=False)),
            solution=solution,
        )

    def _drop_light(self) -> Self:
        """Leave out models of little weight, and all but one stage where stages do not add."""
        least, kept = min(LEAST_WEIGHT, max(map(self.weight_of, self.growths))), []
        constant = 1 - sum(self.weights.values())
        scalable = [entry for entry in self.growths if self.entries[entry].scalable]
        # One scalable model stays to carry the constant's weight, if that is worth carrying.
        carrier = max(scalable, key=self.weight_of, default=None) if constant >= least else None
        for entry in self.growths:
            if self.weight_of(entry) >= least or entry == carrier:
                own = [candidate for candidate in self.weights if candidate.entry == entry]
                if not self.entries[entry].model.stages_add:
                    stage = max(own, key=self.weights.__getitem__).stage
                    own = list(dict.fromkeys(c._replace(stage=stage) for c in own))
                kept += own
        return self if kept == list(self.weights) else self._solve(kept)

    def _drop_redundant(self, tolerance: float) -> Self:
        """Leave out each model that the others can stand in for, the lightest first."""
        blend, loss = self, self.solution.loss
        if tolerance and self.rows.weights.sum() >= ENOUGH_EVIDENCE:
            for entry in sorted(self.growths, key=self.weight_of)[:-1]:
                trial = self._solve([c for c in blend.weights if c.entry != entry])
                if trial.solution.loss <= loss + tolerance * abs(loss):
                    blend = trial
        return blend

    def weight_of(self, entry: int) -> float:
        return float(sum(w for candidate, w in self.weights.items() if candidate.entry == entry))

    def shares(self) -> dict[int, float]:
        """Each entry's share of the mixture. The scalable ones divide the constant's weight."""
        shares = {entry: self.weight_of(entry) for entry in self.growths}
        if scalable := [entry for entry in shares if self.entries[entry].scalable]:
            own, rest = sum(shares[entry] for entry in scalable), 1 - sum(shares.values())
            for entry in scalable:
                shares[entry] += rest * (shares[entry] / own if own else entry == scalable[0])
        return {entry: share for entry, share in shares.items() if share > 1e-12}

    def prediction(self) -> Array:
        """The blend's own, for `rows`."""
        changes = (w * (self._column(c) - self.constant) for c, w in self.weights.items() if w)
        return np.asarray(
            sum(changes, start=0.0 * self._column(next(iter(self.weights)))) + self.constant
        )

    def stage_weights(self, entry: int, stages: int) -> Array:
        """The coefficient of each stage, for a fold on which `entry` has so many `stages`."""
        weights = np.zeros(stages)
        for candidate, weight in self.weights.items():
            if candidate.entry == entry:
                weights[min(candidate.stage, stages - 1)] += weight * candidate.factor
        return weights
