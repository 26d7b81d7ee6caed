"""Convex losses of `Ψα`, minimised over the simplex and certified by a duality gap."""

from distspace.solver.api import Solution, solve, solve_quietly
from distspace.solver.driver import ConvergenceWarning, Status
from distspace.solver.likelihoods import LikelihoodError
from distspace.solver.projection import project_simplex

__all__ = [
    "ConvergenceWarning",
    "LikelihoodError",
    "Solution",
    "Status",
    "project_simplex",
    "solve",
    "solve_quietly",
]
