"""Measured curves: their total, baseline and noise, and the signs of a fit that misleads."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from distspace.fitting.data import Data
from distspace.losses import Loss
from distspace.mixture import Mixture
from distspace.models.base import Model
from distspace.models.bounded import BasisComponents
from distspace.models.rows import Rows
from distspace.models.scaling import ScaledRows, checked_terms
from distspace.models.weighing import weigh
from distspace.support.arrays import Array, checked_sample_weight, unmasked
from distspace.support.partitions import compute_together

CHECKED_ROWS = 2000
CLEAR = 25.0  # a fall in χ² of five standard errors is no chance
MATERIAL = 0.25  # a smaller share of the loss is not worth a warning, however many the rows


@dataclass(frozen=True)
class Curve:
    """The arguments of `fit` that say how `y` was measured."""

    total: float | str | None = None
    baseline: Any = False
    noise: Any = None
    smooth: Any = False

    def __post_init__(self) -> None:
        total: Any = self.total
        number = (
            isinstance(total, Real) and not isinstance(total, bool) and 0 < float(total) < np.inf
        )
        if not (total is None or number or (isinstance(total, str) and total == "free")):
            raise ValueError(f"total must be 'free' or a positive number, not {total!r}")

    @property
    def given(self) -> list[str]:
        unset = (None, False, np.False_)
        return [name for name, own in vars(self).items() if all(own is not no for no in unset)]

    def prepare(self, model: Model, parts: list[Any], loss: Loss, device: Any) -> Data:
        """The data of `parts`, which are `X`, `y` and the rows' weights."""
        if not loss.needs_targets or loss.takes_labels:
            raise ValueError(f"{self.given[0]} is for measured values, not the {loss.name} loss")
        X, y, weights, baseline, noise = compute_together(*parts, self.baseline, self.noise)
        if known := "noise" in self.given:
            if weights is not None:
                raise ValueError("noise sets the rows' weights; give it or sample_weight, not both")
            weights = _checked_noise(noise, len(X)) ** -2
        model, rows = model.prepare(X, y, weights, loss, device)
        shape = (len(X), *rows.y.shape[1:])
        if offset := baseline is None or isinstance(baseline, bool | np.bool_):
            terms = np.ones((len(X), int(bool(baseline)), *shape[1:]))
        else:
            terms = checked_terms(baseline, shape)
        terms = terms[checked_sample_weight(weights, len(X)) > 0]
        total = None if self.total == "free" else float(self.total or 1)
        return Data(
            model, ScaledRows(rows.X, rows.y, rows.weights, loss, total, terms, offset, known)
        )


def _checked_noise(noise: Any, count: int) -> Array:
    if isinstance(noise, bool | np.bool_):
        raise ValueError(f"noise is the standard deviation of y, not {noise}; if unknown, omit it")
    levels = unmasked(noise, np.float64)
    if levels.shape not in {(), (count,)}:
        raise ValueError(f"noise has shape {levels.shape}; expected one number, or ({count},)")
    if not ((levels > 0) & (levels < np.inf)).all():
        raise ValueError("noise must be positive and finite: it is the standard deviation of y")
    return np.broadcast_to(levels, count)


def find_faults(mixture: Mixture, curve: Curve) -> list[str]:
    """What the user should hear about a fit of a function of bounded parameters."""
    rows = mixture.rows
    if rows is None or not rows.loss.of_residual:
        return []
    if not isinstance(mixture.components, BasisComponents):
        return []
    scaled = ScaledRows.of(rows)
    if curve.total is None and (fault := _out_of_reach(mixture, scaled)):
        return [fault]
    faults = [_above_noise(mixture, scaled)]
    if scaled.total is None and not mixture.smooth:
        faults.append(_unseen_weight(mixture.pruned(), scaled))
    return [fault for fault in faults if fault]


def _out_of_reach(mixture: Mixture, rows: ScaledRows) -> str | None:
    """Whether a free total would fit clearly better than the best with a total of one."""
    assert isinstance(mixture.components, BasisComponents)
    rows = rows.take(np.arange(0, len(rows), -(-len(rows) // CHECKED_ROWS)))
    fitted = mixture.predict(rows.X, baseline=rows.given_terms)
    loss = rows.objective(fitted)
    least = loss - max(mixture.gap or 0, mixture.estimated_gap or 0)
    if least <= 1e-8 * rows.objective(np.broadcast_to(rows.y.mean(axis=0), rows.y.shape)):
        return None
    # As a rule the slope along the fit itself is flat, and then nothing more need be computed.
    rise, bend = np.vdot(rows.slope(fitted), fitted), rows.whitened(fitted, fitted[:, None])
    if rise**2 * rows.y.size <= 2 * np.vdot(bend, bend) * loss:
        return None
    components = mixture.components
    if mixture.estimated_gap is not None:  # it was grown, so any other component would do
        components = components.with_scan(128)
    try:
        free = weigh(components, replace(rows, total=None), components.columns(rows.X), None)
    except ValueError:  # no positive total helps
        return None
    used = int(np.count_nonzero(free.weights))
    by_chance = (CLEAR + 3 * used) / max(rows.y.size - used, 1)
    if least <= (1 + max(by_chance, MATERIAL)) * free.loss:
        return None
    return (
        f"no mixture whose weights add up to one reaches these data: the loss is {loss:.3g}, and "
        f'would be {free.loss:.3g} with total="free". Give that, with baseline=True if the curve '
        "has an offset too; or total=1 if the total is known"
    )


def _above_noise(mixture: Mixture, rows: ScaledRows) -> str | None:
    if not (rows.noise_known and rows.loss.quadratic):
        return None
    ratio = np.sqrt(_squares(mixture, rows) / rows.y.size)
    if ratio < 1.2 + 3 / np.sqrt(rows.y.size):
        return None
    return (
        f"the residuals are {ratio:.2g} times the noise that was given; check it, the function and "
        'the bounds, and whether the curve needs total="free" or a baseline'
    )


def _unseen_weight(mixture: Mixture, rows: ScaledRows) -> str | None:
    """A free total lets a component that the rows barely show fit their noise, at a huge weight."""
    assert isinstance(mixture.components, BasisComponents)
    shown = rows.norms(rows.regress(mixture.components.columns(rows.X))[1])
    variance = _squares(mixture, rows) / rows.weights.sum() / rows.y.size
    unseen = mixture.weights * ((mixture.total * mixture.weights * shown) ** 2 < CLEAR * variance)
    if unseen.sum() < 0.1:
        return None
    place = mixture.components.basis.centres[unseen.argmax()]
    return (
        f"{unseen.sum():.0%} of the weight lies where the data barely show it, as at w = "
        f"{place.tolist()}, so the total and the weights fit noise; narrow the bounds, or give "
        "smooth=True"
    )


def _squares(mixture: Mixture, rows: Rows) -> float:
    return float(np.sum(rows.weights @ (rows.y - mixture.fitted_values) ** 2))
