"""`Radial`: bumps at training rows, with a learned metric and then ridge amplitudes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from distspace.models.components import Components
from distspace.models.radial.components import RadialBumps, bumps, lift_centres, lift_points
from distspace.models.stages import Fold, Stage
from distspace.models.tabular.base import Features, TabularModel, size_factor
from distspace.models.tabular.bumps import add_amplitudes
from distspace.models.tabular.ridge import Cholesky, ridge_path
from distspace.support.arrays import Array
from distspace.support.stored import stored

JITTER = 1e-4  # on the centres' own kernel matrix, which is known to float32 only
PENALTIES = 4.0 / 5.0 ** np.arange(8)
METRIC_ROWS, METRIC_CENTRES, METRIC_PENALTY, METRIC_POWER = 3000, 256, 0.03, 0.3


@stored("model/radial")
@dataclass(frozen=True, kw_only=True, repr=False)
class Radial(TabularModel):
    """Cosines with Student-t frequencies, whose means are Matérn-3/2 bumps at training rows.

    The blend chooses among ever weaker ridge penalties.

    Parameters
    ----------
    centres : int, optional
        The number of bumps: 512 for up to 6,000 rows, rising to 876.
    spread : float, default 1
        The rows' root-mean-square distance from their mean, in widths of a bump.
    metric_rounds : int, default 3
        How often the metric is learned again from the gradients of a small fit.
    max_dimensions : int, default 48
        The directions that the metric keeps.
    max_rows : int, default 30_000
        With more rows, the amplitudes are fitted to a sample.

    Examples
    --------
    >>> X = np.random.default_rng(0).uniform(-1, 1, (300, 2))
    >>> mix = ds.fit(ds.Radial(), X, np.cos(3 * X[:, 0] * X[:, 1]), random_state=0)
    >>> mix.predict([[0.0, 0.5]]).round(1)
    array([1.])
    """

    centres: int | None = None
    spread: float = 1.0
    metric_rounds: int = 3
    max_dimensions: int = 48
    max_rows: int = 30_000

    def __post_init__(self) -> None:
        self._require_counts(centres=20_000, metric_rounds=100)
        self._require_counts(max_dimensions=np.inf, max_rows=np.inf)
        self._require_numbers(spread=100)

    def sized(self, rows: int, outputs: int, centres: int = 512) -> Self:
        growth = min(size_factor(rows), 6)
        return replace(self, centres=self.centres or int(centres * growth**0.3))

    def richer(self) -> Self:
        return replace(self, centres=min(int(1.7 * (self.centres or 1)), 4000))

    def grow(self, train: Features, held: Features, fold: Fold) -> Iterator[Stage]:
        rows = fold.rng.permutation(len(train.targets))[: self.max_rows]
        features, targets = train.values.take(rows, axis=1), train.targets.take(rows)
        some = slice(METRIC_ROWS)
        metric = self._metric(features[:, some], targets.take(some).residuals())
        metric = _with_spread(metric, features, self.spread)
        points = metric @ features
        centres = np.ascontiguousarray(points[:, : self.centres].T)
        lifted = lift_centres(centres)
        heights = bumps(lifted @ lift_points(points))
        # Whitened by the centres' kernel matrix, a plain ridge penalty is the kernel's own norm.
        factor = Cholesky(heights[:, : len(centres)], JITTER)
        held_heights = bumps(lifted @ lift_points(metric @ held.values))
        for coefficients in ridge_path(factor.divide(heights), targets, PENALTIES):
            amplitudes = factor.divide(coefficients.copy(), transposed=True)
            components, scores = (
                RadialBumps(metric, centres, amplitudes),
                amplitudes.T @ held_heights,
            )
            yield held.stage(components, np.ones(len(centres)), scores, patience=1, tol=2e-3)

    def combine(self, stages: Sequence[Stage], weights: Array) -> tuple[Components, Array]:
        return add_amplitudes(stages, weights)

    def _metric(self, features: Array, residuals: Array) -> Array:
        """`M = (E ∇f ∇fᵀ)^power` for a small fit `f`, in turn fitted under the last `M`."""
        metric = np.eye(len(features), dtype=np.float32)
        for _ in range(self.metric_rounds):
            metric = _with_spread(metric, features, 1.0)
            outer = metric.T @ self._gradient_outer_product(metric @ features, residuals) @ metric
            values, vectors = np.linalg.eigh(outer)
            values = np.maximum(values / max(values[-1], 1e-30), 1e-8)
            metric = (vectors * values**METRIC_POWER).T[::-1].astype(np.float32)
        return metric[: self.max_dimensions]

    def _gradient_outer_product(self, points: Array, residuals: Array) -> Array:
        centres = points[:, :METRIC_CENTRES]
        squares = lift_centres(centres.T) @ lift_points(points)
        heights = bumps(squares.copy())
        factor = Cholesky(heights[:, : centres.shape[1]], JITTER)
        white = factor.divide(heights)
        coefficients = Cholesky(white @ white.T, METRIC_PENALTY).solve(white @ residuals.T)
        amplitudes = factor.divide(coefficients, transposed=True)
        if amplitudes.shape[1] > 8:  # the strongest blends of many outputs stand for them all
            amplitudes = amplitudes @ np.linalg.svd(coefficients, full_matrices=False)[2][:8].T
        # ∇ (1 + r)·exp(−r) = exp(−r)·(c − p)
        decay = bumps(squares, rise=0.0)
        gradients = (centres * a @ decay - a @ decay * points for a in amplitudes.T)
        return np.asarray(sum(gradient @ gradient.T for gradient in gradients))


def _with_spread(metric: Array, features: Array, spread: float) -> Array:
    variance = float((metric @ features).var(axis=1).sum())
    return np.ascontiguousarray(metric * (spread / max(variance, 1e-12) ** 0.5))
