"""Opening a table: its first bytes, never its name, tell the format."""

import gzip
import io
import sys
import zlib
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fastexcel
import polars as pl

from distspace.files.cells import (
    HEADER_SEARCH_ROWS,
    ROW,
    Cells,
    cast_plain,
    names_found,
    plain_types,
)
from distspace.files.delimited import Delimited
from distspace.files.names import listed, tidy_name
from distspace.files.text import record_blocks, utf8_blocks
from distspace.support.arrays import blocks

BATCH_CELLS = 1 << 22


@dataclass(frozen=True)
class Source:
    """A table's path ("-" is standard input), and whatever the user says of its form."""

    path: Path
    encoding: str | None = None
    separator: str | None = None
    sheet: str | None = None
    decimal: str | None = None
    dates: str | None = None
    missing: tuple[str, ...] = ()


@contextmanager
def open_cells(source: Source, wanted: Collection[str]) -> Iterator[Cells]:
    """The table's cells. `wanted` names columns that should be there, to tell header from title."""
    piped = str(source.path) == "-"
    name = "standard input" if piped else source.path
    try:
        with ExitStack() as stack:
            stream: Any = sys.stdin.buffer if piped else stack.enter_context(source.path.open("rb"))
            if stream.peek(2).startswith(b"\x1f\x8b"):
                stream, piped = stack.enter_context(gzip.GzipFile(fileobj=stream)), True
            start = stream.peek(5)
            if start.startswith(b"PAR1\x15"):
                on_disk = not piped and source.path.is_file()
                yield Parquet(source.path.resolve() if on_disk else io.BytesIO(stream.read()))
            elif start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
                yield Workbook(stream.read(), wanted, source.sheet)
            else:
                records = record_blocks(utf8_blocks(stream, source.encoding))
                yield Delimited(records, wanted, source.separator)
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{name} is not {error.encoding} text throughout; name its encoding with --encoding"
        ) from error
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{name} is a gzip file that is cut short or damaged") from error
    except fastexcel.FastExcelError as error:
        raise ValueError(f"{name} is not a workbook that can be read, or is damaged") from error


@contextmanager
def _reading_parquet() -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).splitlines()[0]
        raise ValueError(f"the Parquet file is cut short or damaged: {cause}") from error


class Parquet(Cells):
    """A Parquet file, whose columns keep their types."""

    def __init__(self, file: Path | io.BytesIO) -> None:
        super().__init__()
        with _reading_parquet():
            table = pl.scan_parquet(file, glob=False, hive_partitioning=False)
            names = table.collect_schema().names()
        self.names = [tidy_name(name) for name in names]
        places = {name: str(place) for place, name in enumerate(names)}
        self._table = table.rename(places).with_row_index(ROW, 1)

    def batches(self, as_text: Collection[int]) -> Iterator[pl.DataFrame]:
        with _reading_parquet():
            # Polars' own batches read ahead by hundreds of megabytes.
            count = self._table.select(pl.len()).collect().item()
            for rows in blocks(count, len(self.names), BATCH_CELLS):
                yield self._table[rows].collect()

    def whole(self, as_text: Collection[int]) -> pl.DataFrame:
        with _reading_parquet():
            return self._table.collect()


class Workbook(Cells):
    """One sheet of a spreadsheet: the named one, or else the first that has the wanted columns."""

    def __init__(self, data: bytes, wanted: Collection[str], sheet: str | None) -> None:
        super().__init__()
        self._book = fastexcel.read_excel(data)
        sheets = self._book.sheet_names
        if sheet is not None and sheet not in sheets:
            raise ValueError(f"the workbook has no sheet {sheet!r}; it has {listed(sheets)}")
        best = (-1, False)
        for name in sheets if sheet is None else [sheet]:
            text = self._load(name, "string")
            records = text.head(HEADER_SEARCH_ROWS).fill_null("").rows()
            merit = max(names_found(records, wanted), default=0), bool(records)
            if merit > best:
                best, self._sheet, self._text, top = merit, name, text, records
            if best >= (len(wanted), True):
                break
        if sheet is None and len(sheets) > 1:
            self._notes.append(f"read sheet {self._sheet!r}; --sheet picks one of {listed(sheets)}")
        self._above = self._take_header(top, wanted)

    def _load(self, sheet: str, dtype: Any) -> pl.DataFrame:
        frame = self._book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=dtype).to_polars()
        return frame.rename({name: str(place) for place, name in enumerate(frame.columns)})

    def batches(self, as_text: Collection[int]) -> Iterator[pl.DataFrame]:
        # As text, a cell's number is rounded to nine decimals.
        text = pl.DataFrame(
            exact.cast(pl.String).zip_with(
                (shown.cast(pl.Float64, strict=False) != exact).fill_null(False), shown
            )
            for shown, exact in zip(self._text, self._load(self._sheet, "float"), strict=True)
        )[self._above :]
        types = plain_types(text, as_text, ".")
        # "1.234" is in doubt only if it was typed as text. A cell of text has no truth value.
        if doubtful := plain_types(text, as_text, ".", certain=True).keys() - types.keys():
            truths = self._load(self._sheet, "boolean")[self._above :]
            types |= {place: pl.Float64 for place in doubtful if truths[place].count()}
        yield self._numbered(cast_plain(text, types, "."), text, self._above)
