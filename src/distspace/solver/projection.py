"""Euclidean projection onto the simplex."""

import numpy as np
from numpy.typing import ArrayLike

from distspace.support.arrays import Array


def project_simplex(v: ArrayLike) -> Array:
    """The nearest point to `v` that is non-negative and sums to one, along the last axis.

    It is `max(v − τ, 0)`, where `τ = max_k (sum of the k largest entries − 1) / k`. The result is
    float64. An entry of −inf gets zero weight.
    """
    v = np.asarray(v, dtype=np.float64)
    if v.ndim == 0 or v.shape[-1] == 0:
        raise ValueError(f"v must have at least one entry on its last axis; its shape is {v.shape}")
    largest = v.max(axis=-1, keepdims=True)
    if not np.isfinite(largest).all():
        raise ValueError("v must hold no NaN or +inf, and at least one finite entry")
    # A shift changes nothing, and keeps the 1 from vanishing beside huge entries.
    with np.errstate(over="ignore"):
        v = np.maximum(v - largest, -1.0)
    sums = np.cumsum(np.sort(v)[..., ::-1], axis=-1)
    threshold = ((sums - 1) / np.arange(1, v.shape[-1] + 1)).max(axis=-1, keepdims=True)
    weights: Array = np.maximum(v - threshold, 0)
    weights /= weights.sum(axis=-1, keepdims=True)
    return weights
