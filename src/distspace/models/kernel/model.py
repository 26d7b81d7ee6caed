"""`Kernel`: a bump at every training row, with scales chosen by marginal likelihood."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from distspace.models.components import Components
from distspace.models.kernel.components import KernelBumps
from distspace.models.kernel.evidence import learn_settings
from distspace.models.stages import Fold, Stage
from distspace.models.tabular.base import Features, TabularModel
from distspace.models.tabular.bumps import add_amplitudes
from distspace.models.tabular.ridge import kernel_path
from distspace.models.tabular.screening import rank_by_relevance
from distspace.support.arrays import Array
from distspace.support.stored import stored

FACTORS = 3.0, 1.0, 0.2, 0.03  # on the noise that the samples show


@stored("model/kernel")
@dataclass(frozen=True, kw_only=True, repr=False)
class Kernel(TabularModel):
    """An exact kernel machine: a Matérn-5/2 bump plus a product of cusps, at every training row.

    Its time grows with the cube of the rows, and its time to predict with their number.

    Parameters
    ----------
    sample : int, default 200
        The rows of each step that learns a scale for each column.
    steps : int, default 20
        The number of those steps.
    max_columns : int, default 32
        With more, those most related to the target are read.
    max_rows : int, default 6000
        With more, a sample is fitted.

    Examples
    --------
    >>> X = np.random.default_rng(0).uniform(-1, 1, (300, 2))
    >>> mix = ds.fit(ds.Kernel(), X, np.abs(X).sum(axis=1), random_state=0)
    >>> mix.predict([[0.0, 0.5]]).round(1)
    array([0.5])
    """

    sample: int = 200
    steps: int = 20
    max_columns: int = 32
    max_rows: int = 6000

    smooth = False

    def __post_init__(self) -> None:
        self._require_counts(sample=2000, steps=10_000, max_columns=256, max_rows=20_000)

    def richer(self) -> Self:
        return replace(self, sample=min(int(1.4 * self.sample), 1000), steps=self.steps + 10)

    def grow(self, train: Features, held: Features, fold: Fold) -> Iterator[Stage]:
        rows = fold.rng.permutation(len(train.targets))[: self.max_rows]
        targets, width = train.targets.take(rows), len(train.values)
        signals, used = targets.residuals(), np.arange(width, dtype=np.int32)
        if width > self.max_columns:
            used = rank_by_relevance(2 * train.values - 1, used, rows, signals, targets.weights)
        used = used[: self.max_columns]
        centres, weights = train.values[used].take(rows, axis=1), targets.weights
        scales, share, noise = learn_settings(
            centres, signals, weights, self.sample, self.steps, fold.rng
        )
        bumps = KernelBumps(width, used, scales, share, centres, np.ascontiguousarray(signals.T))
        matrix, held_heights = (
            bumps.heights(train.values.take(rows, axis=1)),
            bumps.heights(held.values),
        )
        for amplitudes in kernel_path(matrix, targets, [noise * factor for factor in FACTORS]):
            own, scores = replace(bumps, amplitudes=amplitudes), (held_heights @ amplitudes).T
            yield held.stage(own, np.ones(len(rows)), scores, patience=1, tol=2e-3)

    def combine(self, stages: Sequence[Stage], weights: Array) -> tuple[Components, Array]:
        return add_amplitudes(stages, weights)
