"""CSV and TSV, a block at a time."""

import csv
import io
import itertools
from collections.abc import Collection, Iterator

import clevercsv
import numpy as np
import polars as pl

from distspace.files.cells import HEADER_SEARCH_ROWS, ROW, Cells, Types, cast_plain, plain_types
from distspace.files.text import MAX_LINE_BYTES
from distspace.files.values import COMMON_MISSING

_DIALECT_SAMPLE_CHARACTERS = 8_000
csv.field_size_limit(MAX_LINE_BYTES)


def _separator(head: bytes) -> str:
    lines = (line.decode()[: 25 * _DIALECT_SAMPLE_CHARACTERS] for line in io.BytesIO(head))
    sample = "".join(itertools.islice(lines, 4))
    while len(sample) < _DIALECT_SAMPLE_CHARACTERS and (line := next(lines, "")):
        sample += line
    dialect = clevercsv.Detector().detect(sample.replace("\0", ""), delimiters=list(",;\t|"))
    if dialect is None:
        raise ValueError("cannot tell what separates the table's fields; name it with --separator")
    return dialect.delimiter or ","  # one column has no separator


class Delimited(Cells):
    """The cells of `blocks`, each of which holds whole UTF-8 records."""

    def __init__(
        self, blocks: Iterator[bytes], wanted: Collection[str], separator: str | None
    ) -> None:
        head = next(blocks, b"")
        super().__init__(separator or _separator(head))
        # Polars takes a quote that follows a space for text.
        self._spaced = f'{self.separator} "'.encode() in head
        reader = self._records(head, strict=False)
        records, line_counts = [], []
        for record in itertools.islice(reader, HEADER_SEARCH_ROWS):
            records.append(record)
            line_counts.append(reader.line_num)
        self._rows_above = self._take_header(records, wanted)
        lines = head.splitlines(keepends=True)
        self._head = b"".join(lines[line_counts[self._rows_above - 1] :])
        self._blocks = blocks
        self._next: bytes | None = None
        self._places = [str(place) for place in range(len(self.names))]
        self._needed = max(place + 1 for place, name in enumerate(self.names) if name)
        self.decimal = "," if self.separator != "," and b"." not in self._head else "."

    def batches(self, as_text: Collection[int]) -> Iterator[pl.DataFrame]:
        return (frame for frame, _, _ in self._parsed(as_text, None))

    def whole(self, as_text: Collection[int]) -> pl.DataFrame:
        parsed = list(self._parsed(as_text, COMMON_MISSING))
        # A column that a later block showed to be text is read again as text in the earlier ones.
        last, empty_rows = parsed[-1][0], self.empty_rows
        types = _number_types(last.drop(ROW))
        frames = [
            frame
            if frame.schema == last.schema
            else self._numbered(self._parse(block, before, types, COMMON_MISSING), before)
            for frame, block, before in parsed
        ]
        self.empty_rows = empty_rows
        return pl.concat(frames)

    def _parsed(
        self, as_text: Collection[int], missing: list[str] | None
    ) -> Iterator[tuple[pl.DataFrame, bytes, int]]:
        """Each block's frame, the block itself, and the number of rows before it."""
        before, mark, block = self._rows_above, str(self.decimal), self._head
        frame = self._parse(block, before, {}, None)
        frame = cast_plain(frame, plain_types(frame, as_text, mark), mark)
        while True:
            self._next = next(self._blocks, None)
            yield self._numbered(frame, before), block, before
            if self._next is None:
                return
            before, block = before + len(frame), self._next
            frame = self._parse(block, before, _number_types(frame), missing)

    def _more_follows(self) -> bool:
        return self._next is not None

    def _parse(
        self, block: bytes, before: int, types: Types, missing: list[str] | None
    ) -> pl.DataFrame:
        """The block, with columns of `types` as numbers wherever all of their values allow it."""
        # With a decimal comma, Polars would still take the point of "1.234" for a decimal mark.
        direct = types and not (self.decimal == "," and b"." in block)
        frame = self._parse_regular(block, types, missing) if direct else None
        if frame is not None:
            return frame
        frame = self._parse_regular(block, {}, None)
        frame = self._parse_irregular(block, before) if frame is None else frame
        return cast_plain(frame, types, str(self.decimal))

    def _parse_regular(
        self, block: bytes, types: Types, missing: list[str] | None
    ) -> pl.DataFrame | None:
        """The block as Polars reads it, or None unless it is a regular grid of these types."""
        if self._spaced:
            return None
        try:
            frame = pl.read_csv(
                (self.separator.join(self._places) + "\n").encode() + block,
                separator=self.separator,
                schema={place: types.get(place, pl.String) for place in self._places},
                null_values=missing,
                decimal_comma=self.decimal == ",",
            )
        except pl.exceptions.PolarsError:
            return None
        if frame.to_series(self._needed - 1).has_nulls():  # Polars pads a short row in silence
            marks = np.count_nonzero(np.frombuffer(block, np.uint8) == ord(self.separator))
            if b'"' in block:
                inside = pl.col(pl.String).str.count_matches(self.separator, literal=True).sum()
                marks -= sum(column.sum() for column in frame.select(inside))  # type: ignore[misc]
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
                        f"has {width} (separated by {self.separator!r}); mend or remove the row"
                    )
                rows.append([cell or None for cell in (record + [""] * width)[:width]])
        except csv.Error:
            row = before + len(rows) + 1
            raise ValueError(f"row {row} opens a quote that does not end with its field") from None
        return pl.DataFrame(rows, dict.fromkeys(self._places, pl.String), orient="row")

    def _records(self, block: bytes, strict: bool) -> "csv._reader":
        lines = io.TextIOWrapper(io.BytesIO(block), "utf-8", newline="")
        skip = self.separator != " "
        return csv.reader(lines, delimiter=self.separator, skipinitialspace=skip, strict=strict)


def _number_types(frame: pl.DataFrame) -> Types:
    return {name: type(dtype) for name, dtype in frame.schema.items() if dtype != pl.String}
