"""Weighted averages of any scikit-learn estimators, weighed on out-of-fold predictions."""

from distspace.stacking.estimators import StackingClassifier, StackingRegressor
from distspace.stacking.weights import PENALTY, stacking_weights

__all__ = ["PENALTY", "StackingClassifier", "StackingRegressor", "stacking_weights"]
