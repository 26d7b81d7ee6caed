"""CSV and TSV, parsed by Python's `csv` module, whose strict mode refuses malformed quoting."""

import codecs
import csv
import io
import itertools
from collections.abc import Collection, Iterator
from typing import IO

import chardet
import clevercsv
import polars as pl

from distspace.cli.reader.cells import HEADER_SEARCH_ROWS, NUMBER, Cells, Record, Source, to_frames
from distspace.cli.reader.footers import Footers
from distspace.cli.reader.limits import MAX_LINE_CHARACTERS

READ_BYTES = 1 << 18
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
_DIALECT_SAMPLE_CHARACTERS = 2_000
_HEADER_SEARCH_CELLS = 10_000
_NO_SEPARATOR = "\x1f"
csv.field_size_limit(MAX_LINE_CHARACTERS)


class Delimited(Cells):
    """The cells of a stream of text, which is read once."""

    def __init__(self, stream: IO[bytes], wanted: Collection[str], source: Source) -> None:
        super().__init__()
        lines = itertools.chain.from_iterable(_read_lines(stream, source.encoding))
        for_dialect, for_header, self._lines = itertools.tee(lines, 3)
        sample = _take_sample(for_dialect)
        self.separator = mark = source.separator or _find_separator(sample)
        self._spaced = mark != " " and (
            f'{mark} "' in sample or 2 * sample.count(f"{mark} ") > sample.count(mark) > 0
        )
        reader = csv.reader(for_header, delimiter=mark, skipinitialspace=self._spaced)
        records, line_counts = [], []
        try:
            for record in itertools.islice(reader, HEADER_SEARCH_ROWS):
                records.append(record)
                line_counts.append(reader.line_num)
                if len(records) >= 12 and len(records) * len(record) > _HEADER_SEARCH_CELLS:
                    break
        except csv.Error:
            raise _quote_error(len(records) + 1) from None
        self._above = self._take_header(records, wanted)
        self._lines_above = line_counts[self._above - 1]
        if len(self.names) == 1 and mark == "," and not source.separator:
            self.separator = ""  # a comma is then part of the value
        if any(mark in name and len(name.splitlines()) > 2 for name in records[self._above - 1]):
            raise _quote_error(self._above)  # a name has swallowed rows

    def batches(self, as_text: Collection[int]) -> Iterator[pl.DataFrame]:
        footers = Footers()
        yield from to_frames(footers.blank_out(self._read_records()), len(self.names))
        self.notes += footers.describe()

    def _read_records(self) -> Iterator[Record]:
        """The rows under the header, each as wide as it, or an error that names the row."""
        mark, width = self.separator or _NO_SEPARATOR, len(self.names)
        named = max((place + 1 for place, name in enumerate(self.names) if name), default=0)
        body = itertools.islice(self._lines, self._lines_above, None)
        reader = csv.reader(body, delimiter=mark, skipinitialspace=self._spaced, strict=True)
        row, line, blank = self._above, 0, [""] * width
        try:
            for row, cells in enumerate(reader, self._above + 1):
                if reader.line_num > line + 1 and _joins_rows(cells, mark, width):
                    raise _quote_error(row)
                line = reader.line_num
                if len(cells) == width:
                    yield row, cells
                elif len(cells) < 2 <= width and not "".join(cells).strip():
                    yield None, blank
                elif "".join(cells[1:] if len(cells) < named else cells[width:]).strip():
                    raise ValueError(
                        f"row {row} has {len(cells)} fields, but the header has {width} (separated "
                        f"by {self.separator!r}); mend the row, or name the --separator"
                    )
                else:  # a note, or a row that differs only in its empty cells
                    yield row, (cells + blank)[:width]
        except csv.Error:
            raise _quote_error(row + 1) from None


def _read_lines(stream: IO[bytes], encoding: str | None) -> Iterator[list[str]]:
    """The stream's lines, many at a time. Its encoding is asked for once ASCII has ended."""
    decoder, rest, start = None, "", True
    while True:
        data = stream.read(READ_BYTES)
        if encoding is None and (not data.isascii() or (start and b"\0" in data[:2])):
            data += stream.read(READ_BYTES)  # so that the first accent is there whole
            found = chardet.detect(data, max_bytes=len(data), include_encodings=_ENCODINGS)
            encoding = found["encoding"] or "cp1252"  # control codes make it say "binary"
        if encoding and not decoder:
            decoder = codecs.getincrementaldecoder(encoding)()
        text = decoder.decode(data, not data) if decoder else data.decode()
        text, start = text.removeprefix("\ufeff") if start else text, False
        lines = io.StringIO(rest + text, newline="").readlines()
        if lines and len(lines[0]) > MAX_LINE_CHARACTERS:
            raise ValueError(f"the table has a line longer than {MAX_LINE_CHARACTERS >> 20} MB")
        rest = lines.pop() if data and lines else ""
        yield lines
        if not data:
            return


def _take_sample(lines: Iterator[str]) -> str:
    sample = ""
    for line in itertools.islice(lines, 10 * HEADER_SEARCH_ROWS):
        if line.strip() and not line.startswith("# "):
            sample += line[: 10 * _DIALECT_SAMPLE_CHARACTERS].rstrip("\r\n") + "\n"
        if len(sample) >= _DIALECT_SAMPLE_CHARACTERS and sample.count("\n") >= 3:
            break
    return sample.replace("\0", "")


def _find_separator(sample: str) -> str:
    dialect = clevercsv.Detector().detect(sample, delimiters=list(",;\t|"))
    if dialect is None:
        raise ValueError("cannot tell what separates the table's fields; name it with --separator")
    return dialect.delimiter or ","


def _joins_rows(cells: list[str], mark: str, width: int) -> bool:
    """Whether a record of several lines is rather several rows between two stray quotes.

    Each line is then as wide as the table. Prose can be so by chance, so more is asked of it: tabs,
    many lines, or a column that holds a number in each.
    """
    text = mark.join(cell if {"\n", "\r"} & set(cell) else cell.replace(mark, "") for cell in cells)
    rows = [line.split(mark) for line in text.splitlines() if line]
    if width < 2 or len(rows) < 2 or any(len(row) != width for row in rows):
        return False
    numbers = (all(map(NUMBER.fullmatch, column)) for column in zip(*rows, strict=True))
    return mark == "\t" or len(rows) > 3 or any(numbers)


def _quote_error(row: int) -> ValueError:
    return ValueError(
        f"row {row} opens a quote that does not end with its field; "
        'a quote inside a quoted field is written twice, as in "5"" pipe"'
    )
