"""A product of mixtures, solved one block at a time. The whole problem is not convex."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from distspace.basis import ProductBasis
from distspace.fitting.context import REASONS, Context
from distspace.fitting.data import Data
from distspace.losses import Loss
from distspace.mixture import Mixture
from distspace.models.base import Model
from distspace.models.bounded.parametric import Parametric
from distspace.models.bounded.product import Product
from distspace.solver import LikelihoodError
from distspace.solver.inputs import checked_weights
from distspace.support.arrays import Array

SWEEPS = 100


@dataclass(frozen=True, eq=False)
class _Sweep:
    product: Product
    loss: float
    block_gap: float = np.nan  # the most that one block could gain, to first order
    converged: bool = False

    @property
    def record(self) -> tuple[float, int, None]:
        return self.block_gap, sum(int(np.count_nonzero(f)) for f in self.product.factors), None


def fit_blockwise(
    model: Model, basis: ProductBasis, data: Data, init: Any, context: Context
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

    def score(product: Product) -> _Sweep:
        return _Sweep(product, data.solve(product.columns, np.ones(1), max_steps=0).loss)

    def improve(state: _Sweep, factor: int) -> tuple[_Sweep, float]:
        weights, seed = state.product.factors[factor], int(context.rng.integers(1 << 32))
        columns_of = partial(_linearise, state.product, factor, seed, data.rows.loss)
        target = data.solve(columns_of, None, tol=tol / 10)
        gap = max(state.loss - target.loss, 0) + target.gap
        for share in (1, 0.5, 0.25, 0.1):
            trial = list(state.product.factors)
            trial[factor] = (1 - share) * weights + share * target.weights
            with suppress(LikelihoodError):  # an infinite loss
                moved = score(replace(state.product, factors=tuple(trial)))
                if moved.loss < state.loss:
                    return moved, gap
        return state, gap

    def sweep(before: _Sweep) -> _Sweep:
        state, largest = before, 0.0
        for factor in range(len(sizes)):
            state, gap = improve(state, factor)
            largest = max(largest, gap)
            if context.clock.seconds_left() == 0:
                return replace(state, block_gap=largest)
        settled = before.loss - state.loss <= tol * abs(state.loss)
        return replace(state, block_gap=largest, converged=settled)

    last, status = context.run(score(Product(model, basis, factors, model.nodes)), sweep, SWEEPS)
    context.warn_if_cut_short(status)
    stopped = REASONS.get(status, "no single block gains more")
    mixture = Mixture(last.product, np.ones(1), last.loss, stopped=stopped, history=context.history)
    return mixture.measured_on(data.rows)


def _linearise(product: Product, factor: int, seed: int, loss: Loss, X: Any) -> Array:
    columns = product.linearise(factor, seed, X)
    return columns if loss.needs_targets else np.maximum(columns, 0)  # it may dip below zero
