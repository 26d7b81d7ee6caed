"""A model of a table, as the commands that use one see it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import polars as pl

from distspace.files.schema import Column, Schema
from distspace.persistence.model_file import read_model
from distspace.support.arrays import Array
from distspace.tables.fitted import FittedTable


@dataclass(frozen=True)
class TableModel:
    """A fitted table, how its tables are read, and the threads that it was told to use."""

    fitted: FittedTable
    schema: Schema
    n_jobs: int | None

    @classmethod
    def open(cls, path: Path) -> Self:
        """The model in a file from `distspace fit` or from `distspace.save`."""
        saved = read_model(path)
        if saved.estimator is None:
            raise ValueError(
                f"{path} holds a {type(saved.fitted).__name__}, not a model of a table; "
                "open it in Python with distspace.load"
            )
        columns = tuple(Column(column.name, column.kind) for column in saved.fitted.encoder.columns)
        return cls(saved.fitted, saved.schema or Schema(columns), saved.parameters.get("n_jobs"))

    @property
    def labels(self) -> list[str]:
        """The classes as text; none for a regression."""
        return list(map(str, self.fitted.labels))

    @property
    def levels(self) -> dict[str, Sequence[str]]:
        """The known values of each column of categories."""
        return {column.name: column.levels for column in self.fitted.encoder.columns}

    def answers(self, features: pl.DataFrame) -> Array:
        """Values, or class probabilities."""
        return self.fitted.answers(features, self.n_jobs)
