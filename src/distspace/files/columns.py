"""What reading for a fit and reading by a schema both do to columns of cells."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

import polars as pl

from distspace.files.cells import ROW, Cells
from distspace.files.meaning import Quantities
from distspace.files.schema import Column, Kind
from distspace.files.sources import Source
from distspace.files.values import Values


class Conventions:
    """The decimal marks and date orders of one table, as far as they are known."""

    def __init__(self, source: Source, cells: Cells, stored: Sequence[Column] = ()) -> None:
        self._cells = cells
        self._given = {"number": source.decimal, "date": source.dates}
        self._bound = {column.name: column.convention for column in stored}
        self._proved: set[str] = set()

    def bound(self, name: str, kind: Kind) -> str | None:
        """The convention that this column must follow."""
        return self._given.get(kind) or self._bound.get(name)

    def contradicts_cells(self, column: Column) -> bool:
        """Whether the column is bound to another decimal mark than the table seems to have."""
        marks = {self.bound(column.name, column.kind), self._cells.decimal}
        return marks == {".", ","}

    def settle(self, columns: dict[str, pl.Series | Quantities], advice: str = "") -> pl.DataFrame:
        """The values of every column. A convention, once used, binds the column's later rows."""
        for name, column in columns.items():
            if isinstance(column, Quantities):
                self._proved.add(column.proved or "")
            elif column.dtype.is_float() and self._cells.decimal:
                self._proved.add(self._cells.decimal)
                self._bound[name] = self._cells.decimal
        settled = []
        for name, column in columns.items():
            if isinstance(column, Quantities):
                used, column = column.settle(
                    self.bound(name, column.kind), self._proved, self._cells.separator, advice
                )
                self._bound[name] = used or self._bound.get(name)
            if column.dtype.is_numeric() or column.dtype == pl.Boolean:
                column = column.cast(pl.Float64)
            elif column.dtype == pl.Date:
                column = column.cast(pl.Datetime("us"))
            settled.append(column.alias(name))
        return pl.DataFrame(settled)

    def recorded(self, column: Column) -> Column:
        """`column` with its convention. Whole numbers take the table's decimal mark."""
        marks = self._proved & {".", ","}
        shared = marks.pop() if column.kind == "number" and len(marks) == 1 else None
        bound = None if column.kind == "category" else self.bound(column.name, column.kind)
        return replace(column, convention=bound or shared)


def kind_of(dtype: pl.DataType) -> Kind | None:
    """The kind that a column's type settles. Text settles none."""
    if dtype in (pl.Date, pl.Datetime):
        return "date"
    if dtype.is_numeric() or dtype in (pl.Boolean, pl.Time, pl.Duration):
        return "number"
    return "category" if dtype in (pl.Categorical, pl.Enum) else None


def text_values(name: str, cells: pl.Series, rows: pl.Series, missing: Collection[str]) -> Values:
    """The column as text, whatever single values it holds."""
    if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object):
        raise ValueError(f"column {name!r} holds {cells.dtype}, not single values; leave it out")
    return Values(name, cells, rows, missing)


def without_missing(cells: pl.Series, missing: Collection[str]) -> pl.Series:
    """A typed column, with null for NaN and for the values that the user calls missing."""
    if missing and cells.dtype == pl.Date:
        cells = cells.set(cells.cast(pl.String).is_in(list(missing)).fill_null(False), None)
    if missing and cells.dtype.is_numeric():
        codes = pl.Series(missing, dtype=pl.String).cast(pl.Float64, strict=False).drop_nulls()
        cells = cells.set(cells.cast(pl.Float64).is_in(codes.implode()).fill_null(False), None)
    return cells.fill_nan(None) if cells.dtype.is_float() and math.isnan(cells.sum()) else cells


def with_targets(frame: pl.DataFrame, place: int, missing: Collection[str]) -> pl.DataFrame:
    """The rows that have a target."""
    cells = frame[str(place)]
    if kind_of(cells.dtype) in ("number", "date"):
        cells = without_missing(cells, missing)
    else:
        values = text_values("target", cells, frame[ROW], missing)
        cells = values.spread(values.text)
    return frame.filter(cells.is_not_null()) if cells.has_nulls() else frame
