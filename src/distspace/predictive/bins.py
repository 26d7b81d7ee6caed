"""Where the bins of the residuals and of the targets lie, and the range that a target has."""

import numpy as np
from scipy.special import expit

from distspace.losses.links import UNBOUNDED, plain_bounds
from distspace.losses.numerics import weighted_quantile
from distspace.models.neighbours.components import Bins
from distspace.support.arrays import Array

INNER_BINS, OUTER_BINS = 52, 6  # of the residuals; so many outer ones lie beyond each extreme
TAIL_ROWS = 1.0  # the weight of a heavy-tailed prior, so that no value is impossible
ATOM_SHARE, ATOM_ROWS = 0.02, 5  # at one value of the target, to make it a point mass


def residual_bins(z: Array, weights: Array) -> Bins:
    """Even in `u = asinh((z − median)/width)`: fine in the middle, and wide in the tails.

    A histogram is smoothed along `u` by a Gaussian kernel of Silverman's width.
    """
    low, median, high = weighted_quantile(z, np.array([0.16, 0.5, 0.84]), weights)
    width = max((high - low) / 2, 0.05)
    u = np.arcsinh((z - median) / width)
    inner = np.linspace(min(u.min(), -2) - 0.1, max(u.max(), 2) + 0.1, INNER_BINS + 1)
    outer = np.cumsum(np.linspace(0.25, 1.5, OUTER_BINS))
    edges = np.r_[inner[0] - outer[::-1], inner, inner[-1] + outer]
    middles, bandwidth = (edges[1:] + edges[:-1]) / 2, 0.6 * len(z) ** -0.2
    kernel = np.exp(-(((middles[:, None] - middles) / bandwidth) ** 2) / 2) * np.diff(edges)
    share = TAIL_ROWS / (len(z) + TAIL_ROWS)
    prior = np.diff(expit(3 * edges))  # its tails fall as 1/z³, so it has a variance
    kernel /= kernel.sum(axis=1, keepdims=True)
    smoothing = (1 - share) * kernel + share * prior / prior.sum()
    return Bins(median + width * np.sinh(edges), True, smoothing)


def target_bins(y: Array, weights: Array, whole: bool) -> Bins:
    """Between quantiles, closer in the tails. A common value has a bin to itself."""
    levels = np.r_[np.linspace(0, 1, 33), expit(np.r_[-8:-3.5:0.7]), expit(-np.r_[-8:-3.5:0.7])]
    edges = np.unique(weighted_quantile(y, levels, weights))
    values, owners, counts = np.unique(y, return_inverse=True, return_counts=True)
    common = values[
        (np.bincount(owners, weights) >= ATOM_SHARE * weights.sum()) & (counts >= ATOM_ROWS)
    ]
    if whole:  # each whole number stands for the unit around it
        return Bins(
            np.unique(np.r_[edges[0] - 0.5, edges + 0.5, common - 0.5, common + 0.5]), False
        )
    atoms = common if len(edges) > 1 else edges
    return Bins(np.sort(np.r_[np.union1d(edges, atoms), atoms]), False)


def piled_ends(y: Array, weights: Array, whole: bool) -> Array:
    """The ends at which targets pile up; for whole numbers, what still rounds to them."""
    return np.asarray(plain_bounds(y, weights) + np.array([0.5, -0.5]) * whole)


def target_range(y: Array, weights: Array) -> Array:
    """An end at which targets pile up; else zero for a target of one sign, and one for a share."""
    low, high = plain_bounds(y, weights)
    low = max(low, 0.0 if y.min() >= 0 else -UNBOUNDED)
    share = y.min() >= 0 and 0.9 < y.max() <= 1
    high = min(high, 0.0 if y.max() <= 0 else 1.0 if share else UNBOUNDED)
    return np.array([low, high], np.float64)
