from . import losses as losses
from .losses import Loss as Loss
from .mixture import Mixture as Mixture
