"""Refits of a mixture to data with fresh noise, and the error bars that they give."""

import operator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from distspace.basis import Axes, Basis
from distspace.mixture import Mixture
from distspace.models.bounded.components import BasisComponents, mixture_density
from distspace.models.bounded.smoothing import Smoother
from distspace.models.rows import Rows
from distspace.models.scaling import ScaledRows, ScaledWeighed
from distspace.models.weighing import weigh
from distspace.support.arrays import Array, require_array, unmasked
from distspace.support.stored import stored
from distspace.support.threads import serial_blas

SCANNED = 256
NEARBY = 1024  # components placed around grown ones, so that a refit can move them


@stored("bootstrap")
@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap:
    """Refits of a mixture, as `Mixture.bootstrap` returns them. `distspace.plot` draws its band.

    It is a sequence of `Mixture`, so any other figure can be computed from each.

    Attributes
    ----------
    mixture : Mixture
        The fit to the data as they are.
    components : BasisComponents
        Those that the refits share.
    weights : ndarray of shape (refits, n)
        Each refit's, summing to one.
    totals : ndarray of shape (refits,)
        Each refit's `total`.
    baselines : ndarray of shape (refits,) or (refits, k)
        Each refit's `baseline`.

    Examples
    --------
    >>> decay = ds.FunctionModel(lambda w, X: np.exp(-X / w.T), {"T2": (1, 1000, "log")})
    >>> t = np.geomspace(0.5, 3000, 200)
    >>> y = np.random.default_rng(0).normal(3 * np.exp(-t / 10) + 7 * np.exp(-t / 200), 0.01)
    >>> refits = ds.fit(decay, t, y, total="free", smooth=True).bootstrap(50, random_state=0)
    >>> np.round(refits.weight_interval(1, 50), 1)
    array([0.3, 0.3])
    """

    mixture: Mixture
    components: BasisComponents
    weights: Array
    totals: Array
    baselines: Array

    def __post_init__(self) -> None:
        require_array("totals", self.totals, np.float64, (None,))
        require_array("weights", self.weights, np.float64, (len(self), len(self.components)))
        shape = (len(self), *np.shape(self.mixture.baseline))
        require_array("baselines", self.baselines, np.float64, shape)

    @classmethod
    def of(cls, mixture: Mixture, count: int, rng: np.random.Generator) -> Self:
        """`Mixture.bootstrap`."""
        components, rows = mixture.components, mixture.rows
        if not isinstance(components, BasisComponents):
            raise TypeError("bootstrap needs a mixture over one Basis, fitted without folds")
        if rows is None:
            raise ValueError(
                "this mixture holds no training rows; call bootstrap on the result of fit, and "
                "save what it returns"
            )
        scaled = ScaledRows.of(rows)
        with serial_blas():
            if mixture.smooth:
                smoother = Smoother(components, scaled, mixture.smooth)
                weights, totals, baselines = smoother.refit(count, rng)
            else:
                if mixture.estimated_gap is not None or mixture.compression_error is not None:
                    components = _with_neighbours(components, rng)
                weights, totals, baselines = _reweigh(mixture, components, rows, count, rng)
        used = np.flatnonzero(weights.any(axis=0))
        baselines = np.array([scaled.reported(own) for own in baselines])
        return cls(mixture, components.take(used), weights[:, used], totals, baselines)

    def __len__(self) -> int:
        return len(self.totals)

    def __getitem__(self, index: int) -> Mixture:
        index = operator.index(index)  # a slice is no refit
        total, baseline = float(self.totals[index]), self.baselines[index]
        own: dict[str, Any] = {"total": total, "baseline": baseline, "inputs": self.mixture.inputs}
        return Mixture(self.components, self.weights[index], **own)

    def __repr__(self) -> str:
        return f"<Bootstrap of {len(self)} refits of {self.mixture!r}>"

    def band(self, w: ArrayLike, axes: Axes = None, level: float = 0.9) -> tuple[Array, Array]:
        """An interval for the density at each of the points `w`, one at a time.

        Parameters
        ----------
        w, axes
            As for `Mixture.density`.
        level : float, default 0.9

        Returns
        -------
        low, high : ndarray of shape (k,)
        """
        points, chosen = self.components.checked_points(unmasked(w, np.float64), axes)
        densities = mixture_density(self.components.basis, self.weights.T, points, chosen)
        low, high = np.quantile(densities, find_tails(level), axis=1, method="weibull")
        return low, high

    def weight_interval(
        self, low: ArrayLike, high: ArrayLike, axes: Axes = None, level: float = 0.9
    ) -> tuple[float, float]:
        """An interval for the weight within a range, such as the share of one peak.

        It is the fit's own weight, give or take the distance within which `level` of the refits
        lie.

        Parameters
        ----------
        low, high, axes
            As for `Mixture.weight_within`.
        level : float, default 0.9

        Returns
        -------
        tuple of two floats
        """
        _require_level(level)
        # Weights that cannot be negative are biased, and percentiles would add that bias again.
        centre = self.mixture.weight_within(low, high, axes)
        errors = np.abs(self.weights @ self.components.mass_within(low, high, axes) - centre)
        reach = float(np.quantile(errors, level, method="weibull"))
        return max(centre - reach, 0.0), min(centre + reach, 1.0)


def find_tails(level: float) -> Array:
    """The two quantiles of an equal-tailed interval."""
    _require_level(level)
    return np.array([(1 - level) / 2, (1 + level) / 2])


def _require_level(level: float) -> None:
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, not {level}")


def _with_neighbours(components: BasisComponents, rng: np.random.Generator) -> BasisComponents:
    """`components`, then copies of them at distances of every size, then a scan of the bounds."""
    basis: Basis = components.basis
    copies = basis.take(np.arange(min(NEARBY, 64 * basis.centres.size)) % len(basis))
    distances = 10 ** rng.uniform(-3.5, -1, (len(copies), 1)) * basis.space.span
    places = copies.places + distances * rng.standard_normal(copies.places.shape)
    moved = replace(copies, centres=basis.space.to_values(places))
    return replace(components, basis=basis | moved).with_scan(SCANNED)


def _reweigh(
    mixture: Mixture, components: BasisComponents, rows: Rows, count: int, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """The weights, total and baseline of each refit, which starts from the mixture's weights."""
    columns, scaled = components.columns(rows.X), ScaledRows.of(rows)
    start = np.pad(mixture.weights, (0, len(components) - len(mixture)))
    residuals = rows.y - mixture.fitted_values if rows.loss.needs_targets else rows.y
    fitted = int(np.count_nonzero(start)) * (1 + (components is not mixture.components))
    refits = []
    for _ in range(count):
        if rows.loss.quadratic and rows.loss.of_residual:
            other = replace(rows, y=rows.y + scaled.draw_noise(residuals, fitted, rng))
        else:  # the Bayesian bootstrap, which suits any loss
            other = replace(rows, weights=rows.weights * rng.exponential(size=len(rows)))
        best = weigh(components, other, columns, start)
        own = (best.total, best.baseline) if isinstance(best, ScaledWeighed) else (1.0, np.zeros(0))
        refits.append((best.weights, *own))
    weights, totals, baselines = map(np.array, zip(*refits, strict=True))
    return weights, totals, baselines
