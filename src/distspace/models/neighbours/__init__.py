"""A distribution of the target for each row: the histogram of its neighbours in random trees."""

from distspace.models.neighbours.model import Neighbours

__all__ = ["Neighbours"]
