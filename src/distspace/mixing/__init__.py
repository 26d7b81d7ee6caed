"""Maximum-likelihood mixing distributions: `fit`, with the log score and a grown basis."""

from distspace.mixing.api import npmle
from distspace.mixing.distribution import MixingDistribution

__all__ = ["MixingDistribution", "npmle"]
