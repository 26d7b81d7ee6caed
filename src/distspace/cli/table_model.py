"""A model of a table, as the commands that use one see it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from distspace.cli.beside import check_column
from distspace.cli.loading import Batch
from distspace.persistence.model_file import read_model
from distspace.tables.fitted import FittedTable
from distspace.tables.schema.columns import Column
from distspace.tables.uncertainty import Predicted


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

    def exposure_column(self, name: str | None) -> list[Column]:
        """The column of exposure, if the model needs one: that of training, unless `name` says."""
        trained = self.fitted.schema.exposure
        if not self.fitted.exposed:
            if name is not None:
                raise ValueError("the model was fitted without exposure, so it takes no --exposure")
            return []
        if name is None and trained is None:
            raise ValueError("the model was fitted with exposure; name its column with --exposure")
        return (
            [trained] if trained and name in (None, trained.name) else [Column(str(name), "number")]
        )

    def predict(self, batch: Batch, beside: Sequence[Column]) -> Predicted:
        """Rates, values or class probabilities. Any exposure is the first column `beside`."""
        exposure = None
        if self.fitted.exposed:
            check_column("exposure", beside[0], batch.beside[0], batch.rows)
            exposure = np.nan_to_num(batch.beside[0])  # of a blank line
        return Predicted(batch.values, self.fitted.answers_at(batch.values, self.n_jobs), exposure)
