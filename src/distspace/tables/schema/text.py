"""The columns of text in one table, read as numbers or dates under its conventions."""

from dataclasses import replace

import polars as pl

from distspace.support.arrays import Array
from distspace.tables.schema.cells import RowNumbers, as_floats
from distspace.tables.schema.columns import Column, Notation, Schema
from distspace.tables.schema.conventions import Conventions
from distspace.tables.schema.dates import read_iso_dates
from distspace.tables.schema.numbers import has_leading_zeros, read_plain_numbers
from distspace.tables.schema.quantities import Quantities, as_dates, as_numbers, infer_quantities
from distspace.tables.schema.spellings import Spellings


class TextReader:
    """Columns are `add`ed, and then `finish`ed together, since one may prove another's convention.

    Each column's values are written to the array that came with it.
    """

    def __init__(self, notation: Notation, trained: Schema | None = None) -> None:
        self.conventions, self._notation = Conventions(notation, trained), notation
        self._marks: dict[str, str] = {}
        self._waiting: list[tuple[Quantities, Array, bool]] = []

    def add(
        self, column: Column, text: pl.Series, rows: RowNumbers, out: Array, target: bool = False
    ) -> Column:
        """Read `text` as `column` says; if its kind is "unused", as whatever it turns out to be."""
        name, missing, inferring = column.name, self._notation.missing, column.kind == "unused"
        if column.kind != "date" and column.unit != "%" and (plain := read_plain_numbers(text)):
            numbers, mark = plain
            if inferring and not mark and has_leading_zeros(text):
                return replace(column, kind="category")
            self._marks |= {name: mark} if mark else {}
            out[:] = as_floats(numbers.to_numpy(), missing)
            return replace(column, kind="number")
        if column.kind != "number" and not missing and (days := read_iso_dates(text)) is not None:
            out[:] = as_floats(days.to_numpy())
            return replace(column, kind="date")

        spellings = Spellings(name, text, rows, missing)
        if inferring:
            found = infer_quantities(spellings, self._notation.remedies["category"], target)
        elif column.kind == "date":
            found = as_dates(spellings)
        else:
            found = as_numbers(spellings, column.unit if self.conventions.trained else None)
        if found is None:
            return replace(column, kind="category")
        self._waiting.append((found, out, inferring))
        return replace(column, kind=found.kind, unit=found.unit)

    def finish(self) -> None:
        waiting, marks, self._waiting, self._marks = self._waiting, self._marks, [], {}
        self.conventions.observe(marks, (found for found, _, _ in waiting))
        for found, out, inferring in waiting:
            values = self.conventions.settle(found, may_be_category=inferring)
            out[:] = as_floats(values.to_numpy(), self._notation.missing)
