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
from distspace.losses.rescaling import rescale
from distspace.mixture import Mixture
from distspace.models.components import Union
from distspace.models.tabular.base import TabularModel
from distspace.models.tabular.views import Member
from distspace.support.arrays import Array, checked_sample_weight
from distspace.support.progress import progress_bar
from distspace.support.threads import thread_count
from distspace.tables.fitted import FittedTable, to_answers
from distspace.tables.forward import Forward, TimeCut, cut_in_time
from distspace.tables.preparation import Prepared
from distspace.tables.presets import blend_policy, fold_counts, preset_models
from distspace.tables.problem import TableProblem
from distspace.tables.schema.frames import take_rows
from distspace.tables.schema.inference import Inferred, infer_table
from distspace.tables.spread import HeldOut, Spread, fit_spreads
from distspace.tables.tasks import Task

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
    inferred = table if isinstance(table, Inferred) else infer_table(table, categorical)
    if len(task.y) != inferred.values.shape[1]:
        raise ValueError(f"X has {inferred.values.shape[1]} rows, but y has {len(task.y)}")
    weights = checked_sample_weight(sample_weight, len(task.y))
    factors = task.class_factors(weights)
    weighted = sample_weight is not None or factors is not None
    named = None if models is None else name_models(models, task.labels, weighted)
    only_encoded = all(isinstance(model, TabularModel) for _, model in named or ())
    may_warp = all(model.follows_link for _, model in named or ())

    splitter = Splitter.of(cv, table, task.y, task.labels, weights, groups, repeats)
    data = Prepared.of(inferred, splitter, seed, partial(fold_counts, effort), averaged=True)
    del inferred
    rows = data.growing.rows
    task.loss = task.loss.with_width(task.y[rows.indices], rows.scaled_weights())

    def pose(folds: Folds) -> TableProblem:
        if factors is not None:
            weighed = replace(folds.rows, weights=folds.rows.weights * factors[folds.rows.indices])
            folds = folds._replace(rows=weighed)
        given = task.y[folds.rows.indices], folds.rows.scaled_weights(), task.outputs
        scaling = task.loss.standardise(*given, may_warp) or rescale(task.loss, *given)
        return data.pose(folds, scaling, clock)

    problem = pose(data.growing)
    trial = problem if data.scoring is data.growing else pose(data.scoring)
    cut = cut_in_time(data.encoder.columns, data.values, problem.folds)
    stand_ins, outputs = data.release(problem), len(task.labels) or task.y[0].size
    if named is None:
        presets = preset_models(effort, data.size, data.varying_columns, outputs)
        named = [(model.name, model) for model in presets]
    loss = problem.scaling.link if may_warp else task.loss
    entries = data.enter(named, table, task.y, loss, outputs)
    with progress_bar("Fitting", verbose) as report:
        crossfit = Crossfit.run(problem, entries, policy, Runner(jobs, report))
        scored = crossfit if trial is problem else crossfit.repeat_on(trial, Runner(jobs))

    mixture, shares = crossfit.mixture(), crossfit.blend.shares()
    scalable = sum(share for number, share in shares.items() if entries[number].scalable)
    y, own = _held_out(crossfit, data.growing, task.y)
    link, shift = task.calibrate(problem.scaling.link, y, crossfit.prediction(), own, scalable > 0)
    y, own = _held_out(scored, data.scoring, task.y)
    answers = to_answers(scored.prediction() + shift, link, task.labels)
    families = crossfit.weights_by_name()
    some = np.sort(rows.indices)[:: -(-len(rows.indices) // SAMPLE_ROWS)]
    fitted = FittedTable(
        encoder=data.encoder,
        mixture=_shift(mixture, shift / scalable) if shift.any() else mixture,
        loss=link,
        labels=task.labels,
        families=tuple(families),
        family_weights=np.array(list(families.values())),
        stand_ins=stand_ins,
        scored_by=task.loss,
        sample=None if only_encoded else take_rows(table, some),
        **task.assess(y, answers, own)._asdict(),
    )
    held = _with_features(scored, y, answers, own)
    if distribution and not task.labels:
        ys, own = task.y[rows.indices].reshape(len(rows.indices), -1), rows.scaled_weights()
        fitted = replace(
            fitted, spreads=fit_spreads(held, data.encoder, ys, own, seed, clock, jobs)
        )
    if cut is not None and clock.seconds_left():
        ahead = crossfit.repeat_on(replace(problem, folds=cut.folds), Runner(jobs))
        y, own = _held_out(ahead, data.growing, task.y)
        foreseen = to_answers(ahead.prediction() + shift, link, task.labels)
        later = _with_features(ahead, y, foreseen, own)
        growth = np.zeros(0) if task.labels else _growth(cut, fitted.spreads, held, later)
        scores = task.assess(y, foreseen, own)[:3]
        forward = Forward(cut.column, cut.last, float(cut.ahead.max()), growth, *scores)
        fitted = replace(fitted, forward=forward)
    folds = trial.folds
    if not folds.complete or len(scored.shared) < len(folds.splits):
        return fitted, None
    by_row = np.full((len(folds.rows.indices) + 1, *answers.shape[1:]), np.nan)
    by_row[scored.held_out] = answers
    return fitted, by_row[folds.rows.owners]  # −1, for a row of no weight, is the NaN at the end


def _held_out(crossfit: Crossfit, folds: Folds, y: Array) -> tuple[Array, Array]:
    """The user's targets and weights for the blend's rows. A score ignores class weights."""
    held = crossfit.held_out
    return y[folds.rows.indices[held]], folds.rows.scaled_weights()[held]


def _with_features(crossfit: Crossfit, y: Array, answers: Array, weights: Array) -> HeldOut:
    problem, held = crossfit.problem, crossfit.held_out
    assert isinstance(problem, TableProblem)
    by_output = y.reshape(len(y), -1), answers.reshape(len(y), -1)
    return HeldOut(problem.encoded, held, *by_output, weights, problem.folds.rows.ties[held])


def _growth(cut: TimeCut, spreads: tuple[Spread, ...], usual: HeldOut, later: HeldOut) -> Array:
    usual = usual.thinned(np.random.default_rng(0))
    outputs = zip(usual.misses(spreads).T, later.misses(spreads).T, strict=True)
    return np.array([cut.growth(own, usual.weights, new, later.weights) for own, new in outputs])


def _shift(mixture: Mixture, amount: Array) -> Mixture:
    """`mixture`, with `amount` added to the components that can take it."""
    assert isinstance(mixture.components, Union)
    parts = (
        replace(part, offset=np.asarray(part.offset + amount)) if isinstance(part, Member) else part
        for part in mixture.components.parts
    )
    return replace(mixture, components=Union(tuple(parts)))
