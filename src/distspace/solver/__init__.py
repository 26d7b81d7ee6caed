"""Convex losses of `Ψα`, minimised over the simplex and certified by a duality gap.

The names are imported on first use, since `project_simplex` needs only NumPy.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
