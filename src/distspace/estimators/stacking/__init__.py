"""Weighted averages of any scikit-learn estimators, weighed on out-of-fold predictions."""

from distspace.estimators.stacking.estimators import StackingClassifier, StackingRegressor
from distspace.estimators.stacking.weights import PENALTY, stacking_weights

__all__ = ["PENALTY", "StackingClassifier", "StackingRegressor", "stacking_weights"]
