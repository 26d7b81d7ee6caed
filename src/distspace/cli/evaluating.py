"""`distspace evaluate`."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias, cast

import numpy as np
import polars as pl

from distspace.cli.loading import read_batches
from distspace.cli.reader.cells import Source
from distspace.cli.table_model import TableModel
from distspace.cli.terminal import aligned, figure, note, say
from distspace.support.arrays import Array
from distspace.support.names import counted, listed, name_key
from distspace.tables.schema.columns import Column

COVERAGE = 0.9
_Answered: TypeAlias = Iterable[tuple[pl.Series, Array]]  # true values and answers, by batch


def evaluate_file(path: Path, source: Source, target: str | None = None) -> None:
    """Print the model's scores on the table, beside those of the best constant for that table."""
    model = TableModel.open(path)
    schema = model.fitted.schema
    column = schema.target or Column("", "category" if model.labels else "number")
    column = replace(column, name=target or column.name, levels=tuple(model.labels))
    if not column.name:
        raise ValueError(f"{path} was saved from Python, so name the true values with --target")
    if name_key(column.name) in map(name_key, schema.names) and target:
        raise ValueError(f"the model predicts from {column.name!r}, so it cannot be the target")
    notes: list[str] = []
    batches = read_batches(source, replace(schema, target=column), notes, (), len(model.labels))
    answered = ((cast(pl.Series, batch.target), model.answers(batch.values)) for batch in batches)
    scores = (_classification_scores if model.labels else _regression_scores)(model, answered)
    note(*notes)
    say(*aligned(scores))


def _regression_scores(model: TableModel, answered: _Answered) -> list[tuple[str, ...]]:
    objective, targets, sums = model.fitted.objective, [], np.zeros(3)
    for target, prediction in answered:
        y, bounds = target.to_numpy(), model.fitted.interval(prediction, COVERAGE)
        if prediction.size != len(y):
            raise ValueError("the model has several outputs; score it in Python")
        if not np.isfinite(y).all():
            raise ValueError(f"column {target.name!r} holds an infinite value")
        targets.append(objective.checked(y))
        prediction, (lower, upper) = prediction.ravel(), bounds.reshape(-1, 2).T
        held = (lower <= y) & (y <= upper)
        sums += objective.losses(y, prediction).sum(), np.abs(prediction - y).sum(), held.sum()
    y = np.concatenate(targets)
    loss, absolute, covered = sums / len(y)
    baseline = objective.losses(y, objective.best_constant(y, np.ones(len(y)))).mean()
    return [
        ("Rows", f"{len(y):,}", ""),
        (
            objective.name[0].upper() + objective.name[1:],
            figure(objective.error(loss)),
            f"(a constant: {figure(objective.error(baseline))})",
        ),
        ("MAE", figure(absolute), ""),
        (objective.score_name, f"{1 - loss / baseline:.4f}" if np.ptp(y) else "none", ""),
        ("Coverage", f"{covered:.4f}", f"(of the {COVERAGE:.0%} interval)"),
    ]


def _classification_scores(model: TableModel, answered: _Answered) -> list[tuple[str, ...]]:
    labels = model.labels
    counts, right, loss, rows = np.zeros(len(labels)), 0, 0.0, 0
    unknown: list[str] = []
    for target, probabilities in answered:
        codes = target.replace_strict(labels, range(len(labels)), default=-1, return_dtype=pl.Int64)
        unknown = sorted({*unknown, *target.filter(codes < 0).unique()})[:3]
        y = codes.to_numpy()
        known = np.flatnonzero(y >= 0)
        rows += len(y)
        counts += np.bincount(y[known], minlength=len(labels))
        right += (probabilities.argmax(axis=1) == y).sum()
        loss -= np.log(np.maximum(probabilities[known, y[known]], 1e-300)).sum()
    if not counts.any():
        raise ValueError(
            f"the table has labels such as {listed(unknown)}; the model knows only {listed(labels)}"
        )
    if unknown:
        note(
            f"found {counted(rows - int(counts.sum()), 'row')} with a label that is new to the "
            f"model, such as {listed(unknown)}: wrong for accuracy, and left out of the log-loss"
        )
    shares = counts[counts > 0] / counts.sum()
    return [
        ("Rows", f"{rows:,}", ""),
        (
            "Log-loss",
            figure(loss / counts.sum()),
            f"(a constant: {figure(shares @ np.log(1 / shares))})",
        ),
        ("Accuracy", f"{right / rows:.4f}", f"(a constant: {counts.max() / rows:.4f})"),
    ]
