"""The schema: what each column of the training table meant, so that prediction never guesses."""

import sys
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, TypeAlias

from distspace.support.stored import stored
from distspace.tables.schema.levels import LevelMatcher
from distspace.tables.schema.words import Words

Kind: TypeAlias = Literal["number", "category", "text", "date", "unused"]
_CONVENTIONS = {"number": (".", ","), "date": ("dmy", "mdy", "ymd")}
_PYTHON_REMEDIES = {
    "category": "name the column in categorical=",
    "missing": "make it None",
    "number": "convert the column to numbers",
    "date": "convert the column to dates",
    "case": "a column of type category keeps its levels as they are",
}


class ColumnWarning(UserWarning):
    """A column of a table was left unused, had its spellings merged, or could not be matched.

    Examples
    --------
    >>> import warnings
    >>> warnings.simplefilter("ignore", ds.ColumnWarning)
    """


def warn(message: str) -> None:
    """Issue a `ColumnWarning` from the line that called into the package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("distspace."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, ColumnWarning, stacklevel=level)


@stored("table/column")
@dataclass(frozen=True)
class Column:
    """What one column means.

    Attributes
    ----------
    name : str
    kind : {"number", "category", "text", "date", "unused"}
        Text is a category whose words are read too. An unused column was empty, or a saved index.
        Prediction does not need it.
    levels : tuple of str
        A category's known values. A value's code is its place here, or one of the next two.
    convention : str or None
        The decimal mark, or the order of day, month and year, where the column was text.
    unit : str
        What was written beside each number.
    had_missing : bool
        Whether a category had missing values in training.
    zone : str, int or None
        The clock that zoned times are read by: a zone's name, seconds east of UTC, or UTC itself.
    words : Words or None
        The features of a text column.
    """

    name: str
    kind: Kind
    levels: tuple[str, ...] = ()
    convention: str | None = None
    unit: str = ""
    had_missing: bool = True
    zone: str | int | None = None
    words: Words | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.convention not in (None, *_CONVENTIONS.get(self.kind, ())):
            raise ValueError(f"a {self.kind} column cannot be written as {self.convention!r}")

    @property
    def has_levels(self) -> bool:
        return self.kind in ("category", "text")

    @property
    def missing_code(self) -> int:
        return len(self.levels)

    @property
    def other_code(self) -> int:
        return len(self.levels) + 1

    @cached_property
    def matcher(self) -> LevelMatcher:
        return LevelMatcher(self.name, self.levels)


@stored("table/schema")
@dataclass(frozen=True)
class Schema:
    """The columns that a model was trained on.

    Attributes
    ----------
    named : bool
        The columns came with names, which prediction then requires.
    target : Column or None
        The column that was predicted, where it came from the same table.
    separator : str
        The table's. Its decimal marks are not assumed for a table with another.
    missing : tuple of str
        Further words for a missing value, from the user.
    exposure : Column or None
        The column that held the exposure, where it came from the same table.
    """

    columns: tuple[Column, ...]
    named: bool = False
    target: Column | None = None
    separator: str = ""
    missing: tuple[str, ...] = ()
    exposure: Column | None = None

    def __post_init__(self) -> None:
        if len(set(self.names)) < len(self.columns):
            raise ValueError("two columns have the same name")

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def sources(self) -> list[int]:
        """The column of each row of the values: the columns, and then each text's features."""
        sizes = (len(column.words.intercepts) if column.words else 0 for column in self.columns)
        features = (place for place, size in enumerate(sizes) for _ in range(size))
        return [*range(len(self.columns)), *features]

    @cached_property
    def numeric(self) -> bool:
        """Whether a matrix of numbers is its own values."""
        plain = all(column.kind == "number" and column.unit != "%" for column in self.columns)
        return plain and not self.missing


@dataclass(frozen=True)
class Notation:
    """What is known of how a table is written. The defaults are those of a data frame.

    Attributes
    ----------
    separator : str or None
        What separated the fields: "" where nothing did, and None for a table in memory.
    typed : bool
        The holder has types, so a column that is text was made or left so on purpose.
    decimal, dates : str or None
        The decimal mark and the order of dates, where the user gave them.
    remedies : mapping
        The words in which messages advise this interface's user.
    """

    separator: str | None = None
    typed: bool = True
    decimal: str | None = None
    dates: str | None = None
    missing: tuple[str, ...] = ()
    match_case: bool = False
    remedies: Mapping[str, str] = field(default_factory=lambda: _PYTHON_REMEDIES)
