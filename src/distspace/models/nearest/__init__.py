"""Nearest neighbours under a learned metric."""

from distspace.models.nearest.model import Nearest

__all__ = ["Nearest"]
