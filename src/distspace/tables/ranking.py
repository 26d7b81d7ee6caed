"""How well probabilities pick out a rare class, of which accuracy says little."""

from dataclasses import dataclass

import numpy as np

from distspace.support.arrays import Array
from distspace.support.stored import stored

RARE = 0.5  # of an equal share, among three classes or more


@stored("table/ranking")
@dataclass(frozen=True)
class Ranking:
    """One class against the rest. Its `share` of the rows is a constant's average precision."""

    label: int
    share: float
    auc: float
    average_precision: float

    @classmethod
    def of(cls, label: int, positive: Array, scores: Array, weights: Array) -> "Ranking":
        """Rows of equal score pass the threshold together."""
        places = np.unique(-scores, return_inverse=True)[1]
        hits, misses = (np.bincount(places, weights * own) for own in (positive, ~positive))
        found, wrong = hits.cumsum(), misses.cumsum()
        auc = misses @ (found - hits / 2) / (found[-1] * wrong[-1])
        precision = hits @ (found / np.maximum(found + wrong, 1e-300)) / found[-1]
        return cls(label, float(found[-1] / weights.sum()), float(auc), float(precision))


def rarest_class(masses: Array) -> int | None:
    """The rarer of two classes, or the rarest of more if it is rare. `masses` are their weights."""
    present = np.flatnonzero(masses)[::-1]
    if len(present) < 2:
        return None
    label = int(present[masses[present].argmin()])
    return label if len(masses) == 2 or masses[label] < RARE * masses[present].mean() else None


def rank_rarest(y: Array, probabilities: Array, weights: Array) -> Ranking | None:
    label = rarest_class(np.bincount(y, weights, probabilities.shape[1]))
    return (
        None if label is None else Ranking.of(label, y == label, probabilities[:, label], weights)
    )
