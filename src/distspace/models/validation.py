"""Choose between a simpler and a richer mixture on held-out rows."""

import numpy as np

from distspace.models.components import Components
from distspace.models.rows import Rows
from distspace.support.arrays import Array

STANDARD_ERRORS = 0.5  # the richer mixture must win by this margin; less is usually noise


def predict_rows(components: Components, weights: Array, rows: Rows) -> Array:
    """The mixture's prediction, in the terms in which the loss of `rows` takes it."""
    used = np.flatnonzero(weights)
    return np.asarray(np.moveaxis(components.take(used).columns(rows.X), 1, -1) @ weights[used])


def held_out_gain(simpler: Array, richer: Array, margin: float = STANDARD_ERRORS) -> float:
    """The fall in loss that chance does not explain, as a share of the loss."""
    fits, fitted = np.isfinite(richer), np.isfinite(simpler)
    if fits.sum() != fitted.sum():  # the log score is infinite on a row without likelihood
        return np.inf if fits.sum() > fitted.sum() else -np.inf
    if not (both := fits & fitted).any():
        return -np.inf
    simpler, richer = simpler[both], richer[both]
    falls = simpler - richer
    chance = margin * falls.std() * np.sqrt(len(falls))
    return float((falls.sum() - chance) / (abs(richer.sum()) or 1))
