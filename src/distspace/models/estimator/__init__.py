"""Any scikit-learn estimator, as a point mass."""

from distspace.models.estimator.model import Estimator

__all__ = ["Estimator"]
