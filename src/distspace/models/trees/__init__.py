"""Boosted trees whose thresholds have distributions."""

from distspace.models.trees.model import Trees

__all__ = ["Trees"]
