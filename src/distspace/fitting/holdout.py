"""One model grown on one split, or on all the rows. Its best stage is the result."""

from typing import Any

from distspace.fitting.context import REASONS, Context
from distspace.fitting.stopping import follow
from distspace.mixture import Mixture
from distspace.models.base import Model
from distspace.models.rows import Rows
from distspace.models.stages import Fold
from distspace.solver import Status


def grow_one(
    model: Model, rows: Rows, validation: float | Rows, init: Any, context: Context
) -> Mixture:
    """`validation` is a share of `rows`, which joins the last solve, or other rows."""
    train, held_out, all_rows = rows, validation if isinstance(validation, Rows) else None, None
    if not isinstance(validation, Rows) and validation > 0 and len(rows) > 1:
        (train, held_out), all_rows = rows.split(validation, context.rng), rows
    start = init and (init.pruned().components, init.pruned().weights)
    limits = context.tol, context.max_components
    fold = Fold(
        train, held_out, context.rng, context.clock.seconds_left, None, all_rows, start, *limits
    )
    path, status = follow(model.stages(fold), context.clock, context.max_steps, context.watch)
    context.warn_if_cut_short(status)

    stopped = REASONS.get(status, "the search has no more components")
    if status is Status.CONVERGED:
        judged = path.last.record[2] is not None
        stopped = "the held-out loss stopped falling" if judged else "the gain is negligible"
        stopped = path.best.ended or stopped
    final, estimated_gap = path.best.finish()
    reports: dict[str, Any] = {"stopped": stopped, "history": context.history}
    return Mixture.from_weighed(final, estimated_gap=estimated_gap, **reports)
