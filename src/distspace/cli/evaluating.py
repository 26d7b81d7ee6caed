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
from distspace.tables.tasks import score_regression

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
    loss, pairs, covered = model.fitted.scored_by, [], 0
    for target, prediction in answered:
        y, bounds = target.to_numpy(), model.fitted.interval(prediction, COVERAGE)
        if prediction.size != len(y):
            raise ValueError("the model has several outputs; score it in Python")
        pairs.append([loss.checked_targets(y, ()), prediction.ravel()])
        lower, upper = bounds.reshape(-1, 2).T
        covered += ((lower <= y) & (y <= upper)).sum()
    y, prediction = np.concatenate(pairs, axis=1)
    error, baseline, score = score_regression(loss, y, prediction, np.ones(len(y)))
    name = loss.error_name[0].upper() + loss.error_name[1:]
    return [
        ("Rows", f"{len(y):,}", ""),
        (name, figure(error), f"(a constant: {figure(baseline)})"),
        ("MAE", figure(np.abs(prediction - y).mean()), ""),
        (loss.score_name, f"{score:.4f}" if np.ptp(y) else "none", ""),
        ("Coverage", f"{covered / len(y):.4f}", f"(of the {COVERAGE:.0%} interval)"),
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
