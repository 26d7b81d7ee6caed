"""The two kinds of target: quantities and labels."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from distspace.losses import Logistic, Loss, Quantile, Softmax, as_loss
from distspace.losses.classification import OnLogit, OnLogits
from distspace.losses.links import Linked
from distspace.predictive.calibration import order_statistics
from distspace.support.arrays import Array
from distspace.tables.exposure import checked_exposure, to_rates
from distspace.tables.limits import MAX_CLASSES, check_size
from distspace.tables.ranking import Ranking, rank_rarest
from distspace.tables.schema.cells import is_missing


class Assessment(NamedTuple):
    """The fields of `FittedTable` that out-of-fold answers give."""

    error: float
    baseline_error: float
    score: float
    residuals: Array
    diagnostic: Array
    doubts: Array | None = None
    ranking: Ranking | None = None


class Task(ABC):
    """Checked targets: `y` as numbers, and the `labels`, if any, that they stand for.

    Attributes
    ----------
    totals : ndarray
        The targets as given. `y` is these over any `exposure`.
    outputs : tuple of int
        The shape of one row's prediction.
    """

    y: Array
    totals: Array
    loss: Loss
    outputs: tuple[int, ...]
    labels: tuple[Any, ...] = ()
    exposure: Array | None = None

    def usable(self, weights: Array) -> Array:
        """`weights`, with none for a row of no exposure."""
        weights = weights if self.exposure is None else weights * (self.exposure > 0)
        if not weights.any():
            raise ValueError("exposure is zero for every row that has weight")
        return weights

    def class_factors(self, weights: Array) -> Array | None:
        """What each row's weight is multiplied by, if anything."""
        return None

    def calibrate(
        self, link: Loss, y: Array, prediction: Array, weights: Array, may_shift: bool
    ) -> tuple[Loss, Array]:
        """The link to keep and the constant to add, given the `prediction` out of fold."""
        return link, np.zeros(())

    @abstractmethod
    def assess(self, y: Array, answers: Array, weights: Array) -> Assessment: ...


class Regression(Task):
    """`y` is finite float64, of shape (N,) or (N, outputs)."""

    def __init__(
        self,
        y: Array,
        loss: str | Loss | None = None,
        quantile: float | None = None,
        exposure: Any = None,
    ) -> None:
        if quantile is not None and loss not in (None, Quantile.name):
            raise ValueError(
                f"quantile is for the quantile loss; with loss={loss!r}, leave it None"
            )
        self.loss = as_loss(loss or "squared") if quantile is None else Quantile(quantile)
        if self.loss.takes_labels or not self.loss.needs_targets:
            raise ValueError(f"the {self.loss.name} loss is not for a regression")
        check_size("outputs", y[0].size, MAX_CLASSES)
        if np.abs(y).max() > 1e150:
            raise ValueError("y holds a value beyond 1e150, whose square is not a number")
        self.totals, self.outputs = self.loss.checked_targets(y, y.shape[1:]), y.shape[1:]
        self.exposure = None if exposure is None else checked_exposure(exposure, len(y))
        self.y = to_rates(self.totals, self.exposure)

    def calibrate(
        self, link: Loss, y: Array, prediction: Array, weights: Array, may_shift: bool
    ) -> tuple[Loss, Array]:
        if not isinstance(link, Linked):
            return link, np.zeros(())

        def total_error(link: Linked, shift: Array) -> float:
            return float(np.sum(weights @ self.loss.errors(y, link.response(prediction + shift))))

        shifts = self.loss.shifts(link.compress(y) - prediction, weights) if may_shift else []
        shift = min(shifts, key=partial(total_error, link), default=np.zeros(()))
        # Far targets that were not foreseen are outliers, to which no prediction should expand.
        best = link
        for tail in link.tails:
            without = replace(best, tails=tuple(t for t in best.tails if t is not tail))
            best = min(without, best, key=partial(total_error, shift=shift))
        return best, shift

    def assess(self, y: Array, answers: Array, weights: Array) -> Assessment:
        error, baseline, score = score_regression(self.loss, y, answers, weights)
        y, answers = y.reshape(len(y), -1), answers.reshape(len(y), -1)
        residuals = order_statistics(np.abs(answers - y), weights)
        diagnostic = _binned_means(answers[:, 0], y[:, 0], weights, bins=20)
        return Assessment(error, baseline, score, residuals, diagnostic)


def score_regression(
    loss: Loss, y: Array, answers: Array, weights: Array
) -> tuple[float, float, float]:
    """The error, that of the best constant, and the share of the constant's that is removed."""
    constant = loss.response(np.full(y.shape, loss.start(y, weights, y.shape[1:])))
    with np.errstate(all="ignore"):  # the link of a target may be infinite
        own, baseline, least = (
            np.average(np.nan_to_num(loss.errors(y, guess)), axis=0, weights=weights)
            for guess in (answers, constant, y)
        )
    room = np.where(baseline > least, baseline - least, np.inf)
    missed = (room == np.inf) & (own > least + 1e-12)  # targets that are all equal
    score = 1 - np.mean((own - least) / room + missed)
    return loss.summarise(float(own.mean())), loss.summarise(float(baseline.mean())), float(score)


class Classification(Task):
    """`y` holds one label a row."""

    def __init__(self, y: Array, loss: str | Loss | None = None, class_weight: Any = None) -> None:
        if y.dtype.kind in "Mm":
            raise ValueError("Unknown label type: y holds dates or durations; turn them to text")
        cells = y.tolist()
        self.labels, self.class_weight = _labels(cells), class_weight
        codes = {label: code for code, label in enumerate(self.labels)}
        self.y = self.totals = np.array([codes[cell] for cell in cells])
        self.loss = _class_loss(loss, len(self.labels))
        self.outputs = (len(self.labels),) if self.loss.takes_labels else ()

    def class_factors(self, weights: Array) -> Array | None:
        given, labels = self.class_weight, self.labels
        if given is None:
            return None
        masses = np.bincount(self.y, weights, len(labels))
        if isinstance(given, str) and given == "balanced":
            return np.asarray(masses.mean() / np.where(masses > 0, masses, 1))[self.y]
        # A class may be absent, as from a fold. Beside a class with no weight, it is a misspelling.
        if not isinstance(given, dict) or (set(given) - set(labels) and set(labels) - set(given)):
            raise ValueError(f'class_weight must be "balanced" or a dict over the labels {labels}')
        factors = np.array([given.get(label, 1.0) for label in labels], float)
        if not (np.isfinite(factors).all() and factors.min() >= 0 and factors @ masses > 0):
            raise ValueError("class_weight must be finite, non-negative and not all zero")
        return np.asarray(factors[self.y])

    def assess(self, y: Array, answers: Array, weights: Array) -> Assessment:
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
            diagnostic=_binned_means(claim, outcome, weights, bins=10),
            doubts=order_statistics(-answers[np.arange(len(y)), y], weights),
            ranking=rank_rarest(y, answers, weights),
        )


def _class_loss(given: str | Loss | None, classes: int) -> Loss:
    """A loss of one logit for two classes, and otherwise of one logit a class."""
    if given is None:
        return Logistic() if classes == 2 else Softmax()
    loss = as_loss(given)
    if loss.takes_labels:
        return loss if loss.has_link else OnLogits(loss)
    zero = loss.response(np.zeros(1)) if classes == 2 else np.zeros(1)
    if loss.of_residual or not loss.needs_targets or (loss.has_link and not 0 < zero[0] < 1):
        raise ValueError(
            f"the {loss.name} loss is not one of the logits of {classes} classes; leave loss None, "
            "or give a Loss of your own"
        )
    return loss if loss.has_link else OnLogit(loss) if classes == 2 else OnLogits(loss)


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
    return tuple(
        str.__str__(label) if isinstance(label, str) else np.asarray(label).item()
        for label in sorted(distinct)
    )


def _binned_means(predicted: Array, actual: Array, weights: Array, bins: int) -> Array:
    """Mean (predicted, actual) over runs of like predictions."""
    runs = np.array_split(np.argsort(predicted, kind="stable"), min(bins, len(predicted)))
    pairs = np.column_stack([predicted, actual])
    return np.array([np.average(pairs[run], axis=0, weights=weights[run]) for run in runs])
