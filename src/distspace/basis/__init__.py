"""The distributions `φ_i` over a box of parameters, and how to draw from and integrate them."""

from distspace.basis.basis import Basis, ProductBasis
from distspace.basis.envelopes import ENVELOPES, Envelope
from distspace.basis.space import Axes, Bounds, Space, as_space

__all__ = ["ENVELOPES", "Axes", "Basis", "Bounds", "Envelope", "ProductBasis", "Space", "as_space"]
