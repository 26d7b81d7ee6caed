"""From a table and its targets to a `FittedTable`. The estimators and the command share this."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from distspace.fitting.clock import Clock
from distspace.fitting.driver import Crossfit, Runner
from distspace.fitting.folds import Folds, Splitter, draw_seed
from distspace.fitting.members import name_models
from distspace.fitting.spending import spend
from distspace.losses.links import Linked
from distspace.losses.rates import LogLink
from distspace.losses.rescaling import rescale
from distspace.models.tabular.base import TabularModel
from distspace.support.arrays import Array, checked_sample_weight
from distspace.support.progress import progress_bar
from distspace.support.threads import thread_count
from distspace.tables.adjusting import match_total, shifted
from distspace.tables.fitted import FittedTable, to_answers
from distspace.tables.held_out import HeldOut, held_prediction
from distspace.tables.preparation import Prepared
from distspace.tables.presets import blend_policy, fold_counts, preset_models
from distspace.tables.problem import TableProblem
from distspace.tables.roles import Roles
from distspace.tables.schema.columns import warn
from distspace.tables.schema.frames import take_rows
from distspace.tables.schema.inference import Inferred, infer_table
from distspace.tables.spreading import fit_spreads
from distspace.tables.tasks import Task
from distspace.tables.time.timeline import Timeline, dated
from distspace.tables.time.validation import forward_of_folds, validate_forward

SAMPLE_ROWS = 300  # that are kept for the importances of a model that reads the table itself


def fit_table(
    table: Any,
    task: Task,
    sample_weight: ArrayLike | None = None,
    groups: Any = None,
    *,
    effort: str = "balanced",
    models: Any = None,
    categorical: Any = None,
    text: Any = None,
    time: Any = None,
    monotone: Any = None,
    distribution: bool = True,
    cv: Any = None,
    repeats: str = "auto",
    time_limit: float | None = None,
    n_jobs: int | None = None,
    random_state: Any = 0,
    verbose: bool = False,
) -> tuple[FittedTable, Array | None]:
    """The fit, and each row's out-of-fold answers: None unless every fold was fitted.

    `table` is a frame, an array, a CSR matrix, or a table that has been read.
    """
    if time_limit == 0:
        raise ValueError("time_limit must be a positive number of seconds, not 0")
    clock, policy = Clock(time_limit, "time_limit"), blend_policy(effort)
    jobs, seed = thread_count(n_jobs), draw_seed(random_state)
    inferred = table if isinstance(table, Inferred) else infer_table(table, categorical, text)
    if len(task.y) != inferred.values.shape[1]:
        raise ValueError(f"X has {inferred.values.shape[1]} rows, but y has {len(task.y)}")
    weights = task.usable(checked_sample_weight(sample_weight, len(task.y)))
    factors = task.class_factors(weights)
    weighted = sample_weight is not None or factors is not None or task.exposure is not None
    named = None if models is None else name_models(models, task.labels, weighted)
    roles = Roles.of(inferred.schema, text, time, monotone)
    roles.check(inferred, weights, task.loss, named or ())
    only_encoded = all(isinstance(model, TabularModel) for _, model in named or ())
    may_warp = all(model.follows_link for _, model in named or ())

    splitter = Splitter.of(cv, table, task.totals, task.labels, weights, groups, repeats)
    if roles.time is not None and (groups is not None or splitter.given is not None):
        raise ValueError("time holds out the later rows, so it takes no groups and no splitter")
    budgeted = effort == "best" and clock.limit < np.inf
    # Monotone trees are quick and vary much from fold to fold, so they get more folds.
    like = "best" if roles.monotone and effort == "balanced" else effort
    counts = partial(fold_counts, like, budgeted=budgeted)
    data = Prepared.of(inferred, splitter, seed, counts, True, roles, task.exposure)
    del inferred
    rows = data.growing.rows
    task.loss = task.loss.with_width(task.y[rows.indices], rows.scaled_weights())

    def pose(folds: Folds) -> TableProblem:
        own = folds.rows.scaled_weights()
        folds = folds if factors is None else folds.times(factors)
        given = task.y[folds.rows.indices], folds.rows.scaled_weights(), task.outputs
        scaling = task.loss.standardise(*given, may_warp) or rescale(task.loss, *given)
        return data.pose(folds, scaling, clock, scoring_weights=own)

    problem, trend, values = pose(data.growing), None, data.distinct
    stand_ins, derive = data.stand_ins(problem), partial(data.derive, thorough=effort != "fast")
    if roles.time is None:
        problem, timelines = derive(problem), dated(data.encoder.columns, values)
        trial = problem if data.scoring is data.growing else pose(data.scoring)
    else:
        timeline = Timeline.ordering(roles.time, data.encoder.columns, values, splitter.count)
        trended = only_encoded and roles.time not in roles.monotone
        if not only_encoded:
            warn("with a model of your own or of scikit-learn's, time continues no trend")
        problem, trial, trend = timeline.pose(problem, values, trended, derive)
    values = data.with_texts() if isinstance(task.loss, LogLink) else np.zeros(0)
    data.release()

    outputs = len(task.labels) or task.y[0].size
    if named is None:
        size = data.size, data.varying_columns, outputs
        named = [
            (model.name, model) for model in preset_models(effort, *size, bool(roles.monotone))
        ]
    loss = problem.scaling.link if may_warp else task.loss
    entries = data.enter(named, table, task.y, loss, outputs)
    with progress_bar("Fitting", verbose) as report:

        def blend(problem: TableProblem, parts: int) -> Crossfit:
            """In one of so many `parts` of the time that is left, if more are to be grown."""
            fit = Crossfit.run(problem, entries, policy, Runner(jobs, report))
            return spend(fit, Runner(jobs), clock.seconds_left() / parts) if budgeted else fit

        if roles.time is None:
            final = blended = blend(problem, 1 if trial is problem else 3)
            scored = final if trial is problem else final.repeat_on(trial, Runner(jobs))
        else:  # half of any time limit is kept for the models that learn from every row
            trial = replace(trial, clock=Clock(clock.seconds_left() / 2))
            scored = blended = blend(trial, 3)
            final = blended.repeat_on(problem, Runner(jobs))

    entries = list(final.blend.entries)
    scalable = sum(s for number, s in final.blend.shares().items() if entries[number].scalable)
    held = HeldOut.of(blended, task, held_prediction(blended))
    given = held.rates, held.answers, held.weights
    link, shift = task.calibrate(problem.scaling.link, *given, scalable > 0 and trend is None)
    if trend is not None and isinstance(link, Linked):  # sales that fall stop at none
        floor = np.where(task.y.min(axis=0) >= 0, link.bounds[0].clip(0), link.bounds[0])
        link = replace(link, bounds=np.array([floor, link.bounds[1]]))

    def hold_out(crossfit: Crossfit) -> HeldOut:
        answers = to_answers(held_prediction(crossfit) + shift, link, task.labels)
        return HeldOut.of(crossfit, task, answers)

    held, families = hold_out(scored), final.weights_by_name()
    some = np.sort(rows.indices)[:: -(-len(rows.indices) // SAMPLE_ROWS)]
    fitted = FittedTable(
        encoder=problem.encoder,
        mixture=shifted(final.mixture(), shift),
        loss=link,
        labels=task.labels,
        families=tuple(families),
        family_weights=np.array(list(families.values())),
        stand_ins=stand_ins,
        scored_by=task.loss,
        sample=None if only_encoded else take_rows(table, some),
        trend=trend,
        exposed=task.exposure is not None,
        **held.assess(task)._asdict(),
    )
    if isinstance(task.loss, LogLink) and scalable:
        fitted = match_total(fitted, values, table, task.y, rows, jobs)
    if distribution and not task.labels:
        chosen = roles.time is not None or splitter.given is not None
        spreads = fit_spreads(held, task, rows, chosen, trend is None, clock, jobs)
        fitted = replace(fitted, spreads=spreads)
    if roles.time is not None:
        fitted = replace(fitted, forward=forward_of_folds(timeline, fitted, held))
    else:  # of several dates, the one along which the table changes most
        cuts = (own for own in timelines if clock.seconds_left())
        later = ((own, hold_out(final.repeat_on(own.cut(problem), Runner(jobs)))) for own in cuts)
        forwards = [validate_forward(own, fitted, task, held, rows) for own, rows in later]
        fitted = replace(fitted, forward=max(forwards, key=lambda own: own.error, default=None))
    complete = trial.folds.complete and len(scored.shared) == len(trial.folds.splits)
    return fitted, held.by_row() if complete else None
