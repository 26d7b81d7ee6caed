"""`distspace evaluate`."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
import polars as pl
from scipy.special import entr

from distspace.cli.beside import check_column, rows_as_in_file
from distspace.cli.loading import Batch, decode, read_batches
from distspace.cli.reader.cells import Source
from distspace.cli.showing import check_plot
from distspace.cli.table_model import TableModel
from distspace.cli.terminal import aligned, figure, note, say
from distspace.support.arrays import Array
from distspace.support.names import counted, listed, locate, name_key
from distspace.tables.exposure import to_rates
from distspace.tables.ranking import Ranking
from distspace.tables.schema.columns import Column
from distspace.tables.tasks import score_regression
from distspace.tables.uncertainty import Predicted, bounds, distribution

COVERAGE = 0.9
PLOTTED_ROWS = 2000


class _Scored(NamedTuple):
    y: pl.Series
    predicted: Predicted
    weights: Array


def evaluate_file(
    path: Path,
    source: Source,
    target: str | None = None,
    plot: Path | None = None,
    along: str | None = None,
    weight: str | None = None,
    exposure: str | None = None,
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
    beside = model.exposure_column(exposure) + [Column(weight or "", "number")] * bool(weight)
    schema, first = replace(schema, target=column), list[_Scored]()

    def predicted(batch: Batch) -> _Scored:
        if weight:
            check_column("weight", beside[-1], batch.beside[-1], batch.rows)
        weights = batch.beside[-1] if weight else np.ones(len(batch.rows))
        scored = _Scored(cast(pl.Series, batch.target), model.predict(batch, beside), weights)
        if not model.labels:
            with rows_as_in_file(batch.rows):
                y = model.fitted.scored_by.checked_targets(scored.y.to_numpy(), ())
                to_rates(y, scored.predicted.exposure)
        if plot is not None and sum(len(own.y) for own in first) < PLOTTED_ROWS:
            first.append(scored)
        return scored

    score = _classification_scores if model.labels else _regression_scores
    scores = score(
        model, map(predicted, read_batches(source, schema, notes, (), len(model.labels), beside))
    )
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


def _plot(model: TableModel, batches: list[_Scored], path: Path, place: int | None) -> None:
    from distspace.cli.figure import draw_distributions

    parts = [own.predicted.take(slice(PLOTTED_ROWS)) for own in batches]
    axis = pl.Series("prediction", np.concatenate([own.totals.ravel() for own in parts]))
    if place is not None:
        column = model.fitted.schema.columns[place]
        axis = decode(column, np.concatenate([own.values[place] for own in parts])).alias(
            column.name
        )
    y = np.concatenate([own.y for own in batches])[:PLOTTED_ROWS]
    rows = distribution(model.fitted, parts, model.n_jobs)[:PLOTTED_ROWS]
    draw_distributions(path, rows, y, axis.name, axis.to_numpy()[:PLOTTED_ROWS])


def _regression_scores(model: TableModel, batches: Iterable[_Scored]) -> list[tuple[str, ...]]:
    fitted, loss, parts, crps = model.fitted, model.fitted.scored_by, [], 0.0
    for target, predicted, weights in batches:
        y = target.to_numpy()
        if predicted.rates.size != len(y):
            raise ValueError("the model has several outputs; score it in Python")
        if fitted.spreads:
            rows = distribution(fitted, [predicted], model.n_jobs).output(0)
            ends, crps = rows.interval(COVERAGE), crps + weights @ rows.crps(y)
        else:
            ends = bounds(fitted, predicted, COVERAGE, np.zeros(0), model.n_jobs).reshape(-1, 2)
        exposure = np.ones(len(y)) if predicted.exposure is None else predicted.exposure
        covered = (ends[:, 0] <= y) & (y <= ends[:, 1])
        parts.append([y, predicted.rates.ravel(), exposure, weights, covered])
    y, rates, exposure, weights, covered = np.concatenate(parts, axis=1)
    prediction, shares = rates * exposure, _as_shares(weights)
    error, baseline, score = score_regression(loss, to_rates(y, exposure), rates, shares * exposure)
    name = loss.error_name[0].upper() + loss.error_name[1:]
    lines: list[tuple[str, ...]] = [
        ("Rows", f"{len(y):,}", ""),
        (name, figure(error), f"(a constant: {figure(baseline)})"),
        ("MAE", figure(shares @ np.abs(prediction - y)), ""),
        (loss.score_name, f"{score:.4f}" if np.ptp(y) else "none", ""),
        *[("CRPS", figure(crps / weights.sum()), "")] * bool(fitted.spreads),
        ("Coverage", f"{shares @ covered:.4f}", f"(of the {COVERAGE:.0%} interval)"),
    ]
    if fitted.exposed:
        lines.append(("Total", figure(weights @ prediction), f"(actual: {figure(weights @ y)})"))
    if len(used := np.flatnonzero(weights)) >= 100:
        tenths = np.array_split(used[np.argsort(prediction[used], kind="stable")], 10)
        shown = " ".join(f"{np.average(covered[t], weights=weights[t]):.2f}" for t in tenths)
        lines.append(("By tenth", "", f"{shown}, from the lowest predictions"))
    return lines


def _as_shares(weights: Array) -> Array:
    if not weights.any():
        raise ValueError("every row's weight is zero")
    return np.asarray(weights / weights.sum())


def _classification_scores(model: TableModel, batches: Iterable[_Scored]) -> list[tuple[str, ...]]:
    labels, parts, rare = model.labels, [], model.fitted.ranking
    unknown: list[str] = []
    for target, (_, probabilities, _), weights in batches:
        codes = target.replace_strict(labels, range(len(labels)), default=-1, return_dtype=pl.Int64)
        unknown = sorted({*unknown, *target.filter(codes < 0).unique()})[:3]
        y = codes.to_numpy()
        given, right = probabilities[np.arange(len(y)), y], probabilities.argmax(axis=1) == y
        parts.append([y, given, right, probabilities[:, rare.label if rare else -1], weights])
    y, given, right, scores, weights = np.concatenate(parts, axis=1)
    shares, known = _as_shares(weights), y >= 0
    masses = np.bincount(y[known].astype(int), shares[known], len(labels))
    if not masses.any():
        raise ValueError(
            f"the table has labels such as {listed(unknown)}; the model knows only {listed(labels)}"
        )
    if unknown:
        note(
            f"found {counted(int((~known).sum()), 'row')} with a label that is new to the "
            f"model, such as {listed(unknown)}: wrong for accuracy, and left out of the log-loss"
        )
    loss = -np.average(np.log(np.maximum(given, 1e-300)), weights=shares * known)
    lines: list[tuple[str, ...]] = [
        ("Rows", f"{len(y):,}", ""),
        ("Log-loss", figure(loss), f"(a constant: {figure(entr(masses / masses.sum()).sum())})"),
        ("Accuracy", f"{shares @ right:.4f}", f"(a constant: {masses.max():.4f})"),
    ]
    if rare and 0 < masses[rare.label] < 1 - 1e-12:
        own = Ranking.of(rare.label, y == rare.label, scores, weights)
        lines.append(("AUC", f"{own.auc:.4f}", f"(of {labels[own.label]!r})"))
        lines.append(
            ("Average precision", f"{own.average_precision:.4f}", f"(a constant: {own.share:.4f})")
        )
    return lines
