"""A model of a table, as the commands that use one see it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from distspace.persistence.model_file import read_model
from distspace.support.arrays import Array
from distspace.tables.fitted import FittedTable


@dataclass(frozen=True)
class TableModel:
    """A fitted table, and the threads that it was told to use."""

    fitted: FittedTable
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
        return cls(saved.fitted, saved.parameters.get("n_jobs"))

    @property
    def labels(self) -> list[str]:
        """The classes as text; none for a regression."""
        return list(map(str, self.fitted.labels))

    def answers(self, values: Array) -> Array:
        """Values, or class probabilities."""
        return self.fitted.answers_at(values, self.n_jobs)
