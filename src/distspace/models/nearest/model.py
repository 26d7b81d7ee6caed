"""`Nearest`: the average of a row's neighbours, over ever fewer of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.optimize import minimize_scalar

from distspace.models.components import Components
from distspace.models.nearest.components import NearestRows
from distspace.models.nearest.metric import learn_metric
from distspace.models.stages import Fold, Stage
from distspace.models.tabular.base import Features, TabularModel
from distspace.models.tabular.targets import Targets
from distspace.support.arrays import Array
from distspace.support.stored import stored

SHARPNESS = 1.0, 2.0, 4.0
GAIN_ROWS = 1000


@stored("model/nearest")
@dataclass(frozen=True, kw_only=True, repr=False)
class Nearest(TabularModel):
    """A weighted average over the 32 nearest training rows, under a learned linear metric.

    It suits many rows with little noise. Its time to predict grows with their number.

    Parameters
    ----------
    steps : int, default 100
        Of learning the metric.
    max_dimensions : int, default 24
        The directions that the metric keeps.
    max_rows : int, default 50_000
        With more, a sample is kept.

    Examples
    --------
    >>> X = np.random.default_rng(0).uniform(-1, 1, (1000, 2))
    >>> mix = ds.fit(ds.Nearest(), X, np.sign(X[:, 0] * X[:, 1]), random_state=0)
    >>> mix.predict([[0.5, -0.5]]).round()
    array([-1.])
    """

    steps: int = 100
    max_dimensions: int = 24
    max_rows: int = 50_000

    smooth = False

    def __post_init__(self) -> None:
        self._require_counts(steps=100_000, max_dimensions=np.inf, max_rows=np.inf)

    def richer(self) -> Self:
        return replace(self, steps=3 * self.steps, max_rows=2 * self.max_rows)

    def grow(self, train: Features, held: Features, fold: Fold) -> Iterator[Stage]:
        rows = fold.rng.permutation(len(train.targets))[: self.max_rows]
        features, targets = train.values.take(rows, axis=1), train.targets.take(rows)
        signals, weights = targets.residuals(), targets.weights
        metric = learn_metric(features, signals, weights, self.max_dimensions, self.steps, fold.rng)
        near = NearestRows(metric, metric @ features, weights, signals.T.copy(), *np.ones((2, 1)))
        found, some = near.find(held.values), slice(GAIN_ROWS)
        # A training row is its own nearest, so the others set the gain.
        others = [own[:, min(1, len(rows) - 1) :] for own in near.find(features[:, some])]
        for sharpness in SHARPNESS:
            means = near.average(others[0], near.chances(others[0], others[1], sharpness))
            gain = _best_gain(means, targets.take(some))
            scores = np.float32(gain) * near.average(found[0], near.chances(*found, sharpness))
            own = replace(near, sharpness=np.array([sharpness]), gains=np.array([gain]))
            yield held.stage(own, np.ones(1), scores)

    def combine(self, stages: Sequence[Stage], weights: Array) -> tuple[Components, Array]:
        """The stages share their rows, which are then searched once."""
        parts: list[Any] = [stage.components for stage in stages]
        sharpness, gains = np.hstack([(part.sharpness, part.gains) for part in parts])
        return replace(parts[0], sharpness=sharpness, gains=gains), weights


def _best_gain(scores: Array, targets: Targets) -> float:
    def loss(gain: float) -> float:
        return targets.mean_loss(np.float32(gain) * scores)

    most = 30 / max(float(np.abs(scores).max()), 1.0)
    return float(minimize_scalar(loss, bounds=(0, most), options={"xatol": 1e-3}).x)
