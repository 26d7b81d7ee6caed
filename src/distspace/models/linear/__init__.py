"""Ridge fits."""

from distspace.models.linear.model import Linear

__all__ = ["Linear"]
