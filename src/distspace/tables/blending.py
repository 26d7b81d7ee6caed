"""`fit` with folds: any models under one loss, as a plain `Mixture` over the user's `X`."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import issparse

from distspace.fitting.blend import Policy
from distspace.fitting.clock import Clock
from distspace.fitting.comparing import comparable_columns
from distspace.fitting.driver import Crossfit, Runner
from distspace.fitting.folds import Splitter, draw_seed
from distspace.fitting.members import name_models
from distspace.fitting.problem import Problem, enter, unscaled
from distspace.losses import Loss
from distspace.losses.base import require_shapes
from distspace.losses.rescaling import from_zero, rescale
from distspace.mixture import Mixture
from distspace.models.rows import target_shape
from distspace.models.tabular.base import TabularModel
from distspace.support.arrays import Array, Seed, checked_sample_weight
from distspace.support.partitions import compute_together
from distspace.support.progress import progress_bar
from distspace.support.threads import thread_count
from distspace.tables.fitted import over_tables
from distspace.tables.preparation import Prepared
from distspace.tables.presets import fold_counts
from distspace.tables.schema.frames import as_table
from distspace.tables.schema.inference import infer_table


def fit_blend(
    models: Any,
    X: Any,
    y: Any,
    *,
    loss: Loss,
    sample_weight: Any,
    cv: Any,
    groups: Any,
    tol: float | None,
    max_steps: int | None,
    max_seconds: float | None,
    device: Any,
    progress: bool,
    random_state: Seed,
) -> Mixture:
    """The arguments are those of `fit`."""
    clock, seed = Clock(max_seconds), draw_seed(np.random.default_rng(random_state))
    X, y, sample_weight, groups = compute_together(X, y, sample_weight, groups)
    outputs = target_shape(y, loss)
    named = name_models(
        models, range(outputs[0]) if loss.takes_labels else (), sample_weight is not None
    )
    if tol is not None and not tol >= 0:
        raise ValueError(f"tol must be zero or more, not {tol}")
    if tol is not None and all(model.needs_folds for _, model in named):
        raise ValueError("tol is for a model that has a search, and none of these has")
    if device is not None and str(device) != "cpu" and all(m.needs_folds for _, m in named):
        raise ValueError(f"these models run on the CPU, not on {device!r}; a TorchModel can")
    targets = _checked_targets(X, y, loss, outputs)
    weights = checked_sample_weight(sample_weight, len(targets))
    loss = loss.with_width(targets, weights)
    splitter = Splitter.of(cv, X, targets, (), weights, groups, "auto")

    problem: Problem
    if tabular := any(isinstance(model, TabularModel) for _, model in named):
        if not loss.needs_targets:
            raise ValueError(f"a table model is no likelihood, so cannot use the {loss.name} loss")
        X, counts = as_table(X), partial(fold_counts, "balanced")
        data = Prepared.of(infer_table(X), splitter, seed, counts, averaged=False)
        rows = data.growing.rows
        given = targets[rows.indices], rows.scaled_weights(), outputs
        standard = loss.standardise(*given, nonlinear=False)
        scaling = rescale(loss, *given, like=standard)
        problem = data.pose(
            data.growing, scaling, clock, max_steps=max_steps, tol=tol, standard=standard
        )
        problem = data.derive(problem)
        stand_ins, encoder = data.stand_ins(problem), problem.encoder
        data.release()
        entries = data.enter(named, X, targets, loss, int(np.prod(outputs)), device)
    else:
        X = X.tocsr() if issparse(X) else X  # whose rows can be picked
        entries = [enter(name, model, X, y, loss, device) for name, model in named]
        folds = splitter.given_folds() or splitter.own_folds(comparable_columns(X), seed)
        scaling = unscaled(targets[folds.rows.indices], loss)
        if loss.needs_targets:
            require_shapes(loss, scaling.y, outputs)
            constant = loss.start(scaling.y, folds.rows.weights, outputs)
            scaling = from_zero(replace(scaling, constant=constant))
        problem = Problem(folds, scaling, folds.rows.scaled_weights(), seed, clock, max_steps, tol)

    with progress_bar("fitting", progress) as report:
        crossfit = Crossfit.run(problem, entries, Policy(), Runner(thread_count(), report))
    solution, held = crossfit.blend.solution, crossfit.held_out
    least = 0 if scaling.least is None else crossfit.blend.rows.shares @ scaling.least[held]
    mixture = replace(
        crossfit.mixture(),
        loss=float(solution.loss + least) * scaling.factor,
        gap=solution.gap * scaling.factor,
        stopped="each model's stages ended"
        if clock.seconds_left()
        else "the time limit was reached",
    )
    if tabular:
        return over_tables(mixture, encoder, stand_ins)
    return replace(mixture, inputs=mixture.components.input_width(X))


def _checked_targets(X: Any, y: Any, loss: Loss, outputs: tuple[int, ...]) -> Array:
    """`y` as the loss takes it. For the log score, any classes that balance the folds."""
    if not hasattr(X, "shape") and not isinstance(X, list | tuple):
        raise ValueError(f"folds need an X whose rows can be picked, not a {type(X).__name__}")
    count = X.shape[0] if hasattr(X, "shape") else len(X)
    if y is None and loss.needs_targets:
        raise ValueError(f"the {loss.name} loss needs targets y")
    if y is not None and len(y) != count:
        raise ValueError(f"X has {count} rows, but y has {len(y)}")
    if loss.needs_targets:
        return loss.checked_targets(y, outputs)
    return np.zeros(count) if y is None else np.asarray(y)
