"""The arithmetic that several losses share."""

from collections.abc import Callable

import numpy as np

from distspace.support.arrays import Array, BadRowError, unmasked

LEAST_PROBABILITY = 1e-5  # that a logit is taken of: a forest's zero is no certainty
LEAST_RATE = 1e-12  # that a logarithm is taken of


def find_root(increasing: Callable[[Array], Array], shape: tuple[int, ...]) -> Array:
    """Where an elementwise increasing function crosses zero, by bisection on asinh(x)."""
    middle, step = np.zeros(shape), 180.0
    with np.errstate(all="ignore"):
        for _ in range(64):
            values = increasing(np.sinh(middle))
            middle = middle - step * np.sign(np.where(np.isnan(values), middle, values))
            step /= 2
    return np.asarray(np.sinh(middle))


def refuse_rows(y: Array, bad: Array, wanted: str) -> None:
    if bad.any():
        row = np.argwhere(bad)[0, 0]
        raise BadRowError(f"y must be {wanted};", row, f" is {y[row]}")


def checked_labels(y: Array, classes: int) -> Array:
    """`y` as class numbers, each in `0 .. classes − 1`."""
    y = unmasked(y)
    if y.ndim != 1 or y.dtype.kind not in "biuf":
        raise ValueError(f"y must hold one class number a row; it is {y.dtype} of shape {y.shape}")
    refuse_rows(y, ~np.isin(y, np.arange(classes)), f"a class number from 0 to {classes - 1}")
    return y.astype(np.intp)


def sum_outputs(values: Array) -> Array:
    """NumPy's `sum` is slow along a short last axis."""
    return values if values.ndim == 1 else np.einsum("nc->n", values)


def centred_logits(probabilities: Array) -> Array:
    logits = np.log(np.maximum(probabilities, LEAST_PROBABILITY))
    return np.asarray(logits - logits.mean(axis=-1, keepdims=True))


def softplus(z: Array) -> Array:
    result: Array = np.maximum(z, 0) + np.log1p(np.exp(-np.abs(z)))
    return result


def weighted_quantile(values: Array, level: float | Array, weights: Array) -> Array:
    return np.asarray(np.quantile(values, level, axis=0, weights=weights, method="inverted_cdf"))


def standard_deviation(y: Array, weights: Array) -> Array:
    mean = np.average(y, axis=0, weights=weights)
    return np.asarray(np.sqrt(np.average((y - mean) ** 2, axis=0, weights=weights)))


def typical_deviation(y: Array, weights: Array) -> Array:
    """The 68th percentile of the distance from the median: for a Gaussian, its deviation."""
    distances = np.abs(y - weighted_quantile(y, 0.5, weights))
    near, typical = weighted_quantile(distances, np.array([0.25, 0.68]), weights)
    # Where over a third of the rows are far away, the percentile measures only how far.
    typical = np.where((near > 0) & (typical > 100 * near), 3 * near, typical)
    # Where most rows are at the median, the others set the scale, by their own scatter. With none,
    # the target is free of noise, and any small part of their distance will do.
    elsewhere = (weights * (distances > 0).T).T + 1e-300
    others = weighted_quantile(distances, 0.5, elsewhere)
    scatter = weighted_quantile(np.abs(distances - others), 0.68, elsewhere)
    fallback = np.minimum(np.maximum(scatter, 1e-5 * others), standard_deviation(y, weights))
    return np.where(typical > 0, typical, fallback)
