"""The distributions `φ_i` over a box of parameters, and how to draw from and integrate them."""

from distspace.basis.basis import Basis, ProductBasis, checked_bounds
from distspace.basis.envelopes import ENVELOPES, Envelope

__all__ = ["ENVELOPES", "Basis", "Envelope", "ProductBasis", "checked_bounds"]
