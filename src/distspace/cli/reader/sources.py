"""Opening a table: its first bytes, never its name, tell the format."""

import gzip
import io
import sys
import zlib
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import IO, Any

from distspace.cli.reader import limits
from distspace.cli.reader.cells import Cells, Source
from distspace.cli.reader.parquet import Parquet
from distspace.cli.reader.workbook import DAMAGE, Workbook


@contextmanager
def open_cells(source: Source, wanted: Collection[str]) -> Iterator[Cells]:
    """The table's cells, to be read once.

    `wanted` names columns that should be there, to tell the header from a title.
    """
    piped = str(source.path) == "-"
    name = "standard input" if piped else source.path
    try:
        with ExitStack() as stack:
            stream: Any = sys.stdin.buffer if piped else stack.enter_context(source.path.open("rb"))
            if stream.peek(2).startswith(b"\x1f\x8b"):
                stream, piped = stack.enter_context(_Inflated(stream)), True
            start = stream.peek(5)
            if start.startswith(b"PAR1\x15"):
                _refuse_options(source, "a Parquet file", "encoding", "separator", "sheet")
                on_disk = not piped and source.path.is_file()
                yield Parquet(source.path.resolve() if on_disk else io.BytesIO(_read_all(stream)))
            elif start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
                _refuse_options(source, "a workbook", "encoding", "separator")
                data = _read_all(stream)
                try:
                    workbook = Workbook(data, wanted, source.sheet)
                except DAMAGE as error:
                    raise ValueError(f"{name} is not a workbook, or is damaged") from error
                yield workbook
            else:
                from distspace.cli.reader.delimited import Delimited  # CleverCSV is slow to import

                _refuse_options(source, "a table of text", "sheet")
                yield Delimited(stream, wanted, source)
    except UnicodeDecodeError as error:
        encoding = source.encoding or "UTF-8, UTF-16 or Windows-1252"
        raise ValueError(
            f"{name} is not text in {encoding} throughout; name its encoding with --encoding"
        ) from error
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{name} is a gzip file that is cut short or damaged") from error


def _refuse_options(source: Source, form: str, *options: str) -> None:
    for option in options:
        if getattr(source, option) is not None:
            raise ValueError(f"--{option} does not apply to {form}")


def _read_all(stream: IO[bytes]) -> bytes:
    data = io.BytesIO()
    while data.write(stream.read(1 << 20)):
        limits.check_whole(0, 0, data.tell())
    return data.getvalue()


class _Inflated(gzip.GzipFile):
    """The contents of a gzip stream, within the limit on inflation."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._packed, self._lines = stream, 0, 0
        super().__init__(fileobj=SimpleNamespace(read=self._read_packed), mode="rb")

    def _read_packed(self, size: int) -> bytes:
        self._packed += len(data := self._stream.read(size))  # a pipe cannot tell its position
        return data

    def read(self, size: int | None = -1) -> bytes:
        data = super().read(size)
        self._lines += data.count(b"\n") or data.count(b"\r")
        limits.check_inflation(self._packed, self.tell(), self._lines)
        return data
