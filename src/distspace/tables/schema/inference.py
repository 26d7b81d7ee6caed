"""Decide what each column means, once, from its declared type and its values."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import issparse

from distspace.support.arrays import Array
from distspace.support.names import header_names, listed, locate
from distspace.tables.limits import MAX_COLUMNS, MAX_SPARSE_CELLS, check_size
from distspace.tables.schema.cells import (
    EXACT,
    Cells,
    Factor,
    RowNumbers,
    as_floats,
    factorize,
    resolve,
    spell,
)
from distspace.tables.schema.columns import Column, Kind, Notation, Schema, warn
from distspace.tables.schema.frames import column_cells, column_labels
from distspace.tables.schema.levels import find_levels
from distspace.tables.schema.reading import require_finite
from distspace.tables.schema.text import TextReader
from distspace.tables.schema.words import is_prose, looks_like_text
from distspace.tables.schema.zones import find_zone, to_local

_UNNAMED = re.compile(r"|unnamed: ?\d+(\.\d+)*|\.\.\.\d+")
_INDEX_NAME = re.compile(r"index|level_0|row\.?names")


class Inferred(NamedTuple):
    """A table's schema, with every level that it shows, and its values, (columns, rows)."""

    schema: Schema
    values: Array


def infer_table(table: Any, categorical: Any = None, text: Any = None) -> Inferred:
    """Read an array, a sparse matrix or a frame. The other two are the estimators' parameters."""
    count, width = table.shape
    check_size("columns", width, MAX_COLUMNS)
    if issparse(table):
        check_size("cells in this sparse matrix", count * width, MAX_SPARSE_CELLS)
    labels = column_labels(table)
    names = list(map(str, labels)) or [f"x{place}" for place in range(width)]
    kinds: dict[int, Kind] = dict.fromkeys(places_of(categorical, names, "categorical"), "category")
    for place in places_of(text, names, "text"):
        if kinds.setdefault(place, "text") != "text":
            raise ValueError(f"column {names[place]!r} is in both categorical and text")
    # NumPy turns a whole array to text for the sake of one column.
    notation = Notation(typed=bool(labels) or table.dtype.kind not in "UST")
    cells = column_cells(table, range(width), declared=True)
    columns, values = infer_columns(names, cells, range(count), kinds, notation)
    require_finite(columns, values, range(count), notation)
    named = not all(isinstance(label, int) for label in labels)
    return Inferred(Schema(columns, named, separator=","), values)


def places_of(chosen: Any, names: list[str], parameter: str) -> list[int]:
    """The columns that `chosen` gives by name or by position."""
    items = [] if chosen is None else [chosen] if np.isscalar(chosen) else list(chosen)
    places = []
    for item in items:
        if isinstance(item, bool | np.bool_):
            raise ValueError(f"{parameter} must list columns by name or position, not be a mask")
        if not isinstance(item, int | np.integer) or str(item) in names:
            places += locate([str(item)], header_names(names))
        elif -len(names) <= item < len(names):
            places.append(int(item) % len(names))
        else:
            raise ValueError(f"{parameter} names column {item}, but X has {len(names)} columns")
    return places


def infer_columns(
    names: Sequence[str],
    cells: Sequence[Cells],
    rows: RowNumbers,
    kinds: Mapping[int, Kind],
    notation: Notation,
    target: int | None = None,
    header: Sequence[str] = (),
) -> tuple[tuple[Column, ...], Array]:
    """Each column's meaning, unless `kinds` gives it by place, and the values.

    `rows` numbers the rows for messages. The `target` column is never left unused. `header` has a
    name for each column that has none in `names`.
    """
    header, values = header or header_names(names), np.full((len(names), len(rows)), np.nan)
    indices = _saved_indices(names, cells) - {target, *kinds}
    reader, columns, texts = TextReader(notation), [], {}
    for place, (name, own, out) in enumerate(zip(header, cells, values, strict=True)):
        declared = isinstance(own, Factor) and own.declared
        column = Column(name, kinds.get(place) or ("category" if declared else "unused"))
        if place not in indices and not column.has_levels:
            held = resolve(own)
            if isinstance(held, pl.Series):
                column, texts[place] = reader.add(column, held, rows, out, place == target), held
            elif held.dtype.kind == "M" and column.kind == "number":
                raise ValueError(f"column {name!r} holds dates, not numbers")
            else:
                out[:] = as_floats(held, notation.missing)
                column = replace(column, kind="date" if held.dtype.kind == "M" else "number")
        columns.append(column)
    reader.finish()

    # A holder that keeps even fractions as text, as `read_csv(dtype=str)` does, has no types.
    numbers = [place for place, column in enumerate(columns) if column.kind == "number"]
    typed = notation.typed and not (
        set(numbers) <= texts.keys() and any(_all_match(texts[p], r"^-?\d*\.\d+$") for p in numbers)
    )
    empty = []
    for place, column in enumerate(columns):
        if column.kind == "number" and place not in kinds:
            digits = typed and place in texts and _all_match(texts[place], r"^-?\d+$")
            if digits or _has_long_codes(cells[place], values[place]):
                column = replace(column, kind="category", unit="")
        if column.has_levels:
            guess = place in texts and place not in {target, *kinds}
            column, values[place] = _with_levels(column, cells[place], notation, guess)
        elif column.kind == "date" and (zone := find_zone(cells[place])) is not None:
            column = replace(column, zone=zone)
            values[place] = to_local(values[place], cells[place], zone)
        nothing = not column.levels if column.has_levels else np.isnan(values[place]).all()
        if nothing and place not in {target, *kinds, *indices}:
            column, values[place] = Column(column.name, "unused"), np.nan
            empty += [column.name] if names[place] else []
        columns[place] = reader.conventions.record(column)

    for why, which in (("a saved index", [header[i] for i in sorted(indices)]), ("empty", empty)):
        if which:
            warn(f"left out as {why}: {listed(which)}")
    seen: set[str] = set()
    for name in (column.name for column in columns if column.kind != "unused"):
        if name in seen:
            raise ValueError(f"the table has more than one column named {name!r}; rename one")
        seen.add(name)
    return tuple(columns), values


def _all_match(text: pl.Series, pattern: str) -> bool:
    return bool(text.count()) and text.str.contains(pattern).all()


def _has_long_codes(cells: Cells, numbers: Array) -> bool:
    """Whether float64 would round these whole numbers, and they repeat as timestamps do not."""
    largest = max(np.fmax.reduce(numbers), -np.fmin.reduce(numbers))
    if not largest >= EXACT or 2 * len(np.unique(numbers)) > np.isfinite(numbers).sum():
        return False
    digits = (re.fullmatch(r"\s*(-?\d{16,60})\s*", spell(v) or "") for v in factorize(cells).values)
    return any(found and int(found[1]) != float(found[1]) for found in digits)


def _with_levels(
    column: Column, cells: Cells, notation: Notation, may_be_text: bool
) -> tuple[Column, Array]:
    levels, codes, merged = find_levels(factorize(cells), notation.missing, notation.match_case)
    if may_be_text and looks_like_text(levels):
        column = replace(column, kind="text")
    if merged and not (column.kind == "text" and is_prose(levels)):
        remedy = notation.remedies["case"]
        warn(f"in column {column.name!r}, read {merged[0]!r} as {merged[1]!r}; {remedy}")
    return replace(column, levels=levels, had_missing=bool((codes == len(levels)).any())), codes


def _saved_indices(names: Sequence[str], cells: Sequence[Cells]) -> set[int]:
    """The places of the row numbers and row names that pandas and R save with a table."""
    places, leading = set(), True
    for place, name in enumerate(map(str.lower, names)):
        unnamed = bool(_UNNAMED.fullmatch(name))
        if (leading and unnamed) or _INDEX_NAME.fullmatch(name):
            factor = factorize(cells[place])
            texts = [text for text in map(spell, factor.values) if text is not None]
            whole = all(text.strip().isdecimal() for text in texts)
            distinct = len(texts) == len(factor.places)
            if texts and (whole or distinct if unnamed else whole and distinct):
                places.add(place)
        if name.startswith("__index_level_"):
            places.add(place)
        leading = leading and unnamed
    return places


def keep_numbers(table: Any, schema: Schema) -> Schema:
    """`schema`, with every column that the frame holds as numbers read as those numbers."""
    cells = column_cells(table, range(len(schema.columns)), declared=True)
    plain = (isinstance(own, np.ndarray) and own.dtype.kind in "biuf" for own in cells)
    pairs = zip(schema.columns, plain, strict=True)
    return replace(schema, columns=tuple(Column(c.name, "number") if n else c for c, n in pairs))
