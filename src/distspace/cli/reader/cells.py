"""What every file format gives the reader: a header, and the cells under it.

Frames of cells start with `ROW`, the row's number as a spreadsheet shows it, or null for a blank
line, and name their other columns by place ("0", "1", ...). A column is text, exactly as it is
written, unless the file gives it a type.
"""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np
import polars as pl

from distspace.cli.reader.limits import check_whole
from distspace.support.names import counted, header_names, name_key, tidy_name

ROW = "row"
HEADER_SEARCH_ROWS = 200
BATCH_CELLS = 1 << 18
BATCH_CHARACTERS = 1 << 24
NUMBER = re.compile(r"[-\d., ]*\d")
Record: TypeAlias = tuple[int | None, list[str]]  # a row's `ROW`, and its cells


@dataclass(frozen=True)
class Source:
    """A table, and whatever the user says of its form. What is None is found from the file.

    Parameters
    ----------
    path : Path
        The file, or "-" for standard input.
    encoding, separator, sheet : str, optional
        The text's encoding, the mark between its fields, and the workbook's sheet.
    decimal, dates : str, optional
        The decimal mark, and the order of a date's parts: "dmy", "mdy" or "ymd".
    missing : tuple of str, default=()
        Further words for a missing value.
    """

    path: Path
    encoding: str | None = None
    separator: str | None = None
    sheet: str | None = None
    decimal: str | None = None
    dates: str | None = None
    missing: tuple[str, ...] = ()


class Cells(ABC):
    """An open table.

    Attributes
    ----------
    names : list of str
        The header. A column without a name has "".
    separator : str
        What separates the fields, or "" where nothing does.
    declares_types : bool
        Whether the file states each column's type, so that text is meant as text.
    notes : list of str
        What was passed over, for the user.
    """

    declares_types = False

    def __init__(self) -> None:
        self.names: list[str] = []
        self.separator = ""
        self.notes: list[str] = []

    @property
    def header(self) -> list[str]:
        """`names`, with "column 3" for a third column that has none."""
        return header_names(self.names)

    @abstractmethod
    def batches(self, as_text: Collection[int]) -> Iterator[pl.DataFrame]:
        """The rows in order, a bounded number at a time. Columns `as_text` keep their spelling."""

    def whole(self, as_text: Collection[int]) -> pl.DataFrame:
        """Every row, or an error if they are too many to hold."""
        frames, rows, size = [], 0, 0.0
        for frame in self.batches(as_text):
            frames.append(frame)
            rows, size = rows + len(frame), size + frame.estimated_size()
            check_whole(rows, len(self.names), size)
        return pl.concat(frames)

    def _take_header(self, records: Sequence[Sequence[str]], wanted: Collection[str]) -> int:
        """Set `names`, and return the number of records up to and including the header."""
        header = _header_row(records, wanted)
        self.names = [tidy_name(name) for name in records[header]]
        if above := sum(bool(_filled_width(record)) for record in records[:header]):
            self.notes.append(f"skipped {counted(above, 'line')} above the header")
        return header + 1


def wanted_places(records: Sequence[Sequence[str]], wanted: Collection[str]) -> list[set[int]]:
    """Where each record holds the wanted names."""
    keys, found = set(map(name_key, wanted)), []
    for record in records:
        cells = map(str.strip, name_key("\1".join(record)).split("\1"))  # faster than cell by cell
        places = {cell: place for place, cell in enumerate(cells)}
        found.append({places[key] for key in keys & places.keys()})
    return found


def _header_row(records: Sequence[Sequence[str]], wanted: Collection[str]) -> int:
    """The first full row that has the most `wanted` names; titles are shorter."""
    widths, found = list(map(_filled_width, records)), wanted_places(records, wanted)
    if not any(widths):
        raise ValueError("the table is empty")
    most = max(map(len, found))
    rows = [row for row, width in enumerate(widths) if width and len(found[row]) == most]
    usual = Counter(widths[row] for row in reversed(rows)).most_common(1)[0][0]
    header = next(row for row in rows if widths[row] >= usual)
    # A label may be spelled like a wanted name. It recurs in its column, or stands beside numbers.
    alike = [row for row in rows if most and found[row] == found[header]]
    if len(alike) > 2 or (alike and any(map(NUMBER.fullmatch, records[header]))):
        header = alike[0]
    if len(alike) > 1 and header and widths[header - 1] >= widths[header]:
        return _header_row(records, ())  # the header is above, and lacks the name
    return header


def _filled_width(record: Sequence[str]) -> int:
    return next((place for place in range(len(record), 0, -1) if record[place - 1].strip()), 0)


def filled(frame: pl.DataFrame) -> pl.Series:
    """Marks the rows that hold anything."""
    columns = map(frame.to_series, range(1, frame.width))
    if any(column.dtype != pl.String and not column.has_nulls() for column in columns):
        return pl.repeat(True, len(frame), eager=True)
    text = pl.col(pl.String).str.contains(r"\S").fill_null(False)
    marks = pl.any_horizontal(text, pl.exclude(pl.String).is_not_null())
    return frame.drop(ROW).select(marks).to_series()


def to_frames(records: Iterable[Record], width: int) -> Iterator[pl.DataFrame]:
    """Records of `width` cells as frames of text, of a bounded size. There is always one."""
    rows: list[int | None] = []
    cells: list[str] = []
    size, most = 0, max(BATCH_CELLS, 500 * width)  # each frame has a cost for every column
    for row, record in records:
        if len(cells) >= most or size >= BATCH_CHARACTERS:
            yield _to_frame(rows, cells, width)
            rows, cells, size = [], [], 0
        rows.append(row)
        cells += record
        size += len("".join(record))
    yield _to_frame(rows, cells, width)


def _to_frame(rows: list[int | None], cells: list[str], width: int) -> pl.DataFrame:
    text = pl.Series(cells, dtype=pl.String).replace("", None)
    text = text.gather(np.arange(len(text)).reshape(-1, width).T.ravel())  # column by column
    columns = {str(place): text.slice(place * len(rows), len(rows)) for place in range(width)}
    return pl.DataFrame({ROW: pl.Series(rows, dtype=pl.Int64), **columns})
