"""Radial bumps at training rows: a learned metric, then ridge amplitudes."""

from dataclasses import dataclass

import numpy as np

from distspace.models.tabular.family import Family, Fold, Path
from distspace.models.tabular.radial import RadialBumps, bumps, lift_centres, lift_points
from distspace.models.tabular.ridge import Cholesky, ridge_path
from distspace.support.arrays import Array

JITTER = 1e-4  # on the centres' own kernel matrix, which is known to float32 only


@dataclass
class RadialPath(Path):
    metric: Array
    centres: Array
    amplitudes: list[Array]  # one for each penalty

    def blend(self, stage_weights: Array) -> tuple[RadialBumps, Array]:
        amplitudes = np.tensordot(stage_weights, self.amplitudes, axes=1)
        sizes = np.linalg.norm(amplitudes, axis=1) + 1e-30
        units = (amplitudes / sizes[:, None]).astype(np.float32)
        return RadialBumps(self.metric, self.centres, units), sizes


@dataclass(frozen=True)
class RadialFamily(Family):
    centres: int = 600
    most_rows: int = 30_000
    most_dimensions: int = 48
    spread: float = 1.0  # root-mean-square distance from the mean, under the metric
    metric_rounds: int = 3
    metric_centres: int = 256
    metric_rows: int = 3000
    metric_power: float = 0.3
    metric_penalty: float = 0.03
    metric_spread: float = 1.0

    name = "radial"

    def grow(self, fold: Fold) -> RadialPath:
        rows = fold.rng.permutation(len(fold.targets))[: self.most_rows]
        features, targets = fold.features.take(rows, axis=1), fold.targets.take(rows)
        some = slice(self.metric_rows)
        metric = self._metric(features[:, some], targets.take(some).residuals())
        metric = _with_spread(metric, features, self.spread)
        points = metric @ features
        centres = np.ascontiguousarray(points[:, : self.centres].T)
        lifted = lift_centres(centres)
        heights = bumps(lifted @ lift_points(points))
        # Whitened by the centres' kernel matrix, a plain ridge penalty is the kernel's own norm.
        factor = Cholesky(heights[:, : len(centres)], JITTER)
        held = bumps(lifted @ lift_points(metric @ fold.held_features))

        path, last = RadialPath([], metric, centres, []), np.inf
        for coefficients in ridge_path(factor.divide(heights), targets, 4.0 / 5.0 ** np.arange(8)):
            path.amplitudes.append(factor.divide(coefficients.copy(), transposed=True))
            path.held_scores.append(path.amplitudes[-1].T @ held)
            loss = fold.held_targets.mean_loss(path.held_scores[-1])
            if loss > last * (1 - 2e-3) or fold.deadline.passed():
                break
            last = loss
        return path

    def _metric(self, features: Array, residuals: Array) -> Array:
        """`M = (E ∇f ∇fᵀ)^power` for a small fit `f`, in turn fitted under the last `M`."""
        metric = np.eye(len(features), dtype=np.float32)
        for _ in range(self.metric_rounds):
            metric = _with_spread(metric, features, self.metric_spread)
            outer = metric.T @ self._gradient_outer_product(metric @ features, residuals) @ metric
            values, vectors = np.linalg.eigh(outer)
            values = np.maximum(values / max(values[-1], 1e-30), 1e-8)
            metric = (vectors * values**self.metric_power).T[::-1].astype(np.float32)
        return metric[: self.most_dimensions]

    def _gradient_outer_product(self, points: Array, residuals: Array) -> Array:
        centres = points[:, : self.metric_centres]
        squares = lift_centres(centres.T) @ lift_points(points)
        heights = bumps(squares.copy())
        factor = Cholesky(heights[:, : centres.shape[1]], JITTER)
        white = factor.divide(heights)
        coefficients = Cholesky(white @ white.T, self.metric_penalty).solve(white @ residuals.T)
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
