"""`Linear`: hard to beat on small, noisy tables. It is stored as a network with no hidden layer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distspace.models.components import Components
from distspace.models.network.components import Networks, network_inputs
from distspace.models.stages import Fold, Stage
from distspace.models.tabular.base import Features, TabularModel
from distspace.models.tabular.ridge import ridge_path
from distspace.support.arrays import Array
from distspace.support.stored import stored

NONE_PERIODIC = np.zeros(0, np.int32)


@stored("model/linear")
@dataclass(frozen=True, kw_only=True, repr=False)
class Linear(TabularModel):
    """A ridge fit to the standardised columns, as a point mass.

    Parameters
    ----------
    penalties : tuple of float, default (300, 20, 1, 0.001)
        The ridge penalties, in rows, among which the blend chooses.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> mix = ds.fit(ds.Linear(), X, 2 * X[:, 0] - X[:, 1], random_state=0)
    >>> mix.predict([[1.0, -1.0]]).round(1)
    array([3.])
    """

    penalties: tuple[float, ...] = (300.0, 20.0, 1.0, 0.001)

    can_be_monotone = True

    def __post_init__(self) -> None:
        penalties = np.sort(np.array(self.penalties, float).ravel())[::-1]
        if not (len(penalties) and 0 < penalties[-1] <= penalties[0] < np.inf):
            raise ValueError(f"penalties must be positive and finite, not {self.penalties!r}")
        object.__setattr__(self, "penalties", tuple(penalties.tolist()))

    def grow(self, train: Features, held: Features, fold: Fold) -> Iterator[Stage]:
        inputs, held_inputs = (network_inputs(f.values, NONE_PERIODIC) for f in (train, held))
        for coefficients in self._path(inputs, train):
            layer = coefficients.T
            fit = Networks((len(inputs) - 1, len(layer)), layer.reshape(1, -1), NONE_PERIODIC)
            yield held.stage(fit, np.ones(1), layer @ held_inputs)

    def _path(self, inputs: Array, train: Features) -> Iterator[Array]:
        """A feature whose slope has the wrong sign is left out, and the others are fitted again."""
        signs = np.append(train.signs, 0)[:, None]
        path = ridge_path(inputs, train.targets, self.penalties)
        for penalty, slopes in zip(self.penalties, path, strict=True):
            kept, coefficients = np.ones(len(inputs), bool), slopes
            while (wrong := (signs * coefficients < 0).any(axis=1)).any():
                kept, coefficients = kept & ~wrong, np.zeros_like(slopes)
                coefficients[kept] = next(ridge_path(inputs[kept], train.targets, [penalty]))
            yield coefficients

    def combine(self, stages: Sequence[Stage], weights: Array) -> tuple[Components, Array]:
        """A blend of linear models is one linear model."""
        parts: list[Any] = [stage.components for stage in stages]
        mean = np.average([part.parameters for part in parts], axis=0, weights=weights)
        return replace(parts[0], parameters=mean.astype(np.float32)), weights.sum(keepdims=True)
