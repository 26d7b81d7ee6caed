"""Maximum-likelihood mixing distributions: `fit`, with the log score and a grown basis."""

from distspace.estimators.mixing.distribution import MixingDistribution
from distspace.estimators.mixing.fitting import npmle

__all__ = ["MixingDistribution", "npmle"]
