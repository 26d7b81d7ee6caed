"""Euclidean projection onto the simplex."""

import numpy as np
from numpy.typing import ArrayLike

from distspace.support.arrays import Array, unmasked


def project_simplex(v: ArrayLike) -> Array:
    """The nearest point to `v` that is non-negative and sums to one, along the last axis.

    It is `max(v − τ, 0)`, where `τ = max_k (sum of the k largest entries − 1) / k`.

    Parameters
    ----------
    v : array-like of shape (..., n)
        An entry of −inf gets zero weight.

    Returns
    -------
    ndarray of float64, of the same shape

    Examples
    --------
    >>> ds.project_simplex([1.0, 0.5, -1.0])
    array([0.75, 0.25, 0.  ])
    """
    v = unmasked(v, np.float64)
    if v.ndim == 0 or v.shape[-1] == 0:
        raise ValueError(f"v must have at least one entry on its last axis; its shape is {v.shape}")
    ordered = np.sort(v)[..., ::-1]
    largest = ordered[..., :1]  # or NaN, which sorts last
    if not np.isfinite(largest).all():
        raise ValueError("v must hold no NaN or +inf, and at least one finite entry")
    # A shift changes nothing, and keeps the 1 from vanishing beside huge entries.
    with np.errstate(over="ignore"):
        weights, levels = v - largest, ordered - largest
        levels[..., 0] = -1
        levels.cumsum(axis=-1, out=levels)
    levels /= np.arange(1.0, v.shape[-1] + 1)
    weights -= levels.max(axis=-1, keepdims=True)
    np.maximum(weights, 0, out=weights)
    weights /= np.einsum("...i->...", weights)[..., None]  # `sum` is slow along a short axis
    return np.asarray(weights)
