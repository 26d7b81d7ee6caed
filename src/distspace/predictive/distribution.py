"""What a user asks of each row's distribution."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from distspace.predictive import figures
from distspace.predictive.calibration import check_coverage, check_level
from distspace.predictive.marginal import Marginal
from distspace.support.arrays import Array, Seed, blocks, require_count, unmasked

# Integrals over the levels are sums over 400 stretches, which are shorter in the tails.
_EDGES = np.r_[0, expit(np.sinh(np.linspace(-3.3, 3.3, 399))), 1]
_LEVELS, _SHARES = (_EDGES[1:] + _EDGES[:-1]) / 2, np.diff(_EDGES)


class PredictiveDistribution:
    """A distribution of the target for each of N rows, as `predict_distribution` returns it.

    Results have the shape of `predict`: (N,), or (N, outputs), where each output is taken on its
    own. Arguments broadcast against that shape, as SciPy's do, so `ppf([[0.1], [0.9]])` is (2, N).
    Index it to pick rows.

    Parameters
    ----------
    marginals : sequence
        The fitted distribution of each output.
    outputs : tuple of int
        The shape of one row's target.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(1, 5, (2000, 1))
    >>> reg = ds.DistributionRegressor("fast").fit(X, X[:, 0] * rng.normal(size=2000))
    >>> d = reg.predict_distribution([[1.5], [4.5]])
    >>> d.ppf([[0.1], [0.5], [0.9]]).shape, bool(d.std()[1] > 2 * d.std()[0])
    ((3, 2), True)
    """

    def __init__(self, marginals: Sequence[Marginal], outputs: tuple[int, ...]) -> None:
        self._marginals, self._outputs = marginals, outputs

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self._outputs

    def __len__(self) -> int:
        return len(self._marginals[0].centre)

    def __getitem__(self, rows: Any) -> "PredictiveDistribution":
        chosen = np.atleast_1d(np.arange(len(self))[rows])
        if not len(chosen):
            raise IndexError("that picks no row")
        return PredictiveDistribution([own.take(chosen) for own in self._marginals], self._outputs)

    def __repr__(self) -> str:
        return f"<PredictiveDistribution of shape {self.shape}>"

    def _apply(self, method: Callable[[Marginal, Array], Array], points: ArrayLike) -> Array:
        given = unmasked(points, np.float64)
        try:
            shape = np.broadcast_shapes(given.shape, self.shape)
        except ValueError:
            raise ValueError(
                f"shape {given.shape} does not broadcast against the rows' {self.shape}; for "
                "several values a row, put them along a first axis"
            ) from None
        # An axis of one row, or of one output, may hold many points. Such axes go first.
        grown = [k for k in range(-len(self.shape), 0) if shape[k] != self.shape[k]]
        moved = np.moveaxis(np.broadcast_to(given, shape), grown, range(len(grown)))
        stacked = moved.reshape(-1, len(self), len(self._marginals))
        results = [method(own, stacked[:, :, k].T).T for k, own in enumerate(self._marginals)]
        return np.moveaxis(np.stack(results, -1).reshape(moved.shape), range(len(grown)), grown)

    def _integrate(self, term: Callable[[Array, Array], Array], y: ArrayLike = 0.0) -> Array:
        """`∫ term(quantile, y) dτ`, for a `y` of the rows' shape."""

        def method(own: Marginal, y: Array) -> Array:
            parts = []
            for rows in blocks(len(self), len(_LEVELS) * y.shape[1]):
                quantiles = own.take(rows).quantiles(_LEVELS)
                parts.append((term(quantiles[:, None], y[rows, :, None]) * _SHARES).sum(axis=-1))
            return np.concatenate(parts)

        return self._apply(method, y)

    def mean(self) -> Array:
        """The mean. It is near `predict` under the squared loss, but is not the same estimate."""
        return self._integrate(lambda quantiles, _: quantiles)

    def var(self) -> Array:
        """The variance."""
        return self._integrate(lambda quantiles, mean: (quantiles - mean) ** 2, self.mean())

    def std(self) -> Array:
        """The standard deviation."""
        return np.asarray(np.sqrt(self.var()))

    def median(self) -> Array:
        """The quantile at one half."""
        return self.ppf(0.5)

    def cdf(self, y: ArrayLike) -> Array:
        """The probability that the target is at most `y`."""
        return self._apply(Marginal.cdf, y)

    def ppf(self, q: ArrayLike) -> Array:
        """The least value whose `cdf` is at least `q`, for `0 < q < 1`."""
        check_level("a quantile's level", unmasked(q, np.float64))
        return self._apply(Marginal.ppf, q)

    def logpdf(self, y: ArrayLike) -> Array:
        """The log density at `y`; the log probability, for whole numbers or a point mass."""
        return self._apply(Marginal.logpdf, y)

    def pdf(self, y: ArrayLike) -> Array:
        """The exponential of `logpdf`."""
        return np.asarray(np.exp(self.logpdf(y)))

    def crps(self, y: ArrayLike) -> Array:
        """The continuous ranked probability score of each row, for its true target `y`."""
        return self._integrate(lambda q, y: 2 * (y - q) * (_LEVELS - (y < q)), y)

    def interval(self, coverage: float = 0.9) -> Array:
        """Central bounds, along a new last axis.

        They are infinite, or the ends of the target's range, if too few rows were held out to
        vouch for `coverage`.
        """
        check_coverage(coverage)
        tail = (1 - coverage) / 2

        def method(own: Marginal, levels: Array) -> Array:
            if tail * (own.calibration.rows + 1) >= 1 - 1e-9:
                return own.ppf(levels)
            ends = np.where(np.abs(own.bounds) > 1e308, [-np.inf, np.inf], own.bounds)
            return np.broadcast_to(ends, levels.shape)

        levels = np.reshape([tail, 1 - tail], (2,) + (1,) * len(self.shape))
        return np.moveaxis(self._apply(method, levels), 0, -1)

    def sample(self, count: int | None = None, random_state: Seed = None) -> Array:
        """`count` draws for each row, along a new first axis; by default one, with no such axis."""
        if count is not None:
            require_count("the number of draws", count)
        shape = self.shape if count is None else (count, *self.shape)
        return self._apply(Marginal.ppf, np.random.default_rng(random_state).random(shape))

    def _to_draw(self, axes: Any, *columns: ArrayLike | None) -> tuple[Any, Marginal]:
        if len(self._marginals) > 1:
            raise ValueError("a plot shows one output; choose it with output(number)")
        if any(column is not None and np.shape(column) != (len(self),) for column in columns):
            raise ValueError(f"a plot needs one value for each of the {len(self)} rows")
        if axes is None:
            from matplotlib import pyplot

            axes = pyplot.subplots(layout="constrained")[1]
        return axes, self._marginals[0]

    def output(self, number: int) -> "PredictiveDistribution":
        """The distributions of one of several outputs."""
        return PredictiveDistribution([self._marginals[number]], ())

    def plot_density(self, row: int = 0, ax: Any = None) -> Any:
        """Draw one row's density, and return the Matplotlib axes."""
        ax, marginal = self[row]._to_draw(ax)
        figures.draw_density(ax, marginal)
        return ax

    def plot_fan(self, x: ArrayLike, y: ArrayLike | None = None, ax: Any = None) -> Any:
        """Draw the median and the 50% and 90% intervals over `x`, with any true `y`."""
        ax, marginal = self._to_draw(ax, x, y)
        figures.draw_fan(ax, marginal, np.asarray(x), None if y is None else np.asarray(y))
        return ax

    def plot_calibration(self, y: ArrayLike, ax: Any = None) -> Any:
        """Draw the share of the true `y` below each quantile, and return the Matplotlib axes."""
        ax, marginal = self._to_draw(ax, y)
        figures.draw_calibration(ax, marginal, unmasked(y, np.float64))
        return ax
