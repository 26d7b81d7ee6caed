"""A kernel's scales, by Adam on the Gaussian marginal likelihood of samples of the rows.

    J = ½ log|K| + (n/2)·log(yᵀK⁻¹y),   ∂J = ½ Σ (K⁻¹ − n·ααᵀ/yᵀα) ∘ ∂K,   α = K⁻¹y

The kernel's overall size has been solved for. A weak prior draws the scales to their common mean.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from distspace.models.tabular.adam import Adam
from distspace.support.arrays import Array

RATE, PRIOR, LEAST_NOISE = 0.45, 0.3, 1e-4
f32 = np.float32


class Settings(NamedTuple):
    """As in `KernelBumps`. `noise` is a variance, over the kernel's own."""

    scales: Array
    share: float
    noise: float

    @classmethod
    def of(cls, parameters: Array) -> "Settings":
        scales = np.exp(parameters[:-2], dtype=f32).reshape(2, -1)
        return cls(
            scales, float(expit(parameters[-2])), LEAST_NOISE + float(np.exp(parameters[-1]))
        )


def gradient(parameters: Array, points: Array, signals: Array, weights: Array) -> Array:
    """Of `J`, summed over the `signals`: by the log scales, the share's logit and the log noise."""
    (scales, share, noise), (outputs, count) = Settings.of(parameters), signals.shape
    gaps = np.abs(points[:, :, None] - points[:, None]).reshape(len(points), -1)
    squares = gaps * gaps
    r, cusp = np.sqrt(scales[0] ** 2 @ squares), np.exp(-(scales[1] @ gaps).clip(max=30))
    falling = np.exp(-r.clip(max=30))
    bump = (1 + r + r * r / 3) * falling
    matrix = (share * bump + (1 - share) * cusp).reshape(count, count)
    inverse = np.linalg.inv(matrix + np.diag(noise / weights))
    alphas = signals @ inverse
    pull = outputs * (inverse - count * alphas.T @ alphas / (np.vdot(alphas, signals) + 1e-30)) / 2
    flat = pull.astype(f32).ravel()
    slopes: Array = np.r_[
        -share / 3 * scales[0] ** 2 * (squares @ (flat * (1 + r) * falling)),
        (share - 1) * scales[1] * (gaps @ (flat * cusp)),
        share * (1 - share) * (flat @ (bump - cusp)),
        (noise - LEAST_NOISE) * (pull.diagonal() / weights).sum(),
    ]
    return slopes


def learn_settings(
    points: Array, signals: Array, weights: Array, rows: int, steps: int, rng: np.random.Generator
) -> Settings:
    """Each step sees another sample of so many `rows`."""
    width, count = points.shape
    parameters = np.r_[[np.log(3 / width**0.5)] * width, [np.log(2 / width)] * width, 0.0, -1.5]
    adam = Adam(steps)
    for _ in range(steps):
        some = rng.permutation(count)[:rows]
        slope = gradient(parameters, points[:, some], signals[:, some], weights[some])
        logs = parameters[:-2].reshape(2, -1)
        slope[:-2] += PRIOR * len(some) / count * (logs - logs.mean(axis=1)[:, None]).ravel()
        parameters -= RATE * adam.step(slope)
    return Settings.of(parameters)
