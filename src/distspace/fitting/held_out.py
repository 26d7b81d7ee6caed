"""Choose between a simpler and a richer mixture on held-out rows."""

import numpy as np

from distspace.models.base import Rows
from distspace.models.components import Components
from distspace.support.arrays import Array

STANDARD_ERRORS = 0.5  # by which the richer one must win: a near tie is usually overfitting


def held_out_losses(components: Components, weights: Array, rows: Rows) -> Array:
    """Each row's part of the mean loss."""
    used = np.flatnonzero(weights)
    prediction = np.moveaxis(components.take(used).columns(rows.X), 1, -1) @ weights[used]
    return np.asarray(rows.shares * rows.loss.value(rows.y, prediction))


def held_out_gain(simpler: Array, richer: Array, margin: float = STANDARD_ERRORS) -> float:
    """The fall in loss that chance does not explain, as a share of the loss."""
    if not np.isfinite(richer).all():
        return -np.inf
    if not np.isfinite(simpler).all():
        return np.inf
    falls = simpler - richer
    chance = margin * falls.std() * np.sqrt(len(falls))
    return float((falls.sum() - chance) / (abs(richer.sum()) or 1))
