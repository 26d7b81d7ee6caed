"""A column of text by its distinct spellings, each of which is read once."""

from collections.abc import Collection
from functools import cached_property

import polars as pl

from distspace.tables.schema.cells import RowNumbers
from distspace.tables.schema.levels import MISSING_WORDS

# Among categories, each of these may be a level.
_NO_QUANTITY = ["-", "--", "–", "—", ".", "..", "none", "nil", "missing", "unknown"]


class Spellings:
    """The cells of a column that may hold numbers or dates.

    Attributes
    ----------
    distinct : polars.Series
        Each spelling. The other series are aligned with it.
    text : polars.Series
        Each without stray spaces, or null where it says that there is no quantity.
    """

    def __init__(
        self, name: str, cells: pl.Series, rows: RowNumbers, missing: Collection[str]
    ) -> None:
        self.name, self._cells, self._rows = name, cells, rows
        self.distinct = cells.unique(maintain_order=True).drop_nulls()
        text = self.distinct.str.replace_all(r"[\s\x00]+", " ").str.strip_chars()
        words = [*MISSING_WORDS, *_NO_QUANTITY, *(word.strip().lower() for word in missing)]
        self.text = text.set(text.str.to_lowercase().is_in(words), None)

    @cached_property
    def counts(self) -> pl.Series:
        """How many rows have each spelling."""
        return self._cells.drop_nulls().unique_counts()

    def spread(self, readings: pl.Series) -> pl.Series:
        """The reading of each row, from that of each spelling."""
        if readings.is_empty():
            return readings.clear(len(self._cells))
        return self._cells.replace_strict(self.distinct, readings, return_dtype=readings.dtype)

    def example(self, among: pl.Series) -> str:
        """The first row that has one of the marked spellings, for a message."""
        first = self._cells.is_in(self.distinct.filter(among).implode()).arg_true()[0]
        return f"row {self._rows[first]} is {self._cells[first][:60]!r}"
