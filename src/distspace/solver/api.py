"""`solve`, and what it returns."""

import math
import time
import warnings
from collections.abc import Callable, Hashable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distspace.losses import Loss, Squared, as_loss
from distspace.solver.gram import gram_matrix, is_tiny, tiny_gram_matrix
from distspace.solver.inputs import (
    checked_pairing,
    checked_shard,
    checked_weights,
    named_columns,
    shares,
)
from distspace.solver.iteration import ConvergenceWarning, Status, iterate
from distspace.solver.likelihoods import LikelihoodError, Names
from distspace.solver.newton import Newton, Point
from distspace.solver.objective import THREADED_ENTRIES, Objective, bad_entries, underflows
from distspace.solver.penalty import Penalty
from distspace.solver.quadratic import minimise_form
from distspace.solver.widths import first_unit, tune_width, typical_error
from distspace.support.alignment import aligned
from distspace.support.arrays import Array
from distspace.support.partitions import is_dask
from distspace.support.threads import serial_blas

MAX_STEPS = 500
_SQUARED = Squared()


@dataclass(frozen=True, eq=False)
class Solution:
    """Weights on the simplex, with a certificate.

    Attributes
    ----------
    weights : ndarray of shape (n,)
        One a column, non-negative and summing to one.
    loss : float
        The objective at `weights`, penalties included.
    gap : float
        A bound on how far `loss` is above the optimum over these columns.
    status : Status
        Why the solver stopped.
    steps : int
        The Newton steps taken after the start, which on many rows comes from a sample.
    names : tuple or None
        The columns' names, if they came as a data frame.
    loss_function : Loss
        The loss that was minimised, with any width that was set from the data.

    Examples
    --------
    >>> solution = ds.solve([[0.0, 4.0]], [1.0], l2=1e-6)
    >>> solution.converged, round(solution.named_weights[1], 3)
    (True, 0.25)
    """

    weights: Array
    loss: float
    gap: float
    status: Status
    steps: int
    names: tuple[Hashable, ...] | None = None
    loss_function: Loss = _SQUARED

    @property
    def converged(self) -> bool:
        """Whether the gap is within the tolerance, or negligible and down to round-off."""
        return self.status is Status.CONVERGED

    @property
    def named_weights(self) -> dict[Hashable, float]:
        """The weights by column name, or by column number where there are no names."""
        return dict(zip(self.names or range(len(self.weights)), self.weights.tolist(), strict=True))


def solve(
    columns: Any,
    y: Any = None,
    *,
    loss: str | Loss = "squared",
    sample_weight: Any = None,
    init: Any = None,
    tol: float = 1e-8,
    max_steps: int = MAX_STEPS,
    log: bool = False,
    l2: float | None = None,
    entropy: float | None = None,
    prior: Any = None,
) -> Solution:
    """The best weighted average of the columns.

        minimise  mean loss(y, Ψα) + l2·‖α − prior‖² + entropy·KL(α ‖ prior)   over α ≥ 0, Σα = 1

    Parameters
    ----------
    columns : array-like of shape (N, n) or (N, n, outputs)
        `Ψ`: a NumPy, memory-mapped, Dask or SciPy sparse array, or a data frame. For the log score:
        likelihoods (N, n), or class probabilities (N, n, classes).
    y : array-like of shape (N,) or (N, outputs), optional
        The targets, or class numbers. Likelihoods need none.
    loss : str or Loss, default "squared"
        A `Loss`, or the name of one in `distspace.losses`. Huber's and the quantile loss take their
        width from the size of the errors, unless they were given one.
    sample_weight : array-like of shape (N,), optional
        The rows' weights in the mean.
    init : array-like of shape (n,) or mapping, optional
        Weights to start from: one a column, or a mapping from column names.
    tol : float, default 1e-8
        Stop once `gap ≤ tol·|loss|`; for the log score, `gap ≤ tol·min(|loss|, 1)`.
    max_steps : int, default 500
        The most Newton steps to take.
    log : bool, default False
        The columns hold the logarithms of likelihoods or probabilities.
    l2 : float, optional
        The strength of the squared-distance penalty.
    entropy : float, optional
        The strength of the entropy penalty, under which no weight is zero.
    prior : array-like of shape (n,) or mapping, optional
        The weights that the penalties pull towards; equal by default.

    Returns
    -------
    Solution

    Warns
    -----
    ConvergenceWarning
        If it stops short of the tolerance.

    Examples
    --------
    >>> ds.solve([[0.0, 4.0], [4.0, 0.0], [1.0, 1.0]], [1.0, 3.0, 2.0]).weights.round(3)
    array([0.75, 0.25])
    """
    if prior is not None and l2 is entropy is None:
        raise ValueError("prior is what a penalty pulls towards; give l2 or entropy with it")
    try:
        solution = solve_quietly(
            columns,
            y,
            loss=loss,
            sample_weight=sample_weight,
            init=init,
            tol=tol,
            max_steps=max_steps,
            log=log,
            l2=l2 or 0.0,
            entropy=entropy or 0.0,
            prior=prior,
        )
    except LikelihoodError as error:
        if not log:
            error.args = (f"{error}; log=True takes logarithms, which do not underflow",)
        raise
    if not solution.converged:
        warnings.warn(
            f"solve stopped at loss {solution.loss:.6g} with a gap of {solution.gap:.2g}: "
            f"{solution.status.value}",
            ConvergenceWarning,
            stacklevel=2,
        )
    return solution


def solve_quietly(
    columns: Any,
    y: Any = None,
    *,
    loss: str | Loss = "squared",
    sample_weight: Any = None,
    init: Any = None,
    tol: float = 1e-8,
    max_steps: int = MAX_STEPS,
    log: bool = False,
    l2: float = 0.0,
    entropy: float = 0.0,
    prior: Any = None,
    max_seconds: float | None = None,
    callback: Callable[[float, float, Array], None] | None = None,
) -> Solution:
    """`solve` without its warning, for callers that read `converged` themselves.

    No step starts after `max_seconds`. `callback(loss, gap, weights)` sees each point on the way.
    """
    for name, value in (("tol", tol), ("l2", l2), ("entropy", entropy)):
        if not 0 <= value < math.inf:
            raise ValueError(f"{name} must be non-negative and finite, not {value}")
    plain = sample_weight is init is prior is callback is None and not (log or l2 or entropy)
    if plain and loss == "squared" and max_steps == MAX_STEPS and is_tiny(columns, y):
        weights, value, gap = minimise_form(tiny_gram_matrix(columns, y))
        if gap < tol * value:  # all else, bad values included, is for the full path
            return Solution(weights, value, gap, Status.CONVERGED, 1)
    columns, y, sample_weight = aligned(columns, y, sample_weight)
    columns, names = named_columns(columns)
    count = columns.shape[1]
    prior = (
        np.full(count, 1 / count)
        if prior is None
        else checked_weights("prior", prior, count, names)
    )
    if entropy and not prior.all():
        raise ValueError("an entropy penalty needs a positive prior weight for every column")
    init = None if init is None else checked_weights("init", init, count, names)
    objective = _make_objective(columns, y, sample_weight, as_loss(loss), log, names)

    penalty = Penalty(float(l2), float(entropy), prior)
    if not objective.loss.needs_unit:
        return _minimise(objective, penalty, names, init, tol, max_steps, max_seconds, callback)
    started = time.perf_counter()

    def attempt(loss: Loss, before: Solution | None) -> Solution:
        start, steps = (init, 0) if before is None else (before.weights, before.steps)
        seconds = max_seconds and max(max_seconds - (time.perf_counter() - started), 0)
        limits = tol, max_steps - steps, seconds
        solution = _minimise(objective.with_loss(loss), penalty, names, start, *limits, callback)
        return replace(solution, steps=steps + solution.steps)

    def error_of(solution: Solution) -> float:
        return typical_error(objective, solution.weights) if solution.converged else math.inf

    return tune_width(objective.loss, first_unit(objective), attempt, error_of)


def _minimise(
    objective: Objective,
    penalty: Penalty,
    names: Names,
    init: Array | None,
    tol: float,
    max_steps: int,
    max_seconds: float | None,
    callback: Callable[[float, float, Array], None] | None,
) -> Solution:
    if max_steps > 0 and (matrix := gram_matrix(objective, penalty)) is not None:
        weights, value, gap = minimise_form(matrix)
        if gap < tol * value:
            if callback is not None:
                callback(value, gap, weights)
            return Solution(weights, value, gap, Status.CONVERGED, 1, names)
        init = weights if init is None and math.isfinite(gap) else init
    method = Newton(objective, penalty, tol)

    def watch(_: int, __: float, point: Point) -> None:
        if callback is not None:
            callback(point.loss, point.gap, point.weights)

    # After one threaded call, BLAS's idle threads would spin on the cores that the passes need.
    with serial_blas() if math.prod(objective.shape) > THREADED_ENTRIES / 2 else nullcontext():
        start = method.start(init)
        if not math.isfinite(start.loss):
            raise _why_not_finite(objective, names)
        run = iterate(
            start, method.step, max_steps=max_steps, max_seconds=max_seconds, callback=watch
        )
        point, status = run.state, run.status
        if point.converged and point.gap > point.allowed:
            point = method.judge_round_off(point)
            status = status if point.converged else Status.ROUND_OFF
    if (
        abs(point.loss) < 1e-290
        and objective.loss.of_residual
        and objective.total(underflows).any()
    ):
        raise ValueError("the loss underflows float64; rescale the columns and y")
    return Solution(point.weights, point.loss, point.gap, status, run.steps, names, objective.loss)


def _make_objective(
    columns: Any, y: Any, sample_weight: Any, loss: Loss, log: bool, names: Names
) -> Objective:
    y = checked_pairing(columns, y, loss, log)
    if is_dask(columns):
        from distspace.solver.cluster import Partitions

        return Partitions(columns, y, sample_weight, loss, log, names)
    return checked_shard(columns, y, shares(sample_weight, columns.shape[0]), loss, log, names)


def _why_not_finite(objective: Objective, names: Names) -> ValueError:
    bad = objective.total(bad_entries).nonzero()[0]
    if len(bad):
        name = int(bad[0]) if names is None else names[bad[0]]
        return ValueError(f"column {name!r} holds a value that is missing or not finite")
    return ValueError(
        f"the {objective.loss.name} loss or its gradient is not finite on these columns: "
        "rescale them, or check that they lie in its domain"
    )
