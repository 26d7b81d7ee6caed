"""Features of texts and of crossed categories, which are costly to hold once for each fold.

To predict, all folds read one copy, learned from every row. To grow, a fold reads its own: its
training rows have values from the other inner folds, and its held-out rows from the training rows.
Only the choice of crosses is made once, on every row. Chance hardly ever passes its first test.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from distspace.fitting.repeats import DistinctRows
from distspace.models.tabular.targets import Targets
from distspace.support.arrays import Array
from distspace.tables.encoding.cross_search import choose_crosses
from distspace.tables.encoding.crosses import Cross, combine, cross_features
from distspace.tables.encoding.effects import main_directions
from distspace.tables.encoding.encoder import QUANTILES, Encoder, in_pairs
from distspace.tables.encoding.fold_features import project
from distspace.tables.encoding.texts import Corpus
from distspace.tables.schema.words import Words


@dataclass(frozen=True)
class _Crossed:
    """Each row's level of a cross, of which there are `size`."""

    codes: Array
    size: int

    def learn(self, rows: Array, *given: Array) -> tuple[Array, Array]:
        return cross_features(self.codes[rows], self.size, *given)


@dataclass(frozen=True)
class _Text:
    """A corpus, and its texts' places along its main directions."""

    corpus: Corpus
    places: Array

    @property
    def codes(self) -> Array:
        return self.corpus.codes

    def learn(self, rows: Array, *given: Array) -> tuple[Array, Array]:
        return self.with_places(rows, *self.corpus.score(rows, *given)[1:])

    def with_places(self, rows: Array, table: Array, own: Array) -> tuple[Array, Array]:
        return np.vstack([table, self.places]), np.vstack([own, self.places[:, self.codes[rows]]])


@dataclass(frozen=True)
class Derived:
    """What a fold needs to learn its own copy. Rows are numbered as in the table.

    Attributes
    ----------
    encoder : Encoder
        It has the copy that predicts.
    text_features : tuple of ndarray
        That copy's, for each text column's distinct texts.
    signals : ndarray of shape (directions, rows)
        The residuals that the features are fitted to.
    centres, spreads : ndarray of shape (features, 1)
        They bring every copy to the same, unit, size.
    crossfitted : ndarray of shape (2·features, rows)
        Encoded, for a fold that trains on every row.
    """

    encoder: Encoder
    learners: tuple[_Crossed | _Text, ...]
    text_features: tuple[Array, ...]
    signals: Array
    centres: Array
    spreads: Array
    crossfitted: Array

    @classmethod
    def learn(
        cls,
        encoder: Encoder,
        encoded: Array,
        corpora: dict[int, Corpus],
        rows: DistinctRows,
        targets: Targets,
        inner: Array,
        rng: np.random.Generator,
    ) -> Self | None:
        """The features, if any are found. `encoded` is of `rows`."""
        signals, weights = main_directions(targets.residuals()), targets.weights
        lines = _linear_part(encoder, encoded, signals, weights, inner)
        signals = signals - lines
        given, codes = (signals, weights, inner), encoded[encoder.blocks[3]].astype(np.int64)
        sizes = np.array([encoder.columns[place].other_code + 1 for place in encoder.code_sources])
        chosen = choose_crosses(codes, sizes, signals, lines, weights, inner)
        if not corpora and not chosen:
            return None

        learners: list[_Crossed | _Text] = []
        columns, texts, crosses, parts = list(encoder.columns), [], [], []

        def standardise(table: Array, own: Array) -> tuple[Array, Array, Array]:
            centre, spread = own.mean(axis=1)[:, None], np.maximum(own.std(axis=1), 0.02)[:, None]
            parts.append((centre, spread, (own - centre) / spread))
            return centre, spread, ((table - centre) / spread).astype(np.float32)

        for place, corpus in corpora.items():
            directions = corpus.directions(rng)
            learners.append(text := _Text(corpus, corpus.times(directions)))
            loadings, *scores = corpus.score(rows.indices, *given)
            centre, spread, table = standardise(*text.with_places(rows.indices, *scores))
            line = np.hstack([loadings, directions]) / spread.T, -(centre / spread)[:, 0]
            words = Words(corpus.vocabulary, *(own.astype(np.float32) for own in line))
            columns[place] = replace(columns[place], words=words)
            texts.append(table)
        for members in map(list, chosen):
            keys, levels = np.unique(combine(codes[members], sizes[members]), return_inverse=True)
            learners.append(crossed := _Crossed(levels[rows.owners], len(keys) + 1))
            table = standardise(*crossed.learn(rows.indices, *given))[2]
            crosses.append(Cross(encoder.code_sources[members], sizes[members], keys, table))

        centres, spreads, own = map(np.vstack, zip(*parts, strict=True))
        by_row = signals[:, rows.owners], centres, spreads, in_pairs(own)[:, rows.owners]
        some = rng.choice(rows.indices, QUANTILES)
        examples = [table[:, own.codes[some]] for table, own in zip(texts, learners, strict=False)]
        schema = replace(encoder.schema, columns=tuple(columns))
        marginals = np.vstack([encoder.marginals, *examples])
        encoder = replace(encoder, schema=schema, marginals=marginals, crosses=tuple(crosses))
        return cls(encoder, tuple(learners), tuple(texts), *by_row)

    def texts(self, rows: Array) -> list[Array]:
        """The features that the encoder's schema reads from these rows' texts."""
        pairs = zip(self.text_features, self.learners, strict=False)
        return [table[:, learner.codes[rows]] for table, learner in pairs]

    def of_fold(self, rows: Array, train: Array, weights: Array, inner: Array) -> Array:
        """The encoded features of `rows`, for the fold that trains on `rows[train]`."""
        parts = []
        for learner in self.learners:
            table, own = learner.learn(rows[train], self.signals[:, rows[train]], weights, inner)
            parts.append(table.astype(np.float32).take(learner.codes[rows], axis=1))
            parts[-1][:, train] = own
        return in_pairs((np.vstack(parts) - self.centres) / self.spreads)


def _linear_part(
    encoder: Encoder, encoded: Array, signals: Array, weights: Array, inner: Array
) -> Array:
    """What a line through the numbers explains. A text or a cross is to add to that."""
    inputs = np.intersect1d(encoder.direct_columns(smooth=True), encoder.blocks[1])
    lines = project(encoded, inputs, np.arange(len(weights)), signals, weights, inner)[2]
    slopes = (lines * signals) @ weights / (lines**2 @ weights + 1e-30)
    return np.asarray(slopes[:, None] * lines)
