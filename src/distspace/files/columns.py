"""What reading for a fit and reading by a schema both do to columns of cells."""

import math
import re
from collections.abc import Collection
from dataclasses import replace

import polars as pl

from distspace.files.cells import ROW, Cells
from distspace.files.meaning import Quantities
from distspace.files.names import counted
from distspace.files.schema import Column, Kind, Schema
from distspace.files.sources import Source
from distspace.files.values import Values

_TOTAL = re.compile(r"(grand total|totals?|sum|summe|gesamt):?")
_DECIMAL_COMMA = r",(\d\d?|\d{4,})$"


class Conventions:
    """The decimal marks and date orders of one table, as far as they are known.

    An option comes first, then what a column's earlier rows used, then the training table's. The
    training table's decimal marks lapse once this table shows that it is written another way.
    """

    def __init__(self, source: Source, cells: Cells, trained: Schema | None = None) -> None:
        self._cells = cells
        self._missing = (*source.missing, *(trained.missing if trained else ()))
        self._given = {"number": source.decimal, "date": source.dates}
        stored = [*trained.features, *filter(None, [trained.target])] if trained else []
        alike = trained is not None and trained.separator == cells.separator
        self._marks = {c.name: c.convention for c in stored if c.kind == "number" and alike}
        self._used = {c.name: c.convention for c in stored if c.kind == "date"}
        self._month_first = {c.name for c in stored if c.convention == "mdy" and not alike}
        self._proved: set[str | None] = set()

    def _bound(self, name: str, kind: Kind) -> str | None:
        return self._given.get(kind) or self._used.get(name) or self._marks.get(name)

    def settle(self, columns: dict[str, pl.Series | Quantities], advice: str = "") -> pl.DataFrame:
        """The values of every column."""
        for name, column in columns.items():
            if isinstance(column, Quantities):
                proof = column.proved
            else:
                proof = self._cells.decimal if column.dtype == pl.Float64 else None
                self._used[name] = proof or self._used.get(name)
            self._proved.add(proof)
            if proof and self._marks.get(name) not in (None, proof):
                self._marks = {}
        settled = []
        for name, column in columns.items():
            if isinstance(column, Quantities):
                bound, proofs = self._bound(name, column.kind), self._proved
                separator = self._cells.separator
                doubted = name in self._month_first and not self._given["date"]
                if doubted and column.customary(separator) == "dmy":
                    bound, proofs = None, {"dmy", "mdy"}  # custom and training disagree
                used, column = column.settle(bound, proofs, separator, advice)
                self._used[name] = used or self._used.get(name)
                column = without_missing(column, self._missing)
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
        bound = None if column.kind == "category" else self._bound(column.name, column.kind)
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
        words = pl.Series(missing, dtype=pl.String).str.replace(_DECIMAL_COMMA, ".$1")
        codes = words.cast(pl.Float64, strict=False).drop_nulls()
        cells = cells.set(cells.cast(pl.Float64).is_in(codes.implode()).fill_null(False), None)
    return cells.fill_nan(None) if cells.dtype.is_float() and math.isnan(cells.sum()) else cells


class UsableRows:
    """Picks the rows that a fit or a score can use, and counts the others."""

    def __init__(
        self, missing: Collection[str], target: int | None, keep_totals: bool = False
    ) -> None:
        self._missing, self._target, self._keep_totals = missing, target, keep_totals
        self._kept = self._unlabelled = 0
        self._notes: list[str] = []

    def among(self, frame: pl.DataFrame) -> pl.DataFrame:
        """`frame`, less a last row of totals and the rows with no target."""
        if len(frame) and not self._keep_totals and _ends_with_totals(frame):
            self._notes.append(f"left out row {frame[ROW][-1]}, which holds totals")
            frame = frame.head(-1)
        self._kept += len(frame)
        if self._target is not None:
            cells = frame[str(self._target)]
            if kind_of(cells.dtype) in ("number", "date"):
                cells = without_missing(cells, self._missing)
            else:
                values = text_values("target", cells, frame[ROW], self._missing)
                cells = values.spread(values.text)
            frame = frame.filter(self.labelled(cells)) if cells.has_nulls() else frame
        return frame

    def labelled(self, target: pl.Series) -> pl.Series:
        """Marks the rows that have a target. A "-" is missing only once it is read as a number."""
        self._kept -= target.null_count()
        self._unlabelled += target.null_count()
        return target.is_not_null()

    def require_some(self) -> None:
        """Refuse a table that has no row left."""
        if not self._kept and self._unlabelled:
            raise ValueError("the target has no value in any row")
        if not self._kept:
            raise ValueError("the table has a header, but no rows")

    def notes(self) -> list[str]:
        """What was left out, once the table has ended; an error if that was everything."""
        self.require_some()
        unlabelled = f"left out {counted(self._unlabelled, 'row')} with no target"
        return self._notes + ([unlabelled] if self._unlabelled else [])


def _ends_with_totals(frame: pl.DataFrame) -> bool:
    last = frame.row(-1)
    place = next((place for place in range(1, len(last)) if last[place] not in (None, "")), 0)
    named = isinstance(last[place], str) and _TOTAL.fullmatch(last[place].strip().lower())
    return bool(named) and (frame.to_series(place).cast(pl.String) == last[place]).sum() == 1
