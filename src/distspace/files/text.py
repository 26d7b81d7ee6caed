"""From the bytes of a delimited file to blocks of whole UTF-8 records."""

import codecs
from collections.abc import Iterable, Iterator
from typing import IO

import charset_normalizer
import numpy as np

FIRST_BLOCK_BYTES = 1 << 20
BLOCK_BYTES = 1 << 22
MAX_LINE_BYTES = 1 << 24

# The library is asked which of these can decode the bytes, and given one character to judge as
# prose. Tables are not prose: with more, it takes a few accents for another code page.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "cp1252"]


def utf8_blocks(stream: IO[bytes], encoding: str | None) -> Iterator[bytes]:
    """The stream as UTF-8. Plain ASCII at its start leaves the encoding open."""
    decoder = None
    for number, block in enumerate(_whole_characters(stream)):
        if encoding is None or (encoding == "ascii" and not block.isascii()):
            match = charset_normalizer.from_bytes(
                block, cp_isolation=_ENCODINGS, steps=1, chunk_size=1, preemptive_behaviour=False
            ).best()
            if match is None:
                raise ValueError(
                    "the table is not text in UTF-8, UTF-16 or Windows-1252; name its --encoding"
                )
            encoding = match.encoding
        if encoding not in ("ascii", "utf_8", "utf-8"):
            decoder = decoder or codecs.getincrementaldecoder(str(encoding))()
            block = decoder.decode(block).encode()
        yield block if number else block.removeprefix(codecs.BOM_UTF8)


def _whole_characters(stream: IO[bytes]) -> Iterator[bytes]:
    size = FIRST_BLOCK_BYTES
    while block := stream.read(size):
        # A cut after two ASCII bytes splits no character, in UTF-8 or in UTF-16.
        tail = [block]
        while not tail[-1][-2:].isascii() and len(tail) < size:
            tail.append(stream.read(2))
        yield b"".join(tail)
        size = BLOCK_BYTES


def record_blocks(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """The same text, cut only at line ends that are outside quotes."""
    pending = b""
    for block in blocks:
        if b"\n" not in block and b"\n" not in pending:
            block = block.replace(b"\r", b"\n")
        size, cut = len(pending) + len(block), _last_record_end(block, _quotes(pending))
        if not cut and size > MAX_LINE_BYTES // 2:
            cut = block.rfind(b"\n") + 1  # a quote that has stayed open so long is an inch mark
        if not cut and size > MAX_LINE_BYTES:
            raise ValueError(f"the table has a line longer than {MAX_LINE_BYTES >> 20} MB")
        if cut and size >= FIRST_BLOCK_BYTES:
            yield b"".join([pending, memoryview(block)[:cut]])
            pending = block[cut:]
        else:
            pending += block
    if pending:
        yield pending


def count_bytes(text: bytes, mark: str) -> int:
    """`text.count(mark)`, several times as fast."""
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord(mark)))


def _quotes(text: bytes) -> int:
    return count_bytes(text, '"') if b'"' in text else 0


def _last_record_end(text: bytes, quotes_before: int) -> int:
    end = text.rfind(b"\n") + 1
    quotes = quotes_before + _quotes(text) - text.count(b'"', end)
    while quotes % 2 and end:
        start = text.rfind(b"\n", 0, max(text.rfind(b'"', 0, end), 0)) + 1
        quotes -= text.count(b'"', start, end)
        end = start
    return end
