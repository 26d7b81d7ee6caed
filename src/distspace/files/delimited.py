"""CSV and TSV, a block at a time."""

import csv
import io
import itertools
from collections import deque
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import clevercsv
import polars as pl

from distspace.files.cells import HEADER_SEARCH_ROWS, Cells, cast_plain, plain_types
from distspace.files.text import MAX_LINE_BYTES, count_bytes
from distspace.files.values import COMMON_MISSING

_DIALECT_SAMPLE_CHARACTERS = 2_000
_HEADER_SEARCH_CELLS = 10_000
csv.field_size_limit(MAX_LINE_BYTES)


def _separator(head: bytes) -> str:
    filled = (line for line in io.BytesIO(head) if line.strip() and not line.startswith(b"# "))
    lines = (
        line.decode()[: 10 * _DIALECT_SAMPLE_CHARACTERS].rstrip("\r\n") + "\n" for line in filled
    )
    sample = "".join(itertools.islice(lines, 3))
    while len(sample) < _DIALECT_SAMPLE_CHARACTERS and (line := next(lines, "")):
        sample += line
    dialect = clevercsv.Detector().detect(sample.replace("\0", ""), delimiters=list(",;\t|"))
    if dialect is None:
        raise ValueError("cannot tell what separates the table's fields; name it with --separator")
    return dialect.delimiter or ","  # one column has no separator


def _in_advance(
    parse: Callable[[bytes], pl.DataFrame | None], blocks: Iterator[bytes]
) -> Iterator[tuple[bytes, pl.DataFrame | None]]:
    """Each block and its frame. Two are parsed at once: one alone leaves Polars' threads idle."""
    with ThreadPoolExecutor(2) as pool:
        started = ((block, pool.submit(parse, block)) for block in blocks)
        waiting = deque(itertools.islice(started, 2))
        while waiting:
            waiting.extend(itertools.islice(started, 1))
            block, frame = waiting.popleft()
            yield block, frame.result()


def _floors(frame: pl.DataFrame) -> dict[str, int]:
    """The least number of their length, for the columns of whole numbers that have one length.

    These may be codes, and Polars drops leading zeros: a later number below its floor had some, or
    shows that the column has no one length.
    """
    whole = (column for column in frame if column.dtype == pl.Int64 and column.count())
    floors = ((column, 10 ** (len(str(column.max())) - 1)) for column in whole)
    return {c.name: floor for c, floor in floors if floor > 1 and (c >= floor).all()}


class Delimited(Cells):
    """The cells of `blocks`, each of which holds whole UTF-8 records."""

    def __init__(
        self, blocks: Iterator[bytes], wanted: Collection[str], separator: str | None
    ) -> None:
        head = next(blocks, b"")
        if b"\0" in head[:2]:
            raise ValueError("the table is not text, or needs --encoding utf-16-le or utf-16-be")
        super().__init__(separator or _separator(head))
        # Polars takes a quote that follows a space for text.
        self._spaced = f'{self.separator} "'.encode() in head
        reader = self._records(head, strict=False)
        records: list[list[str]] = []
        line_counts = []
        for record in itertools.islice(reader, HEADER_SEARCH_ROWS):
            records.append(record)
            line_counts.append(reader.line_num)
            if len(records) >= 12 and len(records) * len(record) > _HEADER_SEARCH_CELLS:
                break
        self._rows_above = self._take_header(records, wanted)
        lines = io.TextIOWrapper(io.BytesIO(head), "utf-8", newline="")
        above = "".join(itertools.islice(lines, line_counts[self._rows_above - 1]))
        self._head, self._blocks = head[len(above.encode()) :], blocks
        self._needed = max(place + 1 for place, name in enumerate(self.names) if name)
        self._text = pl.Schema(dict.fromkeys(map(str, range(len(self.names))), pl.String))
        self.decimal = "," if self.separator != "," and b"." not in self._head else "."

    def batches(self, as_text: Collection[int]) -> Iterator[pl.DataFrame]:
        return self._frames(as_text, None)

    def whole(self, as_text: Collection[int]) -> pl.DataFrame:
        # Polars parses faster if it knows these words, but then it takes them out of text too.
        words = [word for word in COMMON_MISSING if word and word.encode() in self._head]
        frames = list(self._frames(as_text, words or None))
        # A column that a later block showed to be text becomes text in the earlier ones.
        kinds = zip(frames[0].columns, frames[0].dtypes, frames[-1].dtypes, strict=True)
        if late := [name for name, first, last in kinds if first != last]:
            frames = [
                frame.with_columns(self._as_text(frame[name]) for name in late) for frame in frames
            ]
        return pl.concat(frames)

    def _as_text(self, column: pl.Series) -> pl.Series:
        text = column.cast(pl.String)
        if column.dtype != pl.Float64:
            return text
        self.respelled.add(int(column.name))
        return text.str.strip_suffix(".0").str.replace(".", str(self.decimal), literal=True)

    def _frames(
        self, as_text: Collection[int], missing: list[str] | None
    ) -> Iterator[pl.DataFrame]:
        """Each block, with the plain numbers of the first as numbers while they stay plain."""
        before, mark = self._rows_above, str(self.decimal)
        cells = self._parse_text(self._head, before)
        self._refuse_joined_rows(self._head, cells, before)
        frame = cast_plain(cells, plain_types(cells, as_text, mark), mark)
        schema, floors = frame.schema, _floors(frame)

        def parse_typed(block: bytes) -> pl.DataFrame | None:
            # With a decimal comma, Polars would still take the point of "1.234" for a decimal mark.
            unsafe = mark == "," and b"." in block
            return None if unsafe else self._parse_regular(block, schema, missing)

        for block, typed in _in_advance(parse_typed, self._blocks):
            yield self._numbered(frame, cells, before, last=False)
            before += len(frame)
            if (
                typed is None
                or typed.dtypes != frame.dtypes
                or any((typed[name] < floor).any() for name, floor in floors.items())
            ):
                types = {name: type(dtype) for name, dtype in schema.items() if dtype != pl.String}
                cells = self._parse_text(block, before)
                frame = cast_plain(cells, types, mark)
                schema, floors = frame.schema, _floors(frame)
            else:
                frame = cells = typed
            self._refuse_joined_rows(block, cells, before)
        yield self._numbered(frame, cells, before)

    def _refuse_joined_rows(self, block: bytes, cells: pl.DataFrame, before: int) -> None:
        """Many programs write TSV unquoted. There, two stray quotes make one field of many rows."""
        if self.separator != "\t" or b'"' not in block:
            return
        if count_bytes(block, "\n") + (not block.endswith(b"\n")) == len(cells):
            return  # no field spans lines
        for column in cells.select(pl.col(pl.String)):
            lines, tabs = (column.str.count_matches(mark, literal=True) for mark in "\n\t")
            if (joined := (tabs > 0) & (tabs == lines * (cells.width - 1))).any():
                row = before + joined.arg_true()[0] + 1
                raise ValueError(f"row {row} opens a quote that does not end with its field")

    def _parse_text(self, block: bytes, before: int) -> pl.DataFrame:
        frame = self._parse_regular(block, self._text, None)
        return self._parse_irregular(block, before) if frame is None else frame

    def _parse_regular(
        self, block: bytes, schema: pl.Schema, missing: list[str] | None
    ) -> pl.DataFrame | None:
        """The block as Polars reads it, or None unless it is a regular grid of these types."""
        if self._spaced:
            return None
        try:
            frame = pl.read_csv(
                block,
                has_header=False,
                separator=self.separator,
                schema=schema,
                null_values=missing,
                decimal_comma=self.decimal == ",",
            )
        except (pl.exceptions.PolarsError, OSError):  # it takes a first row "x^..." for zlib
            return None
        for name in (name for name, dtype in schema.items() if isinstance(dtype, pl.Date)):
            if any(block.rfind(str(day).encode()) < 0 for day in frame[name].drop_nulls()[-1:]):
                return None  # Polars guessed another spelling of dates
        if frame.to_series(self._needed - 1).has_nulls():  # Polars pads a short row in silence
            marks = count_bytes(block, self.separator)
            if b'"' in block:
                inside = pl.col(pl.String).str.count_matches(self.separator, literal=True).sum()
                marks -= sum(column.item() for column in frame.select(inside))
            if marks != len(frame) * (frame.width - 1):
                return None
        return frame

    def _parse_irregular(self, block: bytes, before: int) -> pl.DataFrame:
        """The block as text, allowing inch marks and footers, or an error that names the row."""
        rows: list[list[str | None]] = []
        width = len(self.names)
        try:
            for record in self._records(block, strict=True):
                short = len(record) < self._needed and any(map(str.strip, record[1:]))
                if short or any(map(str.strip, record[width:])):
                    raise ValueError(
                        f"row {before + len(rows) + 1} has {len(record)} fields, but the header "
                        f"has {width} (separated by {self.separator!r}); mend the row, or name "
                        "the --separator"
                    )
                rows.append([cell or None for cell in (record + [""] * width)[:width]])
        except csv.Error:
            row = before + len(rows) + 1
            raise ValueError(f"row {row} opens a quote that does not end with its field") from None
        return pl.DataFrame(rows, self._text, orient="row")

    def _records(self, block: bytes, strict: bool) -> Any:
        lines = io.TextIOWrapper(io.BytesIO(block), "utf-8", newline="")
        skip = self.separator != " "
        return csv.reader(lines, delimiter=self.separator, skipinitialspace=skip, strict=strict)
