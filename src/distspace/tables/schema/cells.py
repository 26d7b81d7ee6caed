"""One column's cells in one of three forms, whichever library held them.

An array holds numbers, dates or durations. A Polars series holds text. A `Factor` holds anything.
"""

import datetime
import numbers
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from distspace.support.arrays import Array

if TYPE_CHECKING:
    import polars as pl

EXACT = 2**53  # float64 holds every whole number up to here
_DAY, _EPOCH = datetime.timedelta(1), np.datetime64("1970-01-01")
_NUMBER_TYPES = (numbers.Number, np.bool_, datetime.time, datetime.timedelta)


class Factor(NamedTuple):
    """Python values, and each row's place among them; −1 is missing."""

    values: list[Any]
    places: Array
    declared: bool = False  # the holder's type says that these are categories

    def spread(self, readings: Sequence[float], missing: float) -> Array:
        """Each row's reading, from one for each of `values`."""
        return np.asarray(np.array([*readings, missing])[self.places])


class Zoned(np.ndarray[Any, Any]):
    """Moments in UTC, from a holder that gave them a `zone`, and so `offsets` in seconds."""

    zone: Any
    offsets: Array

    @classmethod
    def of(cls, utc: Array, local: Array, zone: Any) -> "Zoned":
        cells = utc.view(cls)
        cells.zone, cells.offsets = zone, (local - utc) / np.timedelta64(1, "s")
        return cells


Cells: TypeAlias = "Array | Factor | pl.Series"
RowNumbers: TypeAlias = "range | pl.Series"  # as messages give them


def is_missing(value: Any) -> bool:
    """None, NaN, NaT or pandas' NA, which is the only one whose comparison is no boolean."""
    return value is None or ((same := value == value) is not True and same is not np.True_)


def factorize(cells: Cells) -> Factor:
    """The distinct values of `cells`. A value that is not hashable raises `TypeError`."""
    if isinstance(cells, Factor):
        return cells
    if not isinstance(cells, np.ndarray):
        distinct = cells.drop_nulls().unique(maintain_order=True)
        if distinct.is_empty():
            return Factor([], np.full(len(cells), -1))
        places = cells.replace_strict(distinct, np.arange(len(distinct)), default=-1)
        return Factor(distinct.to_list(), places.to_numpy())
    if cells.dtype.kind in "OUST":
        listed = cells.tolist()
        place_of = {value: place for place, value in enumerate(dict.fromkeys(listed))}
        rows = np.fromiter(map(place_of.__getitem__, listed), np.intp, len(listed))
        return Factor(list(place_of), rows)
    values, rows = np.unique(np.asarray(cells), return_inverse=True)
    return Factor(list(values), rows)


def spell(value: Any) -> str | None:
    """A value as text that does not depend on the type that held it; None if it is missing."""
    if isinstance(value, str):
        return str.__str__(value)
    if is_missing(value):
        return None
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = value.astype(f"{value.dtype.kind}8[us]").item()
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))  # integers turn float beside a NaN
    if isinstance(value, datetime.timedelta):
        return f"{value.days} days {(datetime.datetime.min + value % _DAY).time()}"
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def resolve(cells: Cells) -> "Array | pl.Series":
    """The cells as an array if their types make them numbers or dates, and otherwise as text."""
    if not isinstance(cells, Factor):
        return cells
    present = [None if is_missing(value) else value for value in cells.values]
    types: set[type] = {type(value) for value in present if value is not None}
    if all(issubclass(kind, _NUMBER_TYPES) and not issubclass(kind, complex) for kind in types):
        return cells.spread([_number(value) for value in present], np.nan)
    if all(issubclass(t, datetime.date | np.datetime64) or t.__name__ == "Period" for t in types):
        return np.asarray(np.array([*map(_moment, present), None], "M8[us]")[cells.places])
    return as_text(cells)


def as_text(cells: Cells) -> "pl.Series":
    """The cells as text, in which the float 1.234 is spelled so as not to pass for thousands."""
    import polars as pl

    values, places, _ = factorize(cells)
    text = pl.Series([*map(spell, values), None], dtype=pl.String)
    is_float = pl.Series([*(isinstance(value, float) for value in values), False])
    text = text.str.replace(r"(\.\d{3})$", "${1}0").zip_with(is_float, text)
    return text.gather(places % len(text))


def _number(value: Any) -> float:
    if isinstance(value, datetime.time):
        return value.hour * 3600 + value.minute * 60 + value.second + value.microsecond / 1e6
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return float(np.timedelta64(value) / np.timedelta64(1, "s"))
    return np.nan if value is None else float(value)


def _moment(value: Any) -> Any:
    value = getattr(value, "start_time", value)  # of a pandas Period
    if getattr(value, "tzinfo", None):
        return value.astimezone(datetime.UTC).replace(tzinfo=None)
    return value


def as_floats(cells: Array, missing: Collection[str] = ()) -> Array:
    """Numbers, seconds, or days since 1970. The user's words for `missing` values become NaN."""
    if cells.dtype.kind == "M":
        cells = cells.astype("M8[us]", copy=False)
        values = (cells - _EPOCH) / np.timedelta64(1, "D")
        absent = bool(missing) and np.isin(np.datetime_as_string(cells, "auto"), list(missing))
    else:
        seconds = cells.dtype.kind == "m"
        values = cells / np.timedelta64(1, "s") if seconds else np.asarray(cells, np.float64)
        absent = bool(missing) and np.isin(values, [_code(word) for word in missing])
    return np.where(absent, np.nan, values) if missing else np.asarray(values)


def _code(word: str) -> float:
    """The number that a word for a missing value, such as -999 or -99,9, stands for."""
    whole, _, decimals = word.partition(",")
    try:
        return float(f"{whole}.{decimals}" if decimals and len(decimals) != 3 else word)
    except ValueError:
        return np.nan
