"""What is learned from a text column: its main directions, and a linear score for the target."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import aslinearoperator

from distspace.support.arrays import Array
from distspace.tables.encoding.effects import (
    inner_folds,
    is_pinned,
    least_squares,
    main_directions,
    predicts,
)
from distspace.tables.schema.columns import Column
from distspace.tables.schema.words import Vocabulary, is_prose

DIRECTIONS, DIRECTION_TERMS = 16, 8192
MOST_ENTRIES = 10_000_000  # terms, over all the texts that one score is fitted to
f32 = np.float32


@dataclass(frozen=True)
class Corpus:
    """A column's distinct texts, at two bytes a term.

    Attributes
    ----------
    codes : ndarray
        Each row's text. The last one is empty, and stands for a missing value.
    blocks : list of (ndarray, ndarray)
        As `Vocabulary.find` gives them.
    """

    vocabulary: Vocabulary
    codes: Array
    blocks: list[tuple[Array, Array]]

    @classmethod
    def of(cls, column: Column, codes: Array) -> Self | None:
        if (vocabulary := Vocabulary.fit(column.levels or ("",))) is None:
            return None
        return cls(vocabulary, codes.astype(np.intp), list(vocabulary.find([*column.levels, ""])))

    def times(self, loadings: Array) -> Array:
        """Each text's features, (features, texts)."""
        return np.vstack([self.vocabulary.matrix(*own) @ loadings for own in self.blocks]).T

    def _sample(self, texts: Array) -> tuple[Array, csr_array]:
        """As many of `texts` as one fit can hold, in order, and their matrix."""
        counts = np.concatenate([own for own, _ in self.blocks])
        texts = np.unique(texts)
        texts = texts[:: 1 + counts[texts].sum() // MOST_ENTRIES]
        ends = np.cumsum([len(own) for own, _ in self.blocks])
        marks = np.split(np.bincount(texts, minlength=len(counts)) > 0, ends[:-1])
        places = [own[mark.repeat(n)] for (n, own), mark in zip(self.blocks, marks, strict=True)]
        return texts, self.vocabulary.matrix(counts[texts], np.concatenate(places))

    def directions(self, rng: np.random.Generator) -> Array:
        """The leading principal components of the commonest terms, by subspace iteration."""
        common = np.argsort(self.vocabulary.rarities, kind="stable")[:DIRECTION_TERMS]
        matrix = self._sample(self.codes)[1][:, common]
        mean = matrix.sum(axis=0) / matrix.shape[0]
        basis = rng.standard_normal((len(common), DIRECTIONS + 8), f32)
        for _ in range(4):
            scores = matrix @ basis - mean @ basis
            basis, sizes, _ = np.linalg.svd(matrix.T @ scores, full_matrices=False)
        count = min(DIRECTIONS, int((sizes > 1e-3 * sizes[0] + 1e-6).sum()))
        loadings = np.zeros((len(self.vocabulary.terms), count), f32)
        loadings[common] = basis[:, :count]
        return loadings

    def score(
        self, rows: Array, signals: Array, weights: Array, inner: Array
    ) -> tuple[Array, Array, Array]:
        """A linear fit to each signal on `rows`: its loadings, the texts' scores, and the rows'."""
        codes = self.codes[rows]
        texts, matrix = self._sample(codes)
        used = np.flatnonzero(np.isin(codes, texts))
        owners = np.searchsorted(texts, codes[used])
        spread = csr_array((np.ones(len(used), f32), (owners, np.arange(len(used)))))
        terms = aslinearoperator(matrix.T) @ aslinearoperator(spread)
        fits = [least_squares(terms, own[used], weights[used], inner[used]) for own in signals]
        loadings = np.column_stack([slopes for slopes, _ in fits])
        scores = self.times(loadings)
        own = scores[:, codes]
        crossfitted = np.array([values for _, values in fits]) + own[:, used].mean(axis=1)[:, None]
        own[:, used] = np.where(is_pinned(codes, weights)[used], own[:, used], crossfitted)
        return loadings, scores, own


def read_corpora(
    columns: tuple[Column, ...], values: Array, y: Array, weights: Array, named: Collection[int]
) -> dict[int, Corpus]:
    """The text columns whose words are worth reading, by place. Integer `y` holds classes.

    Prose always is. A label of a word or two may be a name or a key, so unless the user `named`
    its column, its spelling must predict the targets of labels that were not seen.
    """
    corpora = {}
    for place, column in enumerate(columns):
        corpus = Corpus.of(column, values[place]) if column.kind == "text" else None
        if corpus and (
            place in named or is_prose(column.levels) or _generalises(corpus, y, weights)
        ):
            corpora[place] = corpus
    return corpora


def _generalises(corpus: Corpus, y: Array, weights: Array) -> bool:
    _, first, codes = np.unique(corpus.codes[weights > 0], return_index=True, return_inverse=True)
    rows, y = np.flatnonzero(weights)[first], y[weights > 0]
    if y.dtype.kind == "i":
        outputs = y == np.argsort(-np.bincount(y), kind="stable")[:16, None]
    else:  # ranks, which no outlier can sway
        outputs = np.array([np.searchsorted(np.sort(own), own) for own in y.reshape(len(y), -1).T])
    means = np.array([np.bincount(codes, own) / np.bincount(codes) for own in outputs])
    signals = main_directions(means - means.mean(axis=1, keepdims=True))
    signals, ones = (signals / (signals.std() + 1e-30)).astype(f32), np.ones(len(rows), f32)
    scores = corpus.score(rows, signals, ones, inner_folds(rows, np.random.default_rng(0)))[2]
    return any(predicts(own, signal, ones) for own, signal in zip(scores, signals, strict=True))
