"""What every file format gives the reader: a header, and the cells under it.

Frames of cells name their columns by place ("0", "1", ...), and add `ROW`, the row's number as a
spreadsheet shows it. A column is text unless the file, or its plain spelling, gives it a type.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import TypeAlias

import polars as pl

from distspace.files.names import counted, name_key, tidy_name
from distspace.files.values import COMMON_MISSING

ROW = "row"
HEADER_SEARCH_ROWS = 200
_SAMPLE_CELLS = 2_000
_ISO_DATE = r"^\d{4}-\d\d-\d\d$"
Types: TypeAlias = dict[str, type[pl.DataType]]


class Cells(ABC):
    """An open table.

    Attributes:
        names: The header. A column without a name has "".
        separator: The field separator, or "" where the format has none.
        decimal: The decimal mark of the columns that arrive as floats, where they were text.
        respelled: The places of text columns whose first rows were floats, so 1.10 became 1.1.
    """

    def __init__(self, separator: str = "") -> None:
        self.names: list[str] = []
        self.separator = separator
        self.decimal: str | None = None
        self.respelled: set[int] = set()
        self._notes: list[str] = []
        self._empty_rows = 0

    @property
    def header(self) -> list[str]:
        """`names`, with "column 3" for a third column that has none."""
        return [name or f"column {place + 1}" for place, name in enumerate(self.names)]

    @abstractmethod
    def batches(self, as_text: Collection[int]) -> Iterator[pl.DataFrame]:
        """The rows in order, a bounded number at a time. Columns `as_text` keep their spelling."""

    def whole(self, as_text: Collection[int]) -> pl.DataFrame:
        """Every row."""
        return pl.concat(self.batches(as_text))

    def skipped(self) -> list[str]:
        """What has been passed over so far, for the user."""
        empty = [f"skipped {counted(self._empty_rows, 'empty row')}"] if self._empty_rows else []
        return self._notes + empty

    def _take_header(self, records: Sequence[Sequence[str]], wanted: Collection[str]) -> int:
        """Set `names`, and return the number of records up to and including the header.

        The header is the first full row that has the most `wanted` names; titles are shorter.
        """
        widths = [_filled_width(record) for record in records]
        if not any(widths):
            raise ValueError("the table is empty")
        hits = names_found(records, wanted)
        best = max(hits)
        candidates = [row for row, width in enumerate(widths) if width and hits[row] == best]
        usual = Counter(widths[row] for row in reversed(candidates)).most_common(1)[0][0]
        header = next(row for row in candidates if widths[row] >= usual)
        self.names = [tidy_name(name) for name in records[header]]
        if above := sum(map(bool, widths[:header])):
            self._notes.append(f"skipped {counted(above, 'line')} above the header")
        return header + 1

    def _numbered(
        self, frame: pl.DataFrame, cells: pl.DataFrame, rows_before: int, last: bool = True
    ) -> pl.DataFrame:
        """`frame` with row numbers, less the rows that were empty as `cells`, before any cast."""
        frame = frame.with_row_index(ROW, rows_before + 1)
        if cells.width == 1:  # here an empty row is a missing value, unless no value follows
            filled = cells.to_series().is_not_null().arg_true()
            return frame.head(filled[-1] + 1 if len(filled) else 0) if last else frame
        columns = map(cells.to_series, range(cells.width))
        if any(column.dtype != pl.String and not column.has_nulls() for column in columns):
            return frame
        text = pl.col(pl.String).str.contains(r"\S").fill_null(False)
        used = cells.select(pl.any_horizontal(text, pl.exclude(pl.String).is_not_null()))
        kept = frame.filter(used.to_series())
        self._empty_rows += len(frame) - len(kept)
        return kept


def names_found(records: Sequence[Sequence[str]], wanted: Collection[str]) -> list[int]:
    """How many of the wanted names each record holds."""
    keys = set(map(name_key, wanted))
    lines = (name_key("\1".join(record)) for record in records)  # faster than cell by cell
    return [len(keys.intersection(map(str.strip, line.split("\1")))) for line in lines]


def _filled_width(record: Sequence[str]) -> int:
    return next((place for place in range(len(record), 0, -1) if record[place - 1].strip()), 0)


def plain_types(
    text: pl.DataFrame, as_text: Collection[int], mark: str, certain: bool = False
) -> Types:
    """The columns that start with ISO dates, or with numbers that have only one reading.

    Unless the decimal mark is `certain`, some value must prove it, as "0.5" does and "1.234" does
    not. A column of whole numbers is read as such, so that a later mark cannot pass unexamined.
    """
    whole, decimals = r"^ ?-?(0|[1-9]\d{0,14})", rf"([{mark}]\d+)?([eE][+-]?\d+)?$"
    proof = rf"[{mark}](\d{{1,2}}|\d{{4,}})$|(\d{{4}}|\b0)[{mark}]|\d[eE]"
    matches = pl.col("value").str.contains
    tests = (
        text.head(50 + _SAMPLE_CELLS // text.width)
        .unpivot()
        .filter(~pl.col("value").is_in(COMMON_MISSING))
        .group_by("variable")
        .agg(
            integers=matches(whole + "$").all(),
            floats=matches(whole + decimals).all() & (matches(proof).any() | certain),
            dates=matches(_ISO_DATE).all(),
        )
    )
    return {
        name: pl.Int64 if integers else pl.Float64 if floats else pl.Date
        for name, integers, floats, dates in tests.rows()
        if (integers or floats or dates) and int(name) not in as_text
    }


def cast_plain(text: pl.DataFrame, types: Types, mark: str) -> pl.DataFrame:
    """`text` with each column of `types` as that type, unless one of its values is not."""
    typed = {}
    for dtype in set(types.values()):
        columns = [text[name] for name in types if types[name] is dtype]
        cells = pl.concat(columns)  # one long column: wide tables would pay for each call
        if dtype is pl.Date:
            values = cells.str.extract(_ISO_DATE, 0).str.to_date("%F", strict=False, cache=False)
        else:
            digits = cells.str.strip_prefix(" ")
            digits = digits.str.replace_many([",", "."], [".", ","]) if mark == "," else digits
            values = digits.cast(dtype, strict=False)
        lost = values.is_null() & ~cells.is_in(COMMON_MISSING)
        if dtype is pl.Int64:
            lost |= digits.str.contains(r"^0\d")  # a code
        for number, column in enumerate(columns):
            span = number * len(text), len(text)
            if not lost.slice(*span).any():
                typed[column.name] = values.slice(*span).alias(column.name)
    return pl.DataFrame([typed.get(column.name, column) for column in text])
