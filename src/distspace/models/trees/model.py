"""`Trees`: its settings and its stages."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from distspace.models.stages import Fold, Stage
from distspace.models.tabular.base import (
    TALL_ROWS,
    Features,
    TabularModel,
    output_factor,
    size_factor,
)
from distspace.models.tabular.screening import rank_by_relevance
from distspace.models.trees.boosting import Booster
from distspace.models.trees.components import add_trees
from distspace.support.products import padded
from distspace.support.stored import stored

TREES_A_STAGE = 8
PATIENCE = 0.25  # of the stages so far, and at least three


@stored("model/trees")
@dataclass(frozen=True, kw_only=True, repr=False)
class Trees(TabularModel):
    """Boosted trees whose thresholds have hat distributions, so that each one's mean is soft.

    The blend chooses among the first 16, 32, 64 ... trees. With `g` the rows over 6,000, from 1 to
    64, settings that are None grow with the table.

    Parameters
    ----------
    learning_rate : float, optional
        0.16, and 0.096 from 130,000 rows.
    max_trees : int, optional
        `416·g^0.3`, and half as many again for over eight outputs. Most fits stop sooner.
    leaves : int, optional
        In each tree, from 2 to 256. By default 32, rising to 63; 16 for a symmetric tree.
    symmetric : bool, default False
        Each level of a tree has one split. `leaves` must then be a power of two.
    subsample : float, optional
        The share of rows that choose a tree's splits: 0.8, falling to 0.5.
    column_share : float, default 0.6
        Of a tree's columns, the share that each split tries.
    max_columns : int, optional
        Read only this many features, those most related to the target. By default, all.
    l2 : float, default 3
        The penalty on a leaf's value, in rows.
    bins : int, default 64
        Thresholds tried along each column, up to 256.
    gain_noise : float, default 0.7
        The random factor on each column's gain is `exp(±gain_noise)` at most.
    tol : float, default 1e-3
        Growth stops once a quarter of the trees have gained less than this share of the loss.
    batch_rows : int, default 130_000
        The most rows that one tree is grown on.

    Examples
    --------
    >>> X = np.random.default_rng(0).uniform(-1, 1, (300, 2))
    >>> mix = ds.fit(ds.Trees(leaves=8), X, np.sign(X[:, 0]), random_state=0)
    >>> mix.predict([[-0.5, 0.0], [0.5, 0.0]]).round()
    array([-1.,  1.])
    """

    learning_rate: float | None = None
    max_trees: int | None = None
    leaves: int | None = None
    symmetric: bool = False
    subsample: float | None = None
    column_share: float = 0.6
    max_columns: int | None = None
    l2: float = 3.0
    bins: int = 64
    gain_noise: float = 0.7
    tol: float = 1e-3
    batch_rows: int = TALL_ROWS

    smooth = False
    can_be_monotone = True

    def __post_init__(self) -> None:
        self._require_counts(max_trees=100_000, leaves=256, bins=256)
        self._require_counts(max_columns=np.inf, batch_rows=np.inf)
        self._require_numbers(learning_rate=1, subsample=1, column_share=1, l2=1e9)
        self._require_numbers(zero=True, gain_noise=10, tol=1)
        if self.leaves == 1 or self.bins == 1:
            raise ValueError("a tree needs two or more leaves and bins")
        if self.symmetric and int(self.leaves or 2).bit_count() != 1:
            raise ValueError(f"a symmetric tree cannot have {self.leaves} leaves")

    def sized(self, rows: int, outputs: int, trees: int = 416, leaves: int = 32) -> Self:
        growth = size_factor(rows)
        return replace(
            self,
            learning_rate=self.learning_rate or (0.16 if rows < TALL_ROWS else 0.096),
            max_trees=self.max_trees or int(trees * growth**0.3 * output_factor(outputs)),
            leaves=self.leaves or (16 if self.symmetric else int(leaves * min(growth, 10) ** 0.3)),
            subsample=self.subsample or 0.8 / min(growth, 10) ** 0.2,
        )

    def richer(self) -> Self:
        rate, count = (self.learning_rate or 1) / 2, min(2 * (self.max_trees or 1), 8192)
        return replace(
            self, learning_rate=rate, max_trees=count, leaves=min(2 * (self.leaves or 1), 128)
        )

    def grow(self, train: Features, held: Features, fold: Fold) -> Iterator[Stage]:
        features, held_features, targets = train.values, held.values, train.targets
        width, rows = features.shape
        kept = np.arange(width, dtype=np.int32)
        if self.max_columns is not None:
            signals = np.arange(rows), targets.residuals(), targets.weights
            kept = rank_by_relevance(2 * features - 1, kept, *signals)[: self.max_columns]
            features, held_features = features[kept], held_features[kept]
        booster = Booster(self, features, targets, fold.rng, train.signs[kept])
        grown, held_features = booster.trees, padded(held_features)
        # Every stage shares these trees, which read all the features, and weighs those so far.
        trees = replace(grown, inputs=width, features=np.zeros_like(grown.features))
        scores = padded(held.targets.zero_scores())
        for first in range(0, len(trees), TREES_A_STAGE):
            count = min(first + TREES_A_STAGE, len(trees))
            booster.add(first, count - first)
            ones = np.ones(count - first, np.float32)
            add_trees(grown.splits, grown.values, first, ones, held_features, scores)
            trees.features[first:count] = kept[grown.features[first:count]]
            yield held.stage(
                trees,
                np.arange(len(trees)) < count,
                scores,
                patience=max(3, PATIENCE * count / TREES_A_STAGE),
                tol=self.tol,
                candidate=(count > TREES_A_STAGE and count.bit_count() == 1) or count == len(trees),
            )
