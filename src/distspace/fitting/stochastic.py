"""Algorithm 1 of the paper: projected gradient descent with Monte Carlo gradients."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from distspace.fitting.context import REASONS, Context
from distspace.fitting.data import Data
from distspace.mixture import Mixture
from distspace.models.components import Components
from distspace.models.rows import Rows
from distspace.solver import project_simplex
from distspace.solver.inputs import checked_weights
from distspace.support.arrays import Array, require_count

STEPS = 2000
LEVEL_ODDS = 2**-1.5  # level ℓ costs 2^ℓ and has variance 4^−ℓ: both sums then converge


@dataclass(frozen=True)
class ProjectedGradient:
    """The settings of the paper's Algorithm 1, for `fit(method=...)`. The step size is automatic.

    Parameters
    ----------
    batch_size : int or None, default 256
        Rows in each step; None for all of them.
    draws : int, default 1
        Draws from each component behind each of a step's two independent estimates.

    Examples
    --------
    >>> decay = ds.FunctionModel(lambda w, X: np.exp(-X * w.T), bounds=[(0.1, 5)])
    >>> t = np.linspace(0, 4, 50)
    >>> basis, method = ds.Basis.at(decay.bounds, [1, 4]), ds.ProjectedGradient(batch_size=16)
    >>> ds.fit(decay, t, np.exp(-t), basis=basis, method=method, random_state=0).weights.round(2)
    array([1., 0.])
    """

    batch_size: int | None = 256
    draws: int = 1

    def __post_init__(self) -> None:
        require_count("draws", self.draws)
        if self.batch_size is not None:
            require_count("batch_size", self.batch_size)

    def gradient(
        self, components: Components, weights: Array, rows: Rows, rng: np.random.Generator
    ) -> tuple[Array, float]:
        """An unbiased estimate of `Ψᵀ J'(Ψα)`, and a rough one of the loss."""
        if self.batch_size is not None and self.batch_size < len(rows):
            batch = rows.take(np.sort(rng.choice(len(rows), self.batch_size, replace=False)))
            # Against the batch's own total, unequal row weights would bias the estimate.
            inflation = batch.weights.mean() / rows.weights.mean()
        else:
            batch, inflation = rows, 1.0

        def mean_of(use: Callable[[Array], Array], indices: Array, repeats: int = 1) -> Array:
            """The mean of `use` over draws of the columns at `indices`, as the last axis."""
            count = repeats * self.draws
            draws = (components.sample(indices, rng) for _ in range(count))
            values = (np.moveaxis(components.evaluate(w, batch.X), 1, -1) for w in draws)
            return np.asarray(sum(map(use, values)) / count)

        def prediction(repeats: int) -> Array:
            used = np.flatnonzero(weights)
            return mean_of(lambda columns: columns @ weights[used], used, repeats)

        estimate = prediction(1)
        slope = batch.slope(estimate)
        if not rows.loss.quadratic:
            # J' of a noisy prediction is biased. One randomly chosen term of the telescoping sum
            # over 1, 2, 4, ... draws removes the bias (Blanchet and Glynn).
            level = int(rng.geometric(1 - LEVEL_ODDS)) - 1
            left, right = prediction(2**level), prediction(2**level)
            term = batch.slope((left + right) / 2) - (batch.slope(left) + batch.slope(right)) / 2
            slope += term / ((1 - LEVEL_ODDS) * LEVEL_ODDS**level)
        gradient = mean_of(partial(np.tensordot, slope, axes=slope.ndim), np.arange(len(weights)))
        return inflation * gradient, batch.objective(estimate)


@dataclass(frozen=True, eq=False)
class _Descent:
    weights: Array
    gradient: Array
    loss: float
    average: Array
    steps: int = 0
    squares: float = 0.0  # of the gradients so far
    converged = False  # a noisy gradient certifies nothing

    @property
    def record(self) -> tuple[float, int, None]:
        gap = float(self.gradient @ self.weights - self.gradient.min())
        return gap, int(np.count_nonzero(self.weights)), None


def fit_stochastic(
    components: Components, data: Data, init: Any, method: ProjectedGradient, context: Context
) -> Mixture:
    """Run to the step or time limit, then measure the loss and the gap on the full columns.

    The step is `D/√(Σ‖g‖²)`, with `D = √2` the simplex's diameter (AdaGrad). The iterates are
    averaged, late ones counting most. The expected excess loss falls as `steps^−1/2`.
    """
    count, pools = len(components), data.pools(method.batch_size)
    start = (
        np.full(count, 1 / count) if init is None else checked_weights("init", init, count, None)
    )

    def estimate(weights: Array) -> tuple[Array, float]:
        with np.errstate(divide="ignore", invalid="ignore"):
            gradient, loss = method.gradient(components, weights, next(pools), context.rng)
        if not np.isfinite(gradient).all():
            raise FloatingPointError(
                "Algorithm 1 met a gradient that is not finite, as the log score does where a row "
                "is left without likelihood; use the default method"
            )
        return gradient, loss

    def step(state: _Descent) -> _Descent:
        direction = state.gradient - state.gradient.mean()  # the projection ignores a constant
        squares = state.squares + float(direction @ direction)
        weights = project_simplex(state.weights - np.sqrt(2 / (squares or 1)) * direction)
        average = state.average + 4 / (state.steps + 4) * (weights - state.average)
        return _Descent(weights, *estimate(weights), average, state.steps + 1, squares)

    last, status = context.run(_Descent(start, *estimate(start), start), step, STEPS)
    final = data.solve(components.columns, last.average, max_steps=0)
    reason, history = REASONS[status], context.history
    result = Mixture(
        components, final.weights, final.loss, final.gap, stopped=reason, history=history
    )
    return result.measured_on(data.rows)
