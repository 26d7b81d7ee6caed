"""`distspace predict`."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from distspace.cli.terminal import note
from distspace.files.batches import Batch, read_batches
from distspace.files.model_file import read_model
from distspace.files.schema import Column, Schema
from distspace.files.sources import Source
from distspace.files.writer import check_format, write_table
from distspace.support.arrays import Array, blocks


@dataclass(frozen=True)
class TableModel:
    """A fitted table estimator, and how its tables are read."""

    estimator: Any
    schema: Schema

    @classmethod
    def open(cls, path: Path) -> Self:
        """The model in a file from `distspace fit` or from `distspace.save`."""
        estimator, schema = read_model(path)
        if not hasattr(estimator, "columns_"):
            raise ValueError(
                f"{path} holds a {type(estimator).__name__}, not a model of a table; "
                "open it in Python with distspace.load"
            )
        fitted = tuple(Column(column.name, column.kind) for column in estimator.columns_)
        return cls(estimator, schema or Schema(fitted))

    @property
    def labels(self) -> list[str]:
        """The classes as text; none for a regression."""
        return [str(label) for label in getattr(self.estimator, "classes_", ())]

    @property
    def levels(self) -> dict[str, Sequence[str]]:
        """The known values of each column of categories."""
        return {column.name: column.levels for column in self.estimator.columns_}

    def bounded(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """The same rows, in batches small enough to hold a probability for every class."""
        for batch in batches:
            for rows in blocks(len(batch.features), max(len(self.labels), 32)):
                target = None if batch.target is None else batch.target[rows]
                yield Batch(batch.features[rows], target, [column[rows] for column in batch.kept])


def predict_file(
    path: Path, source: Source, output: Path | None, keep: Sequence[str], coverage: float
) -> None:
    """Write a row of predictions for each row of the table, a batch at a time."""
    if not 0 < coverage < 1:
        raise ValueError(f"--coverage must lie between 0 and 1, not {coverage}")
    if output is not None:
        check_format(output)
    model = TableModel.open(path)
    notes: list[str] = []
    batches = read_batches(source, model.schema, model.levels, notes, list(dict.fromkeys(keep)))
    with contextlib.suppress(BrokenPipeError):  # the reader has all that it wants
        write_table((_answers(model, batch, coverage) for batch in model.bounded(batches)), output)
    note(*notes)


def _answers(model: TableModel, batch: Batch, coverage: float) -> pl.DataFrame:
    estimator = model.estimator
    columns: dict[str, Array | pl.Series] = {}
    if model.labels:
        probabilities = estimator.predict_proba(batch.features)
        columns["prediction"] = pl.Series(estimator.classes_).gather(probabilities.argmax(axis=1))
        columns |= zip(
            (f"probability_{label}" for label in model.labels), probabilities.T, strict=True
        )
    else:
        prediction, bounds = estimator.predict_with_interval(batch.features, coverage)
        values = np.concatenate([prediction[..., None], bounds], axis=-1)
        for number, output in enumerate(values.reshape(len(values), -1, 3).transpose(1, 2, 0)):
            suffix = f"_{number + 1}" if number else ""
            columns |= zip(
                (f"{name}{suffix}" for name in ("prediction", "lower", "upper")),
                output,
                strict=True,
            )
    for column in batch.kept:
        columns[f"{column.name}_kept" if column.name in columns else column.name] = column
    return pl.DataFrame(columns)
