"""The values of a column: which are missing, and the distinct spellings of the rest."""

import math
from collections.abc import Collection, Sequence
from functools import cached_property

import polars as pl

from distspace.files.schema import Kind
from distspace.support.names import tidy

COMMON_MISSING = ["", "NA", "N/A", "NaN", "NULL", "null", "?"]
_MISSING = [
    *("", "na", "n/a", "n.a.", "<na>", "nan", "nat", "null", "(null)", r"\n", "?"),
    *("#n/a", "#na", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"),
]
# Among categories, each of these may be a level.
_NO_QUANTITY = ["-", "--", "–", "—", ".", "..", "none", "nil", "missing", "unknown"]
_FEW_LETTERS = 10
_DECIMAL_COMMA = r",(\d\d?|\d{4,})$"


class Values:
    """The cells of one column. Each distinct spelling is read once, then spread over the rows.

    Attributes:
        cells: The column as it was read.
        spellings: Its distinct values; the series below are aligned with it.
        text: Each without stray spaces, or null where it stands for a missing value.
    """

    def __init__(
        self, name: str, cells: pl.Series, rows: pl.Series, missing: Collection[str] = ()
    ) -> None:
        if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object):
            raise ValueError(
                f"column {name!r} holds {cells.dtype}, not single values; leave it out"
            )
        self.name, self.cells, self._rows = name, cells.cast(pl.String), rows
        self.spellings = self.cells.unique(maintain_order=True).drop_nulls()
        text = tidy(self.spellings)
        words = [*_MISSING, *(word.strip().lower() for word in missing)]
        self.text = _unless(text, text.str.to_lowercase().is_in(words))

    @cached_property
    def counts(self) -> pl.Series:
        """How many rows have each spelling."""
        return self.cells.drop_nulls().unique_counts()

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
        lower = _folded(self.text)
        if lower.n_unique() == self.text.n_unique() or self._case_is_meant(lower):
            return self.text
        frame = pl.DataFrame({"text": self.text, "count": self.counts, "lower": lower})
        ranked = pl.col("text").sort_by("count", "text", descending=[True, False])
        commonest = frame.select(ranked.first().over("lower")).to_series()
        # Where no spelling prevails, chance would choose them, and with them the levels' order.
        others = self.counts.filter(commonest != self.text).sum()
        return commonest if 5 * others <= 2 * self.counts.sum() else lower

    def _case_is_meant(self, lower: pl.Series) -> bool:
        """Whether case alone tells the values apart, as in AA, Aa, aa, or they are an alphabet."""
        letters = self.text.filter(self.text.str.len_chars() == 1)
        pairs = letters.n_unique() - letters.str.to_lowercase().n_unique()
        return lower.drop_nulls().n_unique() == 1 or pairs > _FEW_LETTERS

    def matched(self, levels: Sequence[str]) -> pl.Series:
        """The level that each spelling stands for, or null. The closest match wins."""
        keys = pl.concat([pl.Series(levels, dtype=pl.String), self.spellings])
        found: list[str | None] = [None] * len(self.spellings)
        for loosened in (pl.Series.clone, tidy, _folded, _code):
            if None not in found:
                break
            listed = (keys := loosened(keys)).to_list()
            level_of = dict(reversed(list(zip(listed, levels, strict=False))))  # the first wins
            pairs = zip(found, listed[len(levels) :], strict=True)
            found = [level_of.get(key) if level is None else level for level, key in pairs]
        return pl.Series(found, dtype=pl.String)


def kind_of(dtype: pl.DataType) -> Kind | None:
    """The kind that a column's type settles. Text settles none."""
    if dtype in (pl.Date, pl.Datetime):
        return "date"
    if dtype.is_numeric() or dtype in (pl.Boolean, pl.Time, pl.Duration):
        return "number"
    return "category" if dtype in (pl.Categorical, pl.Enum) else None


def without_missing(cells: pl.Series, missing: Collection[str]) -> pl.Series:
    """A typed column, with null for NaN and for the values that the user calls missing."""
    if missing and cells.dtype == pl.Date:
        cells = cells.set(cells.cast(pl.String).is_in(list(missing)).fill_null(False), None)
    if missing and cells.dtype.is_numeric():
        words = pl.Series(missing, dtype=pl.String).str.replace(_DECIMAL_COMMA, ".$1")
        codes = words.cast(pl.Float64, strict=False).drop_nulls()
        cells = cells.set(cells.cast(pl.Float64).is_in(codes.implode()).fill_null(False), None)
    return cells.fill_nan(None) if cells.dtype.is_float() and math.isnan(cells.sum()) else cells


def _folded(text: pl.Series) -> pl.Series:
    """In lower case, with full-width letters as plain ones."""
    return text.str.normalize("NFKC").str.to_lowercase()


def _code(text: pl.Series) -> pl.Series:
    """What a spreadsheet leaves of a code: it turns 007 into 7, or 7.0."""
    return text.str.replace(r"^(-?)0*(\d+)(\.0+)?$", "$1$2")


def _unless(text: pl.Series, absent: pl.Series) -> pl.Series:
    return text.set(absent.fill_null(False), None)
