"""Which decimal mark, and which order of day and month, a table uses."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import polars as pl

from distspace.tables.schema.columns import Column, Kind, Notation, Schema
from distspace.tables.schema.dates import ORDER_NAMES
from distspace.tables.schema.quantities import Quantities

_NAMES = {".": "a decimal point", ",": "a decimal comma", **ORDER_NAMES}


class Conventions:
    """The decimal marks and date orders of one table, as far as they are known.

    A column's convention is the user's; or else the one that its earlier rows or the training table
    used; or else the one that its values, or else the other columns, prove; or else the customary
    one. The training table's decimal marks lapse once this table shows that it has another.
    """

    def __init__(self, notation: Notation, trained: Schema | None = None) -> None:
        self._notation, self.trained = notation, trained
        self._given = {"number": notation.decimal, "date": notation.dates}
        stored = trained.columns if trained else ()
        alike = not notation.separator or (trained and trained.separator == notation.separator)
        self._marks = {c.name: c.convention for c in stored if c.kind == "number" and alike}
        self._used = {c.name: c.convention for c in stored if c.kind == "date"}
        self._month_first = {c.name for c in stored if c.convention == "mdy" and not alike}
        self._proved: set[str] = set()

    def observe(self, marks: Mapping[str, str], columns: Iterable[Quantities]) -> None:
        """Take in the `marks` of plainly written columns, and what the other `columns` prove."""
        self._used |= marks
        proofs = {column.spellings.name: column.proved for column in columns if column.proved}
        for name, proof in {**marks, **proofs}.items():
            self._proved.add(proof)
            if self._marks.get(name) not in (None, proof):
                self._marks = {}

    def settle(self, column: Quantities, may_be_category: bool = False) -> pl.Series:
        """Each row's value, or an error that names a row which is stray or ambiguous."""
        spellings, remedies = column.spellings, self._notation.remedies
        name, complete = spellings.name, column.complete
        if column.strays.any():
            raise ValueError(
                f"column {name!r} holds {column.kind}s{column.unit and f' in {column.unit}'}, but "
                f"{spellings.example(column.strays)}; mend it, or {remedies['missing']}"
                + (f", or {remedies['category']}" if may_be_category else "")
            )
        bound, custom = self._bound(name, column.kind), self._customary(column)
        proofs = [convention for convention in complete if convention in self._proved]
        if name in self._month_first and not self._given["date"] and custom == "dmy":
            bound, proofs, custom = None, [], None  # 01.02.2024, from another program than 1/2/2024
        if not complete or (bound and bound not in complete):
            most = bound or max(column.readings, key=lambda name: column.readings[name].count())
            odd = column.readings[most].is_null() & spellings.text.is_not_null()
            raise ValueError(
                f"column {name!r} is read with {_NAMES[most]}, but {spellings.example(odd)}; "
                f"mend it, or {remedies[column.kind]}"
            )
        first, *others = (column.readings[convention] for convention in complete)
        differing = next((first != other for other in others if not first.equals(other)), None)
        if others and differing is None:
            return spellings.spread(first)
        chosen = bound or column.proved or (proofs[0] if len(proofs) == 1 else None)
        chosen = chosen or (None if proofs else custom)
        if chosen is None:
            assert differing is not None
            raise ValueError(
                f"column {name!r} is ambiguous: {spellings.example(differing)}, which may have "
                f"{' or '.join(_NAMES[c] for c in complete)}; {remedies[column.kind]}"
            )
        self._used[name] = chosen
        return spellings.spread(column.readings[chosen])

    def record(self, column: Column) -> Column:
        """`column` with its convention. Whole numbers take the table's decimal mark."""
        if column.kind not in self._given:
            return column
        marks = self._proved & {".", ","}
        shared = marks.pop() if column.kind == "number" and len(marks) == 1 else None
        return replace(column, convention=self._bound(column.name, column.kind) or shared)

    def _bound(self, name: str, kind: Kind) -> str | None:
        return self._given[kind] or self._used.get(name) or self._marks.get(name)

    def _customary(self, column: Quantities) -> str | None:
        """The convention that is usual for this spelling. A frame counts as comma-separated."""
        text, separator = column.spellings.text, self._notation.separator
        if column.kind == "date":
            return "dmy" if text.str.contains(r"^\d+\. ?\d+\.").all() else None
        # Rows to predict may be too few to show their mark, so there a frame's comma is a doubt.
        if separator == "," or (separator is None and not self.trained):
            return "."
        return "." if separator != ";" and not text.str.contains(",").any() else None
