"""`distspace predict`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from distspace.cli.loading import Batch, read_batches
from distspace.cli.reader.cells import Source
from distspace.cli.table_model import TableModel
from distspace.cli.terminal import note, until_pipe_closes
from distspace.cli.writer import check_format, write_table
from distspace.predictive.calibration import check_level
from distspace.support.arrays import Array
from distspace.tables.uncertainty import Predicted, bounds

_REGRESSION_COLUMNS = ("prediction", "lower", "upper")


def predict_file(
    path: Path,
    source: Source,
    output: Path | None,
    keep: Sequence[str],
    coverage: float | None,
    levels: Sequence[float] = (),
    exposure: str | None = None,
) -> None:
    """Write a row of predictions for each row of the table, a batch at a time."""
    if coverage is not None and not 0 < coverage < 1:
        raise ValueError(f"--coverage must lie between 0 and 1, not {coverage}")
    check_level("--quantile", np.array(levels))
    if output is not None:
        check_format(output)
    model = TableModel.open(path)
    if coverage is not None and model.labels:
        raise ValueError("--coverage is for a regression's interval, and this model has classes")
    if levels and model.labels:
        raise ValueError("--quantile is for a regression, and this model has classes")
    notes: list[str] = []
    schema, keep = replace(model.fitted.schema, target=None), list(dict.fromkeys(keep))
    beside = model.exposure_column(exposure)
    batches = read_batches(source, schema, notes, keep, len(model.labels), beside)
    tables = (
        _output(model, own, model.predict(own, beside), coverage or 0.9, levels) for own in batches
    )
    with until_pipe_closes():  # the reader has all that it wants
        write_table(tables, output)
    note(*notes)


def _output(
    model: TableModel, batch: Batch, predicted: Predicted, coverage: float, levels: Sequence[float]
) -> pl.DataFrame:
    answers = predicted.totals
    columns: dict[str, Array | pl.Series] = {}
    if model.labels:
        labels = pl.Series(model.fitted.labels, strict=False)
        columns["prediction"] = labels.gather(answers.argmax(axis=1))
        columns |= zip((f"probability_{label}" for label in model.labels), answers.T, strict=True)
    else:
        reach = bounds(model.fitted, predicted, coverage, np.array(levels), model.n_jobs)
        parts = [answers[..., None], reach]
        titles = *_REGRESSION_COLUMNS, *(f"quantile_{level}" for level in levels)
        values = np.concatenate(parts, -1).reshape(len(answers), -1, len(titles))
        for number, output in enumerate(values.transpose(1, 2, 0)):
            names = (f"{name}_{number + 1}" if number else name for name in titles)
            columns |= zip(names, output, strict=True)
    for column in batch.kept:
        columns[f"{column.name}_kept" if column.name in columns else column.name] = column
    table, blank = pl.DataFrame(columns), batch.rows.is_null()
    return pl.DataFrame(column.set(blank, None) for column in table) if blank.any() else table
