"""How the training table was read. A model file keeps this, so that prediction never guesses."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from distspace.support.stored import stored

Kind: TypeAlias = Literal["number", "category", "date"]


@stored("reader/column")
@dataclass(frozen=True)
class Column:
    """What one column means.

    Attributes:
        convention: The decimal mark, or the order of day, month and year, where the table had one.
        unit: What was written beside each number.
    """

    name: str
    kind: Kind
    convention: str | None = None
    unit: str = ""

    def __post_init__(self) -> None:
        allowed = {"number": (".", ","), "date": ("dmy", "mdy", "ymd"), "category": ()}
        if self.convention not in (None, *allowed[self.kind]):
            raise ValueError(f"a {self.kind} column cannot be written as {self.convention!r}")


@stored("reader/schema")
@dataclass(frozen=True)
class Schema:
    """The columns that a model was trained on.

    Attributes:
        separator: The table's. Its decimal marks are assumed only for tables with the same one.
        missing: Further words for a missing value, from the user.
    """

    features: tuple[Column, ...]
    target: Column | None = None
    separator: str = ""
    missing: tuple[str, ...] = ()
