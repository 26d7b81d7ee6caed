"""One column's cells as numbers, category codes or dates."""

import datetime
import numbers
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from distspace.support.arrays import Array
from distspace.support.stored import stored

KINDS = ("number", "category", "date")


@stored("table/column")
@dataclass(frozen=True)
class Column:
    """How a column is read. A category's code is its place in `levels`, or one of two more."""

    name: str
    kind: str
    levels: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.kind not in KINDS or not all(isinstance(t, str) for t in (self.name, *self.levels)):
            raise ValueError(f"column {self.name!r} has a kind, name or level that is not valid")

    @classmethod
    def inferred(cls, name: str, cells: Array, category: bool) -> Self:
        """The kind that `cells` are of, unless declared a `category`, and every level they show."""
        kind = "category" if category else _kind(cells)
        try:
            texts = map(_text, set(cells.tolist())) if kind == "category" else ()
        except TypeError as error:
            raise ValueError(f"column {name!r} must hold category values: {error}") from None
        return cls(name, kind, tuple(sorted({text for text in texts if text is not None})))

    @property
    def missing_code(self) -> int:
        return len(self.levels)

    @property
    def other_code(self) -> int:
        return len(self.levels) + 1

    @cached_property
    def _codes(self) -> dict[str | None, int]:
        return {level: code for code, level in enumerate((*self.levels, None))}

    def read(self, cells: Array) -> Array:
        """Numbers, codes, or days since 1970; NaN for a missing number or date."""
        try:
            if self.kind == "category":
                listed = cells.tolist()
                known = {
                    cell: self._codes.get(_text(cell), self.other_code) for cell in set(listed)
                }
                return np.fromiter(map(known.__getitem__, listed), np.float64, len(listed))
            return _days(cells) if self.kind == "date" else _numbers(cells)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"column {self.name!r} must hold {self.kind} values: {error}"
            ) from None


def is_missing(cell: Any) -> bool:
    """None, NaN, NaT or pandas' NA, which is the only one whose comparison is no boolean."""
    return cell is None or ((same := cell == cell) is not True and same is not np.True_)


def _text(cell: Any) -> str | None:
    if is_missing(cell):
        return None
    cell = cell.item() if isinstance(cell, np.floating) else cell
    whole = isinstance(cell, float) and cell.is_integer()  # integers turn float beside a NaN
    return str(int(cell) if whole else cell)


def _number(cell: Any) -> float:
    if is_missing(cell):
        return np.nan
    if isinstance(cell, datetime.time):
        return cell.hour * 3600 + cell.minute * 60 + cell.second + cell.microsecond / 1e6
    return cell.total_seconds() if isinstance(cell, datetime.timedelta) else float(cell)


def _numbers(cells: Array) -> Array:
    if cells.dtype.kind in "Mc":
        raise TypeError(f"it is of type {cells.dtype}")
    if cells.dtype.kind == "m":
        return np.asarray(cells / np.timedelta64(1, "s"))
    if cells.dtype.kind == "O":
        return np.array([_number(cell) for cell in cells.tolist()], np.float64)
    return np.asarray(cells, np.float64)


def _moment(cell: Any) -> Any:
    if is_missing(cell):
        return None
    if isinstance(cell, numbers.Number):
        raise TypeError(f"{cell} is a number")
    if isinstance(cell, datetime.datetime) and cell.tzinfo:
        return cell.astimezone(datetime.UTC).replace(tzinfo=None)
    return cell


def _days(cells: Array) -> Array:
    moments = cells if cells.dtype.kind == "M" else [_moment(cell) for cell in cells.tolist()]
    since = np.asarray(moments, "datetime64[us]") - np.datetime64("1970-01-01")
    return np.asarray(since / np.timedelta64(1, "D"))


def _kind(cells: Array) -> str:
    if cells.dtype.kind in "US":  # NumPy turns a whole array to text for the sake of one column
        try:
            _numbers(cells)
        except ValueError:
            return "category"
    if cells.dtype.kind != "O":
        return "date" if cells.dtype.kind == "M" else "number"
    if any(isinstance(cell, str) for cell in cells[:100]):
        return "category"
    types = {type(cell) for cell in cells.tolist() if not is_missing(cell)}
    if types and all(issubclass(kind, datetime.date | np.datetime64) for kind in types):
        return "date"
    numeric = numbers.Number | np.bool_ | datetime.time | datetime.timedelta
    return "number" if types and all(issubclass(kind, numeric) for kind in types) else "category"
