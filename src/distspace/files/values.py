"""A column of text, seen through its distinct values."""

from collections.abc import Collection, Sequence
from functools import cached_property

import polars as pl

from distspace.files.names import tidy

COMMON_MISSING = ["", "NA", "N/A", "NaN", "NULL", "null", "?"]
_MISSING = [
    *("", "na", "n/a", "n.a.", "<na>", "nan", "nat", "null", "(null)", r"\n", "?"),
    *("#n/a", "#na", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"),
]
# Among categories, each of these may be a level.
_NO_QUANTITY = ["-", "--", "–", "—", ".", "..", "none", "nil", "missing", "unknown"]


class Values:
    """The cells of one column. Each distinct spelling is read once, then spread over the rows.

    Attributes:
        cells: The column as it was read.
        spellings: Its distinct values, commonest first; the series below are aligned with it.
        counts: How many rows have each.
        text: Each without stray spaces, or null where it stands for a missing value.
    """

    def __init__(
        self, name: str, cells: pl.Series, rows: pl.Series, missing: Collection[str] = ()
    ) -> None:
        self.name, self.cells, self._rows = name, cells.cast(pl.String), rows
        tally = self.cells.alias("spelling").drop_nulls().value_counts()
        self.spellings, self.counts = tally.sort("count", "spelling", descending=[True, False])
        text = tidy(self.spellings)
        words = [*_MISSING, *(word.strip().lower() for word in missing)]
        self.text = _unless(text, text.str.to_lowercase().is_in(words))

    @cached_property
    def quantities(self) -> pl.Series:
        """`text` for a column of numbers or dates, where more words mean that there is none."""
        return _unless(self.text, self.text.str.to_lowercase().is_in(_NO_QUANTITY))

    def spread(self, readings: pl.Series) -> pl.Series:
        """The reading of each row, from that of each spelling."""
        if readings.dtype == pl.String and readings.equals(self.spellings):
            return self.cells
        if readings.is_empty():
            return self.cells.cast(readings.dtype, strict=False)
        return self.cells.replace_strict(self.spellings, readings, return_dtype=readings.dtype)

    def example(self, among: pl.Series) -> str:
        """The first row that has one of the marked spellings, for a message."""
        first = self.cells.is_in(self.spellings.filter(among).implode()).arg_true()[0]
        return f"row {self._rows[first]} is {self.cells[first][:60]!r}"

    def merged(self) -> pl.Series:
        """`text`, with values that differ only in letter case given their commonest spelling."""
        frame = pl.DataFrame({"text": self.text})
        key = pl.col("text").str.to_lowercase()
        commonest, lower = frame.select(pl.col("text").first().over(key), lower=key)
        # Where no spelling prevails, chance would choose them, and with them the levels' order.
        others = self.counts.filter(commonest != self.text).sum()
        return commonest if 5 * others <= 2 * self.counts.sum() else lower

    def matched(self, levels: Sequence[str]) -> pl.Series:
        """The level that each spelling stands for, or null. The closest match wins."""
        known = pl.Series(levels, dtype=pl.String)

        def folded(text: pl.Series) -> pl.Series:
            return tidy(text).str.to_lowercase()

        def code(text: pl.Series) -> pl.Series:  # a spreadsheet turns 007 into 7, or 7.0
            return folded(text).str.replace(r"^(-?)0*(\d+)(\.0+)?$", "$1$2")

        found = self.text.clear(len(self.text))
        for key in (lambda text: text, tidy, folded, code):
            if known.is_empty() or not found.has_nulls():
                break
            keys = key(known)
            first = keys.is_first_distinct()
            hits = key(self.spellings).replace_strict(
                keys.filter(first), known.filter(first), default=None, return_dtype=pl.String
            )
            found = found.fill_null(hits)
        return found


def _unless(text: pl.Series, absent: pl.Series) -> pl.Series:
    return text.set(absent.fill_null(False), None)
