"""`Estimator`: one stage, in which a copy is fitted to the fold."""

import inspect
import warnings
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from sklearn import config_context, get_config
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, get_tags
from sklearn.utils.validation import _check_method_params, has_fit_parameter

from distspace.losses import Loss
from distspace.models.base import Model
from distspace.models.estimator.components import FittedEstimator
from distspace.models.rows import Rows
from distspace.models.stages import Fold, Stage
from distspace.support.arrays import Array

CALIBRATION_FOLDS = 3


@dataclass(frozen=True, eq=False)
class Estimator(Model):
    """An estimator with `fit` and `predict`. It is copied, and never changed.

    Its rows hold only their numbers in the user's table, which `prepare` keeps whole.

    Attributes
    ----------
    classes : sequence
        The labels that class numbers stand for; none in a regression.
    weighted : bool
        The user gave weights. Otherwise a row's weight is the number of its copies.
    options : dict or None
        The arguments of `fit`, for all the rows, where scikit-learn has routed them.
    prefit : bool
        It is fitted already.
    """

    estimator: Any
    classes: Sequence[Any] = ()
    weighted: bool = False
    options: dict[str, Any] | None = None
    prefit: bool = False
    thread_safe: bool = False  # type: ignore[misc]
    X: Any = None
    y: Any = None
    config: dict[str, Any] = field(default_factory=get_config)  # other threads have their own

    follows_link = True

    @property
    def name(self) -> str:
        return type(self._last_step()[1]).__name__.lower()

    def _last_step(self) -> tuple[str, Any]:
        """The estimator at the end of any pipelines, and the prefix of its arguments."""
        prefix, last = "", self.estimator
        while isinstance(last, Pipeline):
            step, last = last.steps[-1]
            prefix += f"{step}__"
        return prefix, last

    def _tags(self) -> Any:
        return get_tags(self.estimator) if hasattr(self.estimator, "__sklearn_tags__") else None

    def prepare(
        self, X: Any, y: Any, sample_weight: Any, loss: Loss, device: Any
    ) -> tuple[Self, Rows]:
        if y is None:
            raise ValueError(f"{self.name!r} needs targets, which the {loss.name} loss has not")
        y, classes, tags = np.asarray(y), self.classes, self._tags()
        kind = tags and tags.estimator_type
        if kind == "classifier" and not len(classes) and loss.has_link and np.isin(y, (0, 1)).all():
            classes = (0, 1)  # for a loss of one logit
        wanted = "classifier" if len(classes) else "regressor"
        if kind not in (None, wanted):
            raise ValueError(f"{self.name!r} is a {kind}, and this needs a {wanted}")
        labels = np.asarray(classes)[y.astype(np.intp)] if len(classes) else y
        rows = Rows(np.arange(len(y)), y, np.ones(len(y)), loss)
        return replace(self, X=X, y=labels, classes=classes), rows

    def stages(self, fold: Fold) -> Iterator[Stage]:
        assert fold.held_out is not None
        assert fold.constant is not None
        train, held, weights = fold.train.X, fold.held_out.X, fold.train.weights
        if not self.weighted:  # not every estimator takes weights
            train = train.repeat(np.rint(weights).astype(int))
        with config_context(**self.config):
            fitted = self.estimator if self.prefit else self.fit_copy(train, weights)
            point = FittedEstimator(fitted, self.classes, fold.train.loss, fold.constant.shape)
            prediction = point.mean(np.ones(1), self._take(held, None if self.prefit else train))
        yield Stage(point, np.ones(1), prediction, 0.0, ended="an estimator has one stage")

    def _take(self, rows: Array, train: Array | None) -> Any:
        """A precomputed kernel keeps only the columns of the training rows."""
        X, tags = _safe_indexing(self.X, rows), self._tags()
        pairwise = tags and tags.input_tags.pairwise and train is not None
        return _safe_indexing(X, train, axis=1) if pairwise else X

    def fit_copy(self, rows: Array, weights: Array | None) -> Any:
        """A fitted copy. A classifier that has scores but no probabilities is calibrated."""
        copy, X, y = _copy(self.estimator), self._take(rows, rows), self.y[rows]
        options = _check_method_params(self.X, self.options or {}, rows)
        prefix, last = self._last_step()
        if self.weighted and self.options is None:
            if not has_fit_parameter(last, "sample_weight") and not _takes_any(last):
                raise ValueError(f"{self.name!r} takes no sample_weight, so it cannot be weighted")
            routed = self.config["enable_metadata_routing"]
            options["sample_weight" if routed else f"{prefix}sample_weight"] = weights
        elif self.weighted and "sample_weight" in options:
            options["sample_weight"] = weights  # of the merged rows
        if hasattr(copy, "predict_proba") or not (
            len(self.classes) and hasattr(copy, "decision_function")
        ):
            copy.fit(X, y, **options)
            return copy
        calibrated = CalibratedClassifierCV(copy, cv=_calibration_folds(y), ensemble=False)
        with warnings.catch_warnings():  # it cannot tell that a pipeline has its weights already
            warnings.filterwarnings("ignore", "Since Pipeline does not appear to accept sample_")
            own = {"sample_weight": weights} if f"{prefix}sample_weight" in options else {}
            return calibrated.fit(X, y, **options | own)


def _copy(estimator: Any) -> Any:
    try:
        return clone(estimator, safe=False)
    except RuntimeError:  # it changes its own arguments, as CatBoost does its `cat_features`
        return deepcopy(estimator)


def _takes_any(estimator: Any) -> bool:
    parameters = inspect.signature(estimator.fit).parameters.values()
    return any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)


def _calibration_folds(y: Array) -> int | list[tuple[Array, Array]]:
    """Folds that each train on every class, so a class's only row is never left out."""
    _, labels, counts = np.unique(y, return_inverse=True, return_counts=True)
    if counts.min() >= CALIBRATION_FOLDS:
        return CALIBRATION_FOLDS
    fold, alone = labels.argsort(kind="stable").argsort() % CALIBRATION_FOLDS, counts[labels] == 1
    return [(np.flatnonzero((fold != k) | alone), np.flatnonzero(fold == k)) for k in set(fold)]
