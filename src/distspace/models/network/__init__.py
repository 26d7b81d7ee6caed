"""Small fully connected networks."""

from distspace.models.network.model import Network

__all__ = ["Network"]
