"""Any function of bounded parameters: columns by quadrature, and a search without gradients."""

from distspace.models.bounded.components import BasisComponents
from distspace.models.bounded.function import FunctionModel
from distspace.models.bounded.model import BoundedModel

__all__ = ["BasisComponents", "BoundedModel", "FunctionModel"]
