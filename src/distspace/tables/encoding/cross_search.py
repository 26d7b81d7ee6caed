"""Choose crosses by forward selection, on features that are learned from the other inner folds.

With `e` the residual of a linear fit to the single columns and the crosses so far, and `f` the part
of a candidate's feature that is new to that fit,

    evidence = Σ w·f·e / √(Σ (w·f·e)²).

Only the candidates that look best on two halves of the rows are tried in full.
"""

import math
from collections.abc import Iterable
from itertools import combinations, islice

import numpy as np

from distspace.support.arrays import Array
from distspace.tables.encoding.crosses import combine, cross_features

FIRST_EVIDENCE, LATER_EVIDENCE = 6.0, 2.5  # a table with one cross is likely to have more
FEW_CELLS = 100  # of equal size, which trees tell apart unaided
TRIALS_A_COLUMN = 12  # in each round, so that the time is linear in the columns
SHORTLIST, MOST_A_ROUND, LARGEST = 24, 12, 4  # crosses; and the columns in one
MOST_ROWS, PRIOR = 100_000, 2.0
Members = tuple[int, ...]
f32 = np.float32


def choose_crosses(
    codes: Array, sizes: Array, signals: Array, lines: Array, weights: Array, inner: Array
) -> list[Members]:
    """Of the columns of `codes`. The `lines` through the numbers are taken from the `signals`."""
    some = slice(None, None, -(-len(weights) // MOST_ROWS))
    levels = [_effective(np.bincount(own)) for own in codes[:, some]]
    order = [column for column in np.argsort(levels)[::-1].tolist() if levels[column] > 1.1]

    def worth_trying(own: Members) -> bool:
        fits = math.prod(sizes[list(own)].tolist()) < 2**63
        return fits and math.prod(levels[column] for column in own) > FEW_CELLS

    chosen: list[Members] = []
    search, budget = None, TRIALS_A_COLUMN * len(order)
    for count in range(2, LARGEST + 1):
        # Those that extend a chosen one come first, then those of the columns with most levels.
        trials = [(*old, new) for old in chosen for new in order if len({*old, new}) == count]
        if count == 2 or (count == 3 and math.comb(len(order), 3) <= budget):
            ends = range(count - 1, len(order))
            each = ((*own, order[k]) for k in ends for own in combinations(order[:k], count - 1))
            trials += islice(each, budget)
        unique = dict.fromkeys(tuple(sorted({*own})) for own in trials)
        if trials := [own for own in unique if len(own) == count and worth_trying(own)][:budget]:
            given = codes[:, some], sizes, signals[:, some], weights[some], inner[some]
            search = search or _Search(*given, order, lines[:, some])
            chosen += search.select(trials, LATER_EVIDENCE if chosen else FIRST_EVIDENCE)
    return chosen


def _effective(masses: Array) -> float:
    """The number of equal levels in which two rows would meet as often as in these."""
    return float(masses.sum() ** 2 / (masses @ masses))


class _Search:
    """`basis` is orthonormal, and `left` is what it leaves. Both are times the weights' roots."""

    def __init__(
        self,
        codes: Array,
        sizes: Array,
        signals: Array,
        weights: Array,
        inner: Array,
        columns: Iterable[int],
        lines: Array,
    ) -> None:
        self.codes, self.sizes, self.given = codes, sizes, (signals, weights, inner)
        self.roots, self.halves = np.sqrt(weights, dtype=f32), inner % 2
        self.parts: set[Members] = set()
        self.basis = self.roots[None] / np.linalg.norm(self.roots)
        self.left = self._new(signals)
        self._take(np.vstack([self._features((column,)) for column in columns]))
        # Effects that only add up, under a link, would otherwise pass for a cross.
        fitted = lines + signals - self.left / np.maximum(self.roots, 1e-15)
        self._take(np.vstack([fitted, fitted**2, fitted**3]))

    def _new(self, features: Array) -> Array:
        scaled = (features * self.roots).astype(f32)
        return np.asarray(scaled - scaled @ self.basis.T @ self.basis)

    def _take(self, features: Array) -> Array:
        """Add `features` to the fit, and return the directions that they add."""
        new = self._new(features / (np.linalg.norm(features * self.roots, axis=1)[:, None] + 1e-30))
        sizes, directions = np.linalg.eigh(new @ new.T)
        new = (directions[:, sizes > 1e-4] / np.sqrt(sizes[sizes > 1e-4])).T @ new
        self.basis, self.left = np.vstack([self.basis, new]), self.left - self.left @ new.T @ new
        return np.asarray(new)

    def _cells(self, columns: Members) -> tuple[Array, int]:
        """Each row's level, and the number of levels. Too many are hashed, in place of a sort."""
        sizes = self.sizes[list(columns)].tolist()
        keys, bits = combine([self.codes[c] for c in columns], sizes), len(self.roots).bit_length()
        if math.prod(sizes) <= 2 << bits:
            return keys, math.prod(sizes)
        hashes = keys.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(63 - bits)
        return hashes.view(np.int64), 2 << bits

    def _is_small(self, columns: Members) -> bool:
        return _effective(np.bincount(self._cells(columns)[0])) < FEW_CELLS

    def _features(self, columns: Members) -> Array:
        cells, size = self._cells(columns)
        if size > len(cells) // 8:
            cells = np.cumsum(np.bincount(cells) > 0)[cells]
        return cross_features(cells, cells.max() + 1, *self.given)[1]

    def _promise(self, columns: Members) -> float:
        """How well a level's mean over one half of the rows predicts what is left in the other."""
        (cells, size), (signals, weights, _) = self._cells(columns), self.given
        places, best = 2 * cells + self.halves, -np.inf
        masses = np.bincount(places, weights, 2 * size)
        if _effective(masses) < 2 * FEW_CELLS:
            return best
        for signal, left in zip(signals, self.left, strict=True):
            means = np.bincount(places, signal * weights, 2 * size) / (masses + PRIOR)
            terms = means.take(places ^ 1) * (left * self.roots)
            best = max(best, terms.sum() / (np.linalg.norm(terms) + 1e-30))
        return float(best)

    def select(self, trials: list[Members], least: float) -> list[Members]:
        promises = sorted(((self._promise(own), own) for own in trials), reverse=True)
        if least > LATER_EVIDENCE:  # most tables end here
            promises = promises if promises[0][0] > LATER_EVIDENCE else []
        features = {
            own: self._features(own) for value, own in promises[:SHORTLIST] if value > -np.inf
        }
        new = {own: self._new(values) for own, values in features.items()}
        chosen: list[Members] = []
        while new and len(chosen) < MOST_A_ROUND:
            evidence, best = max((self._evidence(values), own) for own, values in new.items())
            if evidence < least:
                break
            # What a small part of it explains, the trees will find.
            parts = {own for own in combinations(best, 2) if self._is_small(own)} - self.parts
            if parts:
                self.parts |= parts
                taken = self._take(np.vstack([self._features(own) for own in sorted(parts)]))
            else:
                chosen, least, taken = [*chosen, best], LATER_EVIDENCE, self._take(features[best])
                del new[best]
            new = {own: old - old @ taken.T @ taken for own, old in new.items()}
        return chosen

    def _evidence(self, new: Array) -> float:
        """A level's effect must predict with the right sign; how common it is, with either."""
        ratios = new @ self.left.T / np.sqrt(new**2 @ (self.left**2).T + 1e-4)
        return float(max(ratios.diagonal().max(), np.abs(ratios[-1]).max()))
