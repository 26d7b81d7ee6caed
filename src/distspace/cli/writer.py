"""Tables and text going out. Text stays text: never a formula, never a terminal command."""

import gzip
import itertools
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import polars as pl
from polars.io.plugins import register_io_source

from distspace.support.atomic import replacing

# Control characters other than tab and line feed, and the marks that reorder text.
_CONTROL = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
_FORMULA = r"^\s*[=+@\-＝＋－＠]"
_HARMLESS = r"^\s*[+-](\p{Sc}?[0-9][0-9.,\p{Zs}]*[%\p{Sc}]?|[0-9.,]*|[0-9.,]+[eE][+-]?[0-9]+)\s*$"


def _inert(text: pl.Series) -> pl.Series:
    """`text` with control characters spelled out, and an apostrophe before any formula."""
    if text.str.contains(_CONTROL).any():
        found = text.str.extract_all(_CONTROL).explode().drop_nulls().unique().to_list()
        text = text.str.replace_many(found, [ascii(character)[1:-1] for character in found])
    formula = text.str.contains(_FORMULA) & ~text.str.contains(_HARMLESS)
    return ("'" + text).zip_with(formula, text).alias(text.name) if formula.any() else text


def check_format(path: Path) -> None:
    """Refuse a name that promises a format which is not written."""
    if re.fullmatch(r"\.(xls.?|ods|json.?|zip|dsm)", path.suffix.lower()):
        raise ValueError(f"cannot write {path}: name a .csv, .tsv, .csv.gz or .parquet file")


def write_table(batches: Iterable[pl.DataFrame], path: Path | None) -> None:
    """Write CSV to standard output, or to `path` the format that its name gives.

    A row whose first value is null is a blank line in text, and is left out of Parquet.
    """
    if path is None:
        if sys.stdout is None:
            raise ValueError("standard output is closed, so the table has nowhere to go")
        _write_delimited(batches, sys.stdout.buffer, ",")
        sys.stdout.buffer.flush()
        return
    suffixes = [suffix.lower() for suffix in path.suffixes]
    separator = "\t" if ".tsv" in suffixes[-2:] else ","
    with replacing(path) as file:
        if suffixes[-1:] == [".parquet"]:
            _write_parquet(batches, file)
        elif suffixes[-1:] == [".gz"]:
            with gzip.GzipFile("", "wb", 1, file) as packed:
                _write_delimited(batches, packed, separator)
        else:
            _write_delimited(batches, file, separator)


def _write_delimited(batches: Iterable[pl.DataFrame], file: Any, separator: str) -> None:
    for number, batch in enumerate(batches):
        for name, dtype in batch.schema.items():
            if dtype.is_nested() or dtype in (pl.Binary, pl.Duration):
                raise ValueError(f"column {name!r} holds {dtype}; write it to a .parquet file")
        names = _inert(pl.Series(batch.columns))
        safe = pl.DataFrame(
            (_inert(column.cast(pl.String)) if _is_text(column) else column).alias(name)
            for name, column in zip(names, batch, strict=True)
        )
        if (
            batch.to_series().has_nulls()
        ):  # marked by a character that `_inert` lets through nowhere
            safe = safe.with_columns(pl.first().cast(pl.String).fill_null("\0"))
        text = safe.write_csv(include_header=not number, separator=separator)
        file.write(text.replace("\0" + separator * (safe.width - 1), "").encode())


def _is_text(column: pl.Series) -> bool:
    return column.dtype in (pl.String, pl.Categorical, pl.Enum)


def _write_parquet(batches: Iterable[pl.DataFrame], file: Any) -> None:
    remaining = (batch.drop_nulls(pl.selectors.first()) for batch in batches)
    first = next(remaining)
    failures: list[Exception] = []

    def source(*_: object) -> Iterator[pl.DataFrame]:
        try:
            yield from itertools.chain([first], remaining)
        except Exception as error:  # Polars would wrap it in an error of its own
            failures.append(error)

    try:
        register_io_source(source, schema=first.schema).sink_parquet(file)
    except pl.exceptions.PolarsError as error:
        raise OSError(f"cannot write the Parquet file: {error}") from error
    if failures:
        raise failures[0]
