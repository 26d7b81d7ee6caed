"""Any PyTorch module in distribution space. Importing this package imports PyTorch."""

from distspace.models.pytorch.model import TorchModel

__all__ = ["TorchModel"]
