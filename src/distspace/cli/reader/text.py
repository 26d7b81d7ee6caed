"""From the bytes of a delimited file to blocks of whole UTF-8 records."""

import codecs
import itertools
import re
from collections.abc import Iterator
from typing import IO

import charset_normalizer
import numpy as np

BLOCK_BYTES = 1 << 22
MAX_LINE_BYTES = 1 << 24


def record_blocks(stream: IO[bytes], encoding: str | None) -> Iterator[bytes]:
    """The stream as UTF-8, cut only at line ends that are outside quotes."""
    rest, decoder, size = b"", None, BLOCK_BYTES // 4  # the first is examined before any is parsed
    for number in itertools.count():
        block = _read_characters(stream, size)
        # Each block has a cost for every column, so long lines get larger blocks.
        wide = block.count(b"\n", 0, 1 << 14) < 4
        last, size = len(block) < size, BLOCK_BYTES * (3 if wide else 1)
        if encoding is None and not block.isascii():  # ASCII says nothing of the encoding
            encoding = _encoding(block)
        if encoding is not None and codecs.lookup(encoding).name != "utf-8":
            decoder = decoder or codecs.getincrementaldecoder(encoding)()
            block = decoder.decode(block, last).encode()
        block = block if number else block.removeprefix(codecs.BOM_UTF8)
        line_end = re.search(rb"[\r\n]", block)
        if len(rest) + (line_end.start() if line_end else len(block)) > MAX_LINE_BYTES:
            raise ValueError(f"the table has a line longer than {MAX_LINE_BYTES >> 20} MB")
        if last:
            yield (rest + block).rstrip(b"\r\n")
            return
        end = _last_record_end(block, count_bytes(rest, '"'))
        if not end and len(rest) + len(block) > MAX_LINE_BYTES // 2:
            end = _last_line_end(block, len(block))  # a quote open for so long is an inch mark
        if end:
            yield b"".join([rest, memoryview(block)[:end]])
        rest = block[end:] if end else rest + block


def count_bytes(text: bytes, mark: str) -> int:
    """`text.count(mark)`, several times as fast."""
    codes = np.frombuffer(text, np.uint8)
    return int(np.count_nonzero(codes == ord(mark))) if mark.encode() in text else 0


def _read_characters(stream: IO[bytes], size: int) -> bytes:
    """A block that ends with two ASCII bytes, which splits no character in UTF-8 or UTF-16."""
    parts = [stream.read(size)]
    while not parts[-1][-2:].isascii() and len(parts) < size:
        parts.append(stream.read(2))
    return b"".join(parts)


def _encoding(block: bytes) -> str:
    # The library is given one character to judge as prose. Tables are not prose: with more, it
    # takes a few accents for another code page.
    known = ["utf_8", "utf_16", "cp1252"]
    match = charset_normalizer.from_bytes(
        block, cp_isolation=known, steps=1, chunk_size=1, preemptive_behaviour=False
    ).best()
    if match is None:
        raise ValueError(
            "the table is not text in UTF-8, UTF-16 or Windows-1252; name its --encoding"
        )
    return match.encoding


def _last_line_end(text: bytes, before: int) -> int:
    return text.rfind(b"\n", 0, before) + 1 or text.rfind(b"\r", 0, max(before - 1, 0)) + 1


def _last_record_end(text: bytes, quotes_before: int) -> int:
    quotes, start, end = quotes_before + count_bytes(text, '"'), len(text), len(text)
    while True:
        start = _last_line_end(text, start)
        quotes -= text.count(b'"', start, end)
        if not (quotes % 2 and start):
            return start
        start, end = max(text.rfind(b'"', 0, start), 0), start
