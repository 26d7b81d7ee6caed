"""A table that is ready to fit, and the growth of one family on one of its folds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from distspace.fitting.folds import Split
from distspace.models.tabular.family import Deadline, Family, Fold, Path, Targets
from distspace.models.tabular.products import padded
from distspace.support.arrays import Array
from distspace.support.threads import serial_blas
from distspace.tables.encoding import Encoder
from distspace.tables.fold_features import FoldFeatures


@dataclass(frozen=True)
class Problem:
    """The encoded table with its targets, and how it is to be folded."""

    encoder: Encoder
    encoded: Array
    targets: Targets
    splits: Sequence[Split]
    seed: int
    deadline: Deadline
    ties: Array | None = None  # rows of one number share a fold, and so must share an inner one

    def learn_features(self, fold: int) -> FoldFeatures:
        rows, rng = self.splits[fold][0], np.random.default_rng([self.seed, fold])
        targets, ties = self.targets.take(rows), None if self.ties is None else self.ties[rows]
        return FoldFeatures.learn(self.encoder, self.encoded, rows, targets, rng, ties)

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
