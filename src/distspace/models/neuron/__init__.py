"""A ReLU neuron, with its closed form and its own search."""

from distspace.models.neuron.model import Neuron

__all__ = ["Neuron"]
