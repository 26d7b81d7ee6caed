"""Targets that are labels."""

from typing import Any

import numpy as np

from distspace.losses import Logistic, Softmax
from distspace.models.tabular.family import Targets
from distspace.support.arrays import Array
from distspace.tables.limits import MAX_CLASSES, check_size
from distspace.tables.schema.cells import is_missing
from distspace.tables.tasks import Assessment, Standardised, Task, binned_means


class Classification(Task):
    """`y` holds one label a row."""

    def __init__(self, y: Array, class_weight: str | dict[Any, float] | None = None) -> None:
        if y.dtype.kind in "Mm":
            raise ValueError("Unknown label type: y holds dates or durations; turn them to text")
        cells = y.tolist()
        self.labels, self.class_weight = _labels(cells), class_weight
        codes = {label: code for code, label in enumerate(self.labels)}
        self.y = np.array([codes[cell] for cell in cells])

    def standardised(self, rows: Array, weights: Array) -> Standardised:
        y, classes = self.y[rows], len(self.labels)
        weighted = weights * self._class_factors(np.bincount(y, weights, classes))[y]
        weights = weighted * weights.sum() / weighted.sum()
        logits = np.log(np.bincount(y, weights, classes) + 0.1).astype(np.float32)
        if classes == 2:
            odds = np.asarray(logits[1] - logits[0])
            targets = Targets.of(Logistic(), y.astype(np.float32), weights, odds)
        else:
            targets = Targets.of(Softmax(), y, weights, logits - logits.mean())
        return Standardised(targets, targets.loss, np.zeros(()), np.ones(()))

    def _class_factors(self, masses: Array) -> Array:
        given, labels = self.class_weight, self.labels
        if given is None:
            return np.ones(len(labels))
        if given == "balanced":
            return np.asarray(1 / np.where(masses > 0, masses, 1))
        # A class may be absent, as from a fold. Beside a class with no weight, it is a misspelling.
        if not isinstance(given, dict) or (set(given) - set(labels) and set(labels) - set(given)):
            raise ValueError(f'class_weight must be "balanced" or a dict over the labels {labels}')
        factors = np.array([given.get(label, 1.0) for label in labels], float)
        if not (np.isfinite(factors).all() and factors.min() >= 0 and factors @ masses > 0):
            raise ValueError("class_weight must be finite, non-negative and not all zero")
        return factors

    def assess(self, rows: Array, answers: Array, weights: Array) -> Assessment:
        y = self.y[rows]
        shares = np.bincount(y, weights) / weights.sum()
        error, baseline = (
            float(np.average(-np.log(np.maximum(given, 1e-300)), weights=weights))
            for given in (answers[np.arange(len(y)), y], shares[y])
        )
        right = answers.argmax(axis=1) == y
        claim, outcome = (answers[:, 1], y) if answers.shape[1] == 2 else (answers.max(1), right)
        return Assessment(
            error=error,
            baseline_error=baseline,
            score=float(np.average(right, weights=weights)),
            residuals=np.zeros((0, 0)),
            diagnostic=binned_means(claim, outcome, weights, bins=10),
        )


def _labels(cells: list[Any]) -> tuple[Any, ...]:
    """The distinct cells, in order, as plain Python values."""
    distinct = set(cells)
    if any(map(is_missing, distinct)):
        raise ValueError(f"y is missing or NaN in row {list(map(is_missing, cells)).index(True)}")
    if any(isinstance(label, float) and not label.is_integer() for label in distinct):
        raise ValueError("Unknown label type: y is continuous; use DistributionRegressor")
    plain = all(isinstance(label, str | int | float | np.generic) for label in distinct)
    if not plain or len({isinstance(label, str) for label in distinct}) > 1:
        raise ValueError("Unknown label type: labels must be all text, or all numbers or booleans")
    check_size("classes (is the target continuous?)", len(distinct), MAX_CLASSES)
    if len(distinct) == 1:
        raise ValueError(f"y has one class, {cells[0]!r}; classifying needs two or more")
    return tuple(np.asarray(label).item() for label in sorted(distinct))
