"""What every file format gives the reader: a header, and the cells under it.

Frames of cells name their columns by place ("0", "1", ...), and add `ROW`, the row's number as a
spreadsheet shows it. A column is text unless the file, or its plain digits, make it a number.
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
Types: TypeAlias = dict[str, type[pl.DataType]]


class Cells(ABC):
    """An open table.

    Attributes:
        names: The header. A column without a name has "".
        separator: The field separator, or "" where the format has none.
        decimal: The decimal mark of the columns that arrive as floats, where they were text.
        notes: What was skipped, for the user.
    """

    def __init__(self, separator: str = "") -> None:
        self.names: list[str] = []
        self.separator = separator
        self.decimal: str | None = None
        self.notes: list[str] = []
        self.empty_rows = 0

    @abstractmethod
    def batches(self, as_text: Collection[int]) -> Iterator[pl.DataFrame]:
        """The rows in order, a bounded number at a time. Columns `as_text` keep their spelling."""

    def whole(self, as_text: Collection[int]) -> pl.DataFrame:
        """Every row."""
        return pl.concat(self.batches(as_text))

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
            self.notes.append(f"skipped {counted(above, 'line')} above the header")
        return header + 1

    def _numbered(self, frame: pl.DataFrame, rows_before: int) -> pl.DataFrame:
        """`frame` with its row numbers, and without its empty rows."""
        columns = frame.get_columns()
        frame = frame.with_row_index(ROW, rows_before + 1)
        if len(columns) == 1:  # here an empty row is a missing value, unless no value follows
            filled = columns[0].is_not_null().arg_true()
            return (
                frame if self._more_follows() else frame.head(filled[-1] + 1 if len(filled) else 0)
            )
        if any(column.dtype != pl.String and not column.has_nulls() for column in columns):
            return frame
        kept = frame.filter(
            pl.any_horizontal(
                pl.col(column.name).str.contains(r"\S").fill_null(False)
                if column.dtype == pl.String
                else pl.col(column.name).is_not_null()
                for column in columns
            )
        )
        self.empty_rows += len(frame) - len(kept)
        return kept

    def _more_follows(self) -> bool:
        return False


def names_found(records: Sequence[Sequence[str]], wanted: Collection[str]) -> list[int]:
    """How many of the wanted names each record holds."""
    keys = set(map(name_key, wanted))
    return [len(keys.intersection(map(name_key, set(record)))) for record in records]


def _filled_width(record: Sequence[str]) -> int:
    return next((place for place in range(len(record), 0, -1) if record[place - 1].strip()), 0)


def plain_types(
    sample: pl.DataFrame, as_text: Collection[int], mark: str, certain: bool = False
) -> Types:
    """The text columns of `sample` whose every value is a number with only one reading.

    Unless the decimal mark is `certain`, some value must prove it, as "0.5" does and "1.234" does
    not. A column of whole numbers is read as such, so that a later mark cannot pass unexamined.
    """
    absent = pl.all().is_in(COMMON_MISSING)
    whole, decimals = r"^ ?-?(0|[1-9]\d{0,14})", rf"([{mark}]\d+)?([eE][+-]?\d+)?$"
    proof = rf"[{mark}](\d{{1,2}}|\d{{4,}})$|(\d{{4}}|\b0)[{mark}]|\d[eE]"

    def holds(test: pl.Expr) -> tuple[bool, ...]:
        return sample.select(test).row(0)

    tests = zip(
        sample.columns,
        holds((~absent).any()),
        holds((absent | pl.all().str.contains(whole + "$")).all()),
        holds((absent | pl.all().str.contains(whole + decimals)).all()),
        holds(pl.all().str.contains(proof).any()),
        strict=True,
    )
    return {
        name: pl.Int64 if integers else pl.Float64
        for name, filled, integers, numbers, proved in tests
        if filled and int(name) not in as_text and (integers or (numbers and (proved or certain)))
    }


def cast_plain(text: pl.DataFrame, types: Types, mark: str) -> pl.DataFrame:
    """`text` with each column of `types` as that type, unless one of its values is not."""
    if not types:
        return text
    present = text.select(pl.when(~pl.col(*types).is_in(COMMON_MISSING)).then(pl.col(*types)))
    digits = pl.all().str.strip_prefix(" ")
    if mark == ",":
        digits = digits.str.replace_many([",", "."], [".", ","])
    numbers = present.select(digits).cast(types, strict=False)  # type: ignore[arg-type]
    return text.with_columns(
        column for column in numbers if column.null_count() == present[column.name].null_count()
    )
