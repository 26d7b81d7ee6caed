"""Columns of plainly written numbers, which need none of the grammar in `numbers`."""

import itertools
import re
from collections.abc import Collection, Sequence
from typing import TypeAlias

import numpy as np
import polars as pl

from distspace.support.arrays import Array
from distspace.support.compiled import kernel

COMMON_MISSING = [""]
SAMPLE_ROWS = 50
Types: TypeAlias = dict[str, type[pl.DataType]]


def types_of(
    sample: Sequence[Sequence[str | None]],
    mark: str,
    as_text: Collection[int] = (),
    certain: bool = False,
) -> Types:
    """The columns whose cells in these rows are numbers that have only one reading.

    Unless the decimal mark is `certain`, some value must prove it, as "0.5" does and "1.234" does
    not. A column of whole numbers is read as such, so that a later mark cannot pass unexamined.
    """
    if not sample:
        return {}
    cells = pl.Series(list(itertools.chain.from_iterable(sample)), dtype=pl.String)
    whole, decimals = r"^ ?-?(0|[1-9]\d{0,14})", rf"([{mark}]\d+)?([eE][+-]?\d+)?$"
    proof = rf"[{mark}](\d{{1,2}}|\d{{4,}})$|(\d{{4}}|\b0)[{mark}]|\d[eE]"
    tests = (
        ~cells.is_in(COMMON_MISSING),
        *map(cells.str.contains, (whole + "$", whole + decimals, proof)),
    )
    present, integers, floats, proofs = (
        test.fill_null(False).to_numpy().reshape(len(sample), -1).sum(axis=0) for test in tests
    )
    plain = (present > 0) & (floats == present) & (certain | (proofs > 0) | (integers == present))
    return {
        str(place): pl.Int64 if integers[place] == present[place] else pl.Float64
        for place in np.flatnonzero(plain)
        if place not in as_text
    }


def still_text(frame: pl.DataFrame, types: Types) -> list[str]:
    """The columns of `types` that the frame holds as text."""
    kinds = zip(frame.columns, map(type, frame.dtypes), strict=True)
    return [name for name, kind in kinds if kind is pl.String and name in types]


def cast(text: pl.DataFrame, types: Types, mark: str) -> pl.DataFrame:
    """`text` with each column of `types` as that type, unless one of its values is not."""
    if not (left := still_text(text, types)):
        return text
    columns = text.to_dict()
    for dtype in {types[name] for name in left}:
        names = [name for name in left if types[name] is dtype]
        cells = pl.concat(columns[name] for name in names)  # wide tables would pay for each call
        digits = cells.str.strip_prefix(" ")
        if mark == "," and dtype is pl.Float64:
            digits = digits.str.replace_many([",", "."], [".", ","])
        values = digits.cast(dtype, strict=False)
        lost = values.is_null()
        if lost.any():
            lost &= ~cells.is_in(COMMON_MISSING)
        if dtype is pl.Int64:
            lost |= digits.str.starts_with("0") & (digits.str.len_bytes() > 1)  # a code
        spoiled = lost.fill_null(False).to_numpy().reshape(len(names), len(text)).sum(axis=1)
        for number, name in enumerate(names):
            if not spoiled[number]:
                columns[name] = values.slice(number * len(text), len(text))
    return pl.DataFrame(columns)


def with_decimals(text: pl.DataFrame, mark: str) -> pl.DataFrame:
    """`text` with the columns as floats that are plain numbers, however few have decimals."""
    marked = pl.all().top_k_by(pl.all().str.contains(mark, literal=True), SAMPLE_ROWS)
    found, names = types_of(text.select(marked).rows(), mark), text.columns
    floats = (names[int(place)] for place, dtype in found.items() if dtype is pl.Float64)
    return cast(text, dict.fromkeys(floats, pl.Float64), mark)


def has_padded_field(block: bytes, separator: str) -> bool:
    """Whether some field of this delimited text may start with a zero and another digit."""
    return bool(re.match(rb"0\d", block)) or _padded(np.frombuffer(block, np.uint8), ord(separator))


@kernel
def _padded(codes: Array, separator: int) -> bool:
    mark, found = np.uint8(separator), False
    for i in range(len(codes) - 2):
        starts = (codes[i] <= 34) | (codes[i] == mark)  # a line end, a space or a quote
        digit = (codes[i + 2] >= 48) & (codes[i + 2] <= 57)
        found |= starts & (codes[i + 1] == 48) & digit  # 48 is "0"
    return found
