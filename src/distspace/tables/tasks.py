"""What a fit asks of a kind of target. `regression` and `classification` answer it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from distspace.losses import Loss
from distspace.models.tabular.family import Targets
from distspace.support.arrays import Array
from distspace.tables.objectives import MeanObjective, Objective


@dataclass(frozen=True)
class Standardised:
    """The targets as the families see them: a fit `f` gives `loss.response(centre + unit·f)`."""

    targets: Targets
    loss: Loss
    centre: Array
    unit: Array


class Assessment(NamedTuple):
    """The fields of `FittedTable` that out-of-fold answers give."""

    error: float
    baseline_error: float
    score: float
    residuals: Array
    diagnostic: Array
    objective: Objective = MeanObjective()  # unused where there are labels


class Task(ABC):
    """Checked targets: `y` as numbers, and the `labels`, if any, that they stand for."""

    y: Array
    labels: tuple[Any, ...] = ()

    @abstractmethod
    def standardised(self, rows: Array, weights: Array) -> Standardised: ...

    @abstractmethod
    def assess(self, rows: Array, answers: Array, weights: Array) -> Assessment: ...

    def calibrated(
        self, scaled: Standardised, rows: Array, centred: Array, weights: Array
    ) -> Standardised:
        """`scaled` with its centre and link settled, given `centred = unit·f` out of fold."""
        return scaled


def binned_means(predicted: Array, actual: Array, weights: Array, bins: int) -> Array:
    """Mean (predicted, actual) over runs of like predictions."""
    runs = np.array_split(np.argsort(predicted, kind="stable"), min(bins, len(predicted)))
    pairs = np.column_stack([predicted, actual])
    return np.array([np.average(pairs[run], axis=0, weights=weights[run]) for run in runs])
