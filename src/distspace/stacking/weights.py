"""The weights of a stack, with a penalty that does not depend on units."""

from typing import Any

import numpy as np

from distspace.losses import Loss
from distspace.solver import Solution, solve
from distspace.support.arrays import checked_sample_weight

PENALTY = 10.0  # chosen with benchmarks/solver/ensembles.py


def stacking_weights(
    columns: Any, y: Any, loss: str | Loss, penalty: float, sample_weight: Any = None
) -> Solution:
    """`solve` with `l2 = penalty·J/N`: `J` is the unpenalised optimum, and `N` counts the rows.

    The noise that the weights can fit is of the order of `J/N` for each column. Sample weights
    `w` count as repeated rows, but `N` is at least `(Σw)²/Σw²`, since they may sum to one.
    """
    if not 0 <= penalty < np.inf:
        raise ValueError(f"penalty must be non-negative and finite, not {penalty}")
    exact = solve(columns, y, loss=loss, sample_weight=sample_weight)
    if not penalty:
        return exact
    weight = checked_sample_weight(sample_weight, len(y))
    rows = max(weight.sum(), 1 / np.square(weight / weight.sum()).sum())
    l2 = penalty * max(exact.loss, 0) / rows
    loss = exact.loss_function  # with the same width
    return solve(columns, y, loss=loss, sample_weight=sample_weight, init=exact.weights, l2=l2)
