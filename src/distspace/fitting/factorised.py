"""A product of mixtures, solved one block at a time. The whole problem is not convex."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distspace.basis import ProductBasis
from distspace.fitting.running import REASONS, Context
from distspace.mixture import Mixture
from distspace.models.base import Model, Rows, Weighed
from distspace.models.bounded.integrated import Parametric
from distspace.models.bounded.product import Product
from distspace.solver.inputs import checked_weights
from distspace.support.arrays import Array
from distspace.weighing import solve_on

SWEEPS = 100


@dataclass(frozen=True, eq=False)
class _Sweep:
    product: Product
    prediction: Array
    loss: float
    block_gap: float = np.nan  # the largest gap that a block had before its solve
    converged: bool = False

    @property
    def record(self) -> tuple[float, int, None]:
        return self.block_gap, sum(int(np.count_nonzero(f)) for f in self.product.factors), None


def factorised(
    model: Model, basis: ProductBasis, rows: Rows, init: Any, context: Context
) -> Mixture:
    """Sweep over the blocks until a sweep gains nothing.

    The prediction is linear in one untied block's weights, so that block's problem is convex. Tied
    weights enter once for each block, so their problem is linearised and the step is shortened
    until the loss falls.
    """
    if not isinstance(model, Parametric):
        raise ValueError(f"a {type(model).__name__} cannot use a product basis")
    sizes = [len(block) for block in basis.blocks][: 1 if basis.tied else None]
    if isinstance(init, Mixture) and isinstance(init.components, Product):
        init = init.components.factors
    elif init is None:  # equal weights are often a saddle point
        init = [context.rng.dirichlet(np.ones(size)) for size in sizes]
    if isinstance(init, Mixture) or len(init) != len(sizes):
        raise ValueError(f"init must hold {len(sizes)} sets of weights, or be a factorised mixture")
    factors = tuple(checked_weights("init", *pair, None) for pair in zip(init, sizes, strict=True))
    tol = context.tolerance(1e-4)

    def scored(product: Product) -> _Sweep:
        prediction = product.columns(rows.X)[:, 0]
        return _Sweep(product, prediction, rows.objective(prediction))

    def improved(state: _Sweep, factor: int) -> tuple[_Sweep, float]:
        weights = state.product.factors[factor]
        columns = state.product.derivative(factor, rows.X, context.rng)
        columns += (state.prediction - np.tensordot(columns, weights, axes=(1, 0)))[:, None]
        if not rows.loss.needs_targets:  # a linearised likelihood may dip below zero
            np.maximum(columns, 0, out=columns)
        gap = Weighed.at(state.product, rows, columns, weights).gap
        target = solve_on(rows, columns, tol=tol / 10).weights
        for share in (1, 0.5, 0.25, 0.1):
            trial = list(state.product.factors)
            trial[factor] = (1 - share) * weights + share * target
            if (moved := scored(replace(state.product, factors=tuple(trial)))).loss < state.loss:
                return moved, gap
        return state, gap

    def sweep(before: _Sweep) -> _Sweep:
        state, largest = before, 0.0
        for factor in range(len(sizes)):
            state, gap = improved(state, factor)
            largest = max(largest, gap)
            if context.seconds_left == 0:
                return replace(state, block_gap=largest)
        settled = before.loss - state.loss <= tol * abs(state.loss)
        return replace(state, block_gap=largest, converged=settled)

    last, status = context.run(scored(Product(model, basis, factors, model.nodes)), sweep, SWEEPS)
    context.warn_if_cut_short(status)
    stopped = REASONS.get(status, "no single block gains more")
    mixture = Mixture(last.product, np.ones(1), last.loss, stopped=stopped, history=context.history)
    return mixture.measured_on(rows)
