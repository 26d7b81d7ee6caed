"""A family's components, seen from the encoded columns and in the target's units."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distspace.models.components import Components
from distspace.models.tabular.components import FeatureComponents
from distspace.support.arrays import Array, require_array, require_indices
from distspace.support.compiled import kernel
from distspace.support.products import multiply, padded
from distspace.support.stored import stored


@stored("table/view")
@dataclass(frozen=True, eq=False)
class View:
    """One fold's features: encoded columns as they are, then level effects, then projections.

    What a fold learns from its targets lives here, and not in the encoder that all folds share.
    """

    direct: Array  # encoded columns
    code_columns: Array  # for each effect, the encoded column that holds the level's code
    effect_starts: Array  # and where its table starts in `effects`
    effects: Array
    projection: Array  # (projections, encoded columns)
    intercepts: Array
    bounded: bool  # the learned features are squeezed into (0, 1)

    def __post_init__(self) -> None:
        require_array("projection", self.projection, np.float32, (None, None))
        require_array("intercepts", self.intercepts, np.float32, (len(self.projection),))
        require_array("effects", self.effects, np.float32, (None,))
        require_array("direct", self.direct, np.int32, (None,))
        require_array("code_columns", self.code_columns, np.int32, (None,))
        require_array("effect_starts", self.effect_starts, np.int32, self.code_columns.shape)
        require_indices("direct", self.direct, self.inputs)
        require_indices("code_columns", self.code_columns, self.inputs)
        require_indices("effect_starts", self.effect_starts, len(self.effects))

    @property
    def inputs(self) -> int:
        return int(self.projection.shape[1])

    @property
    def width(self) -> int:
        return len(self.direct) + len(self.code_columns) + len(self.projection)

    def features(self, encoded: Array) -> Array:
        """From padded, feature-major encoded columns."""
        effects = self.code_columns, self.effect_starts, self.effects
        features = _features(encoded, self.direct, *effects, self.projection, self.intercepts)
        return self.finished(features)

    def finished(self, features: Array) -> Array:
        """Squeeze the learned features of `features`, in place, where the view is bounded."""
        if self.bounded:
            _squeeze(features[len(self.direct) :].reshape(-1))
        return features


@kernel
def _features(
    encoded: Array,
    direct: Array,
    code_columns: Array,
    effect_starts: Array,
    effects: Array,
    projection: Array,
    intercepts: Array,
) -> Array:
    rows, projected = encoded.shape[1], len(direct) + len(code_columns)
    features = np.empty((projected + len(projection), rows), np.float32)
    for k in range(len(direct)):
        target, source = features[k], encoded[direct[k]]
        for i in range(rows):
            target[i] = source[i]
    for k in range(len(code_columns)):
        for i in range(rows):
            place = effect_starts[k] + np.int64(encoded[code_columns[k], i])
            features[len(direct) + k, i] = effects[min(max(place, 0), len(effects) - 1)]
    multiply(projection, encoded, features[projected:])
    for k in range(len(projection)):
        for i in range(rows):
            features[projected + k, i] += intercepts[k]
    return features


@kernel
def _squeeze(values: Array) -> None:
    for i in range(len(values)):
        values[i] = 0.5 + 0.5 * values[i] / np.sqrt(values[i] * values[i] + np.float32(2))


@stored("table/member")
@dataclass(frozen=True, eq=False)
class Member(Components):
    """`u_w(x) = offset + amplitude·inner_w(view(x))`: one family's growth on one fold."""

    inner: FeatureComponents
    view: View
    amplitude: Array  # these two have the shape of one prediction
    offset: Array

    def __post_init__(self) -> None:
        if not isinstance(self.inner, FeatureComponents) or not isinstance(self.view, View):
            raise ValueError("a member needs a family's components and a view")
        shape = (self.inner.outputs,) if np.ndim(self.offset) or self.inner.outputs != 1 else ()
        require_array("offset", self.offset, np.float64, shape)
        require_array("amplitude", self.amplitude, np.float64, shape)
        if self.inner.width != self.view.width:
            raise ValueError("a member's view does not give the features that its family takes")

    def __len__(self) -> int:
        return len(self.inner)

    def _features(self, X: Any) -> Array:
        X = np.asarray(X)
        if X.ndim != 2 or X.shape[1] != self.view.inputs:
            raise ValueError(
                f"expected rows of {self.view.inputs} encoded columns, not shape {X.shape}; "
                "the estimator's encode(X) gives them"
            )
        return self.view.features(padded(X.T))

    def _in_units(self, values: Array, mass: float = 1.0) -> Array:
        result: Array = self.amplitude * (values if self.offset.ndim else values[..., 0])
        result += mass * self.offset[()]
        return result

    def mean(self, weights: Array, X: Any) -> Array:
        scores = self.inner.scores(weights, self._features(X))
        return self._in_units(scores.T[: len(X)], weights.sum())

    def columns(self, X: Any) -> Array:
        return self._in_units(self.inner.columns(self._features(X).T[: len(X)]))

    def sample(self, indices: Array, rng: np.random.Generator) -> Any:
        return self.inner.sample(indices, rng)

    def evaluate(self, draws: Any, X: Any) -> Array:
        return self._in_units(self.inner.evaluate(draws, self._features(X).T[: len(X)]))

    def sum_of_draws(self, indices: Array, X: Any, rng: np.random.Generator) -> Array:
        total = self.inner.sum_of_draws(indices, self._features(X).T[: len(X)], rng)
        return self._in_units(total, len(indices))

    def take(self, indices: Array) -> "Member":
        return replace(self, inner=self.inner.take(indices))
