"""An exact kernel machine, for small tables."""

from distspace.models.kernel.model import Kernel

__all__ = ["Kernel"]
