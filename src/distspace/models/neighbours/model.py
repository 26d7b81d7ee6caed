"""`Neighbours`: a forest whose stages trust its leaves more and more."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from distspace.losses import CRPS
from distspace.models.base import Model
from distspace.models.neighbours.components import Bins, Histograms
from distspace.models.neighbours.forest import SIGNALS, grow_tree
from distspace.models.rows import Rows
from distspace.models.stages import Fold, Stage

MOST_LEAVES = 400


@dataclass(frozen=True)
class Neighbours(Model):
    """It takes `Located` rows, their `z` as targets, and the CRPS as its loss.

    Attributes
    ----------
    priors : tuple of float
        For each stage, the rows that a parent's histogram counts for in its child's.
    least_rows : int
        In a leaf.
    """

    bins: Bins
    trees: int = 12
    priors: tuple[float, ...] = (150.0, 12.0)
    least_rows: int = 6
    thread_safe = True

    def grow(self, rows: Rows, rng: np.random.Generator) -> Histograms:
        X, targets = rows.X, rows.X.z if self.bins.relative else rows.X.y
        assert isinstance(rows.loss, CRPS)
        weights = (rows.weights / rows.weights.mean()).clip(1e-12).astype(np.float32)
        # Cosines of a target's rank tell apart its location, spread, skew and tails.
        _, owners, counts = np.unique(targets, return_inverse=True, return_counts=True)
        ranks = (counts.cumsum() - counts / 2)[owners] / len(targets)
        signals = (
            np.cos(np.pi * np.outer(ranks, np.arange(1, SIGNALS + 1)))
            / np.arange(1, SIGNALS + 1) ** 0.5
        )
        least = max(self.least_rows, len(targets) // MOST_LEAVES)
        shape = self.trees, 2 * max(1, len(targets) // least) - 1
        splits = np.zeros(shape, np.uint16), np.zeros(shape, np.int32), np.zeros(shape, np.float32)
        tries, signals = int(np.clip(len(X.features) // 2, 6, 16)), signals.astype(np.float32)
        leaves = [
            grow_tree(X.features, signals, least, tries, rng.random(4099), tree)
            for tree in zip(*splits, strict=True)
        ]
        used = int(splits[0].max()) + 2 if splits[0].any() else 1
        children, features, cuts = (np.ascontiguousarray(array[:, :used]) for array in splits)
        forest = len(X.features), children, features, cuts, np.array(leaves)
        rest = self.bins.locate(targets), weights, np.array(self.priors)
        return Histograms(self.bins, rows.loss.thresholds, *forest, *rest)

    def stages(self, fold: Fold) -> Iterator[Stage]:
        assert fold.held_out is not None
        forest = self.grow(fold.train, fold.rng)
        columns = forest.columns(fold.held_out.X)
        for stage, weights in enumerate(np.eye(len(forest))):
            yield Stage(
                forest, weights, columns[:, stage], fold.held_out.objective(columns[:, stage])
            )
