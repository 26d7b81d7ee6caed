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
    parts = []
    for target, prediction in answered:
        y, bounds = target.to_numpy(), model.fitted.interval(prediction, COVERAGE)
        if prediction.size != len(y):
            raise ValueError("the model has several outputs; score it in Python")
        if not np.isfinite(y).all():
            raise ValueError(f"column {target.name!r} holds an infinite value")
        error, (lower, upper) = np.abs(prediction.ravel() - y), bounds.reshape(-1, 2).T
        held = (lower <= y) & (y <= upper)
        parts.append((len(y), y.mean(), y.var(), (error**2).mean(), error.mean(), held.mean()))
    counts, *columns = np.array(parts).T
    mean, within, squared, absolute, covered = np.average(columns, axis=1, weights=counts)
    variance = within + np.average((columns[0] - mean) ** 2, weights=counts)
    return [
        ("Rows", f"{counts.sum():,.0f}", ""),
        ("RMSE", figure(squared**0.5), f"(a constant: {figure(variance**0.5)})"),
        ("MAE", figure(absolute), ""),
        ("R²", f"{1 - squared / variance:.4f}" if variance else "none", ""),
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
