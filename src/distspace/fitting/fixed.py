"""A given basis, solved exactly: each column is computed once."""

import os
from typing import Any

import numpy as np

from distspace.fitting.held_out import held_out_gain, held_out_losses
from distspace.fitting.running import Context, reported
from distspace.mixture import Mixture
from distspace.models.base import Model, Rows, Weighed
from distspace.models.components import Components
from distspace.solver.api import MAX_STEPS
from distspace.support.arrays import Array
from distspace.weighing import limited, solve_on

PATIENCE = 3


def chosen_variant(model: Model, basis: Any, rows: Rows, validation: float | Rows) -> Model:
    """The model's setting that predicts held-out rows best. The split is the same every time."""
    variants = model.variants()
    if len(variants) == 1 or validation == 0 or len(rows) < 2:
        return variants[len(variants) // 2]
    if isinstance(validation, Rows):
        held_out = validation
    else:
        rows, held_out = rows.split(validation, np.random.default_rng(0))
    best, best_losses, weights = 0, np.array([np.inf]), None
    for place, variant in enumerate(variants):
        components = variant.components(basis)
        weights = solve_on(rows, columns_in_memory(components, rows), weights).weights
        losses = held_out_losses(components, weights, held_out)
        if held_out_gain(best_losses, losses) > 0:
            best, best_losses = place, losses
        elif place >= best + PATIENCE:
            break
    return variants[best]


def columns_in_memory(components: Components, rows: Rows) -> Array:
    """The columns, or an error at once if they cannot fit."""
    size = 8 * len(components) * rows.y.size
    if os.name == "posix" and size > os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"):
        raise ValueError(
            f"{len(components):,} components on {len(rows):,} rows need {size / 1e9:,.0f} GB, more "
            "than this machine's memory; use a smaller basis, or give none and let fit grow one"
        )
    return components.columns(rows.X)


def solved(components: Components, rows: Rows, init: Any, context: Context) -> Mixture:
    """The best weights, one for each of `components`."""
    columns = columns_in_memory(components, rows)
    solution = solve_on(
        rows,
        columns,
        init,
        tol=context.tolerance(1e-10),
        max_steps=MAX_STEPS if context.max_steps is None else context.max_steps,
        max_seconds=context.seconds_left,
        callback=lambda loss, gap, weights: context.note(loss, gap, int(np.count_nonzero(weights))),
    )
    stopped = reported(solution)
    result = Weighed(components, rows, columns, solution.weights, solution.loss, solution.gap)
    if context.max_components is not None:
        result = limited(result, context.max_components)
    return Mixture.from_weighed(result, stopped=stopped, history=context.history)
