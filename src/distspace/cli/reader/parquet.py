"""Parquet files."""

import io
import json
import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl

from distspace.cli.reader.cells import ROW, Cells
from distspace.cli.reader.footers import RECENT_ROWS, Footers
from distspace.cli.reader.limits import check_whole
from distspace.support.arrays import blocks
from distspace.support.names import tidy_name

BATCH_CELLS = 1 << 22
_MONTHS = ["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"]
_WEEKDAYS = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"]
_INTERVALS = {"left": "[{}, {})", "right": "({}, {}]", "both": "[{}, {}]", "neither": "({}, {})"}
_SECONDS = {"h": 3600, "H": 3600, "min": 60, "T": 60, "s": 1, "S": 1}


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).splitlines()[0]
        fault = "needs a newer Polars" if "not supported" in cause else "is cut short or damaged"
        raise ValueError(f"the Parquet file {fault}: {cause}") from error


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
            columns = (
                _simplify(pl.nth(place), dtype).alias(str(place))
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


def _simplify(column: pl.Expr, dtype: Any) -> pl.Expr:
    """The column in one of Polars' own types. One that cannot be read is a struct that says why."""
    if isinstance(dtype, pl.Datetime) and (dtype.time_zone or "").startswith(("+", "-")):
        return column.to_physical().cast(pl.Datetime(dtype.time_unit, "UTC"))
    if isinstance(dtype, pl.Decimal) and dtype.precision > 38:
        return pl.struct(pl.lit(0).alias("decimals of over 38 digits"))
    if not hasattr(dtype, "ext_name"):  # older Polars has no class for extension types
        return column
    stored = column.ext.storage()
    if dtype.ext_name() == "pandas.period":
        return _start_period(stored, json.loads(dtype.ext_metadata())["freq"])
    if dtype.ext_name() == "pandas.interval":
        layout = _INTERVALS[json.loads(dtype.ext_metadata())["closed"]]
        return pl.format(layout, stored.struct["left"], stored.struct["right"])
    return stored


def _start_period(count: pl.Expr, frequency: str) -> pl.Expr:
    """When pandas' periods start. It counts them from 1970, and names where years and weeks end."""
    unit, _, end = re.sub(r"^\d+", "", frequency).partition("-")
    if length := {"M": 1, "Q": 3, "Y": 12, "A": 12}.get(unit[0] if unit.isupper() else ""):
        months = length * count + _MONTHS.index(end or "DEC") - 11
        return pl.date(1970 + months // 12, months % 12 + 1, 1)
    if unit in ("D", "W"):
        return (count if unit == "D" else 7 * count + _WEEKDAYS.index(end) - 10).cast(pl.Date)
    if unit in _SECONDS:
        return pl.from_epoch(count * _SECONDS[unit])
    if unit in ("ms", "us", "ns"):
        return pl.from_epoch(count, unit)  # type: ignore[call-overload,no-any-return]
    return pl.struct(count.alias(f"periods of {frequency}"))
