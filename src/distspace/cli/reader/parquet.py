"""Parquet files."""

import io
import json
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from distspace.cli.reader.cells import ROW, Cells
from distspace.cli.reader.footers import RECENT_ROWS, Footers
from distspace.cli.reader.limits import check_whole
from distspace.support.arrays import blocks
from distspace.support.names import tidy_name
from distspace.tables.schema.arrow_types import simplify_type

BATCH_CELLS = 1 << 22


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).splitlines()[0]
        fault = "needs a newer Polars" if "not supported" in cause else "is cut short or damaged"
        raise ValueError(f"the Parquet file {fault}: {cause}") from error


def _pandas_categories(file: Path | io.BytesIO) -> list[str]:
    """The columns that pandas saved as categories. Parquet itself keeps that only for text."""
    columns = json.loads(pl.read_parquet_metadata(file).get("pandas", "{}")).get("columns", [])
    return [c.get("field_name") for c in columns if c.get("pandas_type") == "categorical"]


class Parquet(Cells):
    """A Parquet file, whose columns keep their types."""

    declares_types = True

    def __init__(self, file: Path | io.BytesIO) -> None:
        super().__init__()
        os.environ["POLARS_IGNORE_TIMEZONE_PARSE_ERROR"] = "1"  # else a zone of +05:30 is fatal
        with _reading():
            table = pl.scan_parquet(file, glob=False, hive_partitioning=False)
            schema = table.collect_schema()
            self.names = [tidy_name(name) for name in schema]
            codes = [n for n in _pandas_categories(file) if n in schema and schema[n].is_integer()]
            table = table.with_columns(pl.selectors.by_name(codes).cast(str).cast(pl.Categorical))
            columns = (
                simplify_type(pl.nth(place), dtype).alias(str(place))
                for place, dtype in enumerate(schema.values())
            )
            self._table = table.select(columns).with_row_index(ROW, 1)
            self._count = table.select(pl.len()).collect().item()
            self._drop_footer()

    def batches(self, as_text: Collection[int]) -> Iterator[pl.DataFrame]:
        with _reading():
            # Polars' own batches read ahead by hundreds of megabytes.
            for rows in blocks(max(self._count, 1), len(self.names), BATCH_CELLS):
                yield self._table[rows.start : min(rows.stop, self._count)].collect()

    def whole(self, as_text: Collection[int]) -> pl.DataFrame:
        check_whole(self._count, len(self.names))
        with _reading():
            return self._table.head(self._count).collect()

    def _drop_footer(self) -> None:
        """Leave out the totals that close a table which was saved with its margins."""
        if pl.String not in self._table.collect_schema().values():
            return
        end = self._table.slice(max(self._count - RECENT_ROWS - 10, 0))
        shown = pl.selectors.string() | pl.selectors.numeric()
        text = end.select(ROW, (shown - pl.selectors.by_name(ROW)).cast(pl.String).fill_null(""))
        footers = Footers()
        list(footers.blank_out((row, cells) for row, *cells in text.collect().iter_rows()))
        while self._count in footers.found:
            self._count -= 1
        footers.found = {
            row: text for row, text in footers.found.items() if (row or 0) > self._count
        }
        self.notes += footers.describe()
