"""Parquet files."""

import io
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from distspace.cli.reader.cells import ROW, Cells
from distspace.support.arrays import blocks
from distspace.support.names import tidy_name

BATCH_CELLS = 1 << 22


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).splitlines()[0]
        raise ValueError(f"the Parquet file is cut short or damaged: {cause}") from error


class Parquet(Cells):
    """A Parquet file, whose columns keep their types."""

    def __init__(self, file: Path | io.BytesIO) -> None:
        super().__init__()
        self.declares_types = True
        with _reading():
            table = pl.scan_parquet(file, glob=False, hive_partitioning=False)
            names = table.collect_schema().names()
        self.names = [tidy_name(name) for name in names]
        places = {name: str(place) for place, name in enumerate(names)}
        self._table = table.rename(places).with_row_index(ROW, 1)

    def batches(self, as_text: Collection[int]) -> Iterator[pl.DataFrame]:
        with _reading():
            # Polars' own batches read ahead by hundreds of megabytes.
            count = self._table.select(pl.len()).collect().item()
            for rows in blocks(count, len(self.names), BATCH_CELLS):
                yield self._table[rows].collect()

    def whole(self, as_text: Collection[int]) -> pl.DataFrame:
        with _reading():
            return self._table.collect()
