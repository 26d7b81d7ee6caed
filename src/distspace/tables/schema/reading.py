"""Read a table by a schema. No column's kind is guessed again."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import narwhals as nw
import numpy as np

from distspace.support.arrays import Array
from distspace.support.names import header_names, listed, locate
from distspace.tables.schema.cells import (
    Cells,
    Factor,
    RowNumbers,
    as_floats,
    as_text,
    factorize,
    resolve,
    spell,
)
from distspace.tables.schema.columns import Column, Notation, Schema, warn
from distspace.tables.schema.frames import as_matrix, column_cells, column_labels
from distspace.tables.schema.levels import LOST_BY_PANDAS
from distspace.tables.schema.zones import to_local

if TYPE_CHECKING:
    from distspace.tables.schema.text import TextReader

_IN_MEMORY = Notation()


def read_table(table: Any, schema: Schema) -> Array:
    """The values of an array, a sparse matrix or a frame. They can be a view of its floats."""
    places, rows = _places(table, schema), range(table.shape[0])
    if schema.numeric and (values := as_matrix(table)) is not None:
        values = values if places == list(range(len(values))) else values[places]
    else:
        reader = SchemaReader(schema, _IN_MEMORY)
        values = reader.read(column_cells(table, places), rows)
        reader.report()
    require_finite(schema.columns, values, rows, _IN_MEMORY)
    return values


def select_columns(table: Any, schema: Schema) -> Any:
    """The fitted columns of a frame, in their order, as a frame."""
    if list(map(str, column_labels(table))) in ([], schema.names):
        return table
    places = _places(
        table, replace(schema, columns=tuple(Column(n, "number") for n in schema.names))
    )
    return (
        table.iloc[:, places]
        if hasattr(table, "iloc")
        else nw.from_native(table)[:, places].to_native()
    )


def _places(table: Any, schema: Schema) -> list[int]:
    """Where each used column is: by name, or else by position if there are no names to match."""
    used = [place for place, column in enumerate(schema.columns) if column.kind != "unused"]
    names = list(map(str, column_labels(table)))
    if names == schema.names:
        return used
    if names and (schema.named or not set(names).isdisjoint(schema.names)):
        return locate([schema.names[place] for place in used], header_names(names))
    if table.shape[1] != len(schema.columns):
        raise ValueError(
            f"X has {table.shape[1]} features, but the model is expecting "
            f"{len(schema.columns)} features as input"
        )
    if names and schema.names[0] not in ("x0", "0"):  # numbers that are labels, not positions
        raise ValueError(f"the table has no column {listed(schema.names)}; it has {listed(names)}")
    return used


def require_finite(
    columns: Sequence[Column], values: Array, rows: RowNumbers, notation: Notation
) -> None:
    if np.isinf(values).any():
        place, row = np.argwhere(np.isinf(values))[0].tolist()
        raise ValueError(
            f"column {columns[place].name!r} holds an infinite value in row {rows[row]}; "
            f"mend it, or {notation.remedies['missing']}"
        )


class SchemaReader:
    """Reads one table, whole or in batches, and then `report`s the columns that matched nothing."""

    def __init__(self, schema: Schema, notation: Notation) -> None:
        if schema.missing:
            notation = replace(notation, missing=(*schema.missing, *notation.missing))
        self._schema, self._notation = schema, notation
        self._matched: dict[str, bool] = {}  # for each category that showed a value
        self._blank: dict[str, str] = {}  # each that may have lost a level to `read_csv`

    @cached_property
    def _text(self) -> "TextReader":
        from distspace.tables.schema.text import TextReader  # Polars is slow to import

        return TextReader(self._notation, self._schema)

    def read(self, cells: Sequence[Cells], rows: RowNumbers) -> Array:
        """The values, (columns, rows), from the `cells` of each used column."""
        values, remaining = np.empty((len(self._schema.sources), len(rows))), iter(cells)
        free, zoned = len(self._schema.columns), []
        for column, out in zip(self._schema.columns, values, strict=False):
            if column.kind == "unused":
                out[:] = np.nan
            elif column.has_levels:
                out[:] = self._codes(column, factor := factorize(next(remaining)))
                if column.words:
                    features = column.words.features([*(spell(v) or "" for v in factor.values), ""])
                    places = np.where(out == column.missing_code, -1, factor.places)
                    values[free : free + len(features)] = features[:, places]
                    free += len(features)
            else:
                self._quantities(column, own := next(remaining), rows, out)
                zoned += [] if column.zone is None else [(out, own, column.zone)]
        if "_text" in vars(self):
            self._text.finish()
        for out, own, zone in zoned:
            out[:] = to_local(out, own, zone)
        return values

    def _codes(self, column: Column, factor: Factor) -> Array:
        count = len(column.levels)
        codes = [column.matcher.code(value, self._notation.missing) for value in factor.values]
        spread = factor.spread(codes, count)
        if count and not column.words and not self._matched.get(column.name):
            shown = spread.tolist() if len(spread) < 32 else np.unique(spread).tolist()
            if (known := min(shown) < count) or max(shown) > count:
                self._matched[column.name] = known
        lost = count and column.levels[-1] in LOST_BY_PANDAS and not column.had_missing
        if lost and self._notation.separator is None and (spread == count).any():
            self._blank[column.name] = column.levels[-1]
        return spread

    def _quantities(self, column: Column, cells: Cells, rows: RowNumbers, out: Array) -> None:
        held = resolve(cells)
        if isinstance(held, np.ndarray):
            out[:] = as_floats(held, self._notation.missing)
            # A sheet stores 150% as 1.5, but in a frame 12 is more likely to mean 12%.
            percent = column.unit == "%" and self._notation.separator is None
            fits = (held.dtype.kind == "M") == (column.kind == "date")
            if (fits and not (percent and (np.abs(out) > 1).any())) or np.isnan(out).all():
                return
            held = as_text(cells)  # then 20240131 is a date, and the rest get their error
        self._text.add(column, held, rows, out)

    def report(self) -> None:
        for column in self._schema.columns:
            if self._matched.get(column.name) is False:
                warn(
                    f"no value in column {column.name!r} is one that the model knows, so all are "
                    f"taken as new; it knows {listed(column.levels, 4)}"
                )
        for name, level in self._blank.items():
            warn(
                f"column {name!r} has missing values, where training had none but had {level!r}, "
                "which pandas.read_csv takes for missing unless keep_default_na=False"
            )
