"""`distspace evaluate`."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np
import polars as pl

from distspace.cli.loading import Batch, decode, read_batches
from distspace.cli.reader.cells import Source
from distspace.cli.showing import check_plot
from distspace.cli.table_model import TableModel
from distspace.cli.terminal import aligned, figure, note, say
from distspace.support.names import counted, listed, locate, name_key
from distspace.tables.schema.columns import Column
from distspace.tables.tasks import score_regression
from distspace.tables.uncertainty import distribution, intervals

COVERAGE = 0.9
PLOTTED_ROWS = 2000


def evaluate_file(
    path: Path,
    source: Source,
    target: str | None = None,
    plot: Path | None = None,
    along: str | None = None,
) -> None:
    """Print the model's scores on the table, beside those of the best constant for that table."""
    check_plot(plot)
    model = TableModel.open(path)
    schema = model.fitted.schema
    if plot is not None and not model.fitted.spreads:
        raise ValueError("--plot is for a regression that was fitted with its distribution")
    place = _axis(model, along)
    column = schema.target or Column("", "category" if model.labels else "number")
    column = replace(column, name=target or column.name, levels=tuple(model.labels))
    if not column.name:
        raise ValueError(f"{path} was saved from Python, so name the true values with --target")
    if name_key(column.name) in map(name_key, schema.names) and target:
        raise ValueError(f"the model predicts from {column.name!r}, so it cannot be the target")
    notes: list[str] = []
    batches = read_batches(source, replace(schema, target=column), notes, (), len(model.labels))
    first: list[Batch] = []

    def remembered(batch: Batch) -> Batch:
        if plot is not None and sum(len(own.blank) for own in first) < PLOTTED_ROWS:
            first.append(batch)
        return batch

    score = _classification_scores if model.labels else _regression_scores
    scores = score(model, map(remembered, batches))
    note(*notes)
    say(*aligned(scores))
    if plot is not None:
        _plot(model, first, plot, place)
        say("", f"Saved {plot}")


def _axis(model: TableModel, along: str | None) -> int | None:
    """The place of the column that a fan is drawn over; None for the prediction."""
    fitted = model.fitted
    if along is None:
        return None if fitted.forward is None else fitted.forward.column
    [place] = locate([along], fitted.schema.names)
    if fitted.schema.columns[place].kind not in ("number", "date"):
        raise ValueError(f"--along needs a column of numbers or dates, which {along!r} is not")
    return place


def _plot(model: TableModel, batches: list[Batch], path: Path, place: int | None) -> None:
    from distspace.cli.figure import draw_distributions

    values = np.hstack([batch.values for batch in batches])[:, :PLOTTED_ROWS]
    y = np.concatenate([np.asarray(batch.target) for batch in batches])[:PLOTTED_ROWS]
    prediction = model.answers(values)
    rows = distribution(model.fitted, [(values, prediction)], model.n_jobs)
    axis = pl.Series("prediction", prediction.ravel())
    if place is not None:
        axis = decode(column := model.fitted.schema.columns[place], values[place]).alias(
            column.name
        )
    draw_distributions(path, rows, y, axis.name, axis.to_numpy())


def _regression_scores(model: TableModel, batches: Iterable[Batch]) -> list[tuple[str, ...]]:
    fitted, loss, parts, crps = model.fitted, model.fitted.scored_by, [], 0.0
    for batch in batches:
        y, predicted = np.asarray(batch.target), (batch.values, model.answers(batch.values))
        if predicted[1].size != len(y):
            raise ValueError("the model has several outputs; score it in Python")
        if fitted.spreads:
            rows = distribution(fitted, [predicted], model.n_jobs).output(0)
            bounds, crps = rows.interval(COVERAGE), crps + rows.crps(y).sum()
        else:
            bounds = intervals(fitted, predicted, COVERAGE, model.n_jobs).reshape(-1, 2)
        covered = (bounds[:, 0] <= y) & (y <= bounds[:, 1])
        parts.append([loss.checked_targets(y, ()), predicted[1].ravel(), covered])
    y, prediction, covered = np.concatenate(parts, axis=1)
    error, baseline, score = score_regression(loss, y, prediction, np.ones(len(y)))
    name = loss.error_name[0].upper() + loss.error_name[1:]
    lines: list[tuple[str, ...]] = [
        ("Rows", f"{len(y):,}", ""),
        (name, figure(error), f"(a constant: {figure(baseline)})"),
        ("MAE", figure(np.abs(prediction - y).mean()), ""),
        (loss.score_name, f"{score:.4f}" if np.ptp(y) else "none", ""),
        *[("CRPS", figure(crps / len(y)), "")] * bool(fitted.spreads),
        ("Coverage", f"{covered.mean():.4f}", f"(of the {COVERAGE:.0%} interval)"),
    ]
    if len(y) >= 100:
        tenths = np.array_split(covered[np.argsort(prediction, kind="stable")], 10)
        shares = " ".join(f"{tenth.mean():.2f}" for tenth in tenths)
        lines.append(("By tenth", "", f"{shares}, from the lowest predictions"))
    return lines


def _classification_scores(model: TableModel, batches: Iterable[Batch]) -> list[tuple[str, ...]]:
    labels = model.labels
    counts, right, loss, rows = np.zeros(len(labels)), 0, 0.0, 0
    unknown: list[str] = []
    for batch in batches:
        target, probabilities = cast(pl.Series, batch.target), model.answers(batch.values)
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
