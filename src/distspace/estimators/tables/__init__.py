"""The estimators for tables."""

from distspace.estimators.tables.classifier import DistributionClassifier
from distspace.estimators.tables.regressor import DistributionRegressor

__all__ = ["DistributionClassifier", "DistributionRegressor"]
