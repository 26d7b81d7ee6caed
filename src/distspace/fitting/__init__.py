"""`fit`: solve the weights of a given basis, or grow one."""

from distspace.fitting.api import fit
from distspace.fitting.stochastic import ProjectedGradient

__all__ = ["ProjectedGradient", "fit"]
