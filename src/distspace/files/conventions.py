"""Which decimal mark, and which order of day and month, a table uses."""

from dataclasses import replace

import polars as pl

from distspace.cli.reader.cells import Cells, Source
from distspace.files.meaning import Quantities
from distspace.files.schema import Column, Kind, Schema
from distspace.files.values import without_missing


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
        one_column = cells.decimal and not cells.separator  # which shows no separator of its own
        alike = trained is not None and (one_column or trained.separator == cells.separator)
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
        settled = {}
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
            dtype = column.dtype
            if dtype != pl.Float64 and (dtype.is_numeric() or dtype == pl.Boolean):
                column = column.cast(pl.Float64)
            elif dtype == pl.Date:
                column = column.cast(pl.Datetime("us"))
            settled[name] = column
        return pl.DataFrame(settled)

    def recorded(self, column: Column) -> Column:
        """`column` with its convention. Whole numbers take the table's decimal mark."""
        marks = self._proved & {".", ","}
        shared = marks.pop() if column.kind == "number" and len(marks) == 1 else None
        bound = None if column.kind == "category" else self._bound(column.name, column.kind)
        return replace(column, convention=bound or shared)
