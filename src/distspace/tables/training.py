"""From a table and its targets to a `FittedTable`. The estimators and the command share this."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from distspace.models.tabular.family import Deadline
from distspace.support.arrays import Array, checked_sample_weight
from distspace.support.progress import progress_bar
from distspace.support.threads import thread_count
from distspace.tables.crossfit import Crossfit
from distspace.tables.encoding import Encoder, common_levels, report_useless
from distspace.tables.fitted import FittedTable, answers_from
from distspace.tables.folding import Folding, fold_table
from distspace.tables.problem import Problem
from distspace.tables.schema.inference import Inferred, infer_table
from distspace.tables.tasks import Standardised, Task
from distspace.tables.unknowns import find_stand_ins


def fit_table(
    table: Any,
    task: Task,
    sample_weight: ArrayLike | None = None,
    groups: Any = None,
    *,
    effort: str = "balanced",
    categorical: Any = None,
    cv: Any = None,
    repeats: str = "auto",
    time_limit: float | None = None,
    n_jobs: int | None = None,
    random_state: Any = 0,
    verbose: bool = False,
) -> tuple[FittedTable, Array | None]:
    """The fit, and each row's out-of-fold answers: None unless every fold was fitted.

    `table` is a frame, an array or a CSR matrix.
    """
    deadline, jobs, seed = Deadline.after(time_limit), thread_count(n_jobs), _seed(random_state)
    schema, values = table if isinstance(table, Inferred) else infer_table(table, categorical)
    if len(task.y) != values.shape[1]:
        raise ValueError(f"X has {values.shape[1]} rows, but y has {len(task.y)}")
    weights = checked_sample_weight(sample_weight, len(task.y))
    schema = replace(
        schema, columns=common_levels(schema.columns, values, task.y, weights, repeats)
    )
    plan, growing, scoring = fold_table(
        table, values, task, weights, groups, cv, repeats, effort, seed
    )
    distinct = values.take(growing.rows.indices, axis=1)
    encoder = Encoder.fit(schema, distinct)
    report_useless(schema.columns, distinct)
    encoded = encoder.encode(values)
    del values

    def posed(folding: Folding, encoded: Array) -> tuple[Problem, Standardised]:
        encoded = encoded.take(folding.rows.indices, axis=1)
        scaled = task.standardised(folding.rows.indices, folding.rows.scaled_weights())
        splits, ties = folding.splits, folding.rows.ties
        return Problem(encoder, encoded, scaled.targets, splits, seed, deadline, ties), scaled

    problem, scaled = posed(growing, encoded)
    signal = scaled.targets.residuals()[0]
    stand_ins = find_stand_ins(schema.columns, distinct, growing.rows.scaled_weights(), signal)
    trial, trial_scaled = (problem, scaled) if scoring is growing else posed(scoring, encoded)
    del encoded, distinct
    try:
        with progress_bar("Fitting", verbose) as report:
            crossfit = Crossfit.run(problem, plan.families, plan.tolerance, jobs, report)
            scored = crossfit if trial is problem else crossfit.repeated_on(trial, jobs)
    finally:
        deadline.at = 0  # after Ctrl-C or an error, the other threads stop too

    rows, held = growing.rows, crossfit.held_rows
    centred = scaled.unit * crossfit.held_prediction()
    scaled = task.calibrated(scaled, rows.indices[held], centred, rows.scaled_weights()[held])
    rows, held, weights = scoring.rows, scored.held_rows, scoring.rows.scaled_weights()
    centred = trial_scaled.unit * scored.held_prediction()
    answers = answers_from(scaled.centre + centred, scaled.loss, task.labels)
    families = crossfit.family_weights()
    fitted = FittedTable(
        encoder=encoder,
        mixture=crossfit.mixture(scaled.centre, scaled.unit),
        loss=scaled.loss,
        stand_ins=stand_ins,
        labels=task.labels,
        families=tuple(families),
        family_weights=np.array(list(families.values())),
        **task.assess(rows.indices[held], answers, weights[held])._asdict(),
    )
    if not scoring.complete or len(scored.folds) < len(scoring.splits):
        return fitted, None
    by_row = np.full((len(rows.indices) + 1, *answers.shape[1:]), np.nan)  # the last, for no weight
    by_row[held] = answers
    return fitted, by_row[rows.owners]


def _seed(random_state: Any) -> int:
    """None is NumPy's global state, as in scikit-learn."""
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    if isinstance(random_state, int | np.integer):
        random_state = np.random.RandomState(random_state)
    if not isinstance(random_state, np.random.RandomState | None):
        raise ValueError(f"random_state must be an integer or a generator, not {random_state!r}")
    return int((random_state or np.random).randint(2**31))
