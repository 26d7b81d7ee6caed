"""Smooth distributions over one or two parameters, as weights on a fine grid of hats.

The distribution is a sum of Gaussian peaks, of every width and at every place, with strengths
`v ≥ 0`. Where `χ²` is the squared error in units of the noise, and `h_j` is a peak's height:

1. Minimise `Σ h_j·v_j` subject to `χ² ≤ least χ² + allowance`. This is convex, and it keeps a few
   peaks, each as wide as the data allow.
2. Those widths are upper limits. So narrow the peaks by a range of factors, solve their strengths
   again for each, and average the results by their likelihoods `exp(−χ²/2)`.

A refit is to the fitted curve with fresh noise. It also multiplies each `h_j` by a random factor,
mostly below one: noise alone would show how this one choice of peaks varies, and not how many
other choices fit the data as well.
"""

from dataclasses import replace
from functools import cache, cached_property, reduce

import numpy as np
from scipy.optimize import nnls

from distspace.models.bounded.components import BasisComponents
from distspace.models.scaling import ScaledRows, ScaledWeighed, require_total
from distspace.solver.nonnegative import find_span, solve_nonnegative
from distspace.support.arrays import Array
from distspace.support.roots import root_near

# In χ². The closest fit owes more to the noise the more spikes it has, so each adds to it.
ALLOWANCE, ALLOWANCE_A_SPIKE = 4.0, {1: 0.3, 2: 0.8}  # by the number of parameters
NARROWING = np.linspace(0.05, 1.1, 8)
# The logarithm of a refit's factor on `h_j`: its spread, and the most that all fall together.
PRICE_SPREAD, PRICE_FALL = 0.4, 2.0
SMALL_GAIN = 1.0  # in χ², of the penalised fit; a refit is far less certain than that
WIDEST = 0.3  # of an axis
NARROWEST = 0.75  # of the grid's spacing
LEAST_NOISE = 1e-6  # of the signal
MOST_CACHED = 800  # hats along an axis; the peaks on so many take 25 MB
HEAVY = 100.0  # the weight of the equation that holds a total, over that of the data


class Peaks:
    """Gaussians along one axis of `count` hats. The axis runs from 0 to 1."""

    def __init__(self, count: int, widths: Array, step: float) -> None:
        """At each of the `widths`, the centres are `step` widths apart, or as close as the hats."""
        self.places = np.linspace(0, 1, count)
        self.shares = np.r_[0.5, np.ones(count - 2), 0.5]  # a hat at either end is half a hat
        sizes = np.minimum(np.ceil(1 / (step * widths)) + 1, count).astype(np.intp)
        self.centres = np.concatenate([np.linspace(0, 1, size) for size in sizes])
        self.widths = widths.repeat(sizes)
        self.masses = self.spread(np.arange(len(self.widths)), np.ones(1))[0]
        self.heights = (self.masses / self.shares).max(axis=1) * count

    def spread(self, chosen: Array, factors: Array) -> Array:
        """The weights on the hats, (factors, chosen, hats), of peaks narrowed by each factor."""
        squares = ((self.places - self.centres[chosen, None]) / self.widths[chosen, None]) ** 2
        squares -= squares.min(axis=1, keepdims=True)
        masses = np.exp(np.maximum(squares * (-0.5 / factors**2)[:, None, None], -60)) * self.shares
        return np.asarray(masses / masses.sum(axis=2, keepdims=True))


class Smoother:
    """The problem on a grid of hats, reduced to the few dimensions that their columns span."""

    def __init__(
        self,
        grid: BasisComponents,
        rows: ScaledRows,
        smooth: bool | tuple[float, ...],
        columns: Array | None = None,
    ) -> None:
        self.grid, self.rows = grid, rows
        self.columns = grid.columns(rows.X) if columns is None else columns
        self.factors = NARROWING if smooth is True else np.ones(1)
        self.axes = _make_peaks(grid, smooth)
        self.shares, apart = rows.regress(self.columns)
        flat = rows.flatten(apart)
        self.span = find_span(flat)
        hats = self.span.T @ flat
        # The hats' columns have at most unit length, and the strengths make up for it.
        self.size = float(np.linalg.norm(hats, axis=0).max()) or 1.0
        self.hats = hats / self.size
        if rows.total is not None:
            self.hats = np.vstack([self.hats, np.full(len(grid), HEAVY)])

        level, y = rows.regress(rows.y[:, None])
        self.level, self.y = level[:, 0], rows.flatten(y)[:, 0]
        self.target = self._project(self.y)
        self.closest = solve_nonnegative(self.hats, self.target, _spread_out(len(grid)))
        self.spikes = int(np.count_nonzero(self.closest))
        self.variance = self._find_variance(flat @ self.closest / self.size - self.y)

        peaks = self.hats.reshape(-1, *(len(axis.places) for axis in self.axes))
        for axis in self.axes:
            peaks = np.tensordot(peaks, axis.masses, axes=(1, 1))
        self.heights = reduce(np.multiply.outer, (axis.heights for axis in self.axes)).ravel()
        # The last row holds the penalty, `(strength·Σ h_j·v_j)²`, which has the same minimisers.
        self.system = np.vstack([peaks.reshape(len(self.hats), -1), self.heights])
        self.used = _spread_out(len(self.heights))
        least = self._squares(self.hats, self.closest)
        if smooth is not True:  # no other width is on offer
            least = self._penalised_squares(0.0)
        self._choose_strength(least, ALLOWANCE + ALLOWANCE_A_SPIKE[len(self.axes)] * self.spikes)

    def _project(self, y: Array) -> Array:
        target = y @ self.span
        total = self.rows.total
        return target if total is None else np.append(target, HEAVY * total * self.size)

    def _find_variance(self, residuals: Array) -> float:
        """Of the noise in each entry of the flattened `y`."""
        rows = self.rows
        left = max(rows.y.size - self.spikes - rows.terms.shape[1], 1)
        variance = float(residuals @ residuals) / left
        # A noise level that the residuals plainly contradict would leave no room for smoothing.
        if rows.noise_known and variance * rows.weights.sum() < 1 + 3 * np.sqrt(2 / left):
            variance = 1 / rows.weights.sum()
        return max(variance, LEAST_NOISE**2 * float(self.y @ self.y) / len(self.y)) or 1.0

    def _squares(self, columns: Array, strengths: Array) -> float:
        return float(np.sum((columns @ strengths - self.target) ** 2)) / self.variance

    def _penalised_squares(self, strength: float) -> float:
        self.system[-1] = strength * self.heights
        strengths = solve_nonnegative(self.system, np.append(self.target, 0), self.used)
        if strengths.any():
            self.used = np.flatnonzero(strengths)
        return self._squares(self.system[:-1, self.used], strengths[self.used])

    def _choose_strength(self, least: float, allowance: float) -> None:
        """Leave `system` with the penalty that uses up the allowance, and `used` with its peaks."""
        unit = np.sqrt(self.variance) / (np.linalg.norm(self.y @ self.span) or 1)
        seen: dict[float, float] = {}

        def excess(power: float) -> float:
            if power not in seen:
                rise = self._penalised_squares(unit * np.exp(power)) - least
                seen[power] = np.log(max(rise / allowance, 1e-2))
            return seen[power]

        power = root_near(excess, 1.0, 1.5, -12, 12, 0.05)
        self._penalised_squares(unit * np.exp(power))

    def _narrow(self, used: Array, target: Array, factors: Array) -> tuple[Array, Array]:
        """For each factor, the hats' strengths, (factors, hats), and its probability."""
        own = np.unravel_index(used, [len(axis.widths) for axis in self.axes])
        masses, *others = map(Peaks.spread, self.axes, own, [factors] * len(own))
        for other in others:
            masses = (masses[..., None] * other[:, :, None]).reshape(*masses.shape[:2], -1)
        fits = [nnls(block.T, target, maxiter=100 * len(used)) for block in masses @ self.hats.T]
        strengths, misses = map(np.array, zip(*fits, strict=True))
        odds = np.exp((misses.min() ** 2 - misses**2) / (2 * self.variance))
        return (strengths[:, None] @ masses)[:, 0] / self.size, odds / odds.sum()

    def _settle(self, strengths: Array, level: Array) -> tuple[Array, float, Array]:
        """The weights, the total and the baseline, for targets whose own baseline is `level`."""
        weights = strengths / require_total(strengths.sum())
        total = self.rows.total or float(strengths.sum())
        return weights, total, level - total * self.shares @ weights

    @property
    def too_coarse(self) -> bool:
        """Whether the data ask for peaks as narrow as the grid can show."""
        own = np.unravel_index(self.used, [len(axis.widths) for axis in self.axes])
        pairs = zip(self.axes, own, strict=True)
        return any((axis.widths[at] * len(axis.places) < 1).any() for axis, at in pairs)

    @cached_property
    def fitted(self) -> ScaledWeighed:
        """The smooth distribution. Its gap is to the closest fit on the grid."""

        def weigh(strengths: Array) -> ScaledWeighed:
            weights, total, level = self._settle(strengths, self.level)
            return ScaledWeighed(self.grid, self.rows, self.columns, weights, 0, 0, total, level)

        strengths, odds = self._narrow(self.used, self.target, self.factors)
        smooth, closest = weigh(odds @ strengths), weigh(self.closest / self.size)
        loss, least = (self.rows.objective(fit.prediction) for fit in (smooth, closest))
        least -= closest.gap_to(closest.gradient(self.columns).min())
        return replace(smooth, loss=loss, gap=min(max(loss - least, 0.0), loss))

    def refit(self, count: int, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """Weights, totals and baselines under fresh noise. Each draws one factor by its odds."""
        rows, system, refits = self.rows, self.system.copy(), []
        residuals, gain = rows.y - self.fitted.prediction, SMALL_GAIN * self.variance
        for turn in range(count):
            y = self.fitted.prediction + rows.draw_noise(residuals, len(self.used), rng)
            level, apart = rows.regress(y[:, None])
            target = self._project(rows.flatten(apart)[:, 0])
            prices = rng.lognormal(-PRICE_FALL * rng.random(), PRICE_SPREAD, len(self.heights))
            system[-1] = self.system[-1] * prices
            used = np.flatnonzero(solve_nonnegative(system, np.append(target, 0), self.used, gain))
            factors = self.factors[turn % 2 % len(self.factors) :: 2]  # the halves take turns
            strengths, odds = self._narrow(used if len(used) else self.used, target, factors)
            drawn = strengths[np.searchsorted(np.cumsum(odds[:-1]), rng.random())]
            refits.append(self._settle(drawn, level[:, 0]))
        weights, totals, baselines = map(np.array, zip(*refits, strict=True))
        return weights, totals, baselines


def _make_peaks(grid: BasisComponents, smooth: bool | tuple[float, ...]) -> list[Peaks]:
    counts = [len(np.unique(along)) for along in grid.basis.centres.T]
    if isinstance(smooth, tuple):
        widths = np.array(smooth) / grid.space.span
        return [Peaks(count, widths[[axis]], 0.1) for axis, count in enumerate(counts)]
    make = _make_ladder if max(counts) > MOST_CACHED else _cached_ladder
    return [make(count, len(counts)) for count in counts]


def _make_ladder(count: int, axes: int) -> Peaks:
    """Peaks of every width. Over two axes every pair of them is a column, so each gets fewer."""
    ratio, step = (np.sqrt(2), 0.5) if axes == 1 else (2.0, 0.7)
    powers = np.arange(np.log(NARROWEST / count), np.log(WIDEST), np.log(ratio))
    return Peaks(count, np.exp(powers), step)


_cached_ladder = cache(_make_ladder)


def _spread_out(count: int) -> Array:
    return np.arange(0, count, -(-count // 24))
