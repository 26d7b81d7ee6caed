"""Free text as a few numbers: its terms, weighted by TF-IDF, times fitted loadings.

A term is a word, two words in a row, or a piece of three or four characters. It is known by a
32-bit hash, which model files depend on. Scripts that use no spaces have a word for each character.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from distspace.support.arrays import Array, require_array
from distspace.support.stored import stored

FEW_LABELS = 24  # distinct values, which flags tell apart well enough
MOST_TERMS = 1 << 16
SAMPLE_CHARACTERS, BLOCK_CHARACTERS = 4_000_000, 250_000
MOST_PIECE_CHARACTERS = 30_000_000  # of a whole column; pieces are most of the terms
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"
_CODE = re.compile(rf"[^\W{_UNSPACED}]*\d[^\W{_UNSPACED}]*")
_GAP, _LETTER, _WORD = range(3)  # what a character is: between words, in one, or one by itself
u64 = np.uint64


def _openings(levels: Sequence[str]) -> list[str]:
    """Enough of the values, and of each, to tell what kind they are."""
    return [level[:200] for level in levels[:: 1 + len(levels) // 400]]


def looks_like_text(levels: Sequence[str]) -> bool:
    """Whether there are many values that differ in their words, and not in numbers or codes."""
    if len(levels) <= FEW_LABELS:
        return False
    sample = _openings(levels)
    words = ["".join(filter(str.isalpha, _CODE.sub("", level))) for level in sample]
    wordy = 2 * sum(map(len, words)) >= sum(sum(map(str.isalnum, level)) for level in sample)
    return wordy and len(set(words)) > FEW_LABELS


def is_prose(levels: Sequence[str]) -> bool:
    """Whether most values have three words or more."""
    sample = _openings(levels)
    owners = _words(*_characters(sample))[0]
    return bool(np.mean(np.bincount(owners, minlength=len(sample)) >= 3) > 0.5)


@stored("table/vocabulary")
@dataclass(frozen=True, eq=False)
class Vocabulary:
    """The `terms` that recur, in order, each with its inverse document frequency."""

    terms: Array
    rarities: Array
    pieces: bool

    def __post_init__(self) -> None:
        require_array("terms", self.terms, np.uint32, (None,))
        require_array("rarities", self.rarities, np.float32, self.terms.shape)
        if not 0 < len(self.terms) <= MOST_TERMS:
            raise ValueError(f"a vocabulary needs from 1 to {MOST_TERMS:,} terms")

    @classmethod
    def fit(cls, texts: Sequence[str]) -> Self | None:
        """From a sample of distinct `texts`; None if no term is in two of them."""
        size = sum(map(len, texts))
        sample, pieces = texts[:: 1 + size // SAMPLE_CHARACTERS], size <= MOST_PIECE_CHARACTERS
        found = [_terms(block, pieces).astype(np.uint32) for block in _blocks(sample)]
        terms, counts = np.unique(np.concatenate(found), return_counts=True)
        kept = np.sort(np.argsort(-counts, kind="stable")[: min(MOST_TERMS, (counts > 1).sum())])
        rarities = 1 + np.log((1 + len(sample)) / (1 + counts[kept]), dtype=np.float32)
        return cls(terms[kept], rarities, pieces) if len(kept) else None

    def find(self, texts: Sequence[str]) -> Iterator[tuple[Array, Array]]:
        """For each block of texts: how many known terms each has, and their places, as uint16."""
        for block in _blocks(texts):
            found = _terms(block, self.pieces)
            terms = found.astype(np.uint32)
            places = np.searchsorted(self.terms, terms).clip(max=len(self.terms) - 1)
            known = self.terms[places] == terms
            owners = (found[known] >> u64(32)).astype(np.intp)
            yield np.bincount(owners, minlength=len(block)), places[known].astype(np.uint16)

    def matrix(self, counts: Array, places: Array) -> csr_array:
        """(texts, terms), with rows of unit length, from what `find` gives."""
        weights, owners = self.rarities[places], np.repeat(np.arange(len(counts)), counts)
        weights /= np.sqrt(np.bincount(owners, weights**2), dtype=np.float32)[owners]
        starts = np.r_[0, np.cumsum(counts)].astype(np.int32)
        return csr_array((weights, places.astype(np.int32), starts), (len(counts), len(self.terms)))


@stored("table/words")
@dataclass(frozen=True, eq=False)
class Words:
    """A text's features are `its row of the vocabulary's matrix · loadings + intercepts`."""

    vocabulary: Vocabulary
    loadings: Array
    intercepts: Array

    def __post_init__(self) -> None:
        require_array("intercepts", self.intercepts, np.float32, (None,))
        shape = len(self.vocabulary.terms), len(self.intercepts)
        require_array("loadings", self.loadings, np.float32, shape)

    def features(self, texts: Sequence[str]) -> Array:
        """Of shape (features, texts). An unknown term counts for nothing."""
        matrices = (self.vocabulary.matrix(*found) for found in self.vocabulary.find(texts))
        return np.asarray(np.vstack([own @ self.loadings for own in matrices]) + self.intercepts).T


def _blocks(texts: Sequence[str]) -> Iterator[Sequence[str]]:
    numbers = np.cumsum([len(text) + 1 for text in texts]) // BLOCK_CHARACTERS
    starts = np.flatnonzero(np.diff(numbers, prepend=-1)).tolist()
    return (texts[a:b] for a, b in zip(starts, [*starts[1:], len(texts)], strict=True))


@cache
def _kind(code: int) -> int:
    character = chr(code)
    category = unicodedata.category(character)
    if category in ("So", "Sc") or re.match(f"[!?{_UNSPACED}]", character):  # emoji and the like
        return _WORD
    return _LETTER if category[0] in "LMN" else _GAP


def _characters(texts: Sequence[str]) -> tuple[Array, Array, Array]:
    """Each character's text, code and kind, in lower case. Each text begins and ends in a gap."""
    folded = [f" {unicodedata.normalize('NFKC', text).casefold()} " for text in texts]
    codes = np.frombuffer("".join(folded).encode("utf-32-le", "surrogatepass"), "<u4")
    kinds = np.bincount(codes)
    present = np.flatnonzero(kinds)
    kinds[present] = [_kind(code) for code in present.tolist()]
    owners = np.repeat(np.arange(len(texts)), [len(text) for text in folded])
    return owners, codes.astype(u64), kinds[codes]


def _mix(numbers: Array) -> Array:
    numbers = (numbers ^ (numbers >> u64(31))) * u64(0x9E3779B97F4A7C15)
    return np.asarray(numbers ^ (numbers >> u64(29)))


def _words(owners: Array, codes: Array, kinds: Array) -> tuple[Array, Array]:
    """Each word's text and hash."""
    inside = np.flatnonzero(kinds != _GAP)
    first = (kinds[inside] == _WORD) | (kinds[inside - 1] != _LETTER)
    starts = np.flatnonzero(first)
    places = (np.arange(len(inside)) - starts[np.cumsum(first) - 1]).astype(u64)
    letters = _mix(_mix(codes[inside] + (places << u64(21))))
    return owners[inside[starts]], np.add.reduceat(letters, starts)


def _terms(texts: Sequence[str], pieces: bool) -> Array:
    """Each text's distinct terms, in order, as `the text's number·2³² + the term's hash`."""
    owners, codes, kinds = _characters(texts)
    sources, words = _words(owners, codes, kinds)
    runs = [(sources, words, (1, 2))]
    if pieces:
        kept = (kinds != _GAP) | (np.roll(kinds, 1) != _GAP) | (np.roll(owners, 1) != owners)
        kept[0] = True
        runs.append((owners[kept], (codes * (kinds != _GAP))[kept], (3, 4)))
    found = []
    for sources, items, lengths in runs:
        hashes = items
        for length in range(1, lengths[-1] + 1):
            hashes = _mix(hashes[: len(items[length - 1 :])] + items[length - 1 :] + u64(length))
            if length in lengths:
                first = sources[: len(hashes)]
                keys = (first.astype(u64) << u64(32)) | (hashes >> u64(32))
                found.append(keys[first == sources[length - 1 :]])
    ordered = np.sort(np.concatenate(found))
    return np.asarray(ordered[np.diff(ordered, prepend=~ordered[:1]) != 0])
