"""CSV and TSV, a block at a time.

Python's `csv` module says what the cells are. Polars is its fast path, for blocks that are regular
grids: it refuses an inch mark, pads a short row in silence, and names no row in an error.
"""

import csv
import io
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import IO, Any, TypeAlias

import clevercsv
import polars as pl

from distspace.cli.reader import plain
from distspace.cli.reader.cells import HEADER_SEARCH_ROWS, ROW, Cells, Source, without_empty_end
from distspace.cli.reader.text import MAX_LINE_BYTES, count_bytes, record_blocks

_DIALECT_SAMPLE_CHARACTERS = 2_000
_HEADER_SEARCH_CELLS = 10_000
_NO_SEPARATOR = "\x1f"
_Read: TypeAlias = pl.DataFrame | bytes  # a block that Polars has read, or one that it could not
csv.field_size_limit(MAX_LINE_BYTES)


def _lines(block: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(block), "utf-8", newline="")


def _separator(head: bytes) -> str:
    sample = ""
    filled = (line for line in _lines(head) if line.strip() and not line.startswith("# "))
    for count, line in enumerate(filled, 1):
        sample += line[: 10 * _DIALECT_SAMPLE_CHARACTERS].rstrip("\r\n") + "\n"
        if count >= 3 and len(sample) >= _DIALECT_SAMPLE_CHARACTERS:
            break
    dialect = clevercsv.Detector().detect(sample.replace("\0", ""), delimiters=list(",;\t|"))
    if dialect is None:
        raise ValueError("cannot tell what separates the table's fields; name it with --separator")
    return dialect.delimiter or ","


class Delimited(Cells):
    """The cells of a stream of text. `whole` may have to rewind it."""

    decimal: str

    def __init__(self, stream: IO[bytes], wanted: Collection[str], source: Source) -> None:
        super().__init__()
        self._stream, self._source, blocks = stream, source, record_blocks(stream, source.encoding)
        head = next(blocks)
        if b"\0" in head[:2]:
            raise ValueError("the table is not text, or needs --encoding utf-16-le or utf-16-be")
        self.separator = self._mark = source.separator or _separator(head)
        reader, records, line_counts = self._records(head), [], []
        for record in itertools.islice(reader, HEADER_SEARCH_ROWS):
            records.append(record)
            line_counts.append(reader.line_num)
            if len(records) >= 12 and len(records) * len(record) > _HEADER_SEARCH_CELLS:
                break
        self._above = self._take_header(records, wanted)
        above = itertools.islice(_lines(head), line_counts[self._above - 1])
        self._start = len("".join(above).encode())
        self._head = head[self._start :]
        self._blocks = itertools.chain([self._head], blocks)
        if len(self.names) == 1 and self.separator == "," and not source.separator:
            self.separator, self._mark = "", _NO_SEPARATOR  # a comma is then part of the value

        self._needed = max(place + 1 for place, name in enumerate(self.names) if name)
        self._text = dict.fromkeys(map(str, range(len(self.names))), pl.String)
        # To Polars, a lone CR ends no line, and a quote that follows a space opens no field.
        foreign = rb'\r[^\n]|%b "' % re.escape(self._mark.encode())
        self._quick = not re.search(foreign, head[: 1 << 16])
        first = itertools.islice(self._records(self._head), plain.SAMPLE_ROWS)
        self._sample = list(map(self._padded, first))
        commas = self._mark != "," and pl.Float64 in plain.types_of(self._sample, ",").values()
        points = commas and pl.Float64 in plain.types_of(self._sample, ".").values()
        self.decimal = "," if commas and not points else "."

    def batches(self, as_text: Collection[int]) -> Iterator[pl.DataFrame]:
        types: plain.Types = {}
        grids = map(self._grid_reader(types), self._blocks)
        for frame in without_empty_end(self._frames(grids)):
            yield plain.cast(frame, types, self.decimal)

    def _grid_reader(
        self, types: plain.Types, missing: Sequence[str] = ()
    ) -> Callable[[bytes], _Read]:
        """A function that gives Polars' reading of a block, with what it can safely of `types`."""
        floats = {name: dtype for name, dtype in types.items() if dtype is pl.Float64}
        typed, loose, text = (pl.Schema(self._text | chosen) for chosen in (types, floats, {}))

        def read(block: bytes) -> _Read:
            # Polars would drop the zeros of "007", and take "1.234" for a decimal beside "0,5".
            schema = (
                loose if floats != types and plain.has_padded_field(block, self._mark) else typed
            )
            safe = self.decimal == "." or b"." not in block
            if safe and (grid := self._grid(block, schema, missing)) is not None:
                return grid
            grid = self._grid(block, text, missing)
            return block if grid is None else grid

        return read

    def _frames(self, blocks: Iterable[_Read]) -> Iterator[pl.DataFrame]:
        """Each block's cells with their row numbers, or an error that names the row."""
        before = self._above
        for block in blocks:
            if isinstance(block, bytes):
                yield (frame := self._cells(block, before))
            else:
                yield (frame := block.with_row_index(ROW, before + 1))
            before += len(frame)

    def _cells(self, block: bytes, before: int) -> pl.DataFrame:
        cells: list[str] = []
        width, rows = len(self.names), []
        try:
            for row, record in enumerate(self._records(block, strict=True), before + 1):
                if len(record) != width or self._mark == "\t":
                    self._check(record, row)
                blank = len(record) < 2 <= width and not "".join(record).strip()
                cells += record if len(record) == width else self._padded(record)
                rows.append(None if blank else row)
        except csv.Error:
            row = before + len(rows) + 1
            raise ValueError(f"row {row} opens a quote that does not end with its field") from None
        text = pl.Series(cells, dtype=pl.String).replace("", None)
        columns = {str(place): text.gather_every(width, place) for place in range(width)}
        return pl.DataFrame({ROW: pl.Series(rows, dtype=pl.UInt32), **columns})

    def _check(self, record: list[str], row: int) -> None:
        """Refuse a row of another width, unless it is a footer or only empty cells are at odds."""
        width = len(self.names)
        short = len(record) < self._needed and any(map(str.strip, record[1:]))
        if short or any(map(str.strip, record[width:])):
            raise ValueError(
                f"row {row} has {len(record)} fields, but the header has {width} (separated by "
                f"{self.separator!r}); mend the row, or name the --separator"
            )
        # Many programs write TSV unquoted. There, two stray quotes make one field of many rows.
        tabbed = (cell for cell in record if "\t" in cell) if self._mark == "\t" else ()
        if any(cell.count("\t") == cell.count("\n") * (width - 1) for cell in tabbed):
            raise csv.Error

    def _padded(self, record: list[str]) -> list[str]:
        return (record + [""] * len(self.names))[: len(self.names)]

    def _records(self, block: bytes, strict: bool = False) -> Any:
        skip = self._mark != " "
        return csv.reader(_lines(block), delimiter=self._mark, skipinitialspace=skip, strict=strict)

    def _grid(self, block: bytes, schema: pl.Schema, missing: Sequence[str]) -> pl.DataFrame | None:
        """The block as Polars reads it, or None unless it is a regular grid of these types."""
        if not self._quick:
            return None
        try:
            frame = pl.read_csv(
                block,
                has_header=False,
                separator=self._mark,
                schema=schema,
                null_values=list(missing) or None,
                decimal_comma=self.decimal == ",",
            )
        except (pl.exceptions.PolarsError, OSError):  # it takes a first row "x^..." for zlib
            return None
        quoted = b'"' in block
        if quoted and self._mark == "\t" and count_bytes(block.rstrip(b"\r\n"), "\n") >= len(frame):
            return None  # a field spans lines
        if frame.to_series(self._needed - 1).has_nulls():  # perhaps a short row
            marks = count_bytes(block, self._mark)
            if quoted:
                inside = pl.col(pl.String).str.count_matches(self._mark, literal=True).sum()
                marks -= sum(column.item() for column in frame.select(inside))
            if marks != len(frame) * (frame.width - 1):
                return None
        return frame
