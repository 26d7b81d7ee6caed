"""A fitted estimator as one component."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from distspace.losses import Loss
from distspace.models.components import Components
from distspace.support.arrays import Array

LEAST_LIKELIHOOD = 1e-15  # every member may rule out a class, as when its fold held its only row


def predict_answers(estimator: Any, X: Any, classes: Sequence[Any]) -> Array:
    """Values, or a probability for each of the sorted `classes`."""
    if not len(classes):
        return np.asarray(estimator.predict(X), np.float64)
    labels = np.asarray(classes)
    if not hasattr(estimator, "predict_proba"):
        return np.asarray(np.reshape(estimator.predict(X), (-1, 1)) == labels, np.float64)
    own = np.asarray(estimator.predict_proba(X))
    probabilities = np.zeros((len(own), len(labels)))
    probabilities[:, np.searchsorted(labels, getattr(estimator, "classes_", labels))] = own
    return probabilities


@dataclass(frozen=True, eq=False)
class FittedEstimator(Components):
    """Its answers, taken through the link of `loss`. A draw is the estimator itself."""

    estimator: Any
    classes: Sequence[Any]
    loss: Loss
    outputs: tuple[int, ...]

    @property
    def unstorable(self) -> str:
        return (
            f"it holds a fitted {type(self.estimator).__name__}, and a model file holds no code; "
            "save it with pickle or joblib, or save the copy that compress gives"
        )

    def __len__(self) -> int:
        return 1

    def mean(self, weights: Array, X: Any) -> Array:
        answers = predict_answers(self.estimator, X, self.classes)
        if len(self.classes) and not self.outputs:  # two classes share one logit
            answers = answers[:, 1]
        if not self.loss.needs_targets:
            answers = np.maximum(answers, LEAST_LIKELIHOOD)
        return np.asarray(weights[0] * self.loss.link(answers.reshape(len(answers), *self.outputs)))

    def columns(self, X: Any) -> Array:
        return self.mean(np.ones(1), X)[:, None]

    def sample(self, indices: Array, rng: np.random.Generator) -> list[Any]:
        return [self.estimator] * len(indices)

    def evaluate(self, draws: Any, X: Any) -> Array:
        return self.columns(X).repeat(len(draws), axis=1)

    def sum_of_draws(self, indices: Array, X: Any, rng: np.random.Generator) -> Array:
        return self.mean(np.array([len(indices)]), X)

    def take(self, indices: Array) -> Components:
        return self
