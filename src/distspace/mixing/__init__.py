"""Maximum-likelihood mixing distributions: `fit`, with the log score and a grown basis."""

from distspace.mixing.distribution import MixingDistribution
from distspace.mixing.fitting import npmle

__all__ = ["MixingDistribution", "npmle"]
