"""Weighted averages of any scikit-learn estimators, weighed on out-of-fold predictions."""

from distspace.stacking.estimators import PENALTY, StackingClassifier, StackingRegressor

__all__ = ["PENALTY", "StackingClassifier", "StackingRegressor"]
