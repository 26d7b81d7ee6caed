"""Radial bumps under a learned metric."""

from distspace.models.radial.model import Radial

__all__ = ["Radial"]
