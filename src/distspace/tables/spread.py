"""The distribution of one output around a table model's prediction."""

from dataclasses import dataclass, field, replace

import numpy as np

from distspace.mixture import Mixture
from distspace.models.components import Union
from distspace.models.neighbours.components import Histograms, Located
from distspace.predictive.calibration import Calibration
from distspace.predictive.marginal import Marginal
from distspace.support.arrays import Array, require_array
from distspace.support.products import padded
from distspace.support.stored import stored


@stored("table/spread")
@dataclass(frozen=True, eq=False)
class Spread:
    """What turns one output's prediction into a distribution.

    Attributes
    ----------
    quantiles : ndarray
        Of the predictions, which the models here read as ranks.
    unit : float
        The scale is this, times the exponential of the mean of `log_scale` if there is one.
    inputs : ndarray
        The encoded columns that the neighbours are found by.
    blend : Mixture
        Of `Histograms`. Its `loss` and `gap` are those of the CRPS, out of fold, in `unit`s.
    exposures : ndarray or None
        Quantiles of the exposure, which is read as a rank too.
    blur : ndarray of shape (2,)
        Compression adds `blur[0] + blur[1]·scale²` to a row's variance.
    """

    quantiles: Array
    unit: float
    log_scale: Mixture | None
    inputs: Array
    blend: Mixture
    calibration: Calibration
    bounds: Array
    extremes: Array
    whole: bool
    exposures: Array | None = None
    blur: Array = field(default_factory=lambda: np.zeros(2))

    def __post_init__(self) -> None:
        require_array("quantiles", self.quantiles, np.float64, (None,))
        require_array("inputs", self.inputs, np.int32, (None,))
        for name in ("bounds", "extremes", "blur"):
            require_array(name, getattr(self, name), np.float64, (2,))
        if self.exposures is not None:
            require_array("exposures", self.exposures, np.float64, self.quantiles.shape)
        parts = getattr(self.blend.components, "parts", [None])
        if not all(isinstance(part, Histograms) for part in parts):
            raise ValueError("a spread needs a blend of histograms")
        sizes = {part.bins.relative: len(part.bins) for part in parts}
        if any(len(part.bins) != sizes[part.bins.relative] for part in parts):
            raise ValueError("a spread's histograms must share their bins")

    def locate(self, encoded: Array, prediction: Array, exposure: Array | None) -> Located:
        extended = extend(extend(encoded, exposure, self.exposures), prediction, self.quantiles)
        log_scale = np.zeros(len(prediction))
        if self.log_scale is not None:
            log_scale = self.log_scale.predict(padded(extended).T)[: len(prediction)]
        return locate(extended, self.inputs, prediction, self.unit, log_scale)

    def predict(
        self, encoded: Array, rates: Array, exposure: Array | None, stretch: Array, doubt: Array
    ) -> Marginal:
        """`doubt` is a variance of the `rates` that the held-out rows did not have.

        An exposure beyond those of the training rows is a multiple of the nearest.
        """
        seen, multiple = None, np.ones(len(rates))
        if exposure is not None and self.exposures is not None:
            seen = exposure.clip(*self.exposures[[0, -1]])
            rates, doubt, multiple = rates * seen, doubt * seen**2, exposure / seen
        X = self.locate(encoded, rates, seen)
        # The scale is a mean absolute error. A normal's variance is π/2 times its square.
        added = ((doubt + self.blur[0]) / X.scale**2 + self.blur[1]) / (np.pi / 2)
        return replace(self.marginal(X, np.sqrt(stretch**2 + added)), multiple=multiple)

    def marginal(self, X: Located, stretch: Array, blend: Mixture | None = None) -> Marginal:
        blend, sums = blend or self.blend, {}
        assert isinstance(blend.components, Union)
        for part, weights in blend.components.split(blend.weights):
            assert isinstance(part, Histograms)
            if part.bins.relative not in sums:
                blank = np.zeros((len(X.centre), len(part.bins)), np.float32)
                sums[part.bins.relative] = part.bins, blank
            part.add_to(sums[part.bins.relative][1], weights, X)
        shape = self.calibration, stretch, np.ones(len(stretch)), self.bounds, self.extremes
        return Marginal(X.centre, X.scale, list(sums.values()), *shape, self.whole)


def extend(encoded: Array, values: Array | None, quantiles: Array | None) -> Array:
    """The encoded columns, and any `values` as two more: their rank, and that about zero."""
    if values is None or quantiles is None:
        return encoded
    rank = np.interp(values, quantiles, np.linspace(0, 1, len(quantiles)))
    return np.vstack([encoded, rank, 3.5 * (rank - 0.5)], dtype=np.float32)


def locate(
    extended: Array, inputs: Array, prediction: Array, unit: float, log_scale: Array
) -> Located:
    features = np.vstack([extended[inputs], extended[-2], log_scale], dtype=np.float32)
    return Located(features, prediction, unit * np.exp(log_scale.clip(-12, 12)))
