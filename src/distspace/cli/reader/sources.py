"""Opening a table: its first bytes, never its name, tell the format."""

import gzip
import io
import sys
import zlib
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import fastexcel

from distspace.cli.reader.cells import Cells, Source
from distspace.cli.reader.parquet import Parquet
from distspace.cli.reader.workbook import Workbook


@contextmanager
def open_cells(source: Source, wanted: Collection[str], whole: bool = False) -> Iterator[Cells]:
    """The table's cells, to be read in batches, or else `whole`.

    `wanted` names columns that should be there, to tell the header from a title.
    """
    piped = str(source.path) == "-"
    name = "standard input" if piped else source.path
    try:
        with ExitStack() as stack:
            stream: Any = sys.stdin.buffer if piped else stack.enter_context(source.path.open("rb"))
            if whole and (piped or not stream.seekable()):
                stream = io.BufferedReader(io.BytesIO(stream.read()))
            if stream.peek(2).startswith(b"\x1f\x8b"):
                stream, piped = stack.enter_context(gzip.GzipFile(fileobj=stream)), True
            start = stream.peek(5)
            if start.startswith(b"PAR1\x15"):
                on_disk = not piped and source.path.is_file()
                yield Parquet(source.path.resolve() if on_disk else io.BytesIO(stream.read()))
            elif start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
                yield Workbook(stream.read(), wanted, source.sheet)
            else:
                from distspace.cli.reader.delimited import Delimited  # CleverCSV is slow to import

                yield Delimited(stream, wanted, source)
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{name} is not {error.encoding} text throughout; name its encoding with --encoding"
        ) from error
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{name} is a gzip file that is cut short or damaged") from error
    except fastexcel.FastExcelError as error:
        raise ValueError(f"{name} is not a workbook that can be read, or is damaged") from error
