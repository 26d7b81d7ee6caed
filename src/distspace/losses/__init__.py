"""Losses that are convex in the prediction.

`prediction` has shape (N,) or (N, outputs). `value` gives one number a row; the objective `J` is
their weighted mean. `gradient` and `curvature` have the shape of `prediction`.
"""

from distspace.losses.base import LOSSES, Loss, as_loss
from distspace.losses.classification import Logistic, LogScore, Softmax
from distspace.losses.crps import CRPS
from distspace.losses.numerics import checked_labels
from distspace.losses.rates import Gamma, Poisson, Tweedie
from distspace.losses.regression import Huber, Quantile, Squared

__all__ = [
    "CRPS", "LOSSES", "Gamma", "Huber", "LogScore", "Logistic", "Loss", "Poisson", "Quantile",
    "Softmax", "Squared", "Tweedie", "as_loss", "checked_labels",
]  # fmt: skip
