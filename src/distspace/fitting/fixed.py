"""A given basis, solved exactly: each column is computed once."""

import os
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from distspace.fitting.context import Context
from distspace.mixture import Mixture
from distspace.models.base import Model
from distspace.models.components import Components
from distspace.models.rows import Rows, Weighed
from distspace.models.scaling import ScaledRows, weigh_with
from distspace.models.validation import held_out_gain, predict_rows
from distspace.models.weighing import limit_components, solve_on
from distspace.solver import Status
from distspace.solver.api import MAX_STEPS
from distspace.solver.inputs import checked_weights
from distspace.support.arrays import Array

PATIENCE = 3
ROUGH_GAP = 1e-8  # a converged solve with a larger relative gap was limited by round-off: polish it
POLISH_COST = 1 << 30  # rows × columns²


def choose_variant(
    model: Model, basis: Any, rows: Rows, validation: float | Rows, context: Context
) -> Model:
    """The model's setting that predicts held-out rows best."""
    variants = model.variants()
    if len(variants) == 1 or validation == 0 or len(rows) < 2:
        return variants[len(variants) // 2]
    if isinstance(validation, Rows):
        held_out = validation
    else:
        rows, held_out = rows.split(
            validation, context.rng if context.seeded else np.random.default_rng(0)
        )
    best, best_losses, weights = 0, np.full(len(held_out), np.inf), None
    for place, variant in enumerate(variants):
        components = variant.components(basis)
        require_memory(components, rows)
        weights = solve_on(rows, components.columns(rows.X), weights).weights
        losses = held_out.row_losses(predict_rows(components, weights, held_out))
        if held_out_gain(best_losses, losses) > 0:
            best, best_losses = place, losses
        if place >= best + PATIENCE or context.clock.seconds_left() == 0:
            break
    return variants[best]


def require_memory(components: Components, rows: Rows) -> None:
    """Refuse, at once, columns that cannot fit."""
    size = 8 * len(components) * rows.y.size
    if os.name == "posix" and size > os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"):
        raise ValueError(
            f"{len(components):,} components on {len(rows):,} rows need {size / 1e9:,.0f} GB, more "
            "than this machine's memory; use a smaller basis, or give none and let fit grow one"
        )


def fit_fixed(components: Components, rows: Rows, init: Any, context: Context) -> Mixture:
    """The best weights, one for each of `components`."""
    tol = context.tolerance(1e-10)
    limited = partial(
        solve_on,
        tol=tol,
        max_steps=MAX_STEPS if context.max_steps is None else context.max_steps,
        callback=lambda loss, gap, weights: context.note(loss, gap, int(np.count_nonzero(weights))),
    )
    solutions = []

    def solve(rows: Rows, columns: Array, init: Any) -> tuple[Array, float, float]:
        solution = limited(rows, columns, init, max_seconds=context.clock.seconds_left())
        best = Weighed(components, rows, columns, solution.weights, solution.loss, solution.gap)
        if solution.converged and solution.gap > max(tol, ROUGH_GAP) * solution.loss > 0:
            best = _polish(best)
        elif solution.status is Status.ROUND_OFF and (polished := _polish(best)) is not best:
            seconds = context.clock.seconds_left()
            solution = limited(rows, columns, polished.weights, max_seconds=seconds)  # a new status
            best = replace(best, weights=solution.weights, loss=solution.loss, gap=solution.gap)
        solutions.append(solution)
        return best.weights, best.loss, best.gap

    if init is not None and isinstance(rows, ScaledRows):
        init = checked_weights("init", init, len(components), None)
    result = weigh_with(solve, components, rows, components.columns(rows.X), init)
    stopped = context.report_on(solutions[-1])
    if context.max_components is not None:
        result = limit_components(result, context.max_components)
    return Mixture.from_weighed(result, stopped=stopped, history=context.history)


def _polish(rough: Weighed) -> Weighed:
    """Least squares again, without squaring the condition of nearly dependent columns.

    With `QR = Ψ − y`, the `v ≥ 0` that minimises `‖Rv‖² + c²(Σv − 1)²` is a multiple of `α`.
    """
    rows, count = rough.rows, len(rough.weights)
    squared = rows.loss.quadratic and rows.loss.of_residual
    if not squared or (rows.y.size + count) * count**2 > POLISH_COST:
        return rough
    from scipy.optimize import nnls

    root = np.linalg.qr(rows.whitened(rows.y, rough.columns - rows.y[:, None]), mode="r")
    system = np.vstack([root / np.abs(root).max(), np.ones(count)])
    try:
        weights = nnls(system, np.arange(len(system)) == len(root), maxiter=100 * count)[0]
    except RuntimeError:  # its step limit
        return rough
    exact = Weighed.at(rough.components, rows, rough.columns, weights / weights.sum())
    # The loss is no higher, so the earlier gap still bounds it.
    gap = min(exact.gap, rough.gap, exact.loss if rows.loss.non_negative else np.inf)
    return replace(exact, gap=gap) if exact.loss <= rough.loss else rough
