"""The few columns of a wide table that say most about the target, and trees on those alone."""

from dataclasses import dataclass, replace

import numpy as np

from distspace.models.tabular.boosting import TreeFamily, TreePath
from distspace.models.tabular.family import Family, Fold
from distspace.support.arrays import Array, blocks


def by_relevance(
    features: Array, inputs: Array, rows: Array, residuals: Array, weights: Array
) -> Array:
    """`inputs`, in order of how much they, or their squares, explain alone on `rows`."""
    explained, weighted = np.zeros(len(inputs)), (residuals * weights).T
    for block in blocks(len(inputs), len(rows)):
        values = features[inputs[block]].take(rows, axis=1)
        for signal in (values, values**2):
            centred = signal - (signal @ weights / weights.sum())[:, None]
            share = ((centred @ weighted) ** 2).sum(axis=1) / (centred**2 @ weights + 1)
            explained[block] = np.maximum(explained[block], share)
    return np.asarray(inputs[np.argsort(-explained, kind="stable")])


@dataclass(frozen=True)
class ScreenedTrees(Family):
    """A tree sees a random few of many columns, and would seldom meet two that matter together."""

    trees: TreeFamily
    most_columns: int

    name = TreeFamily.name
    smooth = False

    def grow(self, fold: Fold) -> TreePath:
        width, rows = fold.features.shape
        centred, residuals = 2 * fold.features - 1, fold.targets.residuals()
        inputs = np.arange(width, dtype=np.int32)
        ordered = by_relevance(centred, inputs, np.arange(rows), residuals, fold.targets.weights)
        kept = ordered[: self.most_columns]
        narrow = replace(fold, features=fold.features[kept], held_features=fold.held_features[kept])
        path = self.trees.grow(narrow)
        path.trees = replace(path.trees, inputs=width, features=kept[path.trees.features])
        return path
