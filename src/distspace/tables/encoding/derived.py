"""Features of texts, crosses and the exact line, which are costly to hold once for each fold.

To predict, all folds read one copy, learned from every row. To grow, a fold reads its own: its
training rows have values from the other inner folds, and its held-out rows from the training rows.
Only the choice of features is made once, on every row, by tests that chance hardly ever passes.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from distspace.fitting.repeats import DistinctRows
from distspace.models.tabular.targets import Targets
from distspace.support.arrays import Array
from distspace.tables.encoding.cross_search import choose_crosses
from distspace.tables.encoding.crosses import READINGS, Cross, combine, cross_features
from distspace.tables.encoding.effects import main_directions
from distspace.tables.encoding.encoder import QUANTILES, Encoder, in_pairs
from distspace.tables.encoding.fold_features import project
from distspace.tables.encoding.line import Line, is_needed
from distspace.tables.encoding.texts import Corpus
from distspace.tables.encoding.value_search import special_values
from distspace.tables.schema.words import Words


@dataclass(frozen=True)
class _Learner(ABC):
    """`signals` are the residuals that it fits, for each row of the table."""

    signals: Array

    @abstractmethod
    def features(self, rows: Array, train: Array, weights: Array, inner: Array) -> Array:
        """Of `rows`, for the fold that trains on `rows[train]`."""


def _looked_up(table: Array, own: Array, codes: Array, train: Array) -> Array:
    features = table.astype(np.float32).take(codes, axis=1)
    features[:, train] = own
    return features


@dataclass(frozen=True)
class _Crossed(_Learner):
    """Each row's level, of which there are `size`."""

    codes: Array
    size: int

    def features(self, rows: Array, train: Array, weights: Array, inner: Array) -> Array:
        given = self.signals[:, rows[train]], weights, inner
        learned = cross_features(self.codes[rows[train]], self.size, *given)
        return _looked_up(*learned, self.codes[rows], train)


@dataclass(frozen=True)
class _Text(_Learner):
    """A corpus, and its texts' places along its main directions."""

    corpus: Corpus
    places: Array

    def features(self, rows: Array, train: Array, weights: Array, inner: Array) -> Array:
        scores = self.corpus.score(rows[train], self.signals[:, rows[train]], weights, inner)[1:]
        codes = self.corpus.codes[rows]
        return np.vstack([_looked_up(*scores, codes, train), self.places[:, codes]])


@dataclass(frozen=True)
class _Straight(_Learner):
    """Each row's `numbers`."""

    numbers: Array

    def features(self, rows: Array, train: Array, weights: Array, inner: Array) -> Array:
        every, numbers = np.arange(len(self.numbers)), self.numbers[:, rows]
        line = Line.fit(every, numbers[:, train], self.signals[:, rows[train]], weights)
        return line.features(numbers)


@dataclass(frozen=True)
class Derived:
    """What a fold needs to learn its own copy. Rows are numbered as in the table.

    Attributes
    ----------
    encoder : Encoder
        It has the copy that predicts.
    text_features : tuple of (ndarray, ndarray)
        For each text column: that copy's features of its distinct texts, and each row's text.
    centres, spreads : ndarray of shape (features, 1)
        They bring every copy to the same, unit, size.
    crossfitted : ndarray of shape (2·features, rows)
        Encoded, for a fold that trains on every row.
    """

    encoder: Encoder
    learners: tuple[_Learner, ...]
    text_features: tuple[tuple[Array, Array], ...]
    centres: Array
    spreads: Array
    crossfitted: Array

    @classmethod
    def learn(
        cls,
        encoder: Encoder,
        values: Array,
        encoded: Array,
        corpora: dict[int, Corpus],
        rows: DistinctRows,
        targets: Targets,
        inner: Array,
        rng: np.random.Generator,
        thorough: bool,
    ) -> Self | None:
        """The features, if any are found. `values` and `encoded` are of `rows`.

        Single values are searched only if it is to be `thorough`.
        """
        signals, weights = main_directions(targets.residuals()), targets.weights
        lines = _linear_part(encoder, encoded, signals, weights, inner)
        left, found = signals - lines, _Found(encoder, rows, weights, inner)
        for place, corpus in corpora.items():
            found.add_text(place, corpus, left, rng)

        codes = encoded[encoder.blocks[3]].astype(np.int64)
        sizes = np.array([encoder.columns[place].other_code + 1 for place in encoder.code_sources])
        for members in map(list, choose_crosses(codes, sizes, left, lines, weights, inner)):
            keys = combine(codes[members], sizes[members])
            found.add_cross(encoder.code_sources[members], sizes[members], keys, left)
        special = special_values(encoder, values, encoded, left, weights, inner) if thorough else ()
        for source, reading, own in special:
            keys = READINGS[reading](values[source])
            found.add_cross(np.array([source]), np.zeros(1, np.int64), keys, own, reading)

        barred = [*dict(encoder.monotone), encoder.time]
        kinds = [column.kind == "number" for column in encoder.columns]
        numbers = np.array(
            [
                source
                for source in np.unique(encoder.signal_sources).tolist()
                if kinds[source] and source not in barred and np.isnan(values[source]).mean() < 0.1
            ],
            np.int64,
        )
        if is_needed(numbers, values, signals, left, weights, inner):
            found.add_line(numbers, values, signals)
        if not found.learners:
            return None
        centres, spreads, own = map(np.vstack, zip(*found.parts, strict=True))
        learned = tuple(found.learners), tuple(found.texts)
        return cls(found.encoder, *learned, centres, spreads, in_pairs(own)[:, rows.owners])

    def texts(self, rows: Array) -> list[Array]:
        """The features that the encoder's schema reads from these rows' texts."""
        return [table[:, codes[rows]] for table, codes in self.text_features]

    def of_fold(self, rows: Array, train: Array, weights: Array, inner: Array) -> Array:
        """The encoded features of `rows`, for the fold that trains on `rows[train]`."""
        parts = [learner.features(rows, train, weights, inner) for learner in self.learners]
        return in_pairs((np.vstack(parts) - self.centres) / self.spreads)


class _Found:
    """The features so far: the encoder's copy of each, and the learner of a fold's."""

    def __init__(self, encoder: Encoder, rows: DistinctRows, weights: Array, inner: Array) -> None:
        self.encoder, self.rows, self.weights, self.inner = encoder, rows, weights, inner
        self.learners: list[_Learner] = []
        self.texts: list[tuple[Array, Array]] = []
        self.parts: list[tuple[Array, Array, Array]] = []

    def _standardise(self, own: Array, centred: bool = True) -> tuple[Array, Array]:
        centre, spread = centred * own.mean(axis=1)[:, None], own.std(axis=1)[:, None].clip(0.02)
        self.parts.append((centre, spread, (own - centre) / spread))
        return centre, spread

    def add_text(
        self, place: int, corpus: Corpus, signals: Array, rng: np.random.Generator
    ) -> None:
        rows, directions = self.rows.indices, corpus.directions(rng)
        places = corpus.times(directions)
        loadings, scores, own = corpus.score(rows, signals, self.weights, self.inner)
        centre, spread = self._standardise(np.vstack([own, places[:, corpus.codes[rows]]]))
        table = ((np.vstack([scores, places]) - centre) / spread).astype(np.float32)
        line = np.hstack([loadings, directions]) / spread.T, -(centre / spread)[:, 0]
        words = Words(corpus.vocabulary, *(own.astype(np.float32) for own in line))
        columns = list(self.encoder.columns)
        columns[place] = replace(columns[place], words=words)
        examples = table[:, corpus.codes[rng.choice(rows, QUANTILES)]]
        self.encoder = replace(
            self.encoder,
            schema=replace(self.encoder.schema, columns=tuple(columns)),
            marginals=np.vstack([self.encoder.marginals, examples]),
        )
        self.learners.append(_Text(signals[:, self.rows.owners], corpus, places))
        self.texts.append((table, corpus.codes))

    def add_cross(
        self, columns: Array, sizes: Array, keys: Array, signals: Array, reading: str | None = None
    ) -> None:
        keys, levels, counts = np.unique(keys, return_inverse=True, return_counts=True)
        if reading is not None:  # numbers that occur once may be as many as the rows
            keys, places = keys[counts > 1], np.where(counts > 1, (counts > 1).cumsum() - 1, -1)
            levels = places[levels] % (len(keys) + 1)
        table, own = cross_features(levels, len(keys) + 1, signals, self.weights, self.inner)
        centre, spread = self._standardise(own)
        cross = Cross(columns, sizes, keys, ((table - centre) / spread).astype(np.float32), reading)
        self.encoder = replace(self.encoder, crosses=(*self.encoder.crosses, cross))
        owners = self.rows.owners
        self.learners.append(_Crossed(signals[:, owners], levels[owners], len(keys) + 1))

    def add_line(self, columns: Array, values: Array, signals: Array) -> None:
        line = Line.fit(columns, values, signals, self.weights)
        spread = self._standardise(line.features(values), centred=False)[1]
        line = replace(line, slopes=line.slopes / spread, ends=line.ends / spread)
        self.encoder, owners = replace(self.encoder, line=line), self.rows.owners
        self.learners.append(_Straight(signals[:, owners], values[columns][:, owners]))


def _linear_part(
    encoder: Encoder, encoded: Array, signals: Array, weights: Array, inner: Array
) -> Array:
    """What a line through the numbers explains. A text or a cross is to add to that."""
    inputs = np.intersect1d(encoder.direct_columns(smooth=True), encoder.blocks[1])
    lines = project(encoded, inputs, np.arange(len(weights)), signals, weights, inner)[2]
    slopes = (lines * signals) @ weights / (lines**2 @ weights + 1e-30)
    return np.asarray(slopes[:, None] * lines)
